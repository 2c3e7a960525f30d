"""Tunes the manual's two tutorials, and times them in bf16 beside a copy, cuBLAS and a built-in op's call.

Needs a GPU, and the kernjit command on the PATH or in this checkout's build/bin.
"""

import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F

import contest
import host_cost
import kernjit
import kernjit.torch
from graph_timer import Contestant, Inputs, Replay, copy_replay, input_sets_for, median_microseconds

ROOT = Path(__file__).resolve().parents[2]
ACTIVATION, GEMM = (ROOT / "examples" / name / f"{name}.json" for name in ("silu_and_mul", "gemm"))
COLS = 14336
ROWS = (96, 384, 1536, 3072)  # from 8 to 264 MB
SIDE = 4096
MAX_RELATIVE_ERROR = 4e-3


def normal(*shape: int) -> Any:
    return torch.randn(shape, dtype=torch.bfloat16, device="cuda")


def tune(problems: list[dict[str, Any]], table: Path) -> None:
    workload = table.with_name("workload.json")
    workload.write_text(json.dumps({"format": 1, "problems": problems}))
    command = contest.kernjit_command()
    words = [command, "tune", workload, "--template", ACTIVATION, GEMM, "-o", table, "--device", "cuda"]
    if subprocess.run(list(map(str, words)), stdout=sys.stderr).returncode != 0:
        sys.exit("the tuner failed")
    for rule in json.loads(table.read_text())["rules"]:
        print(json.dumps(rule), file=sys.stderr)


def eager_activation(x: Any) -> Any:
    gate, up = x.chunk(2, -1)
    return F.silu(gate) * up


def replays_of(
    label: str, peer: str, contestants: dict[str, Contestant], sets: list[Inputs], bytes_moved: float
) -> dict[str, Replay]:
    """The peer in fp64 is the reference."""
    wanted = contestants[peer](*(tensor.double() for tensor in sets[0]))
    right = contest.right_ones(label, contestants, sets[0], wanted, MAX_RELATIVE_ERROR)
    return {name: Replay(contestant, sets, bytes_moved) for name, contestant in right.items()}


def time_activation(kernel: kernjit.Template, rows: list[int]) -> None:
    contest.print_header("Case", "Copy", "Eager", "kernjit", "Over copy")
    for count in rows:
        bytes_moved = count * COLS * 6
        label = f"silu_and_mul {count}x{COLS}, {bytes_moved / 1e6:.0f} MB"
        sets: list[Inputs] = [(normal(count, 2 * COLS),) for _ in range(input_sets_for(bytes_moved))]
        replays = replays_of(
            label, "eager", {"eager": eager_activation, "kernjit": kernel}, sets, bytes_moved
        )
        times = median_microseconds({"copy": copy_replay(bytes_moved, len(sets)), **replays})
        contest.print_row(
            label, times, ("copy", "eager", "kernjit"), f"{times['kernjit'] / times['copy']:.3f}"
        )
    print()


def time_gemm(kernel: kernjit.Template) -> None:
    contest.print_header("Case", "cuBLAS", "kernjit", "TFLOP/s", "Share of cuBLAS's speed")
    label, bytes_moved = f"gemm {SIDE}x{SIDE}x{SIDE}", 6 * SIDE**2
    sets: list[Inputs] = [
        (normal(SIDE, SIDE), normal(SIDE, SIDE)) for _ in range(input_sets_for(bytes_moved))
    ]
    times = median_microseconds(
        replays_of(label, "cublas", {"cublas": F.linear, "kernjit": kernel}, sets, bytes_moved)
    )
    teraflops, share = 2 * SIDE**3 / times["kernjit"] / 1e6, times["cublas"] / times["kernjit"]
    contest.print_row(label, times, ("cublas", "kernjit"), f"{teraflops:.0f}", f"{share:.3f}")
    print()


def time_calls(kernel: kernjit.Template) -> None:
    contest.print_header("CPU time", "Built-in", "Template", "Difference")
    x, out, op = normal(1, 2 * COLS), normal(1, COLS), kernjit.torch.template(kernel)
    gate = x[:, :COLS]
    pairs = {
        "kernjit.rms_norm": (lambda: kernjit.rms_norm(gate), lambda: kernel(x)),
        "kernjit.rms_norm, out=": (lambda: kernjit.rms_norm(gate, out=out), lambda: kernel(x, out=out)),
        "kernjit.torch.rms_norm": (lambda: kernjit.torch.rms_norm(gate), lambda: op(x)),
    }
    for label, pair in pairs.items():
        # In turns, so that a drift of the clocks meets both alike.
        turns = [
            [statistics.median(host_cost.microseconds(call, torch.cuda.synchronize)) for call in pair]
            for _ in range(3)
        ]
        built_in, own = map(statistics.median, zip(*turns, strict=True))
        contest.print_row(label, {}, (), f"{built_in:.2f}", f"{own:.2f}", f"{own - built_in:+.2f}")


def main() -> None:
    only = contest.start(__doc__)
    activation, gemm = kernjit.Template(ACTIVATION), kernjit.Template(GEMM)
    rows = [count for count in ROWS if only.search(f"silu_and_mul {count}x{COLS}")]
    has_gemm = only.search(f"gemm {SIDE}x{SIDE}x{SIDE}")
    problems: list[dict[str, Any]] = []
    if rows:
        problems.append({"op": "silu_and_mul", "dtype": "bf16", "cols": COLS, "rows": rows})
    if has_gemm:
        problems.append({"op": "gemm", "dtype": "bf16", "m": SIDE, "n": SIDE, "k": SIDE})
    with tempfile.TemporaryDirectory() as directory:
        if problems:
            tune(problems, Path(directory, "table.json"))
            kernjit.configure(tuning=Path(directory, "table.json"))
        if rows:
            time_activation(activation, rows)
        if has_gemm:
            time_gemm(gemm)
        if only.search("CPU time"):
            time_calls(activation)


if __name__ == "__main__":
    main()
