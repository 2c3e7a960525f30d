"""The norms and softmax as custom ops. Each op makes its outputs with its own fake implementation."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import kernjit
from kernjit.torch._arguments import Gradients, as_rows, checking_devices, dense
from kernjit.torch._inductor import copy_views_of_offset_inputs, lower_storage_offsets
from kernjit.torch._operands import Arguments, call
from kernjit.torch._route import Route


def dense_like(x: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    return torch.empty_like(x, dtype=dtype, memory_format=torch.contiguous_format)


def _define_norm(name: str, batch_invariant: bool) -> Any:
    @torch.library.custom_op(name, mutates_args=())
    def norm(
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
        out, total, mean, rstd = _fake_norm(x, residual, weight, bias, centred)
        arguments: Arguments = {"x": x, "weight": weight, "eps": eps, "out": out, "rstd": rstd}
        arguments.update(
            weight_offset=weight_offset,
            round_before_weight=round_before_weight,
            batch_invariant=batch_invariant,
        )
        if residual is not None:
            arguments.update(residual=residual, residual_out=total, round_sum=round_sum)
        if centred:
            arguments.update(bias=bias, mean=mean)
        call("layer_norm" if centred else "rms_norm", arguments)
        return out, total, mean, rstd

    norm.register_fake(checking_devices(_fake_norm))
    norm.register_autograd(_differentiate_norm, setup_context=_save_for_norm)
    return norm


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


_norm = _define_norm("kernjit::norm", False)
# A second op, since saved graphs hold the schema of the first.
_invariant_norm = _define_norm("kernjit::_batch_invariant_norm", True)
_norm_backward.register_fake(checking_devices(_fake_norm_backward))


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


_add_rms_norm_in_place.register_fake(checking_devices(lambda *_: lower_storage_offsets()))
_LIBRARY = torch.library.Library("kernjit", "FRAGMENT")
for _key in ("AutogradCPU", "AutogradCUDA"):
    _LIBRARY.impl("add_rms_norm_", _add_rms_norm_under_autograd, _key, with_keyset=True)
copy_views_of_offset_inputs(_LIBRARY, torch.ops.kernjit.add_rms_norm_.default)


@torch.library.custom_op("kernjit::softmax", mutates_args=())
def _softmax(x: Tensor, mask: Tensor | None, scale: float, log: bool) -> Tensor:
    out = dense_like(x)
    call("log_softmax" if log else "softmax", {"x": x, "scale": scale, "mask": mask, "out": out})
    return out


_softmax.register_fake(checking_devices(lambda x, *_: dense_like(x)))


def _functional_norm(
    centred: bool,
    x: Tensor,
    eps: float,
    residual: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    weight_offset: float = 0.0,
    round_before_weight: bool = False,
    round_sum: bool = False,
    batch_invariant: bool = False,
) -> tuple[Tensor, Tensor]:
    if round_sum and residual is None:  # the op would ignore it
        raise kernjit.InvalidArgument("round_sum: there is no residual, and so no sum to round")
    op = _invariant_norm if batch_invariant else _norm
    out, total, _, _ = op(
        x, residual, weight, bias, centred, eps, weight_offset, round_before_weight, round_sum
    )
    return out, total


def _norm_in_place(x: Tensor, residual: Tensor, **options: Any) -> None:
    if "batch_invariant" in options:
        out, total = _functional_norm(False, x, residual=residual, **options)
        residual.copy_(total)
        x.copy_(out)
        return
    flags = [name in options for name in ("round_before_weight", "round_sum")]
    _add_rms_norm_in_place(
        x, residual, options.get("weight"), options["eps"], options["weight_offset"], *flags
    )


def _norm_route(name: str, op: Callable[..., Any], makes_out: bool = False) -> Route:
    covers = ("x", "eps", "residual", "weight", "bias", "weight_offset", "round_before_weight", "round_sum")
    return Route(name, op, covers, ("batch_invariant",), lambda _: makes_out)


_RMS_NORM = _norm_route(
    "rms_norm", lambda **arguments: _functional_norm(False, **arguments)[0], makes_out=True
)
_LAYER_NORM = _norm_route(
    "layer_norm", lambda **arguments: _functional_norm(True, **arguments)[0], makes_out=True
)
_ADD_RMS_NORM = _norm_route("rms_norm", lambda **arguments: _functional_norm(False, **arguments))
_ADD_RMS_NORM_IN_PLACE = _norm_route("rms_norm", _norm_in_place)


def _softmax_route(name: str) -> Route:
    def op(x: Tensor, scale: float, mask: Tensor | None = None) -> Tensor:
        return _softmax(x, mask, scale, name == "log_softmax")

    return Route(name, op, ("x", "scale", "mask"), makes_out=lambda _: True)


_SOFTMAX, _LOG_SOFTMAX = _softmax_route("softmax"), _softmax_route("log_softmax")


def _other_dtype(x: Tensor, out_dtype: torch.dtype | None) -> str:
    return "" if out_dtype is None or out_dtype == x.dtype else "out_dtype"


def rms_norm(
    x: Tensor,
    weight: Tensor | None = None,
    *,
    eps: float = 1e-5,
    weight_offset: float = 0.0,
    round_before_weight: bool = False,
    out_dtype: torch.dtype | None = None,
    **options: Any,
) -> Tensor:
    """kernjit.rms_norm, with gradients. `out_dtype` is the quantized one that goes with `static_scale`."""
    arguments = _RMS_NORM.arguments(
        options,
        x=x,
        weight=weight,
        eps=eps,
        weight_offset=weight_offset,
        round_before_weight=round_before_weight,
    )
    return _RMS_NORM(arguments, lambda: {"out": dense_like(x, out_dtype)}, _other_dtype(x, out_dtype))


def layer_norm(
    x: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    eps: float = 1e-5,
    out_dtype: torch.dtype | None = None,
    **options: Any,
) -> Tensor:
    """kernjit.layer_norm, with gradients. `out_dtype` is the quantized one that goes with `static_scale`."""
    arguments = _LAYER_NORM.arguments(options, x=x, weight=weight, bias=bias, eps=eps)
    return _LAYER_NORM(arguments, lambda: {"out": dense_like(x, out_dtype)}, _other_dtype(x, out_dtype))


def add_rms_norm(
    x: Tensor,
    residual: Tensor,
    weight: Tensor | None = None,
    *,
    eps: float = 1e-5,
    weight_offset: float = 0.0,
    round_before_weight: bool = False,
    round_sum: bool = False,
    out_dtype: torch.dtype | None = None,
    **options: Any,
) -> tuple[Tensor, Tensor]:
    """Gives the RMSNorm of x + residual, and that sum, with gradients."""
    options.update(weight_offset=weight_offset, round_before_weight=round_before_weight, round_sum=round_sum)
    if residual is None:  # kernjit::norm takes that, and gives an empty sum
        options["round_sum"] = False
        return rms_norm(x, weight, eps=eps, out_dtype=out_dtype, **options), x.new_empty(0)
    return _ADD_RMS_NORM(
        _ADD_RMS_NORM.arguments(options, x=x, residual=residual, weight=weight, eps=eps),
        lambda: {"out": dense_like(x, out_dtype), "residual_out": dense_like(residual)},
        _other_dtype(x, out_dtype),
    )


def add_rms_norm_(
    x: Tensor,
    residual: Tensor,
    weight: Tensor | None = None,
    *,
    eps: float = 1e-5,
    weight_offset: float = 0.0,
    round_before_weight: bool = False,
    round_sum: bool = False,
    **options: Any,
) -> None:
    """Leaves the sum in `residual` and its RMSNorm in `x`. With gradients, that takes two more copies."""
    options.update(weight_offset=weight_offset, round_before_weight=round_before_weight, round_sum=round_sum)
    arguments = _ADD_RMS_NORM_IN_PLACE.arguments(options, x=x, residual=residual, weight=weight, eps=eps)
    _ADD_RMS_NORM_IN_PLACE(arguments, lambda: {"out": x, "residual_out": residual})


def softmax(x: Tensor, *, scale: float = 1.0, mask: Tensor | None = None, **options: Any) -> Tensor:
    """kernjit.softmax. It has no gradient."""
    return _SOFTMAX(_SOFTMAX.arguments(options, x=x, scale=scale, mask=mask), lambda: {"out": dense_like(x)})


def log_softmax(x: Tensor, *, scale: float = 1.0, mask: Tensor | None = None, **options: Any) -> Tensor:
    """kernjit.log_softmax. It has no gradient."""
    arguments = _LOG_SOFTMAX.arguments(options, x=x, scale=scale, mask=mask)
    return _LOG_SOFTMAX(arguments, lambda: {"out": dense_like(x)})
