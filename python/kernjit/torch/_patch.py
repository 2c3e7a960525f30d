"""Swapping a model's norms and convolutions for kernjit's."""

import functools
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize
from torch.utils._device import DeviceContext

from kernjit.torch._arguments import in_forward_mode
from kernjit.torch._swaps import NoMatch, Swap, candidate

_DTYPES = (torch.float32, torch.float16, torch.bfloat16)


@dataclass
class PatchReport:
    """By the modules' names in the model."""

    swapped: dict[str, str] = field(default_factory=dict)  # the op that each now runs
    left: dict[str, str] = field(default_factory=dict)  # why each other norm or convolution does not

    def __str__(self) -> str:
        ops = list(self.swapped.values())
        counts = ", ".join(f"{ops.count(op)} {op}" for op in sorted(set(ops))) or "nothing"
        return "\n".join([f"swapped {counts}", *(f"left {name}: {why}" for name, why in self.left.items())])


def _is_ordinary(tensor: Any) -> bool:
    """Not of a subclass that overrides PyTorch's functions, as quantized and sharded weights are."""
    kind = type(tensor)
    return kind in (Tensor, nn.Parameter) or (
        issubclass(kind, nn.Parameter)
        and kind.__torch_function__ is nn.Parameter.__torch_function__
        and kind.__torch_dispatch__ is nn.Parameter.__torch_dispatch__
    )


def _functions_are_overridden() -> bool:
    """By any torch function mode but the one behind torch.set_default_device."""
    modes = (torch._C._get_function_stack_at(i) for i in range(torch._C._len_torch_function_stack()))
    return any(not isinstance(mode, DeviceContext) for mode in modes)


def _is_plain_call(module: Any, x: Any) -> bool:
    """One whose result's dtype and device are simply its input's, and that needs no rule but backward."""
    if in_forward_mode() or torch._C._are_functorch_transforms_active() or _functions_are_overridden():
        return False
    if (
        type(x) not in (Tensor, nn.Parameter)
        or x.is_nested
        or x.dtype not in _DTYPES
        or not (x.is_cuda or x.is_cpu)
    ):
        return False
    if x.dim() == 0 or x.numel() == 0 or torch.is_autocast_enabled(x.device.type):
        return False
    return all(
        _is_ordinary(tensor)
        and tensor.layout == torch.strided
        and (tensor.dtype, tensor.device) == (x.dtype, x.device)
        for tensor in (x, getattr(module, "weight", None), getattr(module, "bias", None))
        if isinstance(tensor, Tensor)
    )


@functools.cache
def _swapped_class(stock: Any, swap: Swap) -> Any:
    """A subclass of the same name, so that hooks, state dicts and checks of type go on working."""

    def swapped_or_stock(self: Any, x: Any) -> Any:
        out = swap.run(self, stock, x) if _is_plain_call(self, x) else None
        return stock.forward(self, x) if out is None else out

    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        if len(args) != 1 or kwargs:
            return stock.forward(self, *args, **kwargs)
        if "parametrizations" not in self._modules:
            return swapped_or_stock(self, args[0])
        if torch.compiler.is_compiling():
            return stock.forward(self, args[0])
        # A parametrization runs at each read of its tensor, and may be random or have state.
        with parametrize.cached():
            return swapped_or_stock(self, args[0])

    def reduce(self: Any, protocol: int) -> Any:
        if type(self) is not swapped:
            return stock.__reduce_ex__(self, protocol)
        return _new_swapped, (stock, swap), self.__getstate__()

    def set_state(self: Any, state: Any) -> None:
        stock.__setstate__(self, state)
        swap.prepare(self, stock)

    members = {
        "forward": forward,
        "__setstate__": set_state,
        "__reduce_ex__": reduce,
        "_kernjit_swap": swap,
        "_kernjit_stock": stock,
    }
    if final := getattr(stock, "cls_to_become", None):  # a lazy module changes its class in its first call
        members["cls_to_become"] = _swapped_class(final, swap)
    swapped: Any = type(stock.__name__, (stock,), members)
    return swapped


def _new_swapped(stock: Any, swap: Swap) -> Any:
    """Pickled models name this function."""
    return object.__new__(_swapped_class(stock, swap))


def _swap(module: Any, tf32: bool) -> Swap | None:
    """Swaps one module, unless that is done already. None for what is neither a norm nor a convolution."""
    earlier: Swap | None = getattr(module, "_kernjit_swap", None)
    swap = earlier or candidate(module, tf32)
    stock: Any = getattr(module, "_kernjit_stock", type(module))
    if swap is None:
        return None
    if earlier is None and ("forward" in vars(module) or parametrize.is_parametrized(module)):
        raise NoMatch("something else has wrapped it")
    # Asking would run a parametrization, which may have state.
    if not parametrize.is_parametrized(module) and (why := swap.obstacle(module, stock)):
        raise NoMatch(why)
    if not all(map(_is_ordinary, (p for p in module.parameters() if not nn.parameter.is_lazy(p)))):
        raise NoMatch("its parameters are of a tensor subclass")
    if earlier is None:
        module.__class__ = _swapped_class(stock, swap)
    return swap


def patch(model: nn.Module, *, tf32: bool | None = None) -> PatchReport:
    """Makes the model's norms and convolutions run kernjit's kernels, in place, and says which.

    f32 convolutions on a GPU use tf32 if `tf32` says so, or if it is left out and PyTorch's do now.
    """
    report = PatchReport()
    for name, module in model.named_modules():
        try:
            swap = _swap(module, torch.backends.cudnn.allow_tf32 if tf32 is None else tf32)
        except NoMatch as why:
            report.left[name] = str(why)
            continue
        if swap is not None:
            report.swapped[name] = swap.op
    return report
