"""Times calls from replays of CUDA graphs, so that no contestant pays for its launch path."""

import math
import statistics
from collections.abc import Callable, Sequence
from typing import Any

import torch

ROTATED_BYTES = 400e6  # several times L2, so that no call finds its input there
HOT_BYTES = 2 << 20  # smaller calls are those of decoding, whose input has just been written
HOT_CALLS = 200
ROTATIONS = 3
ROUNDS = 15

Inputs = tuple[Any, ...]
Contestant = Callable[..., Any]


def input_sets_for(bytes_moved: float) -> int:
    return 1 if bytes_moved < HOT_BYTES else math.ceil(ROTATED_BYTES / bytes_moved)


class Replay:
    """Many calls of one contestant, over the input sets in turn."""

    def __init__(
        self, contestant: Contestant, sets: Sequence[Inputs], bytes_moved: float, calls: int = 0
    ) -> None:
        self.calls = calls or (HOT_CALLS if bytes_moved < HOT_BYTES else len(sets) * ROTATIONS)
        self.contestant = contestant  # with whatever tensors it holds
        self.sets = sets  # the graph holds only their addresses
        self.graph = torch.cuda.CUDAGraph()
        # Each result is kept for one rotation, or the allocator would hand every call the same hot memory.
        results: list[Any] = [None] * len(sets)
        with torch.cuda.graph(self.graph):
            for call in range(self.calls):
                results[call % len(sets)] = None
                results[call % len(sets)] = contestant(*sets[call % len(sets)])

    def microseconds(self) -> float:
        start, stop = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        self.graph.replay()  # keeps the GPU busy while the timed replay is queued
        start.record()
        self.graph.replay()
        stop.record()
        stop.synchronize()
        return float(start.elapsed_time(stop)) * 1e3 / self.calls


def copy_replay(bytes_moved: float, sets: int) -> Replay:
    sources = [
        (torch.randn(int(bytes_moved) // 4, dtype=torch.bfloat16, device="cuda"),) for _ in range(sets)
    ]
    return Replay(torch.neg, sources, bytes_moved)


def median_microseconds(replays: dict[str, Replay], count: int = ROUNDS) -> dict[str, float]:
    """In turns, so that a drift of the clocks meets all alike."""
    rounds = [{name: replay.microseconds() for name, replay in replays.items()} for _ in range(count)]
    return {name: statistics.median(times[name] for times in rounds) for name in replays}
