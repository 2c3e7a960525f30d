"""Stand-ins for PyTorch's and diffusers' attention, which run kernjit's where it is the same and wins."""

import sys
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from kernjit.torch import _policy
from kernjit.torch._attention import attend_directly, attention
from kernjit.torch._calls import DTYPES, is_bare_eager, is_ordinary, is_plain_call, needs_gradient
from kernjit.torch._swap import is_pytorchs

DISPATCH_MODULE = "diffusers.models.attention_dispatch"
_MAX_HEAD_DIM = 576
_MAX_HEADS = 2**16
_MIN_SCALE, _MAX_SCALE = 1e-30, 1e30
_SDPA = torch._C._nn.scaled_dot_product_attention
_wins_on: dict[tuple[torch.dtype, int], bool] = {}  # by dtype and device index


def _shapes_fit(q: Tensor, k: Tensor, v: Tensor, causal: bool, grouped: bool) -> bool:
    """PyTorch also broadcasts, and aligns a causal mask to the first key, not the last."""
    q_shape, k_shape, v_shape = q.shape, k.shape, v.shape
    if not len(q_shape) == len(k_shape) == len(v_shape) == 4:
        return False
    batch, heads, queries, head_dim = q_shape
    return (
        k_shape[0] == batch == v_shape[0]
        and k_shape[1] == v_shape[1]
        and k_shape[2] == v_shape[2]
        and k_shape[2] > 0
        and k_shape[3] == head_dim
        and 0 < k_shape[1] <= heads <= _MAX_HEADS
        and (heads % k_shape[1] == 0 if grouped or k_shape[1] == 1 else heads == k_shape[1])
        and head_dim % 8 == 0 == v_shape[3] % 8
        and 0 < head_dim <= _MAX_HEAD_DIM
        and 0 < v_shape[3] <= _MAX_HEAD_DIM
        and (not causal or queries == k_shape[2])
    )


def _attend(q: Any, k: Any, v: Any, mask: Any, causal: bool, scale: Any, grouped: bool) -> Tensor | None:
    """None where PyTorch must run."""
    if F.scaled_dot_product_attention is not _SDPA or not (isinstance(k, Tensor) and isinstance(v, Tensor)):
        return None
    if scale is not None and not (isinstance(scale, float | int) and _MIN_SCALE < scale < _MAX_SCALE):
        return None
    if mask is not None and (causal or not is_ordinary(mask) or mask.dtype not in (torch.bool, q.dtype)):
        return None
    # It has no gradient, but a program is exported for inference, whatever the grad mode.
    if needs_gradient(q, k, v, mask) and not torch.compiler.is_exporting():
        return None
    if is_bare_eager() and type(q) is Tensor and not (q.is_nested or k.is_nested):
        place = q.dtype, q.get_device()
        if place not in _wins_on:
            _wins_on[place] = q.dtype in DTYPES and _policy.attention_wins(q.dtype, _policy.arch_of(q))
        if not (_wins_on[place] and q.dtype is k.dtype and _shapes_fit(q, k, v, causal, grouped)):
            return None
        if (out := attend_directly(q, k, v, mask, causal, scale=scale)) is not None:
            return out
    if not (is_plain_call(q, k, v) and _shapes_fit(q, k, v, causal, grouped)):
        return None
    if not _policy.attention_wins(q.dtype, _policy.arch_of(q)):
        return None
    return attention(q, k, v, causal=causal, scale=scale, mask=mask)


def scaled_dot_product_attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    **options: Any,
) -> Any:
    if not dropout_p and options.keys() <= {"scale", "enable_gqa"}:
        grouped = options.get("enable_gqa", False)
        if (
            out := _attend(query, key, value, attn_mask, is_causal, options.get("scale"), grouped)
        ) is not None:
            # PyTorch's output has its query's memory order, and callers view it accordingly.
            return out.contiguous() if query.is_contiguous() else out
    return F.scaled_dot_product_attention(query, key, value, attn_mask, dropout_p, is_causal, **options)


def dispatch_attention_in(home: Any) -> Callable[..., Any]:
    """For this Python module's `dispatch_attention_fn`, which takes [batch, tokens, heads, head_dim]."""
    registry = sys.modules[DISPATCH_MODULE]._AttentionBackendRegistry

    def dispatch(
        query: Any,
        key: Any,
        value: Any,
        attn_mask: Any = None,
        dropout_p: float = 0.0,
        is_causal: bool = False,
        scale: float | None = None,
        enable_gqa: bool = False,
        attention_kwargs: Any = None,
        *,
        backend: Any = None,
        parallel_config: Any = None,
    ) -> Any:
        stock = home.dispatch_attention_fn
        if (
            (registry._active_backend if backend is None else backend) == "native"
            and not (dropout_p or attention_kwargs)
            and parallel_config is None
            and is_pytorchs(stock, DISPATCH_MODULE, "dispatch_attention_fn")
            and query.dim() == key.dim() == value.dim() == 4
        ):
            mask = attn_mask
            if mask is not None and mask.dim() == 2 and mask.shape == (query.shape[0], key.shape[1]):
                mask = mask[:, None, None]
            q, k, v = query.transpose(1, 2), key.transpose(1, 2), value.transpose(1, 2)
            if (out := _attend(q, k, v, mask, is_causal, scale, enable_gqa)) is not None:
                return out.transpose(1, 2)
        options = attn_mask, dropout_p, is_causal, scale, enable_gqa, attention_kwargs
        return stock(query, key, value, *options, backend=backend, parallel_config=parallel_config)

    return dispatch
