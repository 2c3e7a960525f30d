"""What the benchmarks of single ops share: checking, timing and reporting."""

import argparse
import re
import shutil
import statistics
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch

from graph_timer import Contestant, Inputs

Times = dict[str, float]


def start(description: str | None, unit: str = "microseconds a call") -> re.Pattern[str]:
    """Returns the pattern that picks the cases."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--only", default="", help="a regular expression for the cases' labels")
    pattern = re.compile(parser.parse_args().only)
    if not torch.cuda.is_available():
        sys.exit("this benchmark needs a GPU that PyTorch can use")
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}; {unit}\n")
    return pattern


def kernjit_command() -> str:
    """This checkout's, if it is built."""
    return shutil.which("kernjit", path=Path(__file__).resolve().parents[2] / "build/bin") or "kernjit"


def relative_error(got: Any, wanted: Any) -> float:
    return float((got.double() - wanted).norm() / wanted.norm())


def right_ones(
    label: str, contestants: dict[str, Contestant], inputs: Inputs, wanted: Any, allowed: float
) -> dict[str, Contestant]:
    """Those whose result is within `allowed` of `wanted`. It ends the run if one of kernjit's is not."""
    right = {}
    for name, contestant in contestants.items():
        error = relative_error(contestant(*inputs), wanted)
        if error <= allowed:
            right[name] = contestant
        elif name.startswith("kernjit"):
            sys.exit(f"{name} is off by {error:.2g} on {label}")
        else:
            print(f"{name} is off by {error:.2g} on {label}, so it is not timed", file=sys.stderr)
    return right


def print_header(*columns: str) -> None:
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")


def print_row(label: str, times: Times, names: Iterable[str], *others: str) -> None:
    cells = [f"{times[name]:.1f}" if name in times else "-" for name in names]
    print(f"| {' | '.join([label, *cells, *others])} |", flush=True)


def print_ratios(what: str, ratios: list[float]) -> None:
    if ratios:
        spread = f"{min(ratios):.3f} to {max(ratios):.3f}"
        print(f"{what}: {statistics.geometric_mean(ratios):.3f} in geomean of {len(ratios)}, from {spread}")
