"""What the custom ops do with their arguments before a kernel sees them."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from torch import Tensor
from torch.autograd import forward_ad

import kernjit

Gradients = tuple[Tensor | None, ...]
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def as_rows(x: Tensor) -> Tensor:
    """Copies only what the kernels cannot read where it lies."""
    return x if 0 < x.dim() <= 4 and x.stride(-1) == 1 else x.contiguous()


def aligned(parameter: Tensor) -> Tensor:
    """One that is mapped from a checkpoint file may start at any byte."""
    return parameter if parameter.data_ptr() % parameter.element_size() == 0 else parameter.clone()


def dense(parameter: Tensor | None) -> Any:
    return None if parameter is None else aligned(parameter.contiguous())


def in_forward_mode() -> bool:
    return forward_ad._current_level >= 0


def without_forward_mode(op: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """PyTorch would give zeros for a custom op's forward derivative."""

    @functools.wraps(op)
    def checked(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if in_forward_mode():
            raise kernjit.InvalidArgument(f"{op.__name__} has no forward-mode derivative")
        return op(*args, **kwargs)

    return checked
