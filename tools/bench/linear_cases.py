"""The linear layer's benchmark cases: its shapes, and for each format the operands and the contestants."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import kernjit
from graph_timer import Contestant, Inputs

FP8 = torch.float8_e4m3fn
GROUP = 128

# Rows by input features: Llama 3.1 8B's four layers, and a small model's.
SHAPES = [(6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336), (2048, 1024)]


def seeded_shapes(seed: int, count: int = 30) -> list[tuple[int, int]]:
    """Layers of made-up transformers, in the proportions that real ones have."""
    dice = random.Random(seed)
    shapes = []
    for _ in range(count):
        width = 256 * dice.randint(4, 32)
        inner = 256 * round(width * dice.uniform(2.5, 5) / 256)
        qkv = width + 256 * dice.choice((2, 4, 8))
        shapes.append(dice.choice([(qkv, width), (width, width), (2 * inner, width), (width, inner)]))
    return shapes


@dataclass(frozen=True)
class Layer:
    """One layer's weights, as each side wants them, and the values that they stand for."""

    ours: dict[str, Any]
    theirs: Inputs
    values: Callable[[], Tensor]


@dataclass(frozen=True)
class Format:
    bits: int  # of a weight
    allowed_error: float
    layer: Callable[[int, int], Layer]
    # From a bf16 x: linear's arguments for it, and the values that they stand for.
    tokens: Callable[[Tensor], tuple[dict[str, Tensor], Tensor]]
    peers: Callable[[], dict[str, Contestant]]  # each takes those arguments, and then the layer's `theirs`
    after: Callable[[Tensor], Tensor] = lambda sums: sums
    most_peer_tokens: float = math.inf  # past which the peers are not meant to run, and would take seconds


def _normal(*shape: int) -> Tensor:
    return torch.randn(shape, device="cuda")


def _plain(**options: Any) -> Callable[[int, int], Layer]:
    def layer(rows: int, features: int) -> Layer:
        weight = (_normal(rows, features) / features**0.5).bfloat16()
        return Layer({"weight": weight, **options}, (weight,), weight.double)

    return layer


def _fp8(by_block: bool) -> Callable[[int, int], Layer]:
    def layer(rows: int, features: int) -> Layer:
        weight = (_normal(rows, features) * 32).to(FP8)
        shape = (rows // GROUP, features // GROUP) if by_block else (rows, 1)
        scales = (_normal(*shape).abs() + 1) / 64 / features**0.5

        def values() -> Tensor:
            spread = scales.repeat_interleave(GROUP, 0).repeat_interleave(GROUP, 1) if by_block else scales
            return weight.double() * spread

        return Layer({"weight": weight, "weight_scale": scales}, (weight.T, scales.T), values)

    return layer


def _int4(rows: int, features: int) -> Layer:
    codes = torch.randint(0, 16, (rows, features), device="cuda", dtype=torch.uint8)
    scales = ((_normal(features // GROUP, rows).abs() + 1) / 8 / features**0.5).bfloat16()
    qweight = (codes[:, ::2] | codes[:, 1::2] << 4).view(torch.int32).T.contiguous()
    packed = torch._convert_weight_to_int4pack(codes[:, ::2] << 4 | codes[:, 1::2], 8)
    return Layer(
        {"weight": kernjit.prepare_linear(qweight, scales, layout="gptq")},
        (packed, torch.stack((scales, torch.zeros_like(scales)), -1)),
        lambda: (codes.double() - 8) * scales.T.repeat_interleave(GROUP, 1),
    )


def _as_it_is(x: Tensor) -> tuple[dict[str, Tensor], Tensor]:
    return {"x": x}, x.double()


def _quantized(group_size: int) -> Callable[[Tensor], tuple[dict[str, Tensor], Tensor]]:
    def tokens(x: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        narrow, scales = kernjit.quantize(x, group_size=group_size)
        assert scales is not None
        values = narrow.double() * scales.repeat_interleave(x.shape[1] // scales.shape[1], 1)
        return {"x": narrow, "x_scale": scales}, values

    return tokens


def _swiglu(sums: Tensor) -> Tensor:
    gate, up = sums.chunk(2, -1)
    return F.silu(gate) * up


def _compiled(after: Callable[[Tensor], Tensor]) -> Callable[[], dict[str, Contestant]]:
    def peers() -> dict[str, Contestant]:
        torch.compiler.reset()  # or it would stop recompiling after a few shapes
        return {"torch.compile": torch.compile(lambda x, weight: after(F.linear(x, weight)), dynamic=False)}

    return peers


def _scaled_mm(x: Tensor, x_scale: Tensor, weight: Tensor, weight_scale: Tensor) -> Tensor:
    return torch._scaled_mm(x, weight, x_scale, weight_scale, out_dtype=torch.bfloat16)


def _int4_mm(x: Tensor, packed: Tensor, scales_and_zeros: Tensor) -> Tensor:
    return torch._weight_int4pack_mm(x, packed, GROUP, scales_and_zeros)


FORMATS = {
    "bf16": Format(16, 3e-3, _plain(), _as_it_is, lambda: {"cuBLAS": F.linear}),
    "swiglu": Format(16, 6e-3, _plain(activation="silu", gated=True), _as_it_is, _compiled(_swiglu), _swiglu),
    "gelu": Format(16, 6e-3, _plain(activation="gelu"), _as_it_is, _compiled(F.gelu), F.gelu),
    "fp8": Format(8, 6e-3, _fp8(by_block=False), _quantized(0), lambda: {"_scaled_mm": _scaled_mm}),
    "fp8 blocks": Format(8, 6e-3, _fp8(by_block=True), _quantized(GROUP), dict),
    "int4": Format(4, 1e-2, _int4, _as_it_is, lambda: {"int4pack_mm": _int4_mm}, most_peer_tokens=64),
}
