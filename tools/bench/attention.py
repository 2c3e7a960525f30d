"""Times attention beside PyTorch's back ends and FlexAttention, in bf16. Needs a GPU."""

import math
import random
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

import contest
import kernjit
from graph_timer import Contestant, Inputs, Replay, input_sets_for, median_microseconds

PEERS = {
    "FlashAttention-2": SDPBackend.FLASH_ATTENTION,
    "cuDNN": SDPBackend.CUDNN_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
}
RANDOM_DECODES = 30
PAGE_SIZE = 16
PAGED = ("paged by heads", "paged by tokens")
MAX_RELATIVE_ERROR = 6e-3
CAP, WINDOW, PREFIX, SLOPE = 50.0, 4096, 512, 0.01


@dataclass(frozen=True)
class Case:
    kind: str
    batch: int
    heads: int
    kv_heads: int
    queries: int
    keys: int
    width: int
    causal: bool = False

    def label(self) -> str:
        shape = f"{self.batch}, {self.heads}/{self.kv_heads}, {self.queries}/{self.keys}, {self.width}"
        return f"{self.kind} {shape}{', causal' if self.causal else ''}"

    def bytes_moved(self) -> int:
        return 4 * self.batch * self.width * (self.heads * self.queries + self.kv_heads * self.keys)

    def inputs(self) -> Inputs:
        shapes = [(self.heads, self.queries), *2 * [(self.kv_heads, self.keys)]]
        return tuple(
            torch.randn(self.batch, *shape, self.width, dtype=torch.bfloat16, device="cuda")
            for shape in shapes
        )


CASES = [
    Case("prefill", 4, 32, 8, 2048, 2048, 128, causal=True),
    Case("prefill", 1, 32, 8, 8192, 8192, 128, causal=True),
    Case("prefill", 1, 24, 24, 4608, 4608, 128),
    Case("prefill", 2, 10, 10, 4096, 4096, 64),
    Case("prefill", 2, 8, 8, 4096, 4096, 40),
    Case("prefill", 2, 10, 10, 4096, 77, 64),
    Case("prefill", 32, 12, 12, 128, 128, 64),
    Case("wide", 1, 1, 1, 4096, 4096, 512),
    Case("decode", 1, 32, 8, 1, 32768, 128),
    Case("decode", 64, 32, 8, 1, 4096, 128),
    Case("decode", 8, 28, 4, 1, 8192, 128),
    Case("cap and window", 1, 32, 16, 8192, 8192, 128),
    Case("expression", 2, 32, 8, 4096, 4096, 128),
]


def random_decode(seed: int) -> Case:
    """Up to 2 GB of K and V."""
    dice = random.Random(seed)
    heads, kv_heads = dice.choice([(32, 8), (64, 8), (28, 4), (40, 8), (16, 2), (32, 32), (8, 1)])
    batch = round(2 ** dice.uniform(0, 7))
    keys = min(2 ** dice.uniform(9, 15), 2**22 / batch / kv_heads)
    return Case("random decode", batch, heads, kv_heads, 1, round(keys), dice.choice([64, 128, 128]))


@dataclass(frozen=True)
class Variant:
    """In FlexAttention's terms, which the reference uses too, and in kernjit's."""

    score: Callable[..., Any]
    mask: Callable[..., Any]
    options: dict[str, Any]


def variant_of(case: Case) -> Variant:
    if case.kind == "cap and window":
        return Variant(
            lambda score, batch, head, query, key: CAP * torch.tanh(score / CAP),
            lambda batch, head, query, key: (key <= query) & (query - key < WINDOW),
            {"causal": True, "soft_cap": CAP, "window": WINDOW},
        )
    if case.kind == "expression":
        expression = kernjit.Expression(
            score="score - slope * abs(query - key)",
            mask="key <= query || key < int(prefix)",
            arguments=["slope", "prefix"],
        )
        return Variant(
            lambda score, batch, head, query, key: score - SLOPE * (query - key).abs(),
            lambda batch, head, query, key: (key <= query) | (key < PREFIX),
            {"expression": expression, "expression_arguments": {"slope": SLOPE, "prefix": PREFIX}},
        )
    return Variant(
        lambda score, *place: score,
        lambda batch, head, query, key: (key <= query) | (not case.causal),
        {"causal": case.causal},
    )


def reference(case: Case, variant: Variant, q: Any, k: Any, v: Any) -> Any:
    """In fp64, a head at a time."""
    query, key = torch.arange(case.queries, device="cuda")[:, None], torch.arange(case.keys, device="cuda")
    masked = ~variant.mask(0, 0, query, key)
    heads = []
    for head in range(case.heads):
        kv_head = head * case.kv_heads // case.heads
        scores = q[:, head].double() @ k[:, kv_head].double().mT / math.sqrt(case.width)
        scores = variant.score(scores, 0, head, query, key).masked_fill(masked, -math.inf)
        heads.append(scores.softmax(-1) @ v[:, kv_head].double())
    return torch.stack(heads, 1)


def through(backend: Any, case: Case) -> Contestant:
    def attend(q: Any, k: Any, v: Any) -> Any:
        with sdpa_kernel(backend):
            return F.scaled_dot_product_attention(
                q, k, v, is_causal=case.causal, enable_gqa=case.heads != case.kv_heads
            )

    return attend


def peers_for(case: Case, variant: Variant, inputs: Inputs) -> dict[str, Contestant]:
    if "causal" not in variant.options or len(variant.options) > 1:
        blocks = create_block_mask(variant.mask, None, None, case.queries, case.keys)
        flex = torch.compile(flex_attention, dynamic=False)
        return {"Flex": lambda q, k, v: flex(q, k, v, variant.score, blocks, enable_gqa=True)}
    peers = {}
    for name, backend in PEERS.items():
        try:
            with warnings.catch_warnings(action="ignore"):
                through(backend, case)(*inputs)
            peers[name] = through(backend, case)
        except RuntimeError:
            print(f"{name} refuses {case.label()}", file=sys.stderr)
    return peers


def paged(case: Case, sets: list[Inputs], layout: str) -> tuple[Contestant, list[Inputs]]:
    """The same keys and values in shuffled pages, each stored by tokens or by heads."""
    order = torch.randperm(case.batch * case.keys // PAGE_SIZE, device="cuda")
    table = order.argsort().int().view(case.batch, -1)
    lengths = torch.full((case.batch,), case.keys, dtype=torch.int32, device="cuda")

    def pages(tensor: Any) -> Any:
        by_tokens = (
            tensor.transpose(1, 2).reshape(-1, PAGE_SIZE, case.kv_heads, case.width)[order].transpose(1, 2)
        )
        return by_tokens if layout == "paged by tokens" else by_tokens.contiguous()

    def attend(q: Any, k: Any, v: Any) -> Any:
        return kernjit.attention(q, k, v, block_table=table, kv_lengths=lengths)

    return attend, [(q, pages(k), pages(v)) for q, k, v in sets]


def measure(case: Case) -> tuple[contest.Times, float]:
    """Also gives kernjit's error over that of FlashAttention or, where that refuses, of the math back end."""
    sets = [case.inputs() for _ in range(max(input_sets_for(case.bytes_moved()), 2))]
    variant = variant_of(case)
    wanted = reference(case, variant, *sets[0])
    contestants = {
        **peers_for(case, variant, sets[0]),
        "kernjit": lambda *qkv: kernjit.attention(*qkv, **variant.options),
    }
    right = contest.right_ones(case.label(), contestants, sets[0], wanted, MAX_RELATIVE_ERROR)
    yardstick = right.get("FlashAttention-2") or right.get("Flex") or through(SDPBackend.MATH, case)
    ours, theirs = (
        contest.relative_error(attend(*sets[0]), wanted) for attend in (right["kernjit"], yardstick)
    )

    replays = {name: Replay(contestant, sets, case.bytes_moved()) for name, contestant in right.items()}
    for layout in PAGED if case.kind == "decode" else ():
        attend, paged_sets = paged(case, sets, layout)
        contest.right_ones(
            case.label(), {f"kernjit, {layout}": attend}, paged_sets[0], wanted, MAX_RELATIVE_ERROR
        )
        replays[layout] = Replay(attend, paged_sets, case.bytes_moved())
    return median_microseconds(replays), ours / theirs


def main() -> None:
    only = contest.start(__doc__)
    names = [*PEERS, "Flex", "kernjit", *PAGED]
    contest.print_header("Batch, heads q/kv, seqlen q/k, head_dim", *names, "Error ratio")
    leads: dict[str, list[float]] = {}
    for case in filter(
        lambda case: only.search(case.label()), [*CASES, *map(random_decode, range(RANDOM_DECODES))]
    ):
        times, error = measure(case)
        contest.print_row(case.label(), times, names, f"{error:.2f}")
        for name in times.keys() - {"kernjit"}:
            leads.setdefault(f"{case.kind}, {name}'s time over kernjit's", []).append(
                times[name] / times["kernjit"]
            )
    for what, ratios in sorted(leads.items()):
        contest.print_ratios(what, ratios)


if __name__ == "__main__":
    main()
