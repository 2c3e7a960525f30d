"""The norms and softmax as custom ops. Each op makes its outputs with its own fake implementation."""

from typing import Any

import torch
from torch import Tensor

import kernjit
from kernjit.torch._arguments import Gradients, as_rows, dense, without_forward_mode


def dense_like(x: Tensor) -> Tensor:
    return torch.empty_like(x, memory_format=torch.contiguous_format)


@torch.library.custom_op("kernjit::norm", mutates_args=())
def _norm(
    x: Tensor,
    residual: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    centred: bool,
    eps: float,
    weight_offset: float,
    round_before_weight: bool,
    round_sum: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Gives out, the sum, mean and rstd. Unless it is centred, `mean` is empty."""
    weight, bias = dense(weight), dense(bias)
    out, total, mean, rstd = _fake_norm(x, residual, weight, bias, centred)
    options: dict[str, Any] = {"round_before_weight": round_before_weight, "weight_offset": weight_offset}
    if residual is not None:
        options.update(residual=as_rows(residual), residual_out=total, round_sum=round_sum)
    if centred:
        kernjit.layer_norm(as_rows(x), weight, bias, eps=eps, out=out, mean=mean, rstd=rstd, **options)
    else:
        kernjit.rms_norm(as_rows(x), weight, eps=eps, out=out, rstd=rstd, **options)
    return out, total, mean, rstd


def _fake_norm(
    x: Tensor, residual: Tensor | None, weight: Tensor | None, bias: Tensor | None, centred: bool, *_: Any
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    total = x.new_empty(0) if residual is None else dense_like(residual)
    mean = x.new_empty(x.shape[:-1] if centred else 0, dtype=torch.float32)
    return dense_like(x), total, mean, x.new_empty(x.shape[:-1], dtype=torch.float32)


@torch.library.custom_op("kernjit::norm_backward", mutates_args=())
def _norm_backward(
    grad_out: Tensor,
    grad_total: Tensor | None,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor | None,
    rstd: Tensor,
    weight_offset: float,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The gradients of x, a residual of another dtype, the weight and the bias; each empty if absent."""
    weight, mean, rstd = dense(weight), dense(mean), dense(rstd)
    of_x, of_residual, of_weight, of_bias = _fake_norm_backward(grad_out, grad_total, x, weight, bias)
    options: dict[str, Any] = {
        "weight_offset": weight_offset,
        "grad_residual_out": None if grad_total is None else as_rows(grad_total),
        "grad_x": of_x,
        "grad_residual": None if x.dtype == grad_out.dtype else of_residual,
        "grad_weight": None if weight is None else of_weight,
    }
    if mean is None:
        kernjit.rms_norm_backward(as_rows(grad_out), as_rows(x), weight, rstd, **options)
    else:
        options["grad_bias"] = None if bias is None else of_bias
        kernjit.layer_norm_backward(as_rows(grad_out), as_rows(x), weight, mean, rstd, **options)
    return of_x, of_residual, of_weight, of_bias


def _fake_norm_backward(
    grad_out: Tensor,
    grad_total: Tensor | None,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    *_: Any,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    def like(tensor: Tensor | None) -> Tensor:
        return x.new_empty(0) if tensor is None else dense_like(tensor)

    return like(grad_out), like(None if x.dtype == grad_out.dtype else x), like(weight), like(bias)


def _save_for_norm(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    x, residual, weight, bias, centred, _, ctx.weight_offset, *_ = inputs
    _, total, mean, rstd = output
    ctx.has_residual = residual is not None
    ctx.mark_non_differentiable(mean, rstd, *([] if ctx.has_residual else [total]))
    ctx.save_for_backward(total if ctx.has_residual else x, weight, bias, mean if centred else None, rstd)


def _differentiate_norm(ctx: Any, grad_out: Tensor, grad_total: Tensor, *_: Tensor) -> Gradients:
    x, weight, bias, mean, rstd = ctx.saved_tensors
    of_x, of_residual, of_weight, of_bias = _norm_backward(
        grad_out, grad_total if ctx.has_residual else None, x, weight, bias, mean, rstd, ctx.weight_offset
    )
    return (
        of_x,
        (of_x if x.dtype == of_x.dtype else of_residual) if ctx.has_residual else None,
        None if weight is None else of_weight,
        None if bias is None else of_bias,
        *[None] * 5,
    )


_norm.register_fake(_fake_norm)
_norm.register_autograd(_differentiate_norm, setup_context=_save_for_norm)
_norm_backward.register_fake(_fake_norm_backward)


@torch.library.custom_op("kernjit::add_rms_norm_", mutates_args=("x", "residual"))
def _add_rms_norm_in_place(
    x: Tensor,
    residual: Tensor,
    weight: Tensor | None,
    eps: float,
    weight_offset: float,
    round_before_weight: bool,
    round_sum: bool,
) -> None:
    kernjit.rms_norm(
        x,
        dense(weight),
        eps=eps,
        out=x,
        residual=residual,
        residual_out=residual,
        weight_offset=weight_offset,
        round_before_weight=round_before_weight,
        round_sum=round_sum,
    )


def _add_rms_norm_under_autograd(
    keys: Any, x: Tensor, residual: Tensor, weight: Tensor | None, *options: Any
) -> None:
    """A custom op that writes its inputs cannot have a gradient, and PyTorch would keep their old history."""
    if torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in (x, residual, weight)):
        out, total, _, _ = _norm(x, residual, weight, None, False, *options)
        residual.copy_(total)
        x.copy_(out)
        return
    with torch._C._AutoDispatchBelowAutograd():
        torch.ops.kernjit.add_rms_norm_.default.redispatch(
            keys & torch._C._after_autograd_keyset, x, residual, weight, *options
        )


_LIBRARY = torch.library.Library("kernjit", "FRAGMENT")
for _key in ("AutogradCPU", "AutogradCUDA"):
    _LIBRARY.impl("add_rms_norm_", _add_rms_norm_under_autograd, _key, with_keyset=True)


@torch.library.custom_op("kernjit::softmax", mutates_args=())
def _softmax(x: Tensor, mask: Tensor | None, scale: float, log: bool) -> Tensor:
    call = kernjit.log_softmax if log else kernjit.softmax
    return call(as_rows(x), scale=scale, mask=None if mask is None else as_rows(mask), out=dense_like(x))


_softmax.register_fake(lambda x, *_: dense_like(x))


@without_forward_mode
def rms_norm(
    x: Tensor,
    weight: Tensor | None = None,
    *,
    eps: float = 1e-5,
    weight_offset: float = 0.0,
    round_before_weight: bool = False,
) -> Tensor:
    """kernjit.rms_norm, with gradients."""
    return _norm(x, None, weight, None, False, eps, weight_offset, round_before_weight, False)[0]


@without_forward_mode
def layer_norm(
    x: Tensor, weight: Tensor | None = None, bias: Tensor | None = None, *, eps: float = 1e-5
) -> Tensor:
    """kernjit.layer_norm, with gradients."""
    return _norm(x, None, weight, bias, True, eps, 0.0, False, False)[0]


@without_forward_mode
def add_rms_norm(
    x: Tensor,
    residual: Tensor,
    weight: Tensor | None = None,
    *,
    eps: float = 1e-5,
    weight_offset: float = 0.0,
    round_before_weight: bool = False,
    round_sum: bool = False,
) -> tuple[Tensor, Tensor]:
    """Gives the RMSNorm of x + residual, and that sum, with gradients."""
    out, total, _, _ = _norm(
        x, residual, weight, None, False, eps, weight_offset, round_before_weight, round_sum
    )
    return out, total


@without_forward_mode
def add_rms_norm_(
    x: Tensor,
    residual: Tensor,
    weight: Tensor | None = None,
    *,
    eps: float = 1e-5,
    weight_offset: float = 0.0,
    round_before_weight: bool = False,
    round_sum: bool = False,
) -> None:
    """Leaves the sum in `residual` and its RMSNorm in `x`. With gradients, that takes two more copies."""
    _add_rms_norm_in_place(x, residual, weight, eps, weight_offset, round_before_weight, round_sum)


@without_forward_mode
def softmax(x: Tensor, *, scale: float = 1.0, mask: Tensor | None = None) -> Tensor:
    """kernjit.softmax. It has no gradient."""
    return _softmax(x, mask, scale, False)


@without_forward_mode
def log_softmax(x: Tensor, *, scale: float = 1.0, mask: Tensor | None = None) -> Tensor:
    """kernjit.log_softmax. It has no gradient."""
    return _softmax(x, mask, scale, True)
