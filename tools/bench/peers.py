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
from cases import CASES, RMS_NORM, Case
from graph_timer import Contestant, Inputs, Replay, input_sets_for, median_microseconds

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


def copy_replay(bytes_moved: float, sets: int) -> Replay:
    sources = [
        (torch.randn(int(bytes_moved) // 4, dtype=torch.bfloat16, device="cuda"),) for _ in range(sets)
    ]
    return Replay(torch.neg, sources, bytes_moved)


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


def markdown_row(case: Case, times: dict[str, float]) -> str:
    cells = [
        f"{times[name]:.2f}" if name in times else "-" for name in ("copy", *PEERS, "kernjit", "dependent")
    ]
    fastest_peer = min(times[name] for name in PEERS if name in times)
    ratios = [f"{times['kernjit'] / times['copy']:.3f}", f"{fastest_peer / times['kernjit']:.3f}"]
    return f"| {' | '.join([label(case), *cells, *ratios])} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", type=re.compile, default="", help="a regular expression for the cases' labels"
    )
    parser.add_argument("--json", type=Path, help="also write the times to this file")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("this benchmark needs a GPU that PyTorch can use")
    torch.manual_seed(0)
    torch.set_grad_enabled(False)

    report: dict[str, Any] = {"card": torch.cuda.get_device_name(), "torch": torch.__version__, "results": []}
    report["host_microseconds"] = host = host_microseconds()
    print(f"{report['card']}, PyTorch {report['torch']}; microseconds a call")
    print(f"From Python: kernjit {host['kernjit']:.1f}, eager {host['eager']:.1f}\n")
    print(
        "| Case | Copy | Eager | Compiled | Liger | kernjit | With PDL | Over copy | Fastest peer over kernjit |"
    )
    print("|---" * 9 + "|")
    for case in CASES:
        if options.only.search(label(case)):
            times = measure(case)
            print(markdown_row(case, times), flush=True)
            facts = {
                "op": case.op.name,
                "rows": case.rows,
                "cols": case.cols,
                "dtype": case.dtype,
                "group": case.group,
            }
            report["results"].append({**facts, "microseconds": times})
    if options.json:
        options.json.write_text(json.dumps(report, indent=1))


if __name__ == "__main__":
    main()
