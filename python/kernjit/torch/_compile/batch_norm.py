"""BatchNorm after a convolution: folded into its weights under `freeze`, or else a scale and a shift."""

import torch
from torch.fx import Node

from kernjit.torch._compile.conv import CONVS
from kernjit.torch._compile.graph import Graph
from kernjit.torch._compile.ops import GATHER
from kernjit.torch._compile.values import FLOATS, arguments, aten, calls, dtype, shape, sole_user, value

_TERMS = ("weight", "bias", "running_mean", "running_var")


def _follows_conv(graph: Graph, node: Node) -> bool:
    given = arguments(node)
    conv, terms = given["input"], [given[name] for name in _TERMS]
    return (
        calls(conv, *CONVS)
        and sole_user(conv) is node
        and dtype(node) == dtype(conv) in FLOATS
        and not given["training"]
        and isinstance(given["eps"], float)
        and all(term is not None and term.op == "placeholder" for term in terms)
        and not any(map(graph.is_written, (node, conv, *terms)))
    )


def _scale_and_shift(graph: Graph, terms: list[Node], eps: float) -> tuple[Node, Node]:
    weight, bias, mean, variance = (graph.emit(aten.to.dtype, term, torch.float32) for term in terms)
    rstd = graph.emit(aten.rsqrt.default, graph.emit(aten.add.Tensor, variance, eps))
    scale = graph.emit(aten.mul.Tensor, weight, rstd)
    return scale, graph.emit(aten.sub.Tensor, bias, graph.emit(aten.mul.Tensor, mean, scale))


def _fold(graph: Graph, node: Node) -> None:
    given = arguments(node)
    graph.at = conv = given["input"]
    _, weight, bias, *geometry = arguments(conv).values()
    scale, shift = _scale_and_shift(graph, [given[name] for name in _TERMS], given["eps"])
    if bias is not None:
        shift = graph.emit(aten.add.Tensor, shift, graph.emit(aten.mul.Tensor, bias, scale))
    by_row = graph.reshape(scale, [shape(weight)[0], *[1] * (len(shape(weight)) - 1)])
    scaled = graph.cast(graph.emit(aten.mul.Tensor, weight, by_row), dtype(weight))
    conv.args, conv.kwargs = (conv.args[0], scaled, graph.cast(shift, dtype(weight)), *geometry), {}
    conv.meta["steps"] = ["batch_norm"]
    graph.replace(node, conv)


def _apply_together(graph: Graph, nodes: list[Node]) -> None:
    """All the layers' scales and shifts come from two launches, where each layer would need its own."""
    graph.at = nodes[0].args[0]
    gathered = graph.emit(GATHER, [arguments(node)[name] for name in _TERMS for node in nodes])
    table = graph.reshape(gathered, [len(_TERMS), shape(gathered)[0] // len(_TERMS)])
    terms = [graph.emit(aten.select.int, table, 0, row) for row in range(len(_TERMS))]
    both, start = _scale_and_shift(graph, terms, arguments(nodes[0])["eps"]), 0
    for node in nodes:
        graph.at, channels = node, int(shape(node)[1])
        sizes = [channels, *[1] * (len(shape(node)) - 2)]
        scale, shift = (
            graph.reshape(graph.shared(aten.slice.Tensor, one, 0, start, start + channels), sizes)
            for one in both
        )
        result = graph.emit(aten.add.Tensor, graph.emit(aten.mul.Tensor, node.args[0], scale), shift)
        graph.replace(node, graph.cast(result, dtype(node)))
        start += channels


def rewrite_batch_norms(graph: Graph) -> None:
    alike: dict[object, list[Node]] = {}
    for node in graph.find(aten.batch_norm.default):
        if not _follows_conv(graph, node):
            graph.leave(
                node, "batch_norm", "it is not an affine one in eval mode that alone reads a convolution"
            )
            continue
        given = arguments(node)
        terms = [given[name] for name in _TERMS]
        if all(map(graph.is_constant, (*terms, *node.args[0].args[1:3]))):
            _fold(graph, node)
        elif reason := graph.why_not("expression", {"op": "conv2d", "tensors": 2}):
            graph.leave(node, "batch_norm", reason)
        else:
            alike.setdefault((given["eps"], value(node).device, *map(dtype, terms)), []).append(node)
    for nodes in alike.values():
        _apply_together(graph, nodes)
