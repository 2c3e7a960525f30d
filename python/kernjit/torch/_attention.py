"""Attention as a custom op, and the merge of its outputs."""

from typing import Any

import torch
from torch import Tensor

import kernjit
from kernjit.torch._arguments import checked_dtype, checking_devices
from kernjit.torch._operands import Arguments, call
from kernjit.torch._route import Route


@torch.library.custom_op("kernjit::attention", mutates_args=())
def _attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    causal: bool = False,
    scale: float | None = None,
    window: int | None = None,
    soft_cap: float | None = None,
    mask: Tensor | None = None,
    alibi_slopes: Tensor | None = None,
    sinks: Tensor | None = None,
    q_starts: Tensor | None = None,
    kv_starts: Tensor | None = None,
    kv_lengths: Tensor | None = None,
    block_table: Tensor | None = None,
    max_queries: int | None = None,
    max_keys: int | None = None,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    round_to_16_bits: bool = False,
) -> Tensor:
    arguments = dict(locals())  # the parameters have the plain function's names
    out = _empty_out(q, v)
    call("attention", {**arguments, "out": out})
    return out


def _empty_out(q: Tensor, v: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """The heads lie inside the tokens, as the projection that follows wants them."""
    dtype = dtype or (torch.bfloat16 if q.element_size() == 1 else q.dtype)
    if q.dim() != 4:
        return q.new_empty((*q.shape[:-1], v.shape[-1]), dtype=dtype)
    batch, heads, queries, _head_dim = q.shape
    return q.new_empty(batch, queries, heads, v.shape[-1], dtype=dtype).transpose(1, 2)


def _fake_attention(q: Tensor, k: Tensor, v: Tensor, *_: Any) -> Tensor:
    return _empty_out(q, v)


_attention.register_fake(checking_devices(_fake_attention))


def _heads_come_inside(arguments: Arguments) -> bool:
    """The plain function follows q's memory order, and with one query the two orders are the same."""
    q = arguments["q"]
    return isinstance(q, Tensor) and (q.dim() != 4 or q.shape[2] == 1 or q.stride(1) < q.stride(2))


_COVERS = tuple(one.name for one in torch.ops.kernjit.attention.default._schema.arguments)
_ROUTE = Route("attention", _attention, _COVERS, makes_out=_heads_come_inside)


def attention(
    q: Tensor, k: Tensor, v: Tensor, *, out_dtype: torch.dtype | None = None, **options: Any
) -> Tensor:
    """kernjit.attention, without `out` and `lse`. It has no gradient. `out_dtype` is for fp8 queries."""
    arguments = _ROUTE.arguments(options, q=q, k=k, v=v)
    checked_dtype("attention", out_dtype)
    return _ROUTE(arguments, lambda: {"out": _empty_out(q, v, out_dtype)}, "out_dtype" if out_dtype else "")


def attend_directly(
    q: Tensor, k: Tensor, v: Tensor, mask: Any, causal: bool, **options: Any
) -> Tensor | None:
    """For bare eager calls that need no gradient. None if a tensor needs a copy or a closer look first."""
    if not (type(q) is type(k) is type(v) is Tensor and (mask is None or type(mask) is Tensor)):
        return None
    try:
        return kernjit.attention(q, k, v, mask=mask, causal=causal, **options)
    except kernjit.InvalidArgument:
        return None


def _empty_merged(a: Tensor, stacked: bool, dtype: torch.dtype | None) -> Tensor:
    shape = a.shape[1:] if stacked else a.shape
    if len(shape) != 4 or a.stride(-3) >= a.stride(-2):
        return a.new_empty(shape, dtype=dtype)
    batch, heads, queries, head_dim = shape
    return a.new_empty(batch, queries, heads, head_dim, dtype=dtype).transpose(1, 2)


_MERGE_ROUTE = Route("merge_attention", makes_out=lambda _: True)


def merge_attention(
    a: Tensor,
    lse_a: Tensor,
    b: Tensor | None = None,
    lse_b: Tensor | None = None,
    *,
    out_dtype: torch.dtype | None = None,
    **options: Any,
) -> Tensor:
    """kernjit.merge_attention, without `out` and `lse`. It has no gradient."""
    arguments = _MERGE_ROUTE.arguments(options, a=a, lse_a=lse_a, b=b, lse_b=lse_b)
    checked_dtype("merge_attention", out_dtype)
    return _MERGE_ROUTE(
        arguments, lambda: {"out": _empty_merged(a, b is None, out_dtype)}, "out_dtype" if out_dtype else ""
    )
