"""A swapped module's way to its kernel in eager inference, where checks cost as much as the launch.

The full checks run once. A later call only confirms that every object which they looked at is still in place.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from torch import Tensor, nn

ATTRIBUTE = "_kernjit_shortcut"  # in the module's __dict__
ABSENT: Any = object()


class Shortcut(NamedTuple):
    """It holds neither the module nor its tensors, so copies may share it and offloaded weights are freed."""

    watched: tuple[tuple[Any, str, Any], ...]  # as are_in_place takes it
    run: Callable[..., Tensor | None]  # gives None for a call that needs the full checks


def shortcut_for(
    module: Any, attributes: Iterable[str], members: Iterable[tuple[Any, str]], run: Callable[..., Any]
) -> Shortcut | None:
    """`attributes` are the module's own, and `members` those of classes and Python modules."""
    own = [(None, name, vars(module).get(name, ABSENT)) for name in attributes]
    if any(isinstance(value, list | Tensor) for _, _, value in own):  # a list may change in place
        return None
    return Shortcut((*own, *((owner, name, getattr(owner, name, ABSENT)) for owner, name in members)), run)


def fits(parameter: Any, x: Tensor, shape: tuple[int, ...], grad_enabled: bool) -> bool:
    """The op itself checks its device and its memory."""
    return (
        type(parameter) is nn.Parameter
        and parameter.dtype is x.dtype
        and parameter.shape == shape
        and not (grad_enabled and parameter.requires_grad)
    )
