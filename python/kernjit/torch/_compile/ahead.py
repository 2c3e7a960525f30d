"""Compiles a graph's kernels on other threads while Inductor works, by making each distinct call once."""

import contextlib
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Node

import kernjit
from kernjit.torch._compile.ops import OP_NAMES
from kernjit.torch._compile.values import hint, value

_ALIGNMENT = 256  # bytes; no kernel is chosen by more
_MOST_BYTES = 8 << 30  # of the calls in flight


class _Operand(NamedTuple):
    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    dtype: torch.dtype
    device: torch.device

    @property
    def elements(self) -> int:
        span = sum((size - 1) * step for size, step in zip(self.sizes, self.strides, strict=True))
        return self.offset + span + 1

    def zeros(self) -> Tensor:
        memory = torch.zeros(self.elements, dtype=self.dtype, device=self.device)
        return memory.as_strided(self.sizes, self.strides, self.offset)


def _described(node: Node) -> _Operand:
    tensor = value(node)
    offset = hint(tensor.storage_offset()) % (_ALIGNMENT // tensor.element_size())
    sizes, strides = (tuple(map(hint, numbers)) for numbers in (tensor.shape, tensor.stride()))
    return _Operand(sizes, strides, offset, tensor.dtype, tensor.device)


class _Rehearsal(NamedTuple):
    op: Any
    tensors: tuple[tuple[_Operand, ...], ...]
    spec: str

    @property
    def bytes(self) -> int:
        """About, with as much again for the outputs."""
        return 2 * sum(one.elements * one.dtype.itemsize for group in self.tensors for one in group)

    def run(self) -> None:
        # The real call meets any error again, and reports it where the user can see it.
        with contextlib.suppress(kernjit.Error, torch.OutOfMemoryError):
            self.op(*([one.zeros() for one in group] for group in self.tensors), self.spec)


def rehearsals_of(graph: torch.fx.Graph) -> list[_Rehearsal]:
    nodes = [node for node in graph.nodes if node.target in OP_NAMES]
    found = (
        _Rehearsal(
            node.target, tuple(tuple(map(_described, group)) for group in node.args[:-1]), node.args[-1]
        )
        for node in nodes
    )
    return list(dict.fromkeys(found))


class _Budget:
    """Of memory. A call that is larger than all of it runs alone."""

    def __init__(self, total: int) -> None:
        self._total, self._used, self._changed = total, 0, threading.Condition()

    def run(self, rehearsal: _Rehearsal) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._used == 0 or self._used + rehearsal.bytes <= self._total)
            self._used += rehearsal.bytes
        try:
            rehearsal.run()
        finally:
            with self._changed:
                self._used -= rehearsal.bytes
                self._changed.notify_all()


@contextlib.contextmanager
def compiling_ahead(rehearsals: list[_Rehearsal], threads: int) -> Iterator[None]:
    """Waits for them at the end, so that none is in flight when a CUDA graph is captured."""
    if threads <= 1:
        yield
        return
    gpus = {
        one.device for rehearsal in rehearsals for one in rehearsal.tensors[0] if one.device.type == "cuda"
    }
    budget = _Budget(min([_MOST_BYTES, *(torch.cuda.mem_get_info(gpu)[0] // 2 for gpu in gpus)]))
    with ThreadPoolExecutor(threads, "kernjit") as pool:
        done = [pool.submit(budget.run, one) for one in sorted(rehearsals, key=lambda one: one.bytes)]
        yield
    for one in done:
        one.result()
