"""What `patch` can run in a module's place, and how it tells."""

import inspect
import math
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from kernjit.torch._images import conv2d, group_norm
from kernjit.torch._rows import layer_norm, rms_norm

_MAX_KERNEL_SIDE = _MAX_STRIDE = 64
_MAX_SPAN = 512
_CONVS = (nn.Conv1d, nn.Conv3d, nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)


class NoMatch(Exception):
    """Says why a norm or a convolution is left as it is."""


@dataclass(frozen=True)
class Swap:
    """It holds no tensor: parameters are read from the module at every call."""

    op: ClassVar[str]

    def takes(self, module: Any, x: Tensor) -> bool:
        return x.dim() > 0

    def run(self, module: Any, x: Tensor) -> Tensor:
        raise NotImplementedError


@dataclass(frozen=True)
class _LayerNorm(Swap):
    op = "layer_norm"

    def takes(self, module: Any, x: Tensor) -> bool:
        return x.shape[-1:] == module.normalized_shape

    def run(self, module: Any, x: Tensor) -> Tensor:
        return layer_norm(x, module.weight, module.bias, eps=module.eps)


@dataclass(frozen=True)
class _RmsNorm(_LayerNorm):
    op = "rms_norm"

    def run(self, module: Any, x: Tensor) -> Tensor:
        # PyTorch's default is the epsilon of the type that it sums in.
        return rms_norm(
            x, module.weight, eps=torch.finfo(torch.float32).eps if module.eps is None else module.eps
        )


@dataclass(frozen=True)
class _OwnRmsNorm(Swap):
    op = "rms_norm"
    eps_name: str
    weight_offset: float
    round_before_weight: bool

    def takes(self, module: Any, x: Tensor) -> bool:
        return x.shape[-1:] == module.weight.shape

    def run(self, module: Any, x: Tensor) -> Tensor:
        return rms_norm(
            x,
            module.weight,
            eps=getattr(module, self.eps_name),
            weight_offset=self.weight_offset,
            round_before_weight=self.round_before_weight,
        )

    def in_pytorch(self, x: Tensor, weight: Tensor, eps: float) -> Tensor:
        normalized = x.float() * (x.float().square().mean(-1, keepdim=True) + eps).rsqrt()
        if self.round_before_weight:
            normalized = normalized.to(x.dtype)
        return (normalized * (self.weight_offset + weight.float())).to(x.dtype)


@dataclass(frozen=True)
class _GroupNorm(Swap):
    op = "group_norm"

    def takes(self, module: Any, x: Tensor) -> bool:
        return 2 <= x.dim() <= 5

    def run(self, module: Any, x: Tensor) -> Tensor:
        return group_norm(x, module.num_groups, module.weight, module.bias, eps=module.eps)


@dataclass(frozen=True)
class _Conv2d(Swap):
    op = "conv2d"
    tf32: bool

    def takes(self, module: Any, x: Tensor) -> bool:
        return x.dim() in (3, 4) and module.padding_mode == "zeros"

    def run(self, module: Any, x: Tensor) -> Tensor:
        if x.dim() == 3:
            return self.run(module, x[None])[0]
        padding = module.padding
        if isinstance(padding, str):
            totals = [span - 1 if padding == "same" else 0 for span in _spans_of(module)]
            padding = [total // 2 for total in totals] + [total - total // 2 for total in totals]
        return conv2d(
            x,
            module.weight,
            module.bias,
            stride=module.stride,
            padding=padding,
            dilation=module.dilation,
            tf32=self.tf32 and x.is_cuda,
        )


def _spans_of(conv: Any) -> list[int]:
    return [(conv.kernel_size[axis] - 1) * conv.dilation[axis] + 1 for axis in (0, 1)]


def _match_conv(module: Any, tf32: bool) -> Swap:
    if module.groups != 1:
        raise NoMatch(f"it has {module.groups} groups")
    if module.padding_mode != "zeros":
        raise NoMatch(f"its padding mode is {module.padding_mode}")
    if (
        max(module.kernel_size) > _MAX_KERNEL_SIDE
        or max(module.stride) > _MAX_STRIDE
        or max(_spans_of(module)) > _MAX_SPAN
    ):
        raise NoMatch("its kernel, stride or dilation is above the limits")
    return _Conv2d(tf32)


def _match_own_rms_norm(module: Any) -> Swap:
    """Model libraries write their own, so what one computes is told by running it on a sample."""
    eps_name = next(
        (name for name in ("variance_epsilon", "eps") if isinstance(getattr(module, name, None), float)), None
    )
    if eps_name is None or [(name, tensor.ndim) for name, tensor in module.state_dict().items()] != [
        ("weight", 1)
    ]:
        raise NoMatch("it is not a norm with only an eps and a weight")
    eps = getattr(module, eps_name)
    dice = torch.Generator().manual_seed(0)
    weight = torch.randn(module.weight.shape, generator=dice, device="cpu")
    x = torch.randn((2, 32, *weight.shape), generator=dice, device="cpu") + 1
    x[0] *= math.sqrt(eps)  # where eps shows
    x, weight = x.bfloat16(), weight.bfloat16()

    # A shallow copy keeps the sample from the module's own parameters and hooks.
    sample = object.__new__(type(module))
    sample.__dict__.update(vars(module), _parameters={"weight": weight})
    try:
        with torch.no_grad():
            wanted = sample.forward(x)
    except Exception as error:
        raise NoMatch(f"it does not run on a sample of rows: {error}") from error

    if isinstance(wanted, Tensor) and (wanted.shape, wanted.dtype) == (x.shape, x.dtype):
        for swap in (
            _OwnRmsNorm(eps_name, offset, rounds) for offset in (0.0, 1.0) for rounds in (True, False)
        ):
            if (swap.in_pytorch(x, weight, eps) == wanted).float().mean() > 0.98:
                return swap
    raise NoMatch("it does not compute an RMSNorm over the last axis in a known rounding order")


def match(module: Any, tf32: bool) -> Swap | None:
    """None for what is neither a norm nor a convolution."""
    name = type(module).__name__
    stock = next(
        (kind for kind in (nn.LayerNorm, nn.RMSNorm, nn.GroupNorm, nn.Conv2d) if isinstance(module, kind)),
        None,
    )
    if stock is None and (
        next(module.children(), None) is not None or not ("Norm" in name or isinstance(module, _CONVS))
    ):
        return None
    if "forward" in vars(module) or nn.utils.parametrize.is_parametrized(module):
        raise NoMatch("something else has wrapped it")
    if stock is None:
        if isinstance(module, _CONVS):
            raise NoMatch("only Conv2d is supported")
        return _match_own_rms_norm(module)
    if any(
        inspect.getattr_static(module, method, None) is not getattr(stock, method, None)
        for method in ("forward", "_conv_forward")
    ):
        raise NoMatch(f"it changes what {stock.__name__} does")
    if stock is nn.Conv2d:
        return _match_conv(module, tf32)
    if stock is nn.GroupNorm:
        return _GroupNorm()
    if len(module.normalized_shape) != 1:
        raise NoMatch(f"it normalizes over {len(module.normalized_shape)} axes")
    return _LayerNorm() if stock is nn.LayerNorm else _RmsNorm()
