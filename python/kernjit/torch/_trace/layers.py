"""Runs a swapped layer on its own, for one that no run of its model reached.

Its kernel mostly follows from its own sizes. What only its model knows, such as a mask or the layout, is
taken in each usual way.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from kernjit.torch._arguments import CHANNELS_LAST
from kernjit.torch._sdpa import scaled_dot_product_attention
from kernjit.torch._trace.runs import NoInputs, floats, run_first_that_fits
from kernjit.torch._trace.tracer import Tracer

_TOKENS = 8
_SIDE = 64  # fits every kernel that the op takes


def _images(dtype: torch.dtype, channels: int, axes: int) -> Iterator[Tensor]:
    images = floats(dtype, 2, channels, *[_SIDE] * axes)
    yield images
    yield images.contiguous(memory_format=CHANNELS_LAST[2 + axes])


def _inputs_of(layer: Any, dtype: torch.dtype) -> Iterator[Tensor]:
    weight = next(layer.parameters(), None)
    dtype = dtype if weight is None else weight.dtype
    if isinstance(layer, nn.Conv2d | nn.Conv3d):
        yield from _images(dtype, layer.in_channels, len(layer.kernel_size))
    elif isinstance(layer, nn.GroupNorm):
        yield from _images(dtype, layer.num_channels, 2)
    elif weight is not None and weight.dim() > 2:
        yield from _images(dtype, weight.shape[0], weight.dim() - 1)
    elif shape := getattr(layer, "normalized_shape", None) or getattr(weight, "shape", None):
        yield floats(dtype, 2, _TOKENS, *shape)
        yield floats(dtype, 2, _TOKENS, 2, 2, *shape)[:, 1:, 1]  # as heads cut from a fused projection


def _trace_attention(tracer: Tracer, layer: Any, dtype: torch.dtype) -> bool:
    """Of diffusers, whose layers name these alike."""
    heads, queries, keys = (getattr(layer, name, None) for name in ("heads", "to_q", "to_k"))
    if not (isinstance(heads, int) and isinstance(queries, nn.Linear) and isinstance(keys, nn.Linear)):
        return False
    head_dim = queries.out_features // heads
    q, k = (floats(dtype, 2, one.out_features // head_dim, _TOKENS, head_dim) for one in (queries, keys))
    for mask in (None, torch.ones(1, _TOKENS, dtype=torch.bool), floats(dtype, 1, _TOKENS)):
        tracer.run(scaled_dot_product_attention, q, k, k, mask, enable_gqa=True)
        tracer.run(scaled_dot_product_attention, q, *[q] * 2, mask)  # some repeat their keys first
    return True


def trace_layer(tracer: Tracer, layer: Any, op: str, dtype: torch.dtype) -> bool:
    """False if the layer does not tell its sizes."""
    if op == "attention":
        return _trace_attention(tracer, layer, dtype)

    def call(x: Tensor) -> None:
        if op.startswith("conv"):  # a subclass's forward may want more
            layer._conv_forward(x, layer.weight, layer.bias)
        else:
            layer(x)

    has_run = False
    for x in _inputs_of(layer, dtype):
        with contextlib.suppress(NoInputs):
            has_run = bool(run_first_that_fits(tracer, call, [{"x": x}]))
    return has_run
