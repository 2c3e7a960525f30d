"""GroupNorm and convolution as custom ops. Their gradients come from PyTorch's own kernels."""

import math
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import torch
from torch import Tensor

import kernjit
from kernjit.torch._activations import Activation, activation_backward, checked_activation
from kernjit.torch._arguments import Gradients, checking_devices, layout_of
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
) -> Tensor:
    out = _fake_conv2d(x, weight, bias, residual, stride, padding, dilation)
    tensors = {"x": x, "weight": weight, "bias": bias, "residual": residual, "out": out}
    sides = {"stride": stride, "padding": padding, "dilation": dilation}
    call("conv2d", {**tensors, **sides, "activation": _named(silu, activation), "tf32": tf32})
    return out


def _fake_conv2d(
    x: Tensor,
    weight: Tensor | kernjit.PreparedWeights,
    bias: Tensor | None,
    residual: Tensor | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    *_: Any,
) -> Tensor:
    if x.dim() != 4 or len(weight.shape) != 4 or min(stride) < 1:
        raise kernjit.InvalidArgument(
            f"conv2d: it takes 4 axes and positive strides, and x has {x.dim()}, "
            f"weight has {len(weight.shape)}, and the stride is {stride}"
        )
    rooms = (
        x.shape[2 + axis]
        + padding[axis]
        + padding[2 + axis]
        - (weight.shape[2 + axis] - 1) * dilation[axis]
        - 1
        for axis in (0, 1)
    )
    sides = [max(room // step + 1, 0) for room, step in zip(rooms, stride, strict=True)]
    shape = (x.shape[0], weight.shape[0], *sides)
    layout = layout_of(x) if isinstance(weight, kernjit.PreparedWeights) else layout_of(x, weight)
    return torch.empty(shape, dtype=x.dtype, device=x.device, memory_format=layout)


def _save_for_conv2d(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, weight, bias, residual, ctx.stride, ctx.padding, ctx.dilation, silu, ctx.tf32, activation = inputs
    ctx.activation = _named(silu, activation)
    ctx.has_residual = residual is not None
    ctx.save_for_backward(x, weight, bias)


def _differentiate_conv2d(ctx: Any, grad_out: Tensor) -> Gradients:
    x, weight, bias = ctx.saved_tensors
    grad = grad_out
    if ctx.activation != "none":
        before = _conv2d(x, weight, bias, None, ctx.stride, ctx.padding, ctx.dilation, False, ctx.tf32)
        grad = activation_backward(ctx.activation, grad, before)
    top, left, bottom, right = ctx.padding
    padded = torch.nn.functional.pad(x, (left, right, top, bottom))
    of_padded, of_weight, _ = torch.ops.aten.convolution_backward(
        grad,
        padded,
        weight.to(x.dtype),
        None,
        ctx.stride,
        [0, 0],
        ctx.dilation,
        False,
        [0, 0],
        1,
        [True, True, False],
    )
    return (
        of_padded[..., top : top + x.shape[2], left : left + x.shape[3]],
        of_weight.to(weight.dtype),
        None if bias is None else grad.sum((0, 2, 3)).to(bias.dtype),
        grad_out if ctx.has_residual else None,
        *[None] * 6,
    )


_conv2d.register_fake(checking_devices(_fake_conv2d))
_conv2d.register_autograd(_differentiate_conv2d, setup_context=_save_for_conv2d)


def _for_each_side(name: str, given: int | Sequence[int], count: int) -> list[int]:
    if isinstance(given, str):
        raise TypeError(f"conv2d: {name}: this str is not an int")
    numbers = [given] if isinstance(given, int | Integral) else list(given)
    if not numbers or count % len(numbers) != 0:
        raise kernjit.InvalidArgument(
            f"conv2d: {name}: its {len(numbers)} numbers do not spread over {count}"
        )
    return numbers * (count // len(numbers))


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
) -> Tensor:
    name = checked_activation(activation)
    return _conv2d(x, weight, bias, residual, stride, padding, dilation, False, tf32, name)


_CONV2D = Route(
    "conv2d",
    _functional_conv2d,
    ("x", "weight", "stride", "padding", "dilation", "bias", "residual", "activation", "tf32"),
)


def conv2d(
    x: Tensor,
    weight: Tensor | kernjit.PreparedWeights,
    bias: Tensor | None = None,
    *,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    activation: Activation = None,
    residual: Tensor | None = None,
    tf32: bool = False,
    **options: Any,
) -> Tensor:
    """kernjit.conv2d, with gradients if the weights are plain."""
    sides = {
        "stride": _for_each_side("stride", stride, 2),
        "padding": _for_each_side("padding", padding, 4),
        "dilation": _for_each_side("dilation", dilation, 2),
    }
    return _CONV2D(
        _CONV2D.arguments(
            options,
            x=x,
            weight=weight,
            bias=bias,
            activation=activation,
            residual=residual,
            tf32=tf32,
            **sides,
        ),
        lambda: {"out": _fake_conv2d(x, weight, bias, residual, *sides.values())},
        "prepared weights" if isinstance(weight, kernjit.PreparedWeights) else "",
    )
