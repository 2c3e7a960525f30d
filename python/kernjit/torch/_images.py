"""GroupNorm and convolution as custom ops. Their gradients come from PyTorch's own kernels."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import kernjit
from kernjit.torch._activations import Activation, activation_backward, checked_activation
from kernjit.torch._arguments import Gradients, checking_devices, layout_of
from kernjit.torch._conv_geometry import Padding, empty_output, for_each_side, sides_of
from kernjit.torch._operands import call
from kernjit.torch._route import Route


def _named(silu: bool, activation: str | None) -> str:
    """Exported programs hold calls that give only the flag."""
    return "silu" if silu else activation or "none"


@torch.library.custom_op("kernjit::group_norm", mutates_args=())
def _group_norm(
    x: Tensor,
    groups: int,
    weight: Tensor | None,
    bias: Tensor | None,
    add: Tensor | None,
    eps: float,
    silu: bool,
    activation: str | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    out, mean, rstd = _fake_group_norm(x, groups)
    inputs = {"x": x, "groups": groups, "weight": weight, "bias": bias, "add": add, "eps": eps}
    call(
        "group_norm",
        {**inputs, "activation": _named(silu, activation), "out": out, "mean": mean, "rstd": rstd},
    )
    return out, mean, rstd


def _fake_group_norm(x: Tensor, groups: int, *_: Any) -> tuple[Tensor, Tensor, Tensor]:
    mean, rstd = (x.new_empty((x.shape[0], max(groups, 0)), dtype=torch.float32) for _ in range(2))
    return torch.empty_like(x, memory_format=layout_of(x)), mean, rstd


def _save_for_group_norm(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    x, ctx.groups, weight, bias, add, ctx.eps, *activation = inputs
    ctx.activation = _named(*activation)
    ctx.mark_non_differentiable(*output[1:])
    ctx.save_for_backward(x, weight, bias, add, *output[1:])


def _differentiate_group_norm(ctx: Any, grad: Tensor, *_: Tensor) -> Gradients:
    x, weight, bias, add, mean, rstd = ctx.saved_tensors
    if ctx.activation != "none":
        before = _group_norm(x, ctx.groups, weight, bias, add, ctx.eps, False)[0]
        grad = activation_backward(ctx.activation, grad, before)
    flat = (*x.shape[:2], math.prod(x.shape[2:]))
    summed = x.reshape(flat).float() + (0 if add is None else add[..., None])
    scales = summed.new_ones(flat[1]) if weight is None else weight.float()
    # It ignores the strides of every operand, and a hook on saved tensors may hand back any.
    of_x, of_weight, of_bias = torch.ops.aten.native_group_norm_backward(
        grad.reshape(flat).float().contiguous(),
        summed.contiguous(),
        mean.contiguous(),
        rstd.contiguous(),
        scales.contiguous(),
        *flat,
        ctx.groups,
        [True] * 3,
    )
    return (
        of_x.view(x.shape).to(x.dtype),
        None,
        None if weight is None else of_weight.to(weight.dtype),
        None if bias is None else of_bias.to(bias.dtype),
        None if add is None else of_x.sum(-1).sum_to_size(add.shape).to(add.dtype),
        *[None] * 3,
    )


_group_norm.register_fake(checking_devices(_fake_group_norm))
_group_norm.register_autograd(_differentiate_group_norm, setup_context=_save_for_group_norm)


def _functional_group_norm(
    x: Tensor,
    groups: int,
    eps: float,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    add: Tensor | None = None,
    activation: Activation = None,
) -> Tensor:
    return _group_norm(x, groups, weight, bias, add, eps, False, checked_activation(activation))[0]


_GROUP_NORM = Route(
    "group_norm", _functional_group_norm, ("x", "groups", "eps", "weight", "bias", "add", "activation")
)


def group_norm(
    x: Tensor,
    groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    eps: float = 1e-5,
    activation: Activation = None,
    add: Tensor | None = None,
    **options: Any,
) -> Tensor:
    """kernjit.group_norm, with gradients."""
    arguments = _GROUP_NORM.arguments(
        options, x=x, groups=groups, weight=weight, bias=bias, eps=eps, activation=activation, add=add
    )
    return _GROUP_NORM(arguments, lambda: {"out": torch.empty_like(x, memory_format=layout_of(x))})


@torch.library.custom_op("kernjit::conv2d", mutates_args=())
def _conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    silu: bool,
    tf32: bool,
    activation: str | None = None,
    groups: int = 1,
) -> Tensor:
    out = _fake_conv2d(x, weight, bias, residual, stride, padding, dilation)
    tensors = {"x": x, "weight": weight, "bias": bias, "residual": residual, "out": out}
    sides = {"stride": stride, "padding": padding, "dilation": dilation}
    call(
        "conv2d", {**tensors, **sides, "activation": _named(silu, activation), "tf32": tf32, "groups": groups}
    )
    return out


def _fake_conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    *_: Any,
) -> Tensor:
    return empty_output(x, weight, stride, padding, dilation)


def _save_for_conv2d(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    (
        x,
        weight,
        bias,
        residual,
        ctx.stride,
        ctx.padding,
        ctx.dilation,
        silu,
        ctx.tf32,
        activation,
        ctx.groups,
    ) = inputs
    ctx.activation = _named(silu, activation)
    ctx.has_residual = residual is not None
    ctx.save_for_backward(x, weight, bias)


def _conv_gradients(ctx: Any, grad: Tensor) -> Gradients:
    """Of x, the weight and the bias."""
    x, weight, bias = ctx.saved_tensors
    axes = len(ctx.stride)
    starts, ends, zeros = ctx.padding[:axes], ctx.padding[axes:], [0] * axes
    padded = torch.nn.functional.pad(x, [side[axis] for axis in range(axes)[::-1] for side in (starts, ends)])
    settings = ctx.stride, zeros, ctx.dilation, False, zeros, ctx.groups
    of_padded, of_weight, _ = torch.ops.aten.convolution_backward(
        grad, padded, weight.to(x.dtype), None, *settings, [True, True, False]
    )
    inside = [slice(start, start + side) for start, side in zip(starts, x.shape[2:], strict=True)]
    return (
        of_padded[(..., *inside)],
        of_weight.to(weight.dtype),
        None if bias is None else grad.sum((0, *range(2, 2 + axes))).to(bias.dtype),
    )


def _differentiate_conv2d(ctx: Any, grad_out: Tensor) -> Gradients:
    x, weight, bias = ctx.saved_tensors
    grad = grad_out
    if ctx.activation != "none":
        before = _conv2d(
            x, weight, bias, None, ctx.stride, ctx.padding, ctx.dilation, False, ctx.tf32, None, ctx.groups
        )
        grad = activation_backward(ctx.activation, grad, before)
    return *_conv_gradients(ctx, grad), grad_out if ctx.has_residual else None, *[None] * 7


_conv2d.register_fake(checking_devices(_fake_conv2d))
_conv2d.register_autograd(_differentiate_conv2d, setup_context=_save_for_conv2d)


def _functional_conv2d(
    x: Tensor,
    weight: Tensor,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    activation: Activation = None,
    tf32: bool = False,
    groups: int = 1,
) -> Tensor:
    name = checked_activation(activation)
    return _conv2d(x, weight, bias, residual, stride, padding, dilation, False, tf32, name, groups)


_CONV2D = Route(
    "conv2d",
    _functional_conv2d,
    ("x", "weight", "stride", "padding", "dilation", "bias", "residual", "activation", "tf32", "groups"),
)


_CONV3D = Route("conv3d")


@torch.library.custom_op("kernjit::_plain_conv3d", mutates_args=())
def differentiable_conv3d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    groups: int,
    tf32: bool,
) -> Tensor:
    """What nn.Conv3d computes."""
    arguments = dict(locals())  # the parameters have the plain function's names
    out = empty_output(x, weight, stride, padding, dilation)
    call("conv3d", {**arguments, "out": out})
    return out


def _save_for_conv3d(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.stride, ctx.padding, ctx.dilation, ctx.groups = inputs[3:7]
    ctx.save_for_backward(*inputs[:3])


differentiable_conv3d.register_fake(
    checking_devices(lambda x, weight, _bias, *sides: empty_output(x, weight, *sides[:3]))
)
differentiable_conv3d.register_autograd(
    lambda ctx, grad: (*_conv_gradients(ctx, grad), *[None] * 5), setup_context=_save_for_conv3d
)


def _convolve(
    route: Route, axes: int, sides: tuple[Any, Any, Any], options: dict[str, Any], **named: Any
) -> Tensor:
    x, weight, upsample = named["x"], named["weight"], options.get("upsample", 1)
    spread = sides_of(axes, x, weight, *sides, upsample)
    return route(
        route.arguments(options, **named, **spread),
        lambda: {"out": empty_output(x, weight, **spread, upsample=upsample)},
        "prepared weights" if isinstance(weight, kernjit.PreparedWeights) else "",
    )


def _with_height(tensor: Any) -> Any:
    return tensor.unsqueeze(-2) if isinstance(tensor, Tensor) and tensor.dim() >= 2 else tensor


def conv2d(
    x: Tensor,
    weight: Tensor | kernjit.PreparedWeights,
    bias: Tensor | None = None,
    *,
    stride: int | Sequence[int] = 1,
    padding: Padding = 0,
    dilation: int | Sequence[int] = 1,
    activation: Activation = None,
    residual: Tensor | None = None,
    tf32: bool = False,
    **options: Any,
) -> Tensor:
    """kernjit.conv2d, with gradients if the weights are plain."""
    has_height = isinstance(weight, Tensor) and weight.dim() == 4
    is_1d = x.dim() == 3 and not has_height and options.get("upsample", 1) == 1
    if is_1d:
        x, weight, residual = _with_height(x), _with_height(weight), _with_height(residual)
        if not isinstance(padding, str):
            left, right = for_each_side("conv2d", "padding", padding, 2)
            padding = [0, left, 0, right]
        if tensors := options.get("epilogue_tensors"):
            options["epilogue_tensors"] = {name: _with_height(one) for name, one in tensors.items()}
    steps = {"activation": activation, "residual": residual, "tf32": tf32}
    out = _convolve(_CONV2D, 2, (stride, padding, dilation), options, x=x, weight=weight, bias=bias, **steps)
    return out.squeeze(2) if is_1d else out


def conv3d(
    x: Tensor,
    weight: Tensor | kernjit.PreparedWeights,
    bias: Tensor | None = None,
    *,
    stride: int | Sequence[int] = 1,
    padding: Padding = 0,
    dilation: int | Sequence[int] = 1,
    **options: Any,
) -> Tensor:
    """kernjit.conv3d. It has no gradient."""
    return _convolve(_CONV3D, 3, (stride, padding, dilation), options, x=x, weight=weight, bias=bias)
