"""A copy of a function that calls our stand-ins for attention, and is otherwise the same code.

Diffusers has dozens of attention processors, each with its own steps around one such call. Only the call's
name changes, so the copy shares the function's globals, costs nothing more, and torch.compile can trace it.
"""

import dis
import sys
from types import FunctionType, ModuleType
from typing import Any

import torch.nn.functional as F

from kernjit.torch._sdpa import DISPATCH_MODULE, dispatch_attention_in, scaled_dot_product_attention

_SDPA, _DISPATCH = "scaled_dot_product_attention", "dispatch_attention_fn"


def _owners(function: FunctionType, name: str) -> list[Any]:
    """For each use of the name, the Python module that it is looked up in, or None if that is not known."""
    home = sys.modules.get(function.__globals__.get("__name__", ""))
    home = home if getattr(home, "__dict__", None) is function.__globals__ else None
    owners, loaded = [], None
    for step in dis.get_instructions(function):
        if step.opname == "EXTENDED_ARG":
            continue
        owner = {"LOAD_GLOBAL": home, "LOAD_ATTR": loaded, "LOAD_METHOD": loaded}.get(step.opname)
        if step.opcode in dis.hasname and step.argval == name:
            owners.append(owner)
        value = vars(owner).get(step.argval) if owner is not None else None
        loaded = value if isinstance(value, ModuleType) else None
    return owners


def _stand_in(owner: Any, name: str) -> Any:
    if name == _SDPA and owner is F:
        return scaled_dot_product_attention
    if name == _DISPATCH and DISPATCH_MODULE in sys.modules and hasattr(owner, name):
        return dispatch_attention_in(owner)
    return None


def rerouted(function: Any) -> FunctionType | None:
    """None unless the function itself calls PyTorch's SDPA or diffusers' dispatch_attention_fn."""
    if not isinstance(function, FunctionType):
        return None
    renamed = {}
    for name in {_SDPA, _DISPATCH} & set(function.__code__.co_names):
        stand_ins = [(owner, _stand_in(owner, name)) for owner in _owners(function, name)]
        if all(stand_in is not None for _, stand_in in stand_ins):
            renamed[name] = f"_kernjit_{name}"
            for owner, stand_in in stand_ins:
                vars(owner).setdefault(renamed[name], stand_in)
    if not renamed:
        return None
    code = function.__code__.replace(
        co_names=tuple(renamed.get(one, one) for one in function.__code__.co_names)
    )
    copy = FunctionType(code, function.__globals__, None, function.__defaults__, function.__closure__)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy
