"""What a model's own norm was found to compute.

The finding holds for as long as everything that the sample's run looked at is unchanged.
"""

import sys
from types import FunctionType, MethodType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import _disable_current_modes

from kernjit.torch._sample import Form, Operands, form_by_sample
from kernjit.torch._shortcut import ABSENT

_CONSTANTS = (bool, int, float, str, torch.dtype, type(None))
_MUTABLE = (dict, list, set, Tensor)
_MAX_WIDTH = 2**22  # a sample has up to 120 rows
_MAX_FINDINGS = 32  # for each class
_NOT_A_NORM = "it is not a norm with only an eps and a weight"


class Finding(NamedTuple):
    result: Form | str  # or why it is no known norm
    operands: Operands
    attributes: tuple[tuple[str, Any], ...]  # of the module
    code: tuple[tuple[Any, str, Any], ...]  # functions and globals, by their class or Python module


_findings: dict[type, tuple[Finding, ...]] = {}


def _attribute_of(module: Any, name: str) -> Any:
    """A method of the module as its function, which is the same for every instance."""
    value = getattr(module, name, ABSENT)
    return value.__func__ if isinstance(value, MethodType) and value.__self__ is module else value


def _is_constant(value: Any) -> bool:
    return all(map(_is_constant, value)) if isinstance(value, tuple) else isinstance(value, _CONSTANTS)


def _is_same(now: Any, then: Any) -> bool:
    if then is Tensor:
        return isinstance(now, Tensor)
    return isinstance(now, type(then)) and now == then if _is_constant(then) else now is then


def _holds(finding: Finding, module: Any, operands: Operands) -> bool:
    return (
        operands == finding.operands
        and all(_is_same(_attribute_of(module, name), value) for name, value in finding.attributes)
        and all(getattr(owner, name, None) is function for owner, name, function in finding.code)
    )


def _code_of(stock: type, names: set[str]) -> tuple[tuple[Any, str, Any], ...]:
    """These methods in every base, which super() reaches, and the globals that they read."""
    owned = [(base, name) for base in stock.__mro__ if base is not nn.Module for name in names]
    code: list[tuple[Any, str, Any]] = [
        (base, name, getattr(base, name))
        for base, name in owned
        if isinstance(getattr(base, name, None), FunctionType)
    ]
    for _, _, method in list(code):
        home = sys.modules.get(method.__globals__.get("__name__", ""))
        read = [(home, name, getattr(home, name, ABSENT)) for name in method.__code__.co_names]
        code += [one for one in read if isinstance(one[2], (FunctionType, *_MUTABLE)) or _is_constant(one[2])]
    return tuple(code)


def _examine(module: Any, stock: type, operands: Operands) -> Finding:
    eps_names = ("variance_epsilon", "eps")
    eps_name = next((name for name in eps_names if isinstance(getattr(module, name, None), float)), "")
    read = {eps_name} if eps_name else set(eps_names)
    result: Form | str = _NOT_A_NORM
    if eps_name or len(operands.shape or ()) > 1:
        with _disable_current_modes():
            result = form_by_sample(module, stock, operands, eps_name, read)
    names = {name for name in read if not name.startswith("__")}
    names -= {operands.weight_name, "forward", "_parameters", "_buffers", "_modules"}
    names -= {"bias"} if operands.has_bias else set()
    attributes = tuple((name, _attribute_of(module, name)) for name in sorted(names))
    for name, value in attributes:
        is_method = isinstance(value, FunctionType) and name not in vars(module)
        if not (value is ABSENT or _is_constant(value) or is_method):
            result = f"it depends on its {name}, which is neither a constant nor a method of its class"
    # A finding must keep no tensor alive.
    attributes = tuple((name, Tensor if isinstance(value, Tensor) else value) for name, value in attributes)
    code = _code_of(stock, names | {"forward"})
    for _, name, value in code:
        if isinstance(value, _MUTABLE):
            result = f"it depends on the global {name}, which is not a constant"
    return Finding(result, operands, attributes, code)


def _operands_of(module: Any, stock: type) -> Operands | str:
    name = "gamma" if isinstance(getattr(module, "gamma", None), Tensor) else "weight"
    weight, is_centred = getattr(module, name, None), issubclass(stock, nn.LayerNorm)
    if is_centred and not (isinstance(module.normalized_shape, tuple) and len(module.normalized_shape) == 1):
        return "it does not normalize one axis"
    has_bias = is_centred and module.bias is not None
    if weight is None:
        return _NOT_A_NORM if has_bias else Operands(name, None, False)
    if not isinstance(weight, Tensor) or isinstance(weight, nn.UninitializedParameter):
        return _NOT_A_NORM
    shape = tuple(weight.shape)
    if (
        shape[1:] not in ((), (1,), (1, 1), (1, 1, 1))
        or not shape
        or (has_bias and module.bias.shape != shape)
    ):
        return _NOT_A_NORM
    if not 1 <= shape[0] <= _MAX_WIDTH:
        return f"it has {shape[0]} columns, and the sample takes 1 to 2^22"
    return Operands(name, shape, has_bias)


def finding_of(module: Any, stock: type) -> Finding | str:
    """Of what `stock.forward` computes for the module as it is now, or why there is none."""
    operands = _operands_of(module, stock)
    if isinstance(operands, str):
        return operands
    known = _findings.get(stock, ())
    for finding in known:
        if _holds(finding, module, operands):
            return finding
    if torch.compiler.is_compiling():
        return "it has changed, and no sample can run while it is traced"
    finding = _examine(module, stock, operands)
    _findings[stock] = (*known[1 - _MAX_FINDINGS :], finding)
    return finding


def form_of(module: Any, stock: type) -> Form | str:
    finding = finding_of(module, stock)
    return finding if isinstance(finding, str) else finding.result
