"""kernjit as an attention implementation of Hugging Face's transformers."""

from typing import Any

import torch
from torch import Tensor

import kernjit
from kernjit.torch._attention import attention


def _attend(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    position_bias: Tensor | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    if dropout:
        raise kernjit.InvalidArgument("attention has no dropout; call model.eval()")
    mask, queries = attention_mask, query.shape[2]
    causal = False
    # With no mask, transformers means the first query to stand at the first key, and a lone one to see all.
    if (
        mask is None
        and queries > 1
        and (getattr(module, "is_causal", True) if is_causal is None else is_causal)
    ):
        causal, key, value = True, key[:, :, :queries], value[:, :, :queries]
    if position_bias is not None:
        bias = position_bias[..., : key.shape[2]]
        if mask is None:
            mask = bias
        else:
            mask = bias.masked_fill(~mask, -torch.inf) if mask.dtype == torch.bool else bias + mask
    # Under autocast, the rotary embedding leaves queries and keys wider than the values.
    out = attention(
        query.to(value.dtype),
        key.to(value.dtype),
        value,
        causal=causal,
        scale=scaling,
        soft_cap=softcap or None,
        mask=mask,
        sinks=None if s_aux is None else s_aux.float(),
    )
    return out.transpose(1, 2), None


def register_attention(name: str = "kernjit") -> None:
    """After this, a model takes `attn_implementation=name`."""
    from transformers import AttentionInterface, AttentionMaskInterface
    from transformers.masking_utils import sdpa_mask

    AttentionInterface.register(name, _attend)
    AttentionMaskInterface.register(name, sdpa_mask)
