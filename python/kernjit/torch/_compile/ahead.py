"""Compiles a graph's kernels on other threads while Inductor works, by making each distinct call once."""

import contextlib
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
_MOST_BYTES = 4 << 30  # of the calls in flight


class _Operand(NamedTuple):
    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    dtype: torch.dtype
    device: torch.device

    @property
    def elements(self) -> int:
        return (
            1
            + self.offset
            + sum((size - 1) * step for size, step in zip(self.sizes, self.strides, strict=True))
        )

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


@contextlib.contextmanager
def compiling_ahead(rehearsals: list[_Rehearsal], threads: int) -> Iterator[None]:
    """Waits for them at the end, so that none is in flight when a CUDA graph is captured."""
    largest = max(one.bytes for one in rehearsals)
    with ThreadPoolExecutor(max(min(threads, _MOST_BYTES // largest), 1), "kernjit") as pool:
        done = [pool.submit(one.run) for one in rehearsals] if threads > 1 else []
        yield
    for one in done:
        one.result()
