"""A serving engine's batches over a paged KV cache: their inputs, their fp64 reference and their floor."""

import itertools
import math
import random
from dataclasses import dataclass
from typing import Any

import torch

import kernjit
from graph_timer import Inputs, Replay, input_sets_for

BYTES_PER_MICROSECOND = 3.0e6
FLOPS_PER_MICROSECOND = 650e6
MAX_RELATIVE_ERROR = 6e-3

Sequence = tuple[int, int]  # queries, keys


def log_normal(dice: random.Random, median: float, sigma: float) -> int:
    return max(round(dice.lognormvariate(math.log(median), sigma)), 1)


@dataclass(frozen=True)
class Batch:
    """Causal, in bf16, with shuffled pages."""

    sequences: list[Sequence]
    heads: int = 32
    kv_heads: int = 8
    head_dim: int = 128
    latent_dim: int = 0  # with MLA, V is so many of K's columns
    page_size: int = 16
    kv_dtype: torch.dtype = torch.bfloat16
    window: int = 0  # with sinks, as in gpt-oss
    table_keys: int = 0  # that the block table has room for, if more than the longest sequence's
    batch_invariant: bool = False

    def costs(self, queries: int, keys: int) -> tuple[float, float]:
        """A sequence's bytes and FLOPs."""
        both_dims = self.head_dim + (self.latent_dim or self.head_dim)
        window = self.window or keys
        scores = sum(min(position + 1, window) for position in range(keys - queries, keys))
        key_bytes = self.kv_heads * (self.head_dim if self.latent_dim else both_dims) * self.kv_dtype.itemsize
        moved = min(keys, window + queries - 1) * key_bytes + 2 * queries * self.heads * both_dims
        return moved, 2 * scores * self.heads * both_dims

    def floor(self) -> float:
        return floor_of(*map(sum, zip(*itertools.starmap(self.costs, self.sequences), strict=True)))

    def sum_of_floors(self) -> float:
        return sum(floor_of(*self.costs(*sequence)) for sequence in self.sequences)


def floor_of(moved: float, flops: float) -> float:
    return max(moved / BYTES_PER_MICROSECOND, flops / FLOPS_PER_MICROSECOND)


class Traffic:
    """A batch on the GPU, in enough copies that no call finds its input in L2."""

    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        queries, keys = zip(*batch.sequences, strict=True)
        pages = [math.ceil(length / batch.page_size) for length in keys]
        self.pages = torch.randperm(sum(pages), device="cuda").split(pages)
        table = torch.nn.utils.rnn.pad_sequence(list(self.pages), batch_first=True)
        spare = max(batch.table_keys // batch.page_size - table.shape[1], 0)
        self.options: dict[str, Any] = {
            "causal": True,
            "cu_seqlens_q": torch.tensor([0, *itertools.accumulate(queries)], device="cuda").int(),
            "seqused_k": torch.tensor(keys, device="cuda").int(),
            "block_table": torch.nn.functional.pad(table, (0, spare)).int(),
            "max_seqlen_q": max(queries),
        }
        if batch.window:
            self.options.update(window=batch.window, sinks=torch.randn(batch.heads, device="cuda"))
        if batch.batch_invariant:
            self.options["batch_invariant"] = True
        self.bytes_moved = sum(batch.costs(*sequence)[0] for sequence in batch.sequences)
        copies = input_sets_for(self.bytes_moved)
        self.sets = [self._inputs(sum(queries), sum(pages)) for _ in range(copies)]

    def _inputs(self, tokens: int, pages: int) -> Inputs:
        batch = self.batch

        def normal(*shape: int) -> Any:
            return torch.randn(*shape, batch.head_dim, dtype=torch.bfloat16, device="cuda")

        def cache() -> Any:
            return normal(pages, batch.page_size, batch.kv_heads).to(batch.kv_dtype).transpose(1, 2)

        k = cache()
        return normal(tokens, batch.heads), k, k[..., : batch.latent_dim] if batch.latent_dim else cache()

    def attend(self, q: Any, k: Any, v: Any) -> Any:
        return kernjit.attention(q, k, v, **self.options)

    def reference(self) -> list[Any]:
        """Of the first copy, for each sequence."""
        batch = self.batch
        all_q, *caches = self.sets[0]
        outputs = []
        parts = all_q.split([queries for queries, _ in batch.sequences])
        for q, pages, (queries, keys) in zip(parts, self.pages, batch.sequences, strict=True):
            k, v = (cache.transpose(1, 2)[pages].flatten(0, 1)[:keys].double() for cache in caches)
            grouped = q.double().unflatten(1, (batch.kv_heads, -1))
            scores = torch.einsum("qhgd,khd->hgqk", grouped, k) / math.sqrt(batch.head_dim)
            behind = torch.arange(keys - queries, keys, device="cuda")[:, None] - torch.arange(
                keys, device="cuda"
            )
            scores.masked_fill_((behind < 0) | (behind >= (batch.window or keys)), -math.inf)
            lse = scores.logsumexp(-1, keepdim=True)
            if batch.window:
                lse = lse.logaddexp(self.options["sinks"].double().view(batch.kv_heads, -1, 1, 1))
            outputs.append(torch.einsum("hgqk,khd->qhgd", (scores - lse).exp(), v).flatten(1, 2))
        return outputs

    def error(self, wanted: list[Any]) -> float:
        """The worst sequence's."""
        got = self.attend(*self.sets[0]).split([len(part) for part in wanted])
        errors = [(ours - theirs).norm() / theirs.norm() for ours, theirs in zip(got, wanted, strict=True)]
        return float(torch.stack(errors).max())

    def replay(self) -> Replay:
        return Replay(self.attend, self.sets, self.bytes_moved)
