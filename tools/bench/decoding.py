"""Times experts, sampling and RoPE beside PyTorch. Needs a GPU."""

import math
import re
from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import contest
import kernjit
from graph_timer import ROTATED_BYTES, Contestant, Inputs, Replay, median_microseconds

# Experts, top_k, hidden and inner: Qwen3-30B-A3B's, and Mixtral's.
MIXTURES = [(128, 8, 2048, 768), (8, 2, 4096, 14336)]
VOCABULARY = 128256
TOP_P = 0.9
LEAST_CALLS = 12

# A label, kernjit's call and PyTorch's, and their input sets. Both have been checked.
Row = tuple[str, Contestant, Contestant, list[Inputs]]


def normal(*shape: int, std: float = 1.0) -> Tensor:
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16).mul_(std)


def experts_row(label: str, tokens: int, top_k: int, gate_up: Tensor, down: Tensor) -> Row:
    """The peer is only its two GEMMs, on rows that are sorted already. Each set routes elsewhere."""
    count, hidden, inner = down.shape

    def input_set() -> Inputs:
        x, logits = normal(tokens, hidden), torch.randn(tokens, count, device="cuda")
        ids = logits.topk(top_k).indices.flatten()
        ends = ids.bincount(minlength=count).cumsum(0).int()
        return x, logits, x[ids.argsort() // top_k], normal(len(ids), inner), ends

    def ours(x: Tensor, logits: Tensor, *_: Tensor) -> Any:
        return kernjit.experts(x, gate_up, down, activation="silu", router_logits=logits, top_k=top_k)

    def theirs(_x: Tensor, _logits: Tensor, rows: Tensor, gated: Tensor, ends: Tensor) -> Any:
        return torch._grouped_mm(rows, gate_up.mT, ends), torch._grouped_mm(gated, down.mT, ends)

    sets = [input_set() for _ in range(math.ceil(2 * ROTATED_BYTES / (6 * hidden * inner * top_k * tokens)))]
    x, logits = sets[0][:2]
    wanted = torch.zeros(hidden, dtype=torch.float64, device=x.device)
    for weight, expert in zip(*logits[-1].softmax(0).topk(top_k), strict=True):
        gate, up = (gate_up[expert].double() @ x[-1].double()).chunk(2)
        wanted += weight * (down[expert].double() @ (F.silu(gate) * up))
    contest.right_ones(label, {"kernjit": lambda *inputs: ours(*inputs)[-1]}, sets[0], wanted, 1e-2)
    return label, ours, theirs, sets


def kept_by_sorting(logits: Tensor) -> tuple[Tensor, Tensor]:
    shares, order = logits.softmax(1).sort(1, descending=True)
    return shares.masked_fill(shares.cumsum(1) - shares >= TOP_P, 0), order


def sample_by_sorting(logits: Tensor) -> Tensor:
    shares, order = kept_by_sorting(logits)
    return order.gather(1, (shares / torch.empty_like(shares).exponential_()).argmax(1, keepdim=True))


def sampling_rows(rows: int) -> Iterator[Row]:
    logits = 3 * torch.randn(rows, VOCABULARY, device="cuda")
    shares, order = kept_by_sorting(logits)
    assert shares[order == kernjit.sample(logits, top_p=TOP_P)[:, None]].all(), (
        "top-p drew a token that it cuts"
    )
    assert torch.equal(kernjit.sample(logits, temperature=0), logits.argmax(1)), "greedy is not the argmax"
    # How many passes top-p takes depends on the draw, so each call has a seed of its own.
    sets: list[Inputs] = [(logits, rows * call) for call in range(50)]
    yield (
        f"top-p {rows}",
        lambda x, seed: kernjit.sample(x, top_p=TOP_P, seeds=seed),
        lambda x, _: sample_by_sorting(x),
        sets,
    )
    yield f"greedy {rows}", lambda x, _: kernjit.sample(x, temperature=0), lambda x, _: x.argmax(1), sets


def rope_row(label: str, tokens: int) -> Row:
    """Llama 3.1 8B's heads. The peer is torch.compile."""
    cos, sin = torch.randn(2, tokens, 64, device="cuda")
    k_cache, v_cache = normal(2, tokens, 8, 1, 128)
    slots = torch.randperm(tokens, device="cuda")

    def ours(qkv: Tensor) -> Any:
        q, k, v = qkv.split((32, 8, 8), 1)
        return kernjit.rope(q, k, v, cos=cos, sin=sin, k_cache=k_cache, v_cache=v_cache, slots=slots)[0]

    def plain(qkv: Tensor) -> Tensor:
        first, second = qkv[:, :40].chunk(2, 2)
        c, s = cos[:, None], sin[:, None]
        rotated = torch.cat((first * c - second * s, first * s + second * c), 2).to(qkv.dtype)
        k_cache[slots, :, 0], v_cache[slots, :, 0] = rotated[:, 32:], qkv[:, 40:]
        return rotated[:, :32]

    sets: list[Inputs] = [(normal(tokens, 48, 128),) for _ in range(LEAST_CALLS)]
    contest.right_ones(label, {"kernjit": ours}, sets[0], plain(*sets[0]).double(), 4e-3)
    return label, ours, torch.compile(plain, dynamic=False), sets


def all_rows(only: re.Pattern[str]) -> Iterator[Row]:
    for count, top_k, hidden, inner in MIXTURES:
        gate_up, down = (
            normal(count, 2 * inner, hidden, std=hidden**-0.5),
            normal(count, hidden, inner, std=inner**-0.5),
        )
        for tokens in (1, 32, 256, 4096):
            if only.search(label := f"experts {top_k} of {count}, {hidden}x{inner}, {tokens}"):
                yield experts_row(label, tokens, top_k, gate_up, down)
    for rows in (1, 64):
        yield from (row for row in sampling_rows(rows) if only.search(row[0]))
    for tokens in (1, 32, 2048):
        if only.search(label := f"rope {tokens}"):
            yield rope_row(label, tokens)


def main() -> None:
    only = contest.start(__doc__)
    contest.print_header("Op and tokens", "kernjit", "PyTorch", "Speed-up")
    for label, ours, theirs, sets in all_rows(only):
        theirs(*sets[0])  # whatever it compiles, before the capture
        calls = len(sets) * math.ceil(LEAST_CALLS / len(sets))
        contestants = {"kernjit": ours, "PyTorch": theirs}
        times = median_microseconds(
            {name: Replay(one, sets, ROTATED_BYTES, calls) for name, one in contestants.items()}
        )
        contest.print_row(label, times, times, f"{times['PyTorch'] / times['kernjit']:.2f}")


if __name__ == "__main__":
    main()
