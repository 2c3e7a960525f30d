"""The trace that a thread is running, if any."""

import threading
from collections.abc import Callable
from typing import TypeVar

from kernjit._native import Trace

_Result = TypeVar("_Result")
_STORAGE_SPACING = 2**42
_MAX_STORAGES = 2**20


class _Running(threading.local):
    arch = ""

    def __init__(self) -> None:
        self.storages: dict[int, int] = {}  # a number for each


_running = _Running()


def traced_arch() -> str:
    """Empty outside a trace. Inside one, no op touches a tensor's memory."""
    return _running.arch


def address_in_trace(storage: int) -> int:
    """Aligned as an allocation is, and far from every other storage's."""
    number = _running.storages.setdefault(storage, len(_running.storages))
    return (1 + number % _MAX_STORAGES) * _STORAGE_SPACING


def run_traced(trace: Trace, function: Callable[[], _Result]) -> _Result:
    def run() -> _Result:
        before, _running.arch = _running.arch, trace.arch
        try:
            return function()
        finally:
            _running.arch = before
            _running.storages.clear()

    return trace.run(run)
