"""What `patch` can run in a module's place, and how it tells.

A module may change at any time after `patch`, so what decides a swap is checked again at every call.
"""

from dataclasses import dataclass
from types import FunctionType
from typing import Any, ClassVar, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from kernjit.torch._images import conv2d, group_norm
from kernjit.torch._probe import Rounding, attribute_of, rounding_of
from kernjit.torch._rows import layer_norm, rms_norm

_MAX_COLS = _MAX_NORM_CHANNELS = _MAX_IMAGES = 2**30
_MAX_GROUPS_IN_BATCH = 2**28
_MAX_GROUP_ELEMENTS = 2**31 - 1
_MAX_CONV_CHANNELS = 2**16
_MAX_KERNEL_SIDE = _MAX_STRIDE = 64
_MAX_SPAN = 512
_MAX_PADDED_SIDE = 2**20
_F32 = torch.finfo(torch.float32)
_MAX_EPS, _F32_EPS = _F32.max, _F32.eps
_CONVS = (nn.Conv1d, nn.Conv3d, nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)


class NoMatch(Exception):
    """Says why a norm or a convolution is left as it is."""


@torch.compiler.assume_constant_result
def _is_pytorchs(function: Any, module: str, name: str) -> bool:
    """By its globals, which functools.wraps does not copy: a replacement may precede our import."""
    return getattr(function, "__globals__", {}).get("__name__") == module and function.__qualname__ == name


def _is_stock_norm(stock: Any, kind: str, name: str) -> bool:
    return (
        _is_pytorchs(stock.forward, "torch.nn.modules.normalization", f"{kind}.forward")
        and _is_pytorchs(getattr(F, name), "torch.nn.functional", name)
        and getattr(torch, name) is getattr(torch._C._VariableFunctions, name)
    )


def _eps_obstacle(eps: Any) -> str | None:
    if isinstance(eps, int | float) and 0 <= eps <= _MAX_EPS:
        return None
    return "its eps is not a finite f32 number of 0 or more"


def _shape_obstacle(shape: tuple[int, ...], *parameters: Tensor | None) -> str | None:
    if any(parameter is not None and tuple(parameter.shape) != shape for parameter in parameters):
        return "its parameters do not have one value for each channel"
    return None


def _row_obstacle(shape: Any, eps: Any, *parameters: Tensor | None) -> str | None:
    if not isinstance(shape, tuple | list):
        return "its normalized_shape is not a sequence"
    if len(shape) != 1:
        return f"it normalizes over {len(shape)} axes"
    if not 1 <= shape[0] <= _MAX_COLS:
        return f"it has {shape[0]} columns, not 1 to 2^30"
    return _eps_obstacle(eps) or _shape_obstacle(tuple(shape), *parameters)


@dataclass(frozen=True)
class Swap:
    """It holds no tensor: parameters are read at every call. Pickled models name these classes."""

    op: ClassVar[str]

    def prepare(self, module: Any, stock: Any) -> None:
        """Does for an unpickled module what `obstacle` cannot do while torch.compile traces it."""

    def obstacle(self, module: Any, stock: Any) -> str | None:
        """Why the op is not what `stock.forward` computes for the module as it is now."""
        raise NotImplementedError

    def run(self, module: Any, stock: Any, x: Tensor) -> Tensor | None:
        """None if there is an obstacle, or the op does not take this input."""
        raise NotImplementedError


@dataclass(frozen=True)
class _LayerNorm(Swap):
    op = "layer_norm"

    def obstacle(self, module: Any, stock: Any) -> str | None:
        if not _is_stock_norm(stock, "LayerNorm", "layer_norm"):
            return "it changes what LayerNorm does"
        return _row_obstacle(module.normalized_shape, module.eps, module.weight, module.bias)

    def run(self, module: Any, stock: Any, x: Tensor) -> Tensor | None:
        if self.obstacle(module, stock) or x.shape[-1] != module.normalized_shape[0]:
            return None
        return layer_norm(x, module.weight, module.bias, eps=module.eps)


@dataclass(frozen=True)
class _RmsNorm(Swap):
    op = "rms_norm"

    @staticmethod
    def _eps(module: Any) -> Any:
        """PyTorch's default is the epsilon of the type that it sums in."""
        return _F32_EPS if module.eps is None else module.eps

    def obstacle(self, module: Any, stock: Any) -> str | None:
        if not _is_stock_norm(stock, "RMSNorm", "rms_norm"):
            return "it changes what RMSNorm does"
        return _row_obstacle(module.normalized_shape, self._eps(module), module.weight)

    def run(self, module: Any, stock: Any, x: Tensor) -> Tensor | None:
        if self.obstacle(module, stock) or x.shape[-1] != module.normalized_shape[0]:
            return None
        return rms_norm(x, module.weight, eps=self._eps(module))


@dataclass(frozen=True)
class _OwnRmsNorm(Swap):
    op = "rms_norm"

    def prepare(self, module: Any, stock: Any) -> None:
        if not nn.utils.parametrize.is_parametrized(module):
            rounding_of(module, stock)

    def obstacle(self, module: Any, stock: Any) -> str | None:
        rounding = rounding_of(module, stock)
        if isinstance(rounding, str):
            return rounding
        return _eps_obstacle(getattr(module, rounding.eps_name))

    def run(self, module: Any, stock: Any, x: Tensor) -> Tensor | None:
        rounding = rounding_of(module, stock)
        if not isinstance(rounding, Rounding):
            return None
        weight, eps = module.weight, getattr(module, rounding.eps_name)
        if x.shape[-1] != weight.shape[0] or _eps_obstacle(eps):
            return None
        return rms_norm(
            x,
            weight,
            eps=eps,
            weight_offset=rounding.weight_offset,
            round_before_weight=rounding.round_before_weight,
        )


@dataclass(frozen=True)
class _GroupNorm(Swap):
    op = "group_norm"

    def obstacle(self, module: Any, stock: Any) -> str | None:
        if not _is_stock_norm(stock, "GroupNorm", "group_norm"):
            return "it changes what GroupNorm does"
        if not (1 <= module.num_groups <= _MAX_GROUPS_IN_BATCH and module.num_channels <= _MAX_NORM_CHANNELS):
            return "it has more than 2^28 groups or 2^30 channels"
        return _eps_obstacle(module.eps)

    def run(self, module: Any, stock: Any, x: Tensor) -> Tensor | None:
        groups, weight, bias = module.num_groups, module.weight, module.bias
        if (
            self.obstacle(module, stock)
            or not 2 <= x.dim() <= 5
            or x.shape[1] % groups != 0
            or x.shape[1] > _MAX_NORM_CHANNELS
            or x.shape[0] * groups > _MAX_GROUPS_IN_BATCH
            or x.numel() > _MAX_GROUP_ELEMENTS * x.shape[0] * groups
            or _shape_obstacle((x.shape[1],), weight, bias)
        ):
            return None
        return group_norm(x, groups, weight, bias, eps=module.eps)


def _pair(given: Any) -> list[int]:
    """As PyTorch reads a stride, a dilation or a padding. Empty for anything else."""
    numbers = given if isinstance(given, (tuple, list)) else (given,)
    if len(numbers) in (1, 2) and hasattr(numbers[0], "__index__") and hasattr(numbers[-1], "__index__"):
        return [int(numbers[0]), int(numbers[-1])]
    return []


def _padding_of(given: Any, stride: list[int], spans: list[int]) -> list[int]:
    """Top, left, bottom and right. Empty for what PyTorch refuses."""
    if not isinstance(given, str):
        return _pair(given) * 2
    if given == "same" and stride == [1, 1]:
        return [(span - 1) // 2 for span in spans] + [span // 2 for span in spans]
    return [0] * 4 if given == "valid" else []


class _Geometry(NamedTuple):
    stride: list[int]
    dilation: list[int]
    padding: list[int]
    spans: list[int]  # of the dilated kernel


def _geometry_of(conv: Any, weight: Tensor, bias: Tensor | None) -> _Geometry | str:
    """Or the limit that it is past."""
    shape, stride, dilation = tuple(weight.shape), _pair(conv.stride), _pair(conv.dilation)
    if len(shape) != 4 or not stride or not dilation or min(*stride, *dilation, *shape[2:]) < 1:
        return "its weight, stride or dilation is not that of a 2D convolution"
    outs, ins, height, width = shape
    if not (1 <= ins <= _MAX_CONV_CHANNELS and 1 <= outs <= _MAX_CONV_CHANNELS):
        return f"it has {ins} input and {outs} output channels, and the limits are 1 and 2^16"
    spans = [(height - 1) * dilation[0] + 1, (width - 1) * dilation[1] + 1]
    if (
        max(height, width) > _MAX_KERNEL_SIDE
        or max(stride) > _MAX_STRIDE
        or max(spans + dilation) > _MAX_SPAN
    ):
        return "its kernel, stride or dilation is above the limits"
    padding = _padding_of(conv.padding, stride, spans)
    if not padding or min(padding) < 0 or 2 * max(padding) >= _MAX_PADDED_SIDE:
        return "its padding is outside the limits"
    return _shape_obstacle((outs,), bias) or _Geometry(stride, dilation, padding, spans)


def _why_another_conv(conv: Any, stock: Any) -> str | None:
    conv_forward = attribute_of(conv, "_conv_forward")
    if not (
        _is_pytorchs(stock.forward, "torch.nn.modules.conv", "Conv2d.forward")
        and isinstance(conv_forward, FunctionType)
        and _is_pytorchs(conv_forward, "torch.nn.modules.conv", "Conv2d._conv_forward")
        and F.conv2d is torch._C._VariableFunctions.conv2d
    ):
        return "it changes what Conv2d does"
    if conv.groups != 1:
        return f"it has {conv.groups} groups"
    return None if conv.padding_mode == "zeros" else f"its padding mode is {conv.padding_mode}"


@dataclass(frozen=True)
class _Conv2d(Swap):
    op = "conv2d"
    tf32: bool

    def obstacle(self, module: Any, stock: Any) -> str | None:
        why = _why_another_conv(module, stock)
        if why or nn.parameter.is_lazy(module.weight):
            return why
        geometry = _geometry_of(module, module.weight, module.bias)
        return geometry if isinstance(geometry, str) else None

    def run(self, module: Any, stock: Any, x: Tensor) -> Tensor | None:
        weight, bias = module.weight, module.bias
        geometry = _why_another_conv(module, stock) or _geometry_of(module, weight, bias)
        if isinstance(geometry, str) or x.dim() not in (3, 4):
            return None
        stride, dilation, padding, spans = geometry
        images = x if x.dim() == 4 else x[None]
        batch, channels, height, width = images.shape
        if not (
            batch <= _MAX_IMAGES
            and channels == weight.shape[1]
            and spans[0] <= height + padding[0] + padding[2] <= _MAX_PADDED_SIDE
            and spans[1] <= width + padding[1] + padding[3] <= _MAX_PADDED_SIDE
        ):
            return None
        tf32 = self.tf32 and x.is_cuda
        out = conv2d(images, weight, bias, stride=stride, padding=padding, dilation=dilation, tf32=tf32)
        return out if x.dim() == 4 else out[0]


def candidate(module: Any, tf32: bool) -> Swap | None:
    """The swap that a module of this kind would get. None for what is neither a norm nor a convolution."""
    for kind, swap in (
        (nn.LayerNorm, _LayerNorm()),
        (nn.RMSNorm, _RmsNorm()),
        (nn.GroupNorm, _GroupNorm()),
        (nn.Conv2d, _Conv2d(tf32)),
    ):
        if isinstance(module, kind):
            return swap
    if next(module.children(), None) is not None:
        return None
    if isinstance(module, _CONVS):
        raise NoMatch("only Conv2d is supported")
    return _OwnRmsNorm() if "Norm" in type(module).__name__ else None
