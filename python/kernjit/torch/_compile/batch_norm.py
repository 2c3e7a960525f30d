"""BatchNorm after a convolution, as its scale and bias. Under `freeze` the scale goes into the weight."""

import torch
from torch.fx import Node

from kernjit.torch._compile.conv import CONVS, facts_of
from kernjit.torch._compile.graph import Graph
from kernjit.torch._compile.limits import why_unfit
from kernjit.torch._compile.ops import GATHER
from kernjit.torch._compile.values import (
    FLOATS,
    arguments,
    aten,
    calls,
    dtype,
    same_shape,
    shape,
    sole_user,
    value,
)

_TERMS = ("weight", "bias", "running_mean", "running_var")


def _before_reshape(graph: Graph, node: Node) -> Node:
    """A 1D convolution has become a 2D one and a reshape, which the norm may as well precede."""
    view = _conv_of(node)
    if node.meta["touches_written"] or not (calls(view, aten.reshape.default) and len(view.users) == 1):
        return node
    conv = view.args[0]
    if not calls(conv, *CONVS) or not same_shape(shape(conv)[:2], shape(view)[:2]):
        return node
    moved = graph.emit(node.target, conv, *list(arguments(node).values())[1:])
    moved.meta["nn_module_stack"] = node.meta.get("nn_module_stack")
    graph.replace(node, graph.reshape(moved, shape(node)))
    return moved


def _why_unfit(graph: Graph, node: Node) -> str | None:
    given = arguments(node)
    conv, terms = given["input"], [given[name] for name in _TERMS]
    if given["training"]:
        return "it uses the batch's own statistics"
    if not calls(conv, *CONVS) or sole_user(conv) is not node:
        return "it is not the only reader of a convolution"
    if any(term is None or term.op != "placeholder" for term in terms):
        return "it has no weight and bias, or the graph computes them"
    if not (dtype(node) == dtype(conv) in FLOATS and isinstance(given["eps"], float)):
        return "its dtype is not one of the convolution's, or its eps is dynamic"
    return (
        "the graph writes its tensors in place" if any(map(graph.is_written, (node, conv, *terms))) else None
    )


def _conv_of(node: Node) -> Node:
    return arguments(node)["input"]


def _weight_of(node: Node) -> Node:
    return arguments(_conv_of(node))["weight"]


def _terms_of(node: Node) -> list[Node]:
    """A value for each channel: the norm's four, and the convolution's bias if it has one."""
    bias = arguments(_conv_of(node))["bias"]
    return [*(arguments(node)[name] for name in _TERMS), *([] if bias is None else [bias])]


def _scale_and_shift(graph: Graph, terms: list[Node], eps: float) -> tuple[Node, Node]:
    weight, bias, mean, variance, *conv_bias = (
        graph.emit(aten.to.dtype, term, torch.float32) for term in terms
    )
    if conv_bias:
        mean = graph.emit(aten.sub.Tensor, mean, *conv_bias)
    rstd = graph.emit(aten.rsqrt.default, graph.emit(aten.add.Tensor, variance, eps))
    scale = graph.emit(aten.mul.Tensor, weight, rstd)
    return scale, graph.emit(aten.sub.Tensor, bias, graph.emit(aten.mul.Tensor, mean, scale))


def _give_conv(node: Node, weight: Node, bias: Node | None) -> Node:
    conv = _conv_of(node)
    x, _, _, *geometry = arguments(conv).values()
    conv.args, conv.kwargs = (x, weight, bias, *geometry), {}
    return conv


def _fold_into_weight(graph: Graph, node: Node) -> None:
    graph.at, weight = _conv_of(node), _weight_of(node)
    arguments(node)["running_mean"].meta["is_running_mean"] = True  # for `freeze` to watch
    scale, shift = _scale_and_shift(graph, _terms_of(node), arguments(node)["eps"])
    by_row = graph.reshape(scale, [shape(weight)[0], *[1] * (len(shape(weight)) - 1)])
    scaled = graph.emit(aten.mul.Tensor, weight, by_row)
    conv = _give_conv(node, graph.cast(scaled, dtype(node)), graph.cast(shift, dtype(node)))
    conv.meta["steps"] = ["batch_norm"]
    graph.replace(node, conv)


def _parts(graph: Graph, whole: Node, lengths: list[int]) -> list[Node]:
    parts, start = [], 0
    for length in lengths:
        parts.append(graph.emit(aten.slice.Tensor, whole, 0, start, start := start + length))
    return parts


def _respell_together(graph: Graph, nodes: list[Node]) -> None:
    """As conv * scale + shift. All the layers' scales and shifts take one gather and one launch."""
    graph.at = min(map(_conv_of, nodes), key=lambda conv: conv.meta["place"])
    nodes = sorted(nodes, key=lambda node: int(shape(node)[1]) % 4 != 0)  # those would misalign the next
    channels = [int(shape(node)[1]) for node in nodes]
    by_term = list(zip(*map(_terms_of, nodes), strict=True))
    gathered = graph.emit(GATHER, [term for terms in by_term for term in terms])
    terms = _parts(graph, gathered, [sum(channels)] * len(by_term))
    scales, shifts = (
        _parts(graph, whole, channels) for whole in _scale_and_shift(graph, terms, arguments(nodes[0])["eps"])
    )
    for node, *pair in zip(nodes, scales, shifts, strict=True):
        graph.at = node
        scale, shift = (graph.reshape(one, [shape(one)[0], *[1] * (len(shape(node)) - 2)]) for one in pair)
        scaled = graph.emit(aten.mul.Tensor, _give_conv(node, _weight_of(node), None), scale)
        graph.replace(node, graph.cast(graph.emit(aten.add.Tensor, scaled, shift), dtype(node)))


def _why_not_at_each_call(graph: Graph, node: Node) -> str | None:
    conv = _conv_of(node)
    if any(term.op != "placeholder" for term in _terms_of(node)):
        return "the graph computes its convolution's bias"
    if reason := why_unfit("conv", conv):
        return reason
    return graph.why_not("batch_norm", {"conv_is_taken": not graph.why_not("conv", facts_of(conv), conv)})


def fold_batch_norms(graph: Graph) -> None:
    graph.survey()
    alike: dict[object, list[Node]] = {}
    for found in graph.find(aten.batch_norm.default):
        node = _before_reshape(graph, found)
        if reason := _why_unfit(graph, node):
            graph.leave(node, "batch_norm", reason)
            continue
        terms = _terms_of(node)
        if all(map(graph.is_constant, (*terms, _weight_of(node)))):
            _fold_into_weight(graph, node)
        elif reason := _why_not_at_each_call(graph, node):
            graph.leave(node, "batch_norm", reason)
        else:
            kind = arguments(node)["eps"], value(node).device, dtype(node), *map(dtype, terms)
            alike.setdefault(kind, []).append(node)
    for nodes in alike.values():
        _respell_together(graph, nodes)
