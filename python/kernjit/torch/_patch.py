"""Swapping a model's norms and convolutions for kernjit's."""

import functools
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from kernjit.torch._arguments import in_forward_mode
from kernjit.torch._swaps import NoMatch, Swap, match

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


def _is_plain_call(module: Any, x: Any) -> bool:
    """One whose result's dtype and device are simply its input's, and that needs no rule but backward."""
    if in_forward_mode() or torch._C._are_functorch_transforms_active():
        return False
    if (
        type(x) not in (Tensor, nn.Parameter)
        or x.is_nested
        or x.dtype not in _DTYPES
        or not (x.is_cuda or x.is_cpu)
    ):
        return False
    parameters = (getattr(module, "weight", None), getattr(module, "bias", None))
    return not torch.is_autocast_enabled(x.device.type) and all(
        tensor.dtype == x.dtype for tensor in parameters if isinstance(tensor, Tensor)
    )


@functools.cache
def _swapped_class(stock: Any, swap: Swap) -> Any:
    """A subclass of the same name, so that hooks, state dicts and checks of type go on working."""

    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and not kwargs and _is_plain_call(self, args[0]) and swap.takes(self, args[0]):
            return swap.run(self, args[0])
        return stock.forward(self, *args, **kwargs)

    def reduce(self: Any, _protocol: int) -> tuple[Any, ...]:
        return _new_swapped, (stock, swap), self.__getstate__()

    return type(
        stock.__name__, (stock,), {"forward": forward, "__reduce_ex__": reduce, "_kernjit_swap": swap}
    )


def _new_swapped(stock: Any, swap: Swap) -> Any:
    """Pickled models name this function."""
    return object.__new__(_swapped_class(stock, swap))


def patch(model: nn.Module, *, tf32: bool | None = None) -> PatchReport:
    """Makes the model's norms and convolutions run kernjit's kernels, in place, and says which.

    f32 convolutions on a GPU use tf32 if `tf32` says so, or if it is left out and PyTorch's do now.
    """
    report = PatchReport()
    for name, module in model.named_modules():
        try:
            swap = getattr(module, "_kernjit_swap", None)
            if swap is None and (
                swap := match(module, torch.backends.cudnn.allow_tf32 if tf32 is None else tf32)
            ):
                module.__class__ = _swapped_class(module.__class__, swap)
        except NoMatch as why:
            report.left[name] = str(why)
            continue
        if swap is not None:
            report.swapped[name] = swap.op
    return report
