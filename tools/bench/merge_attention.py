"""Times merge_attention beside eager PyTorch and torch.compile, in bf16. Needs a GPU."""

from typing import Any

import torch

import contest
import kernjit
from graph_timer import Contestant, Inputs, Replay, copy_replay, input_sets_for, median_microseconds

# Parts, tokens, heads and head_dim. Two parts are passed as a pair, and more as a stack.
SHAPES = [
    (2, 64, 32, 128),
    (2, 2048, 32, 128),
    (2, 16384, 32, 128),
    (2, 8192, 64, 64),
    (2, 1024, 128, 512),
    (8, 64, 32, 128),
    (4, 4096, 32, 128),
    (8, 256, 128, 512),
]
MAX_RELATIVE_ERROR = 4e-3


def eager_pair(a: Any, lse_a: Any, b: Any, lse_b: Any) -> Any:
    share = (lse_a - lse_b).sigmoid()[..., None]
    return (share * a + (1 - share) * b).to(a.dtype)


def eager_stack(outs: Any, lses: Any) -> Any:
    return (lses.softmax(0)[..., None] * outs).sum(0).to(outs.dtype)


def measure(label: str, parts: int, tokens: int, heads: int, head_dim: int) -> contest.Times:
    def inputs() -> Inputs:
        outs = torch.randn(parts, tokens, heads, head_dim, dtype=torch.bfloat16, device="cuda")
        lses = torch.randn(parts, tokens, heads, device="cuda")
        return (outs[0], lses[0], outs[1], lses[1]) if parts == 2 else (outs, lses)

    bytes_moved = tokens * heads * (parts * (2 * head_dim + 4) + 2 * head_dim)
    sets = [inputs() for _ in range(input_sets_for(bytes_moved))]
    eager: Contestant = eager_pair if parts == 2 else eager_stack
    torch.compiler.reset()
    compiled = torch.compile(eager, dynamic=False)
    contestants = {"eager": eager, "compiled": compiled, "kernjit": kernjit.merge_attention}
    wanted = eager(*(tensor.double() for tensor in sets[0]))
    right = contest.right_ones(label, contestants, sets[0], wanted, MAX_RELATIVE_ERROR)
    replays = {name: Replay(contestant, sets, bytes_moved) for name, contestant in right.items()}
    return median_microseconds({"copy": copy_replay(bytes_moved, len(sets)), **replays})


def main() -> None:
    only = contest.start(__doc__)
    contest.print_header("Case", "Copy", "Eager", "Compiled", "kernjit", "Over copy")
    over_copy = []
    for shape in SHAPES:
        label = f"{shape[0]} parts of {'x'.join(map(str, shape[1:]))}"
        if not only.search(label):
            continue
        times = measure(label, *shape)
        over_copy.append(times["kernjit"] / times["copy"])
        contest.print_row(label, times, ("copy", "eager", "compiled", "kernjit"), f"{over_copy[-1]:.2f}")
    contest.print_ratios("Over copy", over_copy)


if __name__ == "__main__":
    main()
