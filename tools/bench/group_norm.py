"""Times GroupNorm with SiLU beside eager PyTorch and torch.compile, in f16 with 32 groups. Needs a GPU."""

import itertools
import math
import random
from typing import Any

import torch
import torch.nn.functional as F

import contest
import kernjit
from conv_cases import random_norm_shape
from graph_timer import Replay, copy_replay, input_sets_for, median_microseconds

SHAPES = [
    (2, 320, 64, 64),
    (2, 1280, 32, 32),
    (2, 320, 128, 128),
    (1, 512, 128, 128),
    (1, 256, 512, 512),
    (1, 128, 1024, 1024),
]
SEEDED_SHAPES = [random_norm_shape(random.Random(seed)) for seed in range(20)]
LAYOUTS = {"NCHW": torch.contiguous_format, "NHWC": torch.channels_last}
GROUPS = 32
MAX_RELATIVE_ERROR = 2e-3


def eager(x: Any, weight: Any, bias: Any) -> Any:
    return F.silu(F.group_norm(x, GROUPS, weight, bias))


def ours(x: Any, weight: Any, bias: Any) -> Any:
    return kernjit.group_norm(x, GROUPS, weight, bias, activation="silu")


def measure(label: str, shape: tuple[int, ...], layout: str, with_peers: bool) -> contest.Times:
    def normal(*extents: int) -> Any:
        return torch.randn(extents, dtype=torch.float16, device="cuda")

    def in_layout(tensor: Any) -> Any:
        return tensor.contiguous(memory_format=LAYOUTS[layout])

    bytes_moved = 4 * math.prod(shape)
    weight, bias = 1 + normal(shape[1]) / 4, normal(shape[1])
    sets = [(in_layout(normal(*shape)), weight, bias) for _ in range(input_sets_for(bytes_moved))]
    torch.compiler.reset()
    peers = {"eager": eager, "compiled": torch.compile(eager, dynamic=False)} if with_peers else {}
    contestants = {**peers, "kernjit": ours}
    wanted = eager(*(tensor.double() for tensor in sets[0]))
    right = contest.right_ones(label, contestants, sets[0], wanted, MAX_RELATIVE_ERROR)
    replays = {name: Replay(contestant, sets, bytes_moved) for name, contestant in right.items()}
    return median_microseconds({"copy": copy_replay(bytes_moved, len(sets)), **replays})


def main() -> None:
    only = contest.start(__doc__)
    contest.print_header("Case", "Copy", "Eager", "Compiled", "kernjit", "Over copy", "Lead")
    ratios: dict[str, list[float]] = {}
    for prefix, shapes in ("", SHAPES), ("seeded ", SEEDED_SHAPES):
        for layout, shape in itertools.product(LAYOUTS, shapes):
            label = f"{prefix}{'x'.join(map(str, shape))} {layout}"
            if not only.search(label):
                continue
            times = measure(label, shape, layout, with_peers=not prefix)
            own = {"over copy": times["kernjit"] / times["copy"]}
            if "compiled" in times:
                own["lead over torch.compile"] = times["compiled"] / times["kernjit"]
            for what, ratio in own.items():
                ratios.setdefault(f"{prefix}{layout} {what}", []).append(ratio)
            cells = (f"{ratio:.2f}" for ratio in own.values())
            contest.print_row(label, times, ("copy", "eager", "compiled", "kernjit"), *cells)
    for what, found in ratios.items():
        contest.print_ratios(what, found)


if __name__ == "__main__":
    main()
