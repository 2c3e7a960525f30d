"""A cat of kernjit's outputs costs nothing if each call writes its part of the result."""

from typing import Any, NamedTuple

from torch.fx import Node

from kernjit.torch._compile.calls import Call, call_at, producer
from kernjit.torch._compile.graph import Graph
from kernjit.torch._compile.values import (
    arguments,
    aten,
    dtype,
    equal,
    has_unit_stride,
    is_matrix,
    shape,
    sole_user,
    value,
)
from kernjit.torch._compile.views import View, pulled_back, view_of, viewed_back

# Whether each op can write a tensor with these strides.
_CAN_WRITE: dict[str, Any] = {"linear": is_matrix, "attention": has_unit_stride, "rope": has_unit_stride}


class _Part(NamedTuple):
    call: Node
    output: str
    views: list[View]
    start: Any
    end: Any


def _parts(graph: Graph, node: Node) -> list[_Part] | None:
    axis, parts, start = arguments(node)["dim"], [], 0
    whole = value(node)
    for source in node.args[0]:
        if (
            len(shape(source)) != whole.dim()
            or dtype(source) != dtype(node)
            or node.args[0].count(source) > 1
        ):
            return None
        end = start + shape(source)[axis]
        views: list[View] = []
        while sole_user(source) and (view := view_of(source)):
            source, views = source.args[0], [view, *views]
        found = producer(source)
        if found is None or sole_user(source) is None or (op := call_at(found[0]).op) not in _CAN_WRITE:
            return None
        memory = viewed_back(whole.narrow(axis, start, end - start), views)
        if memory is None or not _CAN_WRITE[op](memory) or not equal(memory.storage_offset() % 8, 0):
            return None
        parts.append(_Part(*found, views, start, end))
        start = end
    return parts


def _empty_like(graph: Graph, node: Node) -> Node:
    tensor = value(node)
    geometry = list(tensor.shape), list(tensor.stride())
    return graph.emit(aten.empty_strided.default, *geometry, dtype=tensor.dtype, device=tensor.device)


def write_into(graph: Graph, node: Node, call: Call, memory: dict[str, Node]) -> None:
    """Turns a call into one that writes these tensors, and new ones for its other outputs."""
    graph.at = node
    results = {found[1]: user for user in node.users if (found := producer(user))}
    call.into = {name: memory.get(name) or _empty_like(graph, results[name]) for name in call.outputs}
    call.emit(graph)
    for name, result in results.items():
        result.replace_all_uses_with(call.into[name])
    graph.prune(*results.values())


def write_concats_in_place(graph: Graph) -> None:
    graph.survey()
    memory: dict[Node, dict[str, Node]] = {}
    for node in graph.find(aten.cat.default):
        parts = None if graph.is_written(node) else _parts(graph, node)
        if parts is None or graph.why_not("concat", {}):
            continue
        graph.at = min((part.call for part in parts), key=lambda call: call.meta["place"])
        whole = _empty_like(graph, node)
        for part in parts:
            piece = graph.emit(aten.slice.Tensor, whole, arguments(node)["dim"], part.start, part.end)
            memory.setdefault(part.call, {})[part.output] = pulled_back(graph, piece, part.views)
        node.replace_all_uses_with(whole)
        graph.erase(node)
    for node, tensors in memory.items():
        call = call_at(node)
        call.steps.append("concat")
        write_into(graph, node, call, tensors)
    graph.prune(*graph.fx.nodes)
    graph.survey()
