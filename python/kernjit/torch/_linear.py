"""The linear layer and quantization. A plain layer's gradients come from PyTorch's own matrix products."""

from typing import Any

import torch
from torch import Tensor

import kernjit
from kernjit.torch._activations import Activation, activated, activation_backward, checked_activation
from kernjit.torch._arguments import Gradients, checked_dtype, checking_devices
from kernjit.torch._operands import call
from kernjit.torch._route import Route

_IDLE: dict[str, Any] = {
    "gate_limit": 0,
    "gate_alpha": 1,
    "up_offset": 0,
    "norm_weight_offset": 0,
    "group_size": 0,
}
_FP8 = (torch.float8_e4m3fn, torch.float8_e4m3fnuz)


def _usual_dtype(x: Tensor) -> torch.dtype:
    return torch.bfloat16 if x.dtype in _FP8 else x.dtype


def _empty_out(
    x: Tensor, weight: Tensor | kernjit.PreparedWeights, gated: bool, dtype: torch.dtype
) -> Tensor:
    if x.dim() == 0 or len(weight.shape) != 2 or x.shape[-1] != weight.shape[1]:
        raise kernjit.InvalidArgument(
            f"linear: x of {list(x.shape)} and a weight of {list(weight.shape)} "
            "are not [..., in_features] and [out_features, in_features]"
        )
    return x.new_empty((*x.shape[:-1], weight.shape[0] // (2 if gated else 1)), dtype=dtype)


@torch.library.custom_op("kernjit::linear", mutates_args=())
def _linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    activation: str,
    gated: bool,
    tf32: bool,
) -> Tensor:
    out = _fake_linear(x, weight, bias, residual, activation, gated)
    tensors = {"x": x, "weight": weight, "bias": bias, "residual": residual, "out": out}
    call("linear", {**tensors, "activation": activation, "gated": gated, "tf32": tf32})
    return out


def _fake_linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    activation: str,
    gated: bool,
    *_: Any,
) -> Tensor:
    return _empty_out(x, weight, gated, _usual_dtype(x))


def _save_for_linear(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, weight, bias, residual, ctx.activation, ctx.gated, ctx.tf32 = inputs
    ctx.residual_dtype = None if residual is None else residual.dtype
    ctx.save_for_backward(x, weight, bias)


def _differentiate_linear(ctx: Any, grad_out: Tensor) -> Gradients:
    x, weight, bias = ctx.saved_tensors
    grad = grad_out
    if ctx.gated or ctx.activation != "none":
        before = _linear(x, weight, bias, None, "none", False, ctx.tf32)
        if ctx.gated:
            gate, up = before.chunk(2, -1)
            of_gate = activation_backward(ctx.activation, grad * up, gate)
            grad = torch.cat((of_gate, grad * activated(ctx.activation, gate)), -1)
        else:
            grad = activation_backward(ctx.activation, grad, before)
    by_token = grad.reshape(-1, weight.shape[0])
    wanted = ctx.needs_input_grad
    return (
        grad @ weight.to(x.dtype) if wanted[0] else None,
        (by_token.T @ x.reshape(-1, weight.shape[1])).to(weight.dtype) if wanted[1] else None,
        None if bias is None else by_token.sum(0, dtype=torch.float32).to(bias.dtype),
        None if ctx.residual_dtype is None else grad_out.to(ctx.residual_dtype),
        *[None] * 3,
    )


_linear.register_fake(checking_devices(_fake_linear))
_linear.register_autograd(_differentiate_linear, setup_context=_save_for_linear)


def _functional_linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    activation: Activation = None,
    gated: bool = False,
    tf32: bool = False,
) -> Tensor:
    return _linear(x, weight, bias, residual, checked_activation(activation), gated, tf32)


_LINEAR = Route(
    "linear", _functional_linear, ("x", "weight", "bias", "residual", "activation", "gated", "tf32")
)


def linear(
    x: Tensor,
    weight: Tensor | kernjit.PreparedWeights,
    bias: Tensor | None = None,
    *,
    activation: Activation = None,
    gated: bool = False,
    residual: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    **options: Any,
) -> Tensor:
    """kernjit.linear, with gradients if it has plain weights and only these options."""
    # These change nothing, so they must not cost a caller who always passes them its gradient.
    idle = _IDLE if options.get("norm_weight") is not None else _IDLE | {"norm_eps": options.get("norm_eps")}
    options = {name: value for name, value in options.items() if name not in idle or value != idle[name]}
    arguments = _LINEAR.arguments(
        options, x=x, weight=weight, bias=bias, activation=activation, gated=gated, residual=residual
    )
    dtype = checked_dtype("linear", out_dtype) or (
        _FP8[0] if "static_scale" in arguments else _usual_dtype(x)
    )
    unfit = "prepared weights" if isinstance(weight, kernjit.PreparedWeights) else ""
    return _LINEAR(
        arguments,
        lambda: {"out": _empty_out(x, weight, gated, dtype)},
        unfit or ("out_dtype" if dtype != _usual_dtype(x) else ""),
    )


_QUANTIZE = Route("quantize")


def quantize(
    x: Tensor, *, group_size: int = 0, out_dtype: torch.dtype = _FP8[0], **options: Any
) -> tuple[Tensor, Tensor]:
    """kernjit.quantize: the values, and their dynamic scales or `static_scale`. It has no gradient."""
    arguments = _QUANTIZE.arguments(options, x=x, group_size=group_size)
    out = x.new_empty(x.shape, dtype=checked_dtype("quantize", out_dtype))
    if "static_scale" in arguments:
        return _QUANTIZE(arguments, lambda: {"out": out}), arguments["static_scale"]
    groups = x.shape[-1] // group_size if group_size > 0 and x.dim() > 0 else 1
    scales = x.new_empty((*x.shape[:-1], groups), dtype=torch.float32)
    return _QUANTIZE(arguments, lambda: {"out": out, "dynamic_scales": scales})
