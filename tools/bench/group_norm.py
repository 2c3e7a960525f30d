"""Times GroupNorm with SiLU beside eager PyTorch and torch.compile, in f16 with 32 groups. Needs a GPU."""

import math
from typing import Any

import torch
import torch.nn.functional as F

import contest
import kernjit
from graph_timer import Replay, copy_replay, input_sets_for, median_microseconds

SHAPES = [
    (2, 320, 64, 64),
    (2, 1280, 32, 32),
    (2, 320, 128, 128),
    (1, 512, 128, 128),
    (1, 256, 512, 512),
    (1, 128, 1024, 1024),
]
LAYOUTS = {"NCHW": torch.contiguous_format, "NHWC": torch.channels_last}
GROUPS = 32
MAX_RELATIVE_ERROR = 2e-3


def eager(x: Any, weight: Any, bias: Any) -> Any:
    return F.silu(F.group_norm(x, GROUPS, weight, bias))


def ours(x: Any, weight: Any, bias: Any) -> Any:
    return kernjit.group_norm(x, GROUPS, weight, bias, activation="silu")


def measure(label: str, shape: tuple[int, ...], layout: str) -> contest.Times:
    def normal(*extents: int) -> Any:
        return torch.randn(extents, dtype=torch.float16, device="cuda")

    def in_layout(tensor: Any) -> Any:
        return tensor.contiguous(memory_format=LAYOUTS[layout])

    bytes_moved = 4 * math.prod(shape)
    weight, bias = 1 + normal(shape[1]) / 4, normal(shape[1])
    sets = [(in_layout(normal(*shape)), weight, bias) for _ in range(input_sets_for(bytes_moved))]
    torch.compiler.reset()
    contestants = {"eager": eager, "compiled": torch.compile(eager, dynamic=False), "kernjit": ours}
    wanted = eager(*(tensor.double() for tensor in sets[0]))
    right = contest.right_ones(label, contestants, sets[0], wanted, MAX_RELATIVE_ERROR)
    replays = {name: Replay(contestant, sets, bytes_moved) for name, contestant in right.items()}
    return median_microseconds({"copy": copy_replay(bytes_moved, len(sets)), **replays})


def main() -> None:
    only = contest.start(__doc__)
    contest.print_header("Case", "Copy", "Eager", "Compiled", "kernjit", "Over copy", "Lead")
    over_copy: dict[str, list[float]] = {layout: [] for layout in LAYOUTS}
    leads: dict[str, list[float]] = {layout: [] for layout in LAYOUTS}
    for layout in LAYOUTS:
        for shape in SHAPES:
            label = f"{'x'.join(map(str, shape))} {layout}"
            if not only.search(label):
                continue
            times = measure(label, shape, layout)
            over_copy[layout].append(times["kernjit"] / times["copy"])
            leads[layout].append(times["compiled"] / times["kernjit"])
            ratios = f"{over_copy[layout][-1]:.2f}", f"{leads[layout][-1]:.2f}"
            contest.print_row(label, times, ("copy", "eager", "compiled", "kernjit"), *ratios)
    for layout in LAYOUTS:
        contest.print_ratios(f"{layout} over copy", over_copy[layout])
        contest.print_ratios(f"{layout} lead over torch.compile", leads[layout])


if __name__ == "__main__":
    main()
