"""Attention as a custom op."""

from typing import Any

import torch
from torch import Tensor

import kernjit
from kernjit.torch._arguments import aligned, as_rows, dense, without_forward_mode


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
    return kernjit.attention(
        as_rows(q),
        as_rows(k),
        as_rows(v),
        causal=causal,
        scale=scale,
        window=window,
        soft_cap=soft_cap,
        mask=aligned(mask),
        alibi_slopes=dense(alibi_slopes),
        sinks=dense(sinks),
        q_starts=dense(q_starts),
        kv_starts=dense(kv_starts),
        kv_lengths=dense(kv_lengths),
        block_table=None if block_table is None else as_rows(block_table),
        max_queries=max_queries,
        max_keys=max_keys,
        k_scale=aligned(k_scale),
        v_scale=aligned(v_scale),
        round_to_16_bits=round_to_16_bits,
        out=_fake_attention(q, k, v),
    )


def _fake_attention(q: Tensor, k: Tensor, v: Tensor, *_: Any) -> Tensor:
    """The heads lie inside the tokens, as the projection that follows wants them."""
    if q.dim() != 4:
        return q.new_empty((*q.shape[:-1], v.shape[-1]))
    batch, heads, queries = q.shape[:3]
    return q.new_empty((batch, queries, heads, v.shape[-1])).transpose(1, 2)


_attention.register_fake(_fake_attention)


@without_forward_mode
def attention(q: Tensor, k: Tensor, v: Tensor, **options: Any) -> Tensor:
    """kernjit.attention, without `out`, `lse` or an expression. It has no gradient."""
    return _attention(q, k, v, **options)
