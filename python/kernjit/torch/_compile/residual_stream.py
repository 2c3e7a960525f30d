"""Keeps a pre-norm model's residual stream in f32 from one norm to the next.

Inductor repeats several of the stream's adds in each norm's kernel, and so rounds only some of the sums.
"""

import torch
from torch.fx import Node

from kernjit.torch._compile.calls import call_at, output, producer
from kernjit.torch._compile.graph import Graph
from kernjit.torch._compile.ops import MAKING
from kernjit.torch._compile.values import dtype, has_target, sole_user

_NORMS = (MAKING["rms_norm"], MAKING["layer_norm"])


def _roles(reader: Node, tensor: Node) -> list[str]:
    return [name for name, operand in call_at(reader).tensors.items() if operand is tensor]


def _next_norm(graph: Graph, node: Node) -> Node | None:
    """The one that alone reads this norm's sum, to add to it."""
    if "residual_out" not in call_at(node).outputs:
        return None
    total = output(graph, node, "residual_out")
    reader = sole_user(total)
    if not has_target(reader, *_NORMS) or "residual" not in call_at(reader).tensors:
        return None
    return reader if _roles(reader, total) in (["x"], ["residual"]) else None


def _add_to(graph: Graph, node: Node, stream: Node) -> None:
    """Makes `stream` the call's residual, in f32."""
    call = call_at(node)
    branch = call.tensors["residual" if call.tensors["x"] is stream else "x"]
    call.add(x=branch, residual=graph.cast(stream, torch.float32))
    call.steps.append("f32_stream")
    call.store(graph, node)
    node.meta["val"] = graph.evaluate(node)


def _widen(graph: Graph, norms: list[Node]) -> None:
    first = call_at(norms[0]).tensors
    narrow = dtype(first["x"])
    stream = first["residual" if producer(first["x"]) else "x"]
    for node in norms:
        _add_to(graph, node, stream)
        if "residual_out" not in call_at(node).outputs:  # only the last may drop its sum
            return
        stream = output(graph, node, "residual_out")
        stream.meta["val"] = graph.evaluate(stream)
    for reader in list(stream.users):
        if not (has_target(reader, MAKING["linear"]) and _roles(reader, stream) == ["residual"]):
            reader.replace_input_with(stream, graph.cast(stream, narrow))


def widen_residual_streams(graph: Graph) -> None:
    seen: set[Node] = set()
    for node in graph.find(*_NORMS):
        norms = [node]
        while node not in seen and (following := _next_norm(graph, norms[-1])) and following not in seen:
            norms.append(following)
        seen.update(norms)
        is_narrow = dtype(call_at(node).tensors["x"]) != torch.float32
        if len(norms) > 1 and is_narrow and not graph.why_not("f32_stream", {"adds": len(norms)}):
            _widen(graph, norms)
