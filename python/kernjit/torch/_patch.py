"""Swapping a model's norms, convolutions and attention for kernjit's, and back."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn
from torch.nn.utils import parametrize

from kernjit.torch._calls import is_ordinary
from kernjit.torch._swap import NoMatch, Swap
from kernjit.torch._swapped_class import (
    _new_swapped,  # noqa: F401 (pickled models look for it here too)
    is_wrapped,
    restore_class,
    stock_class_of,
    swap_class,
)
from kernjit.torch._swaps import candidate


@dataclass
class PatchReport:
    """By the modules' names in the model."""

    swapped: dict[str, str] = field(default_factory=dict)  # the op that each now runs
    left: dict[str, str] = field(
        default_factory=dict
    )  # why each other norm, convolution or attention does not

    def __str__(self) -> str:
        ops = list(self.swapped.values())
        counts = ", ".join(f"{ops.count(op)} {op}" for op in sorted(set(ops))) or "nothing"
        return "\n".join([f"swapped {counts}", *(f"left {name}: {why}" for name, why in self.left.items())])


def _named_modules(model: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(model, nn.Module):
        yield from model.named_modules()
    elif isinstance(components := getattr(model, "components", None), dict):
        for name, component in components.items():
            if isinstance(component, nn.Module):
                yield from component.named_modules(prefix=name)
    else:
        raise TypeError(f"this {type(model).__name__} is neither a torch.nn.Module nor a diffusers pipeline")


def _swap(module: Any, tf32: bool, even_if_slower: bool) -> Swap | None:
    """Swaps one module, unless that is done already. None for what is no norm, convolution or attention."""
    earlier: Swap | None = getattr(type(module), "_kernjit_swap", None)
    swap = earlier or candidate(module, tf32, even_if_slower)
    if swap is None:
        return None
    is_parametrized = parametrize.is_parametrized(module)
    if earlier is None and (is_parametrized or (is_wrapped(module) and not hasattr(module, "processor"))):
        raise NoMatch("something else has wrapped it")
    # Asking would run a parametrization, which may have state.
    if not is_parametrized and (why := swap.obstacle(module, stock_class_of(module))):
        raise NoMatch(why)
    parameters = module.parameters(recurse=swap.op != "attention")
    if not all(is_ordinary(one) for one in parameters if not nn.parameter.is_lazy(one)):
        raise NoMatch("its parameters are of a tensor subclass")
    if not (even_if_slower or is_parametrized) and (why := swap.why_slower(module)):
        raise NoMatch(why)
    swap_class(module, swap)
    return swap


def patch(model: Any, *, tf32: bool | None = None, all_convolutions: bool = False) -> PatchReport:
    """Makes the norms, convolutions and attention of a module or a diffusers pipeline run kernjit's kernels.

    It works in place, and says which. f32 convolutions on a GPU use tf32 if `tf32` says so, or if it is left
    out and PyTorch's do now. With `all_convolutions`, those that are not known to be faster are swapped too.
    """
    report, tf32 = PatchReport(), torch.backends.cudnn.allow_tf32 if tf32 is None else tf32
    for name, module in _named_modules(model):
        try:
            swap = _swap(module, tf32, all_convolutions and isinstance(module, nn.Conv2d | nn.Conv3d))
        except NoMatch as why:
            report.left[name] = str(why)
            continue
        if swap is not None:
            report.swapped[name] = swap.op
    return report


def unpatch(model: Any) -> list[str]:
    """Gives every swapped module its own class back, in place, and returns their names."""
    restored = [(name, module) for name, module in _named_modules(model) if restore_class(module)]
    for _, module in restored:
        restore_class(getattr(module, "processor", None))
    return [name for name, _ in restored]
