"""kernjit as an attention implementation of Hugging Face's transformers."""

import functools
import logging
import sys
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import kernjit
from kernjit.torch._attention import _empty_out, attend_directly, attention
from kernjit.torch._calls import is_bare_eager, needs_gradient

_WIDTH_STEP = 8


@torch.compiler.assume_constant_result
def _promises(config_class: type) -> tuple[bool, bool] | None:
    return _declared_by(config_class)


@functools.cache
def _declared_by(config_class: type) -> tuple[bool, bool] | None:
    """Whether the model takes a boolean mask, and whether it takes none. None for an unlisted model.

    Each follows from an implementation that the model declares: SDPA is handed boolean masks, and
    FlashAttention is told by `is_causal` alone. SDPA does not show the latter, since some of its models
    are causal only through a mask. Both need a model that calls whichever implementation is named: one
    that tests the name takes its eager path for ours.
    """
    from transformers import MODEL_MAPPING

    if config_class not in MODEL_MAPPING:
        return None
    model = MODEL_MAPPING[config_class]
    model = model[0] if isinstance(model, tuple) else model
    calls_ours = model._can_set_attn_implementation() and (
        model._supports_sdpa or model._supports_attention_backend
    )
    return bool(calls_ours and model._supports_sdpa), bool(calls_ours and model._supports_flash_attn)


def _make_mask(config: Any = None, dtype: torch.dtype = torch.float32, **options: Any) -> Tensor | None:
    """A model that promises nothing gets the whole additive mask that its eager code was written for."""
    from transformers.masking_utils import sdpa_mask

    takes_bool, takes_none = _promises(type(config)) or (False, False)
    # With this setting the layers say that they are not causal, whatever mask the model asks for.
    if not takes_none or getattr(config, "use_bidirectional_attention", False) is True:
        options.update(allow_is_causal_skip=False, allow_is_bidirectional_skip=False)
    mask = sdpa_mask(**options)
    if mask is None or takes_bool:
        return mask
    return torch.where(mask, mask.new_zeros((), dtype=dtype), torch.finfo(dtype).min)


def _is_causal(module: torch.nn.Module, said: bool | None) -> bool:
    """For a call with no mask, which to eager code means that every key is seen."""
    config = getattr(module, "config", None)
    promises = _promises(type(config))
    if promises == (False, False):
        return False
    return getattr(module, "is_causal", promises is not None or config is None) if said is None else said


def _both(mask: Tensor | None, other: Tensor) -> Tensor:
    """Each is boolean or additive."""
    if mask is None:
        return other
    if mask.dtype == torch.bool:
        return mask & other if other.dtype == torch.bool else other.masked_fill(~mask, -torch.inf)
    return mask.masked_fill(~other, -torch.inf) if other.dtype == torch.bool else mask + other


def _widened(heads: Tensor) -> Tensor:
    lacking = -heads.shape[-1] % _WIDTH_STEP
    return F.pad(heads, (0, lacking)) if lacking else heads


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
    indices: Tensor | None = None,
    block_indices: Tensor | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    if dropout:
        raise kernjit.InvalidArgument("attention has no dropout; call model.eval()")
    if block_indices is not None:
        raise kernjit.InvalidArgument("attention takes no block_indices; run this model with sdpa")
    mask, (*_outer, queries, head_dim), all_keys = attention_mask, query.shape, key.shape[2]
    # With no mask, transformers means the first query to stand at the first key, and a lone one to see all.
    causal = mask is None and queries > 1 and _is_causal(module, is_causal)
    if causal and all_keys > queries:
        key, value = key[:, :, :queries], value[:, :, :queries]
    if position_bias is not None:
        mask = _both(mask, position_bias[..., : key.shape[2]])
    if indices is not None:  # of the keys that each query of a sparse model has picked
        picked = indices.new_zeros((*indices.shape[:2], all_keys), dtype=torch.bool)
        mask = _both(mask, picked.scatter(-1, indices.long(), True)[:, None, :, : key.shape[2]])
    scale = head_dim**-0.5 if scaling is None else scaling
    sinks = None if s_aux is None else s_aux.float()
    if (
        is_bare_eager()
        and query.dtype is value.dtype
        and (head_dim | value.shape[-1]) % _WIDTH_STEP == 0
        and not needs_gradient(query, key, value, mask, sinks)
    ):
        # Left to itself, the op would give its output the queries' memory order.
        out = None if queries == 1 or query.stride(1) < query.stride(2) else _empty_out(query, value)
        out = attend_directly(
            query, key, value, mask, causal, scale=scale, soft_cap=softcap, sinks=sinks, out=out
        )
        if out is not None:
            return out.transpose(1, 2), None
    # Under autocast, the rotary embedding leaves queries and keys wider than the values.
    out = attention(
        _widened(query.to(value.dtype)),
        _widened(key.to(value.dtype)),
        _widened(value),
        causal=causal,
        scale=scale,
        soft_cap=softcap or None,
        mask=mask,
        sinks=sinks,
    )
    return out[..., : value.shape[-1]].transpose(1, 2).contiguous(), None


def _lists_its_own_attention(model: Any) -> bool:
    """Such a model, as Falcon is, looks the implementation's name up in a table of its own classes."""
    home = sys.modules.get(type(model).__module__)
    return any(name.endswith("ATTENTION_CLASSES") for name in getattr(home, "__dict__", ()))


@functools.cache
def _default_where_unusable(name: str) -> None:
    from transformers import PreTrainedModel

    stock = PreTrainedModel.get_correct_attn_implementation

    @functools.wraps(stock)
    def get_correct_attn_implementation(
        model: Any, requested_attention: Any, *args: Any, **kwargs: Any
    ) -> Any:
        if requested_attention == name and _lists_its_own_attention(model):
            why = "%s takes no attention implementation but its own, so it keeps its default"
            logging.getLogger("kernjit").warning(why, type(model).__name__)
            requested_attention = None
        return stock(model, requested_attention, *args, **kwargs)

    PreTrainedModel.get_correct_attn_implementation = get_correct_attn_implementation


def register_attention(name: str = "kernjit") -> None:
    """After this, a model takes `attn_implementation=name`."""
    from transformers import AttentionInterface, AttentionMaskInterface

    AttentionInterface.register(name, _attend)
    AttentionMaskInterface.register(name, _make_mask)
    _default_where_unusable(name)
