"""The forward pass of Llama, Qwen3 and Qwen3-MoE. Every kernel in it but the two row lookups is kernjit's."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed
import torch.nn.functional as F
from torch import Tensor
from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding

import kernjit
from checkpoint import FEATURES, ROWS, Checkpoint, Matrix, Unsupported, stacked

PAGE_SIZE = 16
PDL: dict[str, Any] = {"dependent_launch": True}


@dataclass(frozen=True)
class Batch:
    """One step's sequences, on the device. Each brings one token to decode, or a chunk of its prompt."""

    tokens: Tensor  # this and the next two have an entry for each token
    positions: Tensor
    slots: Tensor
    starts: Tensor  # of each sequence's tokens, and then their end
    last_tokens: Tensor
    lengths: Tensor  # with this step's tokens
    pages: Tensor
    longest_chunk: int


def linear(x: Tensor, matrix: Matrix, **fused: Any) -> Tensor:
    return kernjit.linear(x, matrix.weight, matrix.bias, weight_scale=matrix.scale, **fused, **PDL)


class Block:
    """A half of a layer, which normalizes the hidden states and adds its result to them in place."""

    def __init__(self, checkpoint: Checkpoint, norm: str) -> None:
        self.shard = checkpoint.shard
        self.norm: dict[str, Any] = {
            "norm_weight": checkpoint.floats(f"{norm}.weight"),
            "norm_eps": checkpoint.config.rms_norm_eps,
        }

    def added_to(self, hidden: Tensor) -> dict[str, Any]:
        """The ranks' results are then summed, so only the first adds the hidden states."""
        return {"residual": hidden if self.shard.rank == 0 else None, "out": hidden}

    def sum_over_ranks(self, hidden: Tensor) -> None:
        if self.shard.count > 1:
            torch.distributed.all_reduce(hidden)


class Attention(Block):
    def __init__(self, checkpoint: Checkpoint, layer: str, table: dict[str, Tensor], pages: int) -> None:
        super().__init__(checkpoint, f"{layer}.input_layernorm")
        config, name = checkpoint.config, f"{layer}.self_attn"
        if config.num_key_value_heads % self.shard.count != 0:
            raise Unsupported(
                f"{config.num_key_value_heads} KV heads do not divide among {self.shard.count} ranks"
            )
        self.heads = config.num_attention_heads // self.shard.count
        self.kv_heads = config.num_key_value_heads // self.shard.count
        self.qkv = stacked([checkpoint.matrix(f"{name}.{part}_proj", ROWS) for part in "qkv"])
        self.output = checkpoint.matrix(f"{name}.o_proj", FEATURES)
        self.rope: dict[str, Any] = {**table, "norm_eps": config.rms_norm_eps}
        if f"{name}.q_norm.weight" in checkpoint:
            self.rope |= {
                f"{part}_norm_weight": checkpoint.floats(f"{name}.{part}_norm.weight") for part in "qk"
            }
        shape = (2, pages, self.kv_heads, PAGE_SIZE, 2 * table["cos"].shape[1])
        self.keys, self.values = torch.zeros(shape, dtype=checkpoint.dtype, device=checkpoint.device)

    def __call__(self, hidden: Tensor, batch: Batch) -> None:
        qkv = linear(hidden, self.qkv, **self.norm).unflatten(1, (self.heads + 2 * self.kv_heads, -1))
        q, k, v = qkv.split((self.heads, self.kv_heads, self.kv_heads), 1)
        cache = {"k_cache": self.keys, "v_cache": self.values, "slots": batch.slots}
        kernjit.rope(q, k, v, positions=batch.positions, q_out=q, **cache, **self.rope, **PDL)
        attended = kernjit.attention(
            q,
            self.keys,
            self.values,
            causal=True,
            cu_seqlens_q=batch.starts,
            seqused_k=batch.lengths,
            block_table=batch.pages,
            max_seqlen_q=batch.longest_chunk,
            **PDL,
        )
        linear(attended.flatten(1), self.output, **self.added_to(hidden))
        self.sum_over_ranks(hidden)


class Mlp(Block):
    def __init__(self, checkpoint: Checkpoint, layer: str) -> None:
        super().__init__(checkpoint, f"{layer}.post_attention_layernorm")
        self.gate_up = stacked(
            [checkpoint.matrix(f"{layer}.mlp.{part}_proj", ROWS) for part in ("gate", "up")]
        )
        self.down = checkpoint.matrix(f"{layer}.mlp.down_proj", FEATURES)

    def __call__(self, hidden: Tensor, batch: Batch) -> None:
        inner = linear(hidden, self.gate_up, activation="silu", gated=True, **self.norm)
        linear(inner, self.down, **self.added_to(hidden))
        self.sum_over_ranks(hidden)


class Experts(Block):
    """Each rank holds a run of the experts, whole."""

    def __init__(self, checkpoint: Checkpoint, layer: str) -> None:
        super().__init__(checkpoint, f"{layer}.post_attention_layernorm")
        config = checkpoint.config
        self.router = checkpoint.matrix(f"{layer}.mlp.gate")
        held = self.shard.of(torch.arange(self.router.weight.shape[0]), 0).tolist()
        self.arguments: dict[str, Any] = {
            "activation": "silu",
            "top_k": config.num_experts_per_tok,
            "renormalize": config.norm_topk_prob,
            "first_expert": held[0],
        }
        for name, parts in (("gate_up", ("gate", "up")), ("down", ("down",))):
            matrix = stacked(
                [
                    checkpoint.matrix(f"{layer}.mlp.experts.{one}.{part}_proj")
                    for one in held
                    for part in parts
                ]
            )
            for keyword, value in ((name, matrix.weight), (f"{name}_scale", matrix.scale)):
                self.arguments[keyword] = (
                    value.unflatten(0, (len(held), -1)) if isinstance(value, Tensor) else value
                )

    def __call__(self, hidden: Tensor, batch: Batch) -> None:
        x = kernjit.rms_norm(hidden, self.norm["norm_weight"], eps=self.norm["norm_eps"], **PDL)
        kernjit.experts(
            x, router_logits=linear(x, self.router), **self.arguments, **self.added_to(hidden), **PDL
        )
        self.sum_over_ranks(hidden)


def rotary_table(checkpoint: Checkpoint, length: int) -> dict[str, Tensor]:
    """transformers knows every scaling scheme. Its table has each frequency twice."""
    rotary = LlamaRotaryEmbedding(checkpoint.config)
    first = rotary.inv_freq.clone()
    both = rotary(torch.empty(0), torch.arange(length)[None])
    if not torch.equal(rotary.inv_freq, first):
        raise Unsupported(
            f"its RoPE changes with a sequence's length, so no one table serves {length} tokens"
        )
    cos, sin = (table[0].chunk(2, 1)[0].contiguous().to(checkpoint.device) for table in both)
    return {"cos": cos, "sin": sin}


class Model:
    def __init__(self, checkpoint: Checkpoint, pages: int, max_length: int) -> None:
        if checkpoint.config.hidden_act != "silu":
            raise Unsupported(f"its activation is {checkpoint.config.hidden_act}, and only silu is read")
        self.device, self.pages, self.max_length = checkpoint.device, pages, max_length
        self.embedding = checkpoint.floats("model.embed_tokens.weight")
        table = rotary_table(checkpoint, max_length)
        self.blocks: list[Attention | Mlp | Experts] = []
        for layer in (f"model.layers.{number}" for number in range(checkpoint.config.num_hidden_layers)):
            kind = Experts if f"{layer}.mlp.gate.weight" in checkpoint else Mlp
            self.blocks += Attention(checkpoint, layer, table, pages), kind(checkpoint, layer)
        self.norm = Block(checkpoint, "model.norm").norm
        self.head = (
            Matrix(self.embedding) if checkpoint.config.tie_word_embeddings else checkpoint.matrix("lm_head")
        )
        if self.device.type == "cuda":
            torch.cuda.synchronize()  # under PDL, linear reads its weights without waiting

    def __call__(self, batch: Batch) -> Tensor:
        """The f32 logits after each sequence's last token."""
        hidden = F.embedding(batch.tokens, self.embedding)
        for block in self.blocks:
            block(hidden, batch)
        if batch.longest_chunk > 1:
            hidden = F.embedding(batch.last_tokens, hidden)
        logits = hidden.new_empty((len(hidden), len(self.embedding)), dtype=torch.float32)
        return linear(hidden, self.head, out=logits, **self.norm)
