"""Times whole models under CUDA graphs: stock, patched, and compiled by Inductor and by kernjit.

Each contestant compiles in a process of its own, from cold caches. As many as fit the GPU's memory and the
cores do that at once, and each is then timed in turns with its peer while the others are paused.
"""

import argparse
import contextlib
import itertools
import json
import math
import multiprocessing
import os
import re
import signal
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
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
PEERS = {"kernjit": "compiled", "kernjit frozen": "compiled frozen", "patch": "stock"}
CONTEXT_GIGABYTES = 0.8
COMPILE_THREADS = 4  # of each process


@dataclass(eq=False)
class Entry:
    model: Model
    contestant: str
    options: str = "{}"
    process: Any = None
    pipe: Any = None
    answered: bool = False
    found: dict[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.contestant if self.options == "{}" else f"{self.contestant} {self.options}"

    @property
    def gigabytes(self) -> float:
        if self.contestant == EXACT:
            return 2 * (self.model.gigabytes + self.model.working_gigabytes) + CONTEXT_GIGABYTES
        # Freezing keeps merged and prepared weights beside the model's own.
        copies = 1.7 if self.contestant.endswith("frozen") else 1
        return copies * self.model.gigabytes + self.model.working_gigabytes + CONTEXT_GIGABYTES

    def ask(self, request: str | None = None) -> Any:
        """None if the process has failed, which then has printed why."""
        try:
            if request:
                self.pipe.send(request)
            return self.pipe.recv()
        except (EOFError, OSError):
            return None


Group = list[Entry]  # those that are timed together


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a regular expression for the models' labels")
    parser.add_argument(
        "--contestants", default="", help=f"a regular expression for {', '.join(CONTESTANTS)}"
    )
    parser.add_argument(
        "--options", nargs="+", default=["{}"], help="JSON for kernjit's back end; each makes a contestant"
    )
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


def start(entry: Entry, arguments: argparse.Namespace, directory: str) -> None:
    context = multiprocessing.get_context("spawn")
    options = ({"target": "sm_90"} if arguments.dry_run else {}) | json.loads(entry.options)
    job = Job(
        entry.model.label, entry.contestant, arguments.dry_run, options, tempfile.mkdtemp(dir=directory)
    )
    entry.pipe, theirs = context.Pipe()
    entry.process = context.Process(target=serve, args=(job, theirs))
    entry.process.start()
    theirs.close()


@contextlib.contextmanager
def paused(entries: list[Entry]) -> Iterator[None]:
    """Their compilers run on, but nothing of theirs reaches the GPU."""
    processes = [entry.process for entry in entries if entry.process.is_alive()]
    for process in processes:
        os.kill(process.pid, signal.SIGSTOP)
    try:
        yield
    finally:
        for process in processes:
            os.kill(process.pid, signal.SIGCONT)


def prepared_groups(groups: list[Group], arguments: argparse.Namespace, directory: str) -> Iterator[Group]:
    """Each as soon as it and its model's run in f32 are ready, with all other processes paused."""
    gigabytes = math.inf if arguments.dry_run else torch.cuda.get_device_properties(0).total_memory / 1e9 - 4
    pending, began = list(groups), time.monotonic()
    running: list[Group] = []

    def awaits_f32(group: Group, among: list[Group]) -> bool:
        exact = (group[0].model, EXACT)
        return any(other is not group and (other[0].model, other[0].contestant) == exact for other in among)

    while pending or running:
        for group in list(pending):
            entries = [*itertools.chain(*running), *group]
            fits = len(entries) <= arguments.jobs and sum(entry.gigabytes for entry in entries) <= gigabytes
            if (fits or not running) and not awaits_f32(group, pending):
                pending.remove(group)
                running.append(group)
                for entry in group:
                    start(entry, arguments, directory)
        ready = [
            one for one in running if all(entry.answered for entry in one) and not awaits_f32(one, running)
        ]
        if not ready:
            waiting = {entry.pipe: entry for entry in itertools.chain(*running) if not entry.answered}
            entry = waiting[wait(list(waiting))[0]]
            entry.found, entry.answered = entry.ask() or {}, True
            state = f"first call {entry.found['first_call']:.0f} s" if entry.found else "FAILED"
            print(
                f"[{time.monotonic() - began:.0f} s] {entry.model.label}, {entry.name}: {state}",
                file=sys.stderr,
            )
            continue
        running.remove(group := ready[0])
        if group[0].contestant != EXACT:
            with paused(list(itertools.chain(*running))):
                yield group
        for entry in group:
            entry.pipe.close()
        for entry in group:
            entry.process.join()


def measure(entries: list[Entry], arguments: argparse.Namespace) -> None:
    rounds = [[entry.ask("time") for entry in entries] for _ in range(1 if arguments.dry_run else ROUNDS)]
    for entry, times in zip(entries, zip(*rounds, strict=True), strict=True):
        if None not in times:
            entry.found["ms"] = statistics.median(times) / 1e3


def print_details(entry: Entry, arguments: argparse.Namespace) -> None:
    title = f"\n{entry.model.label}, {entry.name}"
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


def print_row(
    own: Entry | None, peer: Entry | None, exact: Entry | None
) -> tuple[float | None, float | None]:
    """Returns the lead, and the ratio of the errors."""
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
    contestants = " / ".join(one.name if one else "-" for one in (peer, own))
    if not (exact and exact.found):
        cells[1] = "NOT CHECKED: the f32 run failed" if exact else "not checked"
    cells.insert(1, f"{lead:.3f}" if lead else "-")
    print(f"| {' | '.join([entry.model.label, contestants, *cells])} |", flush=True)
    return lead, ratios[1]


def groups_of(models: list[Model], arguments: argparse.Namespace) -> list[Group]:
    """Each model's run in f32, and then each peer with the contestants that are timed beside it."""
    groups = [] if arguments.no_errors else [[Entry(model, EXACT)] for model in models]
    for own, peer in PEERS.items():
        variants = [(own, one) for one in arguments.options] if own != "patch" else [(own, "{}")]
        wanted = [one for one in ((peer, "{}"), *variants) if re.search(arguments.contestants, one[0])]
        groups += [[Entry(model, *one) for one in wanted] for model in models if wanted]
    return groups


def main() -> None:
    arguments = parse_arguments()
    if not arguments.dry_run and not torch.cuda.is_available():
        sys.exit("this benchmark needs a GPU that PyTorch can use, or --dry-run")
    groups = groups_of([model for model in MODELS if re.search(arguments.only, model.label)], arguments)
    exact = {group[0].model: group[0] for group in groups if group[0].contestant == EXACT}
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    os.environ.setdefault(
        "TORCHINDUCTOR_COMPILE_THREADS", str(min(len(os.sched_getaffinity(0)), COMPILE_THREADS))
    )
    device = "The CPU" if arguments.dry_run else torch.cuda.get_device_name()
    print(f"{device}, PyTorch {torch.__version__}\n")
    contest.print_header("Model", "Contestants", "ms", "Lead", "Error against f32", "First call, s")
    leads: dict[str, list[float]] = {}
    too_far, unchecked = [], []
    with tempfile.TemporaryDirectory() as directory:
        for group in prepared_groups(groups, arguments, directory):
            measure([entry for entry in group if entry.found], arguments)
            peer = None if group[0].contestant in PEERS else group[0]
            owns: list[Entry | None] = [entry for entry in group if entry is not peer]
            for own in owns or [None]:
                lead, error_ratio = print_row(own, peer, exact.get(group[0].model))
                if own and peer:
                    leads.setdefault(f"{own.name} over {peer.name}", []).extend([lead] if lead else [])
                    if error_ratio is None:
                        unchecked.append(f"{own.model.label}, {own.name}")
                    elif not error_ratio <= ALLOWED_ERROR_RATIO:  # NaN too
                        too_far.append(f"{own.model.label}, {own.name}")
            for entry in (entry for entry in group if entry.found):
                print_details(entry, arguments)
    print()
    for what, ratios in leads.items():
        contest.print_ratios(what, ratios)
    if unchecked:
        print(f"The error was not checked for: {unchecked}")
    failed = [f"{one.model.label}, {one.name}" for group in groups for one in group if not one.found]
    if too_far or failed:
        lists = {"failed": failed, f"over {ALLOWED_ERROR_RATIO} times the peer's error": too_far}
        sys.exit("; ".join(f"{what}: {names}" for what, names in lists.items() if names))


if __name__ == "__main__":
    main()
