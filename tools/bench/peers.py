"""Times kernjit beside eager PyTorch, torch.compile and, if it is installed, Liger. Needs a GPU."""

import argparse
import json
import re
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import torch

import plot
from cases import CASES, RMS_NORM, SUMMARIES, Case
from graph_timer import Contestant, Inputs, Replay, copy_replay, input_sets_for, median_microseconds

PEERS = ("eager", "compiled", "liger")
# Wide enough for a peer that rounds twice, and far below what any mistake gives.
MAX_RELATIVE_ERROR = {"f32": 1e-5, "f16": 2e-3, "bf16": 1e-2, "fp8": 4e-2}


def is_right(case: Case, contestant: Contestant, inputs: Inputs) -> bool:
    def all_of(results: Any) -> tuple[Any, ...]:
        return results if isinstance(results, tuple) else (results,)

    expected = all_of(case.op.eager(*(tensor.double() for tensor in inputs)))
    for got, wanted in zip(all_of(contestant(*inputs)), expected, strict=True):
        allowed = MAX_RELATIVE_ERROR["fp8" if got.dtype.itemsize == 1 else case.dtype]
        if not (got.double() - wanted.double()).norm() <= allowed * wanted.double().norm():
            return False
    return True


def measure(case: Case) -> dict[str, float]:
    sets = case.input_sets(input_sets_for(case.bytes_moved))
    replays = {"copy": copy_replay(case.bytes_moved, len(sets))}
    for name, contestant in case.contestants().items():
        if is_right(case, contestant, sets[0]):
            replays[name] = Replay(contestant, sets, case.bytes_moved)
        elif name not in PEERS:
            sys.exit(f"kernjit is wrong on {label(case)}")
        else:
            print(f"{name} is wrong on {label(case)}, so it is not timed", file=sys.stderr)
    return median_microseconds(replays)


def host_microseconds() -> dict[str, float]:
    """What a call from Python costs the CPU, output allocation included."""
    x, weight = Case(RMS_NORM, 1, 4096, "bf16").input_sets(1)[0]
    shape, calls = weight.shape, 200

    def batch(function: Contestant, *arguments: Any) -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            function(*arguments)
        return (time.perf_counter() - start) * 1e6 / calls

    rounds = [
        (batch(RMS_NORM.ours, x, weight), batch(torch.nn.functional.rms_norm, x, shape, weight))
        for _ in range(51)
    ]
    return dict(zip(("kernjit", "eager"), map(statistics.median, zip(*rounds, strict=True)), strict=True))


def label(case: Case) -> str:
    return f"{case.op.name} {case.dtype} {case.rows}x{case.cols} {case.group}".strip()


def lead(times: dict[str, float]) -> float:
    """The fastest peer's time over kernjit's."""
    return min(times[name] for name in PEERS if name in times) / times["kernjit"]


def print_summaries(results: dict[Case, dict[str, float]]) -> None:
    print("\n| Cases | Count | Over copy, geomean | Over copy, worst | Lead, geomean |")
    print("|---" * 5 + "|")
    for name, belongs in SUMMARIES.items():
        if chosen := [times for case, times in results.items() if belongs(case)]:
            over_copy = [times["kernjit"] / times["copy"] for times in chosen]
            figures = (
                statistics.geometric_mean(over_copy),
                max(over_copy),
                statistics.geometric_mean(map(lead, chosen)),
            )
            print(f"| {name} | {len(chosen)} | {' | '.join(f'{figure:.3f}' for figure in figures)} |")


def markdown_row(case: Case, times: dict[str, float]) -> str:
    cells = [
        f"{times[name]:.2f}" if name in times else "-" for name in ("copy", *PEERS, "kernjit", "dependent")
    ]
    ratios = [f"{times['kernjit'] / times['copy']:.3f}", f"{lead(times):.3f}"]
    return f"| {' | '.join([label(case), *cells, *ratios])} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", type=re.compile, default="", help="a regular expression for the cases' labels"
    )
    parser.add_argument("--json", type=Path, help="also write the times to this file")
    parser.add_argument("--plot", type=Path, help="also time a sweep of widths, and draw it into this image")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("this benchmark needs a GPU that PyTorch can use")
    torch.manual_seed(0)
    torch.set_grad_enabled(False)

    report: dict[str, Any] = {"card": torch.cuda.get_device_name(), "torch": torch.__version__}
    report["host_microseconds"] = host = host_microseconds()
    print(f"{report['card']}, PyTorch {report['torch']}; microseconds a call")
    print(f"From Python: kernjit {host['kernjit']:.1f}, eager {host['eager']:.1f}\n")
    print("| Case | Copy | Eager | Compiled | Liger | kernjit | With PDL | Over copy | Lead |")
    print("|---" * 9 + "|")
    results = {}
    for case in CASES:
        if options.only.search(label(case)):
            results[case] = measure(case)
            print(markdown_row(case, results[case]), flush=True)
    print_summaries(results)
    if options.json:
        report["results"] = {label(case): times for case, times in results.items()}
        options.json.write_text(json.dumps(report, indent=1))
    if options.plot:
        plot.draw([measure(case) for case in plot.SWEEP], report["card"], options.plot)


if __name__ == "__main__":
    main()
