"""Conv2d and Conv3d. The swap replaces `_conv_forward`, so a subclass that pads first keeps doing so."""

import functools
import math
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import kernjit
from kernjit.torch import _policy
from kernjit.torch._arguments import layout_of
from kernjit.torch._calls import DTYPES, exceeds, is_bare_eager, is_plain_call, is_traced, needs_gradient
from kernjit.torch._images import conv2d, differentiable_conv3d
from kernjit.torch._shortcut import (
    Shortcut,
    by_shortcut,
    fits,
    keep_shortcut,
    shortcut_for,
)
from kernjit.torch._swap import Swap, is_pytorchs, shape_obstacle

_MAX_IMAGES = 2**30
_MAX_CHANNELS = 2**16
_MAX_KERNEL_SIDE = _MAX_STRIDE = 64
_MAX_SPAN = 512
_MAX_PADDED_SIDE = 2**20
_SETTINGS = ("stride", "dilation", "padding", "padding_mode", "groups")


def _for_each_axis(given: Any, axes: int) -> list[int]:
    """As PyTorch reads a stride, a dilation or a padding. Empty for anything else."""
    numbers = given if isinstance(given, (tuple, list)) else (given,)
    if len(numbers) in (1, axes) and all(hasattr(number, "__index__") for number in numbers):
        return [int(number) for number in numbers] * (axes // len(numbers))
    return []


def _padding_of(given: Any, stride: list[int], spans: list[int]) -> list[int]:
    """Each axis's start, then each one's end. Empty for what PyTorch refuses."""
    if not isinstance(given, str):
        return _for_each_axis(given, len(spans)) * 2
    if given == "same" and max(stride) == 1:
        return [(span - 1) // 2 for span in spans] + [span // 2 for span in spans]
    return [0] * (2 * len(spans)) if given == "valid" else []


class _Geometry(NamedTuple):
    shape: tuple[int, ...]  # of the weight
    groups: int
    stride: list[int]
    dilation: list[int]
    padding: list[int]
    spans: list[int]  # of the dilated kernel

    def padded(self, sides: Any) -> list[Any]:
        return [
            side + self.padding[axis] + self.padding[len(sides) + axis] for axis, side in enumerate(sides)
        ]

    def takes(self, images: Tensor) -> bool:
        return not (
            exceeds(images.shape[0], _MAX_IMAGES)
            or images.shape[1] != self.shape[1] * self.groups
            or any(
                exceeds(span, side) or exceeds(side, _MAX_PADDED_SIDE)
                for span, side in zip(self.spans, self.padded(images.shape[2:]), strict=True)
            )
        )

    def pixels(self, shape: Any) -> int:
        steps = zip(self.padded(shape[2:]), self.spans, self.stride, strict=True)
        return shape[0] * math.prod([(side - span) // stride + 1 for side, span, stride in steps])

    def facts(
        self, dtype: torch.dtype, has_bias: bool, channels_last: bool, pixels: int
    ) -> _policy.Convolution:
        outs, ins, *kernel = self.shape
        return _policy.Convolution(
            tuple(kernel), tuple(self.stride), self.groups, ins, outs, has_bias, dtype, channels_last, pixels
        )


def _geometry_of(conv: Any, axes: int, weight: Tensor, bias: Tensor | None) -> _Geometry | str:
    """Or the limit that it is past."""
    shape = tuple(weight.shape)
    stride, dilation = _for_each_axis(conv.stride, axes), _for_each_axis(conv.dilation, axes)
    if len(shape) != 2 + axes or not stride or not dilation or min(*stride, *dilation, *shape[2:]) < 1:
        return f"its weight, stride or dilation is not that of a {axes}D convolution"
    if not isinstance(conv.groups, int) or conv.groups < 1 or shape[0] % conv.groups != 0:
        return "its groups do not divide its channels"
    outs, ins = shape[0], shape[1] * conv.groups
    if not (1 <= ins <= _MAX_CHANNELS and 1 <= outs <= _MAX_CHANNELS):
        return f"it has {ins} input and {outs} output channels, and the limits are 1 and 2^16"
    spans = [(side - 1) * step + 1 for side, step in zip(shape[2:], dilation, strict=True)]
    if max(shape[2:]) > _MAX_KERNEL_SIDE or max(stride) > _MAX_STRIDE or max(spans + dilation) > _MAX_SPAN:
        return "its kernel, stride or dilation is above the limits"
    padding = _padding_of(conv.padding, stride, spans)
    if not padding or min(padding) < 0 or 2 * max(padding) >= _MAX_PADDED_SIDE:
        return "its padding is outside the limits"
    return shape_obstacle((outs,), bias) or _Geometry(shape, conv.groups, stride, dilation, padding, spans)


def _takes_any_size() -> bool:
    """An exported program or a trace stands for every size."""
    return torch.compiler.is_exporting() or is_traced()


@dataclass(frozen=True)
class _Conv(Swap):
    tf32: bool
    even_if_slower: bool = False

    axes: ClassVar[int]
    base: ClassVar[Any]

    def _why_another(self, conv: Any, stock: Any) -> str | None:
        name = f"Conv{self.axes}d"
        if not (
            is_pytorchs(self.base.forward, "torch.nn.modules.conv", f"{name}.forward")
            and is_pytorchs(stock._conv_forward, "torch.nn.modules.conv", f"{name}._conv_forward")
            and getattr(F, self.op) is getattr(torch._C._VariableFunctions, self.op)
        ):
            return f"it changes what {name} does"
        return None if conv.padding_mode == "zeros" else f"its padding mode is {conv.padding_mode}"

    def obstacle(self, module: Any, stock: Any) -> str | None:
        called = getattr(getattr(stock.forward, "__code__", None), "co_names", ())
        if "_conv_forward" in vars(module) or not {"forward", "_conv_forward"} & set(called):
            return f"it changes what Conv{self.axes}d does"
        why = self._why_another(module, stock)
        if why or nn.parameter.is_lazy(module.weight):
            return why
        geometry = _geometry_of(module, self.axes, module.weight, module.bias)
        return geometry if isinstance(geometry, str) else None

    def why_slower(self, module: Any) -> str | None:
        weight = module.weight
        if self.even_if_slower or nn.parameter.is_lazy(weight):
            return None
        geometry = _geometry_of(module, self.axes, weight, module.bias)
        if isinstance(geometry, str):
            return None
        arch = _policy.arch_of(weight)
        ways = [
            geometry.facts(dtype, module.bias is not None, last, 1)
            for dtype in DTYPES
            for last in {layout_of(weight) != torch.contiguous_format, True}
        ]
        if any(_policy.convolution_wins_at_some_size(conv, arch) for conv in ways):
            return None
        return f"on {arch}, kernjit's {ways[0].kind} convolution is not known to be faster"

    def _run(self, module: Any, stock: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor | None:
        geometry = self._why_another(module, stock) or _geometry_of(module, self.axes, weight, bias)
        if isinstance(geometry, str) or x.dim() - self.axes not in (1, 2):
            return None
        images = x if x.dim() == 2 + self.axes else x[None]
        if not geometry.takes(images):
            return None
        arch, last = _policy.arch_of(x), layout_of(images, weight) != torch.contiguous_format
        if is_bare_eager() and type(weight) is nn.Parameter and not needs_gradient(weight):
            keep_shortcut(module, self._shortcut(module, stock, geometry, arch, x.get_device()))
        if not self.even_if_slower:
            wins = _policy.convolution_wins_at_some_size if _takes_any_size() else _policy.convolution_wins
            if not wins(geometry.facts(x.dtype, bias is not None, last, geometry.pixels(images.shape)), arch):
                return None
        convolve: Any = conv2d if self.axes == 2 else differentiable_conv3d
        out = convolve(images, weight, bias, **self._options(geometry, arch))
        return out if images is x else out[0]

    def _options(self, geometry: _Geometry, arch: str) -> dict[str, Any]:
        sides = {"stride": geometry.stride, "padding": geometry.padding, "dilation": geometry.dilation}
        return {**sides, "groups": geometry.groups, "tf32": self.tf32 and not arch.startswith("host")}

    def _shortcut(
        self, module: Any, stock: Any, geometry: _Geometry, arch: str, device: int
    ) -> Shortcut | None:
        options, convolve = self._options(geometry, arch), getattr(kernjit, self.op)
        shape, rank, channels = geometry.shape, 2 + self.axes, geometry.shape[:1]

        @functools.lru_cache(maxsize=16)
        def wins(images: torch.Size, dtype: torch.dtype, has_bias: bool, last: bool) -> bool:
            facts = geometry.facts(dtype, has_bias, last, geometry.pixels(images))
            return self.even_if_slower or _policy.convolution_wins(facts, arch)

        def run(x: Tensor, operands: tuple[Any, Any], grad_enabled: bool) -> Any:
            """NotImplemented if PyTorch's kernel is the faster."""
            weight, bias = operands
            if x.dim() != rank or x.get_device() != device or type(weight) is not nn.Parameter:
                return None
            layout = layout_of(x, weight)
            if not wins(x.shape, x.dtype, bias is not None, layout is not torch.contiguous_format):
                return NotImplemented if weight.shape == shape else None
            if fits(weight, x, shape, grad_enabled) and (
                bias is None or fits(bias, x, channels, grad_enabled)
            ):
                return convolve(x.contiguous(memory_format=layout), weight, bias, **options)
            return None

        code = (self.base, "forward"), (stock, "_conv_forward"), (F, self.op)
        return shortcut_for(module, _SETTINGS, code, run)

    def members(self, stock: Any) -> dict[str, Any]:
        def conv_forward(module: Any, input: Any, weight: Any, bias: Any) -> Any:
            out = by_shortcut(module, input, (weight, bias))
            if out is None and is_plain_call(input, weight, bias):
                out = self._run(module, stock, input, weight, bias)
            return (
                stock._conv_forward(module, input, weight, bias)
                if out is None or out is NotImplemented
                else out
            )

        return {"_conv_forward": conv_forward}


@dataclass(frozen=True)
class _Conv2d(_Conv):
    op, axes, base = "conv2d", 2, nn.Conv2d


@dataclass(frozen=True)
class _Conv3d(_Conv):
    op, axes, base = "conv3d", 3, nn.Conv3d
