"""Checkpoints of real models' sizes whose weights are drawn on the GPU, for examples/engine."""

import math
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from torch import Tensor

from checkpoint import Checkpoint, Readers, Shard

GROUP = 128  # of int4 scales
DEVICE = torch.device("cuda")


def _shapes(config: Any) -> Iterator[tuple[str, tuple[int, ...]]]:
    hidden, head_dim = config.hidden_size, config.head_dim
    q, kv = config.num_attention_heads * head_dim, config.num_key_value_heads * head_dim
    layer: dict[str, tuple[int, ...]] = {
        "input_layernorm": (hidden,),
        "post_attention_layernorm": (hidden,),
        "self_attn.q_proj": (q, hidden),
        "self_attn.k_proj": (kv, hidden),
        "self_attn.v_proj": (kv, hidden),
        "self_attn.o_proj": (hidden, q),
    }
    mlps, inner = ["mlp"], config.intermediate_size
    if config.model_type == "qwen3_moe":
        mlps, inner = (
            [f"mlp.experts.{one}" for one in range(config.num_experts)],
            config.moe_intermediate_size,
        )
        layer |= {f"self_attn.{part}_norm": (head_dim,) for part in "qk"}
        layer["mlp.gate"] = (config.num_experts, hidden)
    for mlp in mlps:
        layer |= {f"{mlp}.{part}_proj": (inner, hidden) for part in ("gate", "up")}
        layer[f"{mlp}.down_proj"] = (hidden, inner)
    for number in range(config.num_hidden_layers):
        yield from ((f"model.layers.{number}.{name}", shape) for name, shape in layer.items())
    yield from ((name, (config.vocab_size, hidden)) for name in ("model.embed_tokens", "lm_head"))
    yield "model.norm", (hidden,)


@dataclass(frozen=True)
class Weight:
    """Drawn anew at each read, from a seed that its name gives, so that a model is in memory only once."""

    name: str
    shape: tuple[int, ...]
    form: str  # bf16, fp8 or int4

    def _normal(self) -> Tensor:
        dice = torch.Generator(DEVICE).manual_seed(zlib.crc32(self.name.encode()))
        return torch.randn(self.shape, generator=dice, device=DEVICE, dtype=torch.bfloat16)

    def _scale(self) -> float:
        return 1 if "embed" in self.name else 2 ** -round(math.log2(self.shape[-1]) / 2)

    def _codes(self) -> Tensor:
        return (self._normal() * 4 + 8).round().clamp(0, 15).to(torch.uint8)

    def _qweight(self) -> Tensor:
        codes = self._codes()
        return (codes[:, ::2] | codes[:, 1::2] << 4).view(torch.int32).T

    def values(self) -> Tensor:
        if len(self.shape) == 1:
            return 1 + self._normal() / 8
        if self.form == "int4":
            return (self._codes().bfloat16() - 8) * (self._scale() / 4)
        normal = self._normal().to(torch.float8_e4m3fn).bfloat16() if self.form == "fp8" else self._normal()
        return normal.mul_(self._scale())

    def stored(self) -> dict[str, Callable[[str], Tensor]]:
        rows, groups = self.shape[0], self.shape[-1] // GROUP
        if self.form == "fp8":
            return {
                "weight": lambda _: self._normal().to(torch.float8_e4m3fn),
                "weight_scale": lambda _: torch.full((rows, 1), self._scale()),
            }
        if self.form == "int4":
            return {
                "qweight": lambda _: self._qweight(),
                "scales": lambda _: torch.full((groups, rows), self._scale() / 4, dtype=torch.float16),
                "qzeros": lambda _: torch.full((groups, rows // 8), 0x7777_7777, dtype=torch.int32),
            }
        return {"weight": lambda _: self.values()}


def weights_of(config: Any, form: str) -> list[Weight]:
    """As in published checkpoints, only the layers' projections are quantized."""
    return [Weight(name, shape, form if name.endswith("proj") else "bf16") for name, shape in _shapes(config)]


def checkpoint(config: Any, form: str) -> Checkpoint:
    readers: Readers = {
        f"{weight.name}.{part}": read
        for weight in weights_of(config, form)
        for part, read in weight.stored().items()
    }
    config.quantization_config = {"quant_method": "gptq"} if form == "int4" else None
    return Checkpoint(config, readers, torch.bfloat16, DEVICE, Shard())


def stock_model(config: Any, form: str, dtype: torch.dtype) -> Any:
    """transformers' model, with the values that `checkpoint` stands for."""
    with DEVICE:
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).eval()
    for weight in weights_of(config, form):
        owner, _, of_expert = weight.name.partition(".experts.")
        if not of_expert:
            model.get_parameter(f"{weight.name}.weight").copy_(weight.values())
            continue
        experts, (expert, part) = model.get_submodule(owner).experts, of_expert.split(".")
        gate, up = experts.gate_up_proj[int(expert)].chunk(2)
        places = {"gate_proj": gate, "up_proj": up, "down_proj": experts.down_proj[int(expert)]}
        places[part].copy_(weight.values())
    return model
