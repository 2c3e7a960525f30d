"""Model libraries write their own RMSNorm, so what one computes is told by running it on a sample.

The finding holds for as long as everything that the sample's run looked at is unchanged.
"""

import math
import sys
from types import FunctionType, MethodType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

_ABSENT = object()
_CONSTANTS = (bool, int, float, str, torch.dtype, type(None))
_MAX_WIDTH = 2**22  # a sample has 64 rows
_MAX_FINDINGS = 32  # for each class


class Rounding(NamedTuple):
    eps_name: str
    weight_offset: float
    round_before_weight: bool


class _Finding(NamedTuple):
    result: Rounding | str  # or why it is no known RMSNorm
    width: int
    attributes: tuple[tuple[str, Any], ...]  # of the module
    code: tuple[tuple[Any, str, Any], ...]  # functions, by the class or Python module that has them


_findings: dict[type, tuple[_Finding, ...]] = {}


def attribute_of(module: Any, name: str) -> Any:
    """A method of the module as its function, which is the same for every instance."""
    value = getattr(module, name, _ABSENT)
    return value.__func__ if isinstance(value, MethodType) and value.__self__ is module else value


def _is_constant(value: Any) -> bool:
    return all(map(_is_constant, value)) if isinstance(value, tuple) else isinstance(value, _CONSTANTS)


def _is_same(now: Any, then: Any) -> bool:
    return isinstance(now, type(then)) and now == then if _is_constant(then) else now is then


def _holds(finding: _Finding, module: Any) -> bool:
    return (
        module.weight.shape[0] == finding.width
        and all(_is_same(attribute_of(module, name), value) for name, value in finding.attributes)
        and all(getattr(owner, name, None) is function for owner, name, function in finding.code)
    )


def _code_of(stock: type, names: set[str]) -> tuple[tuple[Any, str, Any], ...]:
    """These methods in every base, which super() reaches, and the global functions that they call."""
    owned = [(base, name) for base in stock.__mro__ if base is not nn.Module for name in names]
    code: list[tuple[Any, str, Any]] = [
        (base, name, getattr(base, name))
        for base, name in owned
        if isinstance(getattr(base, name, None), FunctionType)
    ]
    for _, _, method in list(code):
        home = sys.modules.get(method.__globals__.get("__name__", ""))
        called = (
            name for name in method.__code__.co_names if isinstance(getattr(home, name, None), FunctionType)
        )
        code += [(home, name, getattr(home, name)) for name in called]
    return tuple(code)


def _in_pytorch(rounding: Rounding, x: Tensor, weight: Tensor, eps: float) -> Tensor:
    normalized = x.float() * (x.float().square().mean(-1, keepdim=True) + eps).rsqrt()
    if rounding.round_before_weight:
        normalized = normalized.to(x.dtype)
    return (normalized * (rounding.weight_offset + weight.float())).to(x.dtype)


def _run_sample(module: Any, stock: Any, eps_name: str, read: set[str]) -> Rounding | str:
    """Adds the names of the attributes that `forward` asks for to `read`."""
    eps = getattr(module, eps_name)
    dice = torch.Generator().manual_seed(0)
    weight = torch.randn(module.weight.shape, generator=dice, device="cpu", dtype=torch.float32)
    x = torch.randn((2, 32, *weight.shape), generator=dice, device="cpu", dtype=torch.float32) + 1
    x[0] *= math.sqrt(abs(eps) or 1)  # where eps shows
    x, weight = x.bfloat16(), weight.bfloat16()

    def watch(self: Any, name: str) -> Any:
        read.add(name)
        return weight if name == "weight" else stock.__getattribute__(self, name)

    # A shallow copy keeps the sample from the module's own parameters and hooks.
    sample: Any = object.__new__(type(stock.__name__, (type(module),), {"__getattribute__": watch}))
    state = vars(sample)
    state.update(vars(module), _parameters={**module._parameters, "weight": weight})
    before = dict(state)
    try:
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            wanted = stock.forward(sample, x.clone())
    except Exception as error:
        return f"it does not run on a sample of rows: {error}"
    if any(before.get(name, _ABSENT) is not value for name, value in state.items()):
        return "it changes its own attributes when it runs"

    if isinstance(wanted, Tensor) and (wanted.shape, wanted.dtype) == (x.shape, x.dtype):
        for rounding in (
            Rounding(eps_name, offset, rounds) for offset in (0.0, 1.0) for rounds in (True, False)
        ):
            if (_in_pytorch(rounding, x, weight, eps) == wanted).float().mean() > 0.98:
                return rounding
    return "it does not compute an RMSNorm over the last axis in a known rounding order"


def _examine(module: Any, stock: type) -> _Finding:
    eps_names = ("variance_epsilon", "eps")
    eps_name = next((name for name in eps_names if isinstance(getattr(module, name, None), float)), None)
    read = {eps_name} if eps_name else set(eps_names)
    result = (
        _run_sample(module, stock, eps_name, read)
        if eps_name
        else "it is not a norm with only an eps and a weight"
    )
    names = {name for name in read if not name.startswith("__")}
    names -= {"weight", "forward", "_parameters", "_buffers", "_modules"}
    attributes = tuple((name, attribute_of(module, name)) for name in sorted(names))
    for name, value in attributes:
        is_method = isinstance(value, FunctionType) and name not in vars(module)
        if not (value is _ABSENT or _is_constant(value) or is_method):
            result = f"it depends on its {name}, which is neither a constant nor a method of its class"
    return _Finding(result, module.weight.shape[0], attributes, _code_of(stock, names | {"forward"}))


def rounding_of(module: Any, stock: type) -> Rounding | str:
    """What `stock.forward` computes for the module as it is now, or why that is no known RMSNorm."""
    weight = getattr(module, "weight", None)
    if not isinstance(weight, Tensor) or isinstance(weight, nn.UninitializedParameter) or weight.dim() != 1:
        return "it is not a norm with only an eps and a weight"
    if not 1 <= weight.shape[0] <= _MAX_WIDTH:
        return f"it has {weight.shape[0]} columns, and the sample takes 1 to 2^22"
    known = _findings.get(stock, ())
    for finding in known:
        if _holds(finding, module):
            return finding.result
    if torch.compiler.is_compiling():
        return "it has changed, and no sample can run while it is traced"
    finding = _examine(module, stock)
    _findings[stock] = (*known[1 - _MAX_FINDINGS :], finding)
    return finding.result
