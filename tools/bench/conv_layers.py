"""Times the convolutions of image and video models in f16, beside cuDNN and torch.compile. Needs a GPU.

A label starts with its set: table, seeded, depthwise, video, upsample, statistics or cold.
"""

import functools
import math
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

import contest
import conv_cases
import kernjit
from conv_cases import Layer
from graph_timer import Contestant, Inputs, Replay, copy_replay, input_sets_for, median_microseconds

LAYOUTS = ("NCHW", "NHWC")
CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}
MAX_RELATIVE_ERROR = 1e-3
MAX_INPUT_SETS = 32
GROUPS = 32
ROUNDS = 5
COLUMNS = ("peer", "kernjit", "kernjit plain")

Ratios = dict[str, float]


class Operands:
    def __init__(self, layer: Layer, layout: str) -> None:
        def normal(*shape: int) -> Any:
            return self.in_layout(torch.randn(shape, dtype=torch.float16, device="cuda"))

        self.layout = layout
        axes, pixels = len(layer.sides), layer.batch * math.prod(layer.sides)
        self.bytes_moved = 2 * pixels * (layer.ins + layer.outs / layer.stride**axes)
        count = min(input_sets_for(self.bytes_moved), MAX_INPUT_SETS)
        self.sets: list[Inputs] = [(normal(layer.batch, layer.ins, *layer.sides),) for _ in range(count)]
        self.x = self.sets[0][0]
        self.weight = normal(layer.outs, layer.ins // layer.groups, *[layer.kernel] * axes)
        self.weight /= self.weight[0].numel() ** 0.5
        self.options: dict[str, Any] = {
            "stride": layer.stride,
            "padding": layer.padding,
            "groups": layer.groups,
        }

    def in_layout(self, tensor: Any) -> Any:
        return (
            tensor.contiguous(memory_format=CHANNELS_LAST[tensor.dim()]) if self.layout == "NHWC" else tensor
        )

    def stock(self, x: Any) -> Any:
        return getattr(F, f"conv{x.dim() - 2}d")(x, self.weight.to(x.dtype), **self.options)

    def ours(self, **more: Any) -> dict[str, Contestant]:
        name, options = f"conv{self.x.dim() - 2}d", self.options | more
        prepared = getattr(kernjit, f"prepare_{name}")(self.weight, like=self.x, **options)
        return {
            "kernjit": lambda x, **outputs: getattr(kernjit, name)(x, prepared, **options, **outputs),
            "kernjit plain": lambda x: getattr(kernjit, name)(x, self.weight, **options),
        }

    def reference(self, stock: Contestant) -> Any:
        """In f32. cuDNN's search for its fastest kernel would take longer than the timing."""
        with torch.backends.cudnn.flags(enabled=True, benchmark=False, allow_tf32=False):
            return stock(self.x.float()).double()

    def race(self, label: str, contestants: dict[str, Contestant], stock: Contestant) -> contest.Times:
        right = contest.right_ones(
            label, contestants, self.sets[0], self.reference(stock), MAX_RELATIVE_ERROR
        )
        replays = {name: Replay(one, self.sets, self.bytes_moved) for name, one in right.items()}
        return median_microseconds(replays, ROUNDS)


def report(label: str, times: contest.Times) -> Ratios:
    leads = {f"lead of {name}": times.get("peer", math.nan) / times[name] for name in COLUMNS[1:]}
    contest.print_row(label, times, COLUMNS, ", ".join(f"{lead:.2f}" for lead in leads.values()))
    return leads


def against_cudnn(label: str, layer: Layer, layout: str) -> Ratios:
    given = Operands(layer, layout)
    return report(label, given.race(label, {"peer": given.stock, **given.ours()}, given.stock))


def against_best_layout(label: str, layer: Layer, layout: str) -> Ratios:
    given, other = Operands(layer, layout), Operands(layer, LAYOUTS[layout == LAYOUTS[0]])
    times = given.race(label, {"peer": given.stock, **given.ours()}, given.stock)
    peers = (
        times.get("peer", math.inf),
        other.race(label, {"peer": other.stock}, other.stock).get("peer", math.inf),
    )
    return report(label, times | {"peer": min(peers)})


def against_compile(label: str, layer: Layer, layout: str) -> Ratios:
    given = Operands(layer, layout)

    def stock(x: Any) -> Any:
        return given.stock(F.interpolate(x, scale_factor=2.0))

    torch.compiler.reset()
    return report(
        label,
        given.race(label, {"peer": torch.compile(stock, dynamic=False), **given.ours(upsample=2)}, stock),
    )


def with_statistics(label: str, layer: Layer, layout: str) -> Ratios:
    """The convolution beside itself without statistics, and GroupNorm with them beside a copy."""
    given = Operands(layer, layout)
    convolve = given.ours()["kernjit"]
    statistics = torch.empty(len(given.sets), layer.batch, GROUPS, 4, device="cuda")
    contestants = {"peer": convolve, "kernjit": lambda x: convolve(x, statistics=statistics[0])}
    times = given.race(label, contestants, given.stock)
    contest.print_row(f"{label}, conv", times, COLUMNS, f"{times['peer'] / times['kernjit']:.3f}")

    gain, shift = 1 + torch.randn(2, layer.outs, dtype=torch.float16, device="cuda") / 4

    def normalize(hidden: Any, own: Any) -> Any:
        return kernjit.group_norm(hidden, GROUPS, gain, shift, activation="silu", statistics=own)

    sets = [(convolve(x, statistics=own), own) for (x,), own in zip(given.sets, statistics, strict=True)]
    wanted = F.silu(F.group_norm(sets[0][0].double(), GROUPS, gain.double(), shift.double()))
    contest.right_ones(label, {"kernjit": normalize}, sets[0], wanted, MAX_RELATIVE_ERROR)
    moved = 2 * sets[0][0].nbytes
    norm = median_microseconds(
        {"peer": copy_replay(moved, len(sets)), "kernjit": Replay(normalize, sets, moved)}
    )
    contest.print_row(f"{label}, norm", norm, COLUMNS, f"{norm['peer'] / norm['kernjit']:.3f}")
    return {
        "conv over none": times["kernjit"] / times["peer"],
        "norm over copy": norm["kernjit"] / norm["peer"],
    }


def first_call_seconds(label: str, call: Contestant, x: Any, wanted: Any) -> float:
    with tempfile.TemporaryDirectory() as empty:
        kernjit.configure(cache_dir=empty, cache_layers=empty)
        kernjit.rms_norm(x.new_ones(1, 64))  # a process loads NVRTC only once
        start = time.perf_counter()
        call(x)
        seconds = time.perf_counter() - start
        if (counters := kernjit.counters())["compiles"] != counters["loaded_kernels"]:
            sys.exit(f"a cache was not cold on {label}: {counters}")
        contest.right_ones(label, {"kernjit": call}, (x,), wanted, MAX_RELATIVE_ERROR)
        kernjit.configure()
    return seconds


def from_cold(label: str, layer: Layer, layout: str) -> Ratios:
    """A first call with plain weights and a bias, alone and with a residual and statistics."""
    given = Operands(layer, layout)
    bias = given.x.new_empty(layer.outs).normal_()
    wanted = given.reference(given.stock) + bias.view(-1, *[1] * len(layer.sides))
    residual = given.in_layout(torch.randn_like(wanted, dtype=bias.dtype))
    convolve = functools.partial(
        getattr(kernjit, f"conv{len(layer.sides)}d"), weight=given.weight, bias=bias, **given.options
    )
    statistics = torch.empty(layer.batch, GROUPS, 4, device="cuda")
    fused = functools.partial(convolve, residual=residual, statistics=statistics)
    seconds = {
        "seconds alone": first_call_seconds(label, convolve, given.x, wanted),
        "seconds fused": first_call_seconds(label, fused, given.x, wanted + residual),
    }
    contest.print_row(label, {}, COLUMNS, ", ".join(f"{one:.2f} s" for one in seconds.values()))
    return seconds


SETS: dict[str, tuple[list[Layer], Callable[[str, Layer, str], Ratios]]] = {
    "table": (conv_cases.TABLE, against_cudnn),
    "seeded": (conv_cases.seeded_layers(40), against_cudnn),
    "depthwise": (conv_cases.DEPTHWISE, against_cudnn),
    "video": (conv_cases.VIDEO, against_best_layout),
    "upsample": (conv_cases.UPSAMPLED, against_compile),
    "statistics": (conv_cases.BEFORE_NORM, with_statistics),
    "cold": (conv_cases.ONE_OF_EACH, from_cold),
}


def main() -> None:
    only = contest.start(__doc__)
    torch.backends.cudnn.benchmark = True
    contest.print_header("Batch, in, out, sides, kernel, stride", "Peer", "Prepared", "Plain", "Lead")
    ratios = defaultdict(list)
    for name, (layers, measure) in SETS.items():
        for layer in layers:
            for layout in LAYOUTS:
                if only.search(label := f"{name} {layer} {layout}"):
                    for what, ratio in measure(label, layer, layout).items():
                        ratios[f"{name} {layout}, {what}"].append(ratio)
    for what, found in ratios.items():
        contest.print_ratios(what, [ratio for ratio in found if math.isfinite(ratio)])


if __name__ == "__main__":
    main()
