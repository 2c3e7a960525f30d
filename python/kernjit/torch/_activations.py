"""The activations that ops fuse, and their gradients."""

from typing import Literal, get_args

import torch
import torch.nn.functional as F
from torch import Tensor

import kernjit

_Name = Literal["none", "silu", "relu", "gelu", "gelu_tanh"]
_NAMES = get_args(_Name)
Activation = _Name | None


def checked_activation(activation: Activation) -> str:
    if activation is not None and activation not in _NAMES:
        raise kernjit.InvalidArgument(f"{activation!r} is not an activation ({', '.join(_NAMES)})")
    return activation or "none"


def activated(activation: str, x: Tensor) -> Tensor:
    if activation.startswith("gelu"):
        return F.gelu(x, approximate="tanh" if activation == "gelu_tanh" else "none")
    return F.silu(x) if activation == "silu" else F.relu(x) if activation == "relu" else x


def activation_backward(activation: str, grad: Tensor, before: Tensor) -> Tensor:
    aten = torch.ops.aten
    if activation == "silu":
        grad = aten.silu_backward(grad, before)
    elif activation == "relu":
        grad = aten.threshold_backward(grad, before, 0)
    elif activation != "none":
        grad = aten.gelu_backward(grad, before, approximate="tanh" if activation == "gelu_tanh" else "none")
    return grad
