"""Comparing workloads, whose problems have every field stated, and serving from a warmed cache."""

import contextlib
import json

import kernjit


def _holds(stated, value):
    if not isinstance(value, dict):
        return stated == value
    return stated["min"] <= value["min"] and value["max"] <= stated["max"]


def uncovered(problems, by):
    def covers(wide, problem):
        return wide["op"] == problem["op"] and all(_holds(wide[name], problem[name]) for name in problem)

    return [problem for problem in problems if not any(covers(wide, problem) for wide in by)]


@contextlib.contextmanager
def serving(cache, folder):
    """Under `never`, with no generic launch. Gives a list that afterwards has the problems that ran."""
    recording, problems = folder / "seen.json", []
    kernjit.configure(cache_dir=cache, on_miss="never", record=recording)
    try:
        yield problems
        counters = kernjit.counters()
    finally:
        kernjit.configure(cache_dir=cache)  # which completes the recording
    assert (counters["compiles"], counters["generic_launches"]) == (0, 0)
    problems += json.loads(recording.read_text())["problems"]
