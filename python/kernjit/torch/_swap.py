"""What every swap is: a test that an op computes what a stock module does, and a call of that op.

A module may change at any time after `patch`, so what decides a swap is confirmed at every call.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn.utils import parametrize

from kernjit.torch._calls import is_bare_eager, is_plain_call
from kernjit.torch._shortcut import Shortcut, by_shortcut, keep_shortcut

_MAX_EPS = torch.finfo(torch.float32).max


class NoMatch(Exception):
    """Says why a norm, a convolution or an attention layer is left as it is."""


@torch.compiler.assume_constant_result
def is_pytorchs(function: Any, module: str, name: str) -> bool:
    """By its globals, which functools.wraps does not copy: a replacement may precede our import."""
    return getattr(function, "__globals__", {}).get("__name__") == module and function.__qualname__ == name


def eps_obstacle(eps: Any) -> str | None:
    if isinstance(eps, int | float) and 0 <= eps <= _MAX_EPS:
        return None
    return "its eps is not a finite f32 number of 0 or more"


def shape_obstacle(shape: tuple[int, ...], *parameters: Tensor | None) -> str | None:
    if any(parameter is not None and tuple(parameter.shape) != shape for parameter in parameters):
        return "its parameters do not have one value for each channel"
    return None


@dataclass(frozen=True)
class Swap:
    """It holds no tensor: parameters are read at every call. Pickled models name these classes."""

    op: ClassVar[str]

    def prepare(self, module: Any, stock: Any) -> None:
        """Does for an unpickled module what `obstacle` cannot do while torch.compile traces it."""

    def obstacle(self, module: Any, stock: Any) -> str | None:
        """Why the op is not what the stock class computes for the module as it is now."""
        raise NotImplementedError

    def why_slower(self, module: Any) -> str | None:
        """Why no call would gain on the device where the module is now."""
        return None

    def members(self, stock: Any) -> dict[str, Any]:
        """Those that the swapped subclass overrides."""
        raise NotImplementedError


@dataclass(frozen=True)
class ForwardSwap(Swap):
    """Of a module whose `forward` takes one tensor."""

    def run(self, module: Any, stock: Any, x: Tensor) -> Tensor | None:
        """None if there is an obstacle, or the op does not take this input."""
        raise NotImplementedError

    def shortcut(self, module: Any, stock: Any) -> Shortcut | None:
        """For a module with no obstacle. Its operands are the module's dict of parameters."""
        return None

    def members(self, stock: Any) -> dict[str, Callable[..., Any]]:
        def checked(module: Any, x: Any) -> Any:
            tensors = [getattr(module, name, None) for name in ("weight", "gamma", "bias")]
            is_swapped = getattr(module, "_kernjit_swap", None) is not None  # a wrapper may outlive `unpatch`
            out = self.run(module, stock, x) if is_swapped and is_plain_call(x, *tensors) else None
            if out is None:
                return stock.forward(module, x)
            if is_bare_eager() and not out.requires_grad:
                keep_shortcut(module, self.shortcut(module, stock))
            return out

        def forward(module: Any, /, *args: Any, **kwargs: Any) -> Any:
            if len(args) != 1 or kwargs:
                return stock.forward(module, *args, **kwargs)
            x = args[0]
            if (out := by_shortcut(module, x, module._parameters)) is not None:
                return out
            if "parametrizations" not in module._modules:
                return checked(module, x)
            if torch.compiler.is_compiling():
                return stock.forward(module, x)
            # A parametrization runs at each read of its tensor, and may be random or have state.
            with parametrize.cached():
                return checked(module, x)

        return {"forward": forward}
