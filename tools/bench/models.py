"""Times whole models under CUDA graphs: stock, patched, and compiled by Inductor and by kernjit.

Each contestant compiles in a process of its own, from cold caches. As many as fit the GPU's memory and the
cores do that at once, and they are then timed in turns while the others wait.
"""

import argparse
import json
import multiprocessing
import os
import re
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass, field
from multiprocessing.connection import wait
from typing import Any

import numpy as np
import torch

import contest
from model_worker import CONTESTANTS, EXACT, Job, serve
from whole_models import MODELS, Model

ROUNDS = 9
KERNELS_SHOWN = 25
ALLOWED_ERROR_RATIO = 1.2
# Each of kernjit's contestants, and the peer that it is timed beside.
PEERS = {"patch": "stock", "kernjit": "compiled", "kernjit frozen": "compiled frozen"}
CONTEXT_GIGABYTES = 0.8


@dataclass
class Entry:
    model: Model
    contestant: str
    process: Any = None
    pipe: Any = None
    found: dict[str, Any] = field(default_factory=dict)

    @property
    def gigabytes(self) -> float:
        """Freezing keeps merged and prepared weights beside the model's own."""
        copies = 2 if self.contestant == EXACT else 1.7 if self.contestant.endswith("frozen") else 1
        return copies * self.model.gigabytes + self.model.working_gigabytes + CONTEXT_GIGABYTES

    def ask(self, request: str | None = None) -> Any:
        """None if the process has failed, which then has printed why."""
        try:
            if request:
                self.pipe.send(request)
            return self.pipe.recv()
        except (EOFError, OSError):
            return None


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a regular expression for the models' labels")
    parser.add_argument(
        "--contestants", default="", help=f"a regular expression for {', '.join(CONTESTANTS)}"
    )
    parser.add_argument("--options", type=json.loads, default={}, help="JSON: options for kernjit's back end")
    parser.add_argument(
        "--kernels", action="store_true", help="also print where each compiled model's time goes"
    )
    parser.add_argument("--report", action="store_true", help="also print what the back end took and left")
    parser.add_argument("--no-errors", action="store_true", help="skip the run in f32")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="processes at once")
    parser.add_argument(
        "--dry-run", action="store_true", help="tiny models on the CPU, whose times mean nothing"
    )
    return parser.parse_args()


def waves_of(groups: list[list[Entry]], gigabytes: float, jobs: int) -> list[list[Entry]]:
    """First fit. A group stays together, and comes no earlier than its model's run in f32."""
    waves: list[list[Entry]] = []
    for group in groups:
        exact = (group[0].model, EXACT)
        first = next(
            (i for i, wave in enumerate(waves) for one in wave if (one.model, one.contestant) == exact), 0
        )
        fitting = (
            wave
            for wave in waves[first:]
            if len(wave + group) <= jobs and sum(entry.gigabytes for entry in wave + group) <= gigabytes
        )
        if (wave := next(fitting, None)) is None:
            waves.append(wave := [])
        wave += group
    return waves


def prepare(wave: list[Entry], arguments: argparse.Namespace, directory: str) -> None:
    context, start = multiprocessing.get_context("spawn"), time.monotonic()
    options = {"target": "sm_90"} | arguments.options if arguments.dry_run else arguments.options
    cores = len(os.sched_getaffinity(0))
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = str(min(cores, max(4, 4 * cores // len(wave))))
    for entry in wave:
        job = Job(
            entry.model.label, entry.contestant, arguments.dry_run, options, tempfile.mkdtemp(dir=directory)
        )
        entry.pipe, theirs = context.Pipe()
        entry.process = context.Process(target=serve, args=(job, theirs))
        entry.process.start()
        theirs.close()
    waiting = {entry.pipe: entry for entry in wave}
    while waiting:
        for pipe in wait(list(waiting)):
            entry = waiting.pop(pipe)
            entry.found = entry.ask() or {}
            state = f"first call {entry.found['first_call']:.0f} s" if entry.found else "FAILED"
            elapsed = time.monotonic() - start
            print(
                f"[{elapsed:.0f} s] {entry.model.label}, {entry.contestant}: {state}",
                file=sys.stderr,
                flush=True,
            )


def measure(entries: list[Entry], arguments: argparse.Namespace) -> None:
    rounds = [[entry.ask("time") for entry in entries] for _ in range(1 if arguments.dry_run else ROUNDS)]
    for entry, times in zip(entries, zip(*rounds, strict=True), strict=True):
        if None not in times:
            entry.found["ms"] = statistics.median(times) / 1e3


def print_details(entry: Entry, arguments: argparse.Namespace) -> None:
    title = f"\n{entry.model.label}, {entry.contestant}"
    if arguments.report and entry.found["reports"]:
        print(title, *entry.found["reports"], sep="\n", flush=True)
    if arguments.kernels and entry.contestant != "stock" and (kernels := entry.ask("kernels")):
        print(f"{title}: {sum(row[1] for row in kernels)} launches, {sum(row[2] for row in kernels):.0f} us")
        for name, launches, microseconds in kernels[:KERNELS_SHOWN]:
            print(f"{microseconds:9.1f} us {launches:4} x {name[:110]}", flush=True)


def error_of(entry: Entry | None, exact: Entry | None) -> float | None:
    if not (entry and entry.found and exact and exact.found):
        return None
    wanted = exact.found["result"].astype(np.float64)
    return float(np.linalg.norm(entry.found["result"] - wanted) / np.linalg.norm(wanted))


def print_row(own: Entry | None, peer: Entry | None, exact: Entry | None) -> tuple[float | None, bool]:
    """Returns the lead, and whether the error is allowed."""
    cells, ratios = [], []
    found = [one.found if one else {} for one in (peer, own)]
    for (theirs, ours), form in (
        ([one.get("ms") for one in found], ".3f"),
        ([error_of(one, exact) for one in (peer, own)], ".2e"),
        ([one.get("first_call") for one in found], ".1f"),
    ):
        cells.append(" / ".join("-" if value is None else format(value, form) for value in (theirs, ours)))
        ratios.append(ours / theirs if theirs and ours is not None else None)
    lead, entry = ratios[0] and 1 / ratios[0], own or peer
    assert entry is not None
    contestants = " / ".join(one.contestant if one else "-" for one in (peer, own))
    cells.insert(1, f"{lead:.3f}" if lead else "-")
    print(f"| {' | '.join([entry.model.label, contestants, *cells])} |", flush=True)
    return lead, ratios[1] is None or ratios[1] <= ALLOWED_ERROR_RATIO


def main() -> None:
    arguments = parse_arguments()
    if not arguments.dry_run and not torch.cuda.is_available():
        sys.exit("this benchmark needs a GPU that PyTorch can use, or --dry-run")
    models = [model for model in MODELS if re.search(arguments.only, model.label)]
    names = [name for name in CONTESTANTS if re.search(arguments.contestants, name)]
    names += [] if arguments.no_errors else [EXACT]
    entries = {(model.label, name): Entry(model, name) for model in models for name in names}
    groups = [
        [entries[model.label, name] for name in group if name in names]
        for group in ([EXACT], *sorted(PEERS.items(), key=lambda pair: pair[0] == "patch"))
        for model in models
    ]
    gigabytes = (
        float("inf") if arguments.dry_run else torch.cuda.get_device_properties(0).total_memory / 1e9 - 4
    )
    waves = waves_of([group for group in groups if group], gigabytes, arguments.jobs)
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    device = "The CPU" if arguments.dry_run else torch.cuda.get_device_name()
    print(f"{device}, PyTorch {torch.__version__}; processes in each wave: {[len(wave) for wave in waves]}\n")
    contest.print_header("Model", "Contestants", "ms", "Lead", "Error against f32", "First call, s")
    leads: dict[str, list[float]] = {name: [] for name in PEERS}
    too_far = []
    with tempfile.TemporaryDirectory() as directory:
        for wave in waves:
            prepare(wave, arguments, directory)
            timed = [entry for entry in wave if entry.found and entry.contestant != EXACT]
            for model in models:
                measure([entry for entry in timed if entry.model is model], arguments)
                for name, peer in PEERS.items():
                    pair = [entries.get((model.label, one)) for one in (name, peer)]
                    if any(one is entry for one in pair for entry in wave):
                        lead, is_close = print_row(pair[0], pair[1], entries.get((model.label, EXACT)))
                        leads[name] += [lead] if lead else []
                        too_far += [] if is_close else [f"{model.label}, {name}"]
            for entry in timed:
                print_details(entry, arguments)
            for entry in wave:
                entry.pipe.close()
            for entry in wave:
                entry.process.join()
    print()
    for name, peer in PEERS.items():
        contest.print_ratios(f"{name} over {peer}", leads[name])
    failed = [", ".join(key) for key, entry in entries.items() if not entry.found]
    if too_far or failed:
        sys.exit(f"failed: {failed}; over {ALLOWED_ERROR_RATIO} times the peer's error: {too_far}")


if __name__ == "__main__":
    main()
