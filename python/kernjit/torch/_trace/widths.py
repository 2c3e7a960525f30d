"""Each diffusers model has a key of its own for the width of its text, so the width is read off its layers.

An unknown width starts as a number that no model has. The first layer that meets it tells the right one.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from torch import Tensor, nn

_Result = TypeVar("_Result")
_MARK_SPACING = 1_000_000


class _Learned(BaseException):
    """Ends a run with a wrong width. It is no Exception, which would count against the inputs' shape."""


def _width_taken_by(layer: nn.Module) -> int | None:
    if isinstance(layer, nn.Linear):
        return layer.in_features
    weight = getattr(layer, "weight", None)
    return weight.shape[0] if isinstance(weight, Tensor) and weight.dim() == 1 else None


class Widths(dict[str, int]):
    def __init__(self, *names: str) -> None:
        super().__init__({name: place * _MARK_SPACING for place, name in enumerate(names, 1)})

    def _check(self, layer: nn.Module, args: Any) -> None:
        given = args[0].shape[-1] if args and isinstance(args[0], Tensor) and args[0].dim() else 0
        for name, mark in self.items():
            # The model may have concatenated other columns to it.
            if (
                mark >= _MARK_SPACING
                and 0 <= given - mark < _MARK_SPACING
                and (taken := _width_taken_by(layer))
            ):
                self[name] = max(taken - (given - mark), 1)
                raise _Learned

    def learn(self, model: nn.Module, run: Callable[[], _Result]) -> _Result:
        """Repeats `run`, which reads these widths, until the model has corrected none."""
        hooks = [layer.register_forward_pre_hook(self._check) for layer in model.modules()]
        try:
            while True:
                try:
                    return run()
                except _Learned:
                    continue
        finally:
            for hook in hooks:
                hook.remove()
