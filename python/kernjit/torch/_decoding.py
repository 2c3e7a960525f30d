"""RoPE, experts and sampling. None has a gradient."""

from typing import Any

import torch
from torch import Tensor

import kernjit
from kernjit.torch._route import Route
from kernjit.torch._rows import dense_like

_ROPE = Route("rope")
_EXPERTS = Route("experts")
_SAMPLE = Route("sample")
_SETTINGS = ("temperature", "top_k", "top_p", "min_p", "seeds", "offsets")


def rope(
    q: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    *,
    k_cache: Tensor | None = None,
    v_cache: Tensor | None = None,
    **options: Any,
) -> tuple[Tensor, Tensor | None]:
    """kernjit.rope, without `q_out` and `k_out`. The second result is None if k goes to a cache."""
    arguments = _ROPE.arguments(options, q=q, k=k, v=v)
    q_out = dense_like(q)
    k_out = None if k is None or k_cache is not None else dense_like(k)
    written = {"q_out": q_out, "k_out": k_out, "k_cache": k_cache, "v_cache": v_cache}
    outputs = {name: tensor for name, tensor in written.items() if tensor is not None}
    _ROPE(arguments, lambda: outputs)
    return q_out, k_out


def experts(
    x: Tensor,
    gate_up: Tensor | kernjit.PreparedWeights,
    down: Tensor | kernjit.PreparedWeights,
    **options: Any,
) -> Tensor:
    """kernjit.experts, without `out`."""
    return _EXPERTS(
        _EXPERTS.arguments(options, x=x, gate_up=gate_up, down=down), lambda: {"out": dense_like(x)}
    )


def sample(logits: Tensor, **options: Any) -> Tensor:
    """kernjit.sample, without `out` and `log_probs`."""
    settings = {
        f"row_{name}" if isinstance(value, Tensor) and name in _SETTINGS else name: value
        for name, value in options.items()
    }
    arguments = _SAMPLE.arguments(settings, logits=logits.detach())
    return _SAMPLE(arguments, lambda: {"out": logits.new_empty(logits.shape[:1], dtype=torch.int64)})
