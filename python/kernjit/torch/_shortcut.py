"""A swapped module's way to its kernel in eager inference, where checks cost as much as the launch.

The full checks run once. A later call only confirms that every object which they looked at is still in place.
"""

from collections.abc import Callable, Iterable
from itertools import repeat
from operator import is_
from typing import Any

from torch import Tensor, nn

ATTRIBUTE = "_kernjit_shortcut"  # in the module's __dict__
ABSENT: Any = object()

_ABSENTS = repeat(ABSENT)


class Shortcut:
    """It holds neither the module nor its tensors, so copies may share it and offloaded weights are freed."""

    __slots__ = ("_attributes", "_members", "_names", "_owners", "_values", "run")

    def __init__(
        self,
        module: Any,
        attributes: Iterable[str],
        members: Iterable[tuple[Any, str]],
        run: Callable[..., Tensor | None],
    ) -> None:
        """`attributes` are the module's own, and `members` those of classes and Python modules."""
        self._attributes = tuple(attributes)
        self._values = tuple(map(vars(module).get, self._attributes, _ABSENTS))
        self._owners, self._names = zip(*members, strict=True)
        self._members = tuple(map(getattr, self._owners, self._names, _ABSENTS))
        self.run = run  # gives None for a call that needs the full checks

    def holds(self, state: dict[str, Any]) -> bool:
        """`state` is a module's __dict__."""
        return all(map(is_, map(state.get, self._attributes, _ABSENTS), self._values)) and all(
            map(is_, map(getattr, self._owners, self._names, _ABSENTS), self._members)
        )

    def can_go_stale(self) -> bool:
        """A list may change in place, and a tensor would be kept alive."""
        return any(isinstance(value, list | Tensor) for value in self._values)


def fits(parameter: Any, x: Tensor, shape: tuple[int, ...], grad_enabled: bool) -> bool:
    """The op itself checks its device and its memory."""
    return (
        type(parameter) is nn.Parameter
        and parameter.dtype is x.dtype
        and parameter.shape == shape
        and not (grad_enabled and parameter.requires_grad)
    )
