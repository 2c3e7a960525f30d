"""What the runs of transformers' and diffusers' models share: limits, and finding inputs that fit."""

import contextlib
import inspect
import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from kernjit.torch._trace.tracer import Tracer

Inputs = dict[str, Any]


@dataclass(frozen=True)
class Limits:
    """None is for any size."""

    max_tokens: int | None = None  # in one forward pass, over the whole batch
    image_size: tuple[int, int] | None = None  # width and height
    max_images: int = 32  # in a batch


class NoInputs(Exception):
    """Says how the inputs that got furthest failed."""


def floats(dtype: torch.dtype, *shape: int) -> Tensor:
    return torch.empty(shape, dtype=dtype, device="meta")


def parameters_of(function: Callable[..., Any]) -> set[str]:
    return set(inspect.signature(function).parameters)


def setting(config: Any, *names: str, otherwise: Any = None) -> Any:
    return next((value for name in names if (value := getattr(config, name, None))), otherwise)


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """PyTorch logs a traceback for each shape that a fake op refuses."""
    logger = logging.getLogger("torch._subclasses.fake_tensor")
    before, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = before


def run_first_that_fits(tracer: Tracer, function: Callable[..., Any], choices: Iterable[Inputs]) -> Inputs:
    """A config does not say what its model's inputs look like, and a run on fake tensors is cheap."""
    failure, furthest = None, -1
    for inputs in choices:
        start = tracer.hollow.ops_run
        try:
            with _quietly():
                tracer.run(function, **inputs)
        except Exception as error:
            if tracer.hollow.ops_run - start > furthest:
                failure, furthest = error, tracer.hollow.ops_run - start
        else:
            return inputs
    why = "none of its arguments is known" if failure is None else f"{type(failure).__name__}: {failure}"
    raise NoInputs(why.splitlines()[0]) from failure
