"""Seeded random problems for each op that has more than one choice, as a workload states them."""

import functools
import math
import random
from collections.abc import Callable
from typing import Any

import conv_cases

ELEMENT_BYTES = {"f32": 4, "f16": 2, "bf16": 2}
MOST_BYTES = 400e6
LAYOUTS = ["nchw", "nhwc"]

Problem = dict[str, Any]


def _log_uniform(dice: random.Random, least: float, most: float, step: int = 1) -> int:
    return step * max(round(math.exp(dice.uniform(math.log(least), math.log(most))) / step), 1)


def _rows(dice: random.Random, step: int = 1) -> Problem:
    """One width in five is any multiple of `step`, and the rest are multiples of 8."""
    dtype = dice.choice(list(ELEMENT_BYTES))
    cols = _log_uniform(dice, 2**6, 2**17, step if dice.random() < 0.2 else 8)
    return {
        "dtype": dtype,
        "cols": cols,
        "rows": _log_uniform(dice, 1, MOST_BYTES / (2 * cols * ELEMENT_BYTES[dtype])),
    }


def _group_norm(dice: random.Random) -> Problem:
    batch, channels, height, width = conv_cases.random_norm_shape(dice)
    shape = {"batch": batch, "channels": channels, "groups": 32, "pixels": height * width}
    return {"dtype": "f16", "layout": dice.choice(LAYOUTS), "activation": "silu", **shape}


def _conv2d(dice: random.Random) -> Problem:
    layer = conv_cases.random_layer(dice)
    return {
        "dtype": "f16",
        "form": "direct",
        "bias_dtype": "none",
        "layout": dice.choice(LAYOUTS),
        "batch": layer.batch,
        "in_channels": layer.ins,
        "out_channels": layer.outs,
        "groups": layer.groups,
        **dict.fromkeys(("height", "width"), layer.sides[0] // layer.stride),
        **dict.fromkeys(("kernel_height", "kernel_width"), layer.kernel),
        **dict.fromkeys(("stride_y", "stride_x"), layer.stride),
    }


def _conv3d(dice: random.Random) -> Problem:
    channels = dice.choice([96, 128, 192, 256, 384])
    sides = {name: _log_uniform(dice, 8000, 40_000) // channels for name in ("height", "width")}
    shape = {"batch": 1, "in_channels": channels, "depth": dice.randint(1, 8), **sides}
    return {"dtype": "f16", "form": "direct", "layout": dice.choice(LAYOUTS), **shape}


def _attention(dice: random.Random) -> Problem:
    keys, decodes = _log_uniform(dice, 256, 8192), dice.random() < 0.5
    return {
        "dtype": "bf16",
        "head_dim": dice.choice([64, 128]),
        "heads": 32,
        "kv_heads": dice.choice([4, 8, 32]),
        "batch": _log_uniform(dice, 1, (2**16 if decodes else 2**14) / keys),
        "seqlen_q": 1 if decodes else keys,
        "seqlen_k": keys,
        "causal": not decodes and dice.random() < 0.5,
    }


def _merge_attention(dice: random.Random) -> Problem:
    shape = {
        "head_dim": dice.choice([64, 128, 512]),
        "rows": _log_uniform(dice, 32, 2**16),
        "parts": dice.randint(2, 4),
    }
    return {"dtype": "bf16", **shape}


def _linear(dice: random.Random) -> Problem:
    features = {name: _log_uniform(dice, 1024, 16384, 256) for name in ("in_features", "out_features")}
    return {"dtype": "bf16", **features, "tokens": _log_uniform(dice, 1, 4096)}


def _experts(dice: random.Random) -> Problem:
    experts, top_k, inner = dice.choice([(8, 2, 4096), (32, 4, 1536), (64, 8, 768)])
    shape = {
        "hidden": _log_uniform(dice, 1024, 3072, 256),
        "inner": inner,
        "tokens": _log_uniform(dice, 1, 2048),
    }
    return {"dtype": "bf16", "held_experts": experts, "top_k": top_k, **shape}


def _sample(dice: random.Random) -> Problem:
    return {
        "dtype": "bf16",
        "cols": _log_uniform(dice, 32_000, 256_000, 64),
        "rows": _log_uniform(dice, 1, 256),
    }


GENERATORS: dict[str, Callable[[random.Random], Problem]] = {
    **dict.fromkeys(("rms_norm", "layer_norm", "softmax", "rms_norm_backward", "layer_norm_backward"), _rows),
    "quantize": functools.partial(_rows, step=8),
    "group_norm": _group_norm,
    "conv2d": _conv2d,
    "conv3d": _conv3d,
    "attention": _attention,
    "merge_attention": _merge_attention,
    "linear": _linear,
    "experts": _experts,
    "sample": _sample,
}
