"""A swapped module's way to its kernel in eager inference, where checks cost as much as the launch.

The full checks run once. A later call only confirms that every object which they looked at is still in place.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

import kernjit
from kernjit._native import are_in_place
from kernjit.torch._calls import is_bare_eager

ATTRIBUTE = "_kernjit_shortcut"  # in the module's __dict__
ABSENT: Any = object()


class Shortcut(NamedTuple):
    """It holds neither the module nor its tensors, so copies may share it and offloaded weights are freed."""

    watched: tuple[tuple[Any, str, Any], ...]  # as are_in_place takes it
    run: Callable[..., Tensor | None]  # on x, the other operands and the grad mode


def shortcut_for(
    module: Any, attributes: Iterable[str], members: Iterable[tuple[Any, str]], run: Callable[..., Any]
) -> Shortcut | None:
    """`attributes` are the module's own, and `members` those of classes and Python modules."""
    own = [(None, name, vars(module).get(name, ABSENT)) for name in attributes]
    if any(isinstance(value, list | Tensor) for _, _, value in own):  # a list may change in place
        return None
    return Shortcut((*own, *((owner, name, getattr(owner, name, ABSENT)) for owner, name in members)), run)


def keep_shortcut(module: Any, shortcut: Shortcut | None) -> None:
    if shortcut is not None:
        vars(module)[ATTRIBUTE] = shortcut


def by_shortcut(module: Any, x: Any, operands: Any) -> Any:
    """None for a call that needs the full checks."""
    if not is_bare_eager() or type(x) is not Tensor or x.is_nested:
        return None
    state, grad_enabled = module.__dict__, torch.is_grad_enabled()
    shortcut = state.get(ATTRIBUTE)
    if (
        shortcut is None
        or (grad_enabled and x.requires_grad)
        or not are_in_place(state, shortcut.watched, ABSENT)
    ):
        return None
    try:
        return shortcut.run(x, operands, grad_enabled)
    except kernjit.InvalidArgument:  # a refused call has done nothing
        return None


def fits(parameter: Any, x: Tensor, shape: tuple[int, ...], grad_enabled: bool) -> bool:
    """The op itself checks its device and its memory."""
    return (
        type(parameter) is nn.Parameter
        and parameter.dtype is x.dtype
        and parameter.shape == shape
        and not (grad_enabled and parameter.requires_grad)
    )
