"""BatchNorm after a convolution, folded into its weight and bias: once under `freeze`, or at each call."""

import torch
from torch.fx import Node

from kernjit.torch._compile.conv import CONVS, facts_of
from kernjit.torch._compile.graph import Graph
from kernjit.torch._compile.limits import why_unfit
from kernjit.torch._compile.ops import GATHER
from kernjit.torch._compile.policy import Facts
from kernjit.torch._compile.values import FLOATS, arguments, aten, calls, dtype, shape, sole_user, value
from kernjit.torch._compile.views import channels_last_order, inverse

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


def _scaled_weight(graph: Graph, node: Node, scale: Node) -> Node:
    weight = _weight_of(node)
    by_row = graph.reshape(scale, [shape(weight)[0], *[1] * (len(shape(weight)) - 1)])
    return graph.cast(graph.emit(aten.mul.Tensor, weight, by_row), dtype(node))


def _drop(graph: Graph, node: Node, weight: Node, bias: Node) -> None:
    conv = _conv_of(node)
    x, _, _, *geometry = arguments(conv).values()
    conv.args, conv.kwargs = (x, weight, bias, *geometry), {}
    conv.meta["steps"] = ["batch_norm"]
    graph.replace(node, conv)


def _fold_once(graph: Graph, node: Node) -> None:
    graph.at = _conv_of(node)
    arguments(node)["running_mean"].meta["is_running_mean"] = True  # for `freeze` to watch
    scale, shift = _scale_and_shift(graph, _terms_of(node), arguments(node)["eps"])
    _drop(graph, node, _scaled_weight(graph, node, scale), graph.cast(shift, dtype(node)))


def _parts(graph: Graph, whole: Node, lengths: list[int]) -> list[Node]:
    parts, start = [], 0
    for length in lengths:
        parts.append(graph.emit(aten.slice.Tensor, whole, 0, start, start := start + length))
    return parts


def _misaligns(node: Node) -> tuple[bool, bool]:
    """Whether the next layer's bias would be off 16 bytes, and whether its weight would be off 256."""
    weight = value(_weight_of(node))
    return int(weight.shape[0]) % 8 != 0, int(weight.numel()) % 128 != 0


def _fold_together(graph: Graph, nodes: list[Node]) -> None:
    """A gather, a launch for all the biases and one for all the weights, where each layer would take two."""
    graph.at = min(map(_conv_of, nodes), key=lambda conv: conv.meta["place"])
    nodes = sorted(nodes, key=_misaligns)
    sizes = [[int(size) for size in shape(_weight_of(node))] for node in nodes]
    channels = [one[0] for one in sizes]
    by_term = list(zip(*map(_terms_of, nodes), strict=True))
    gathered = graph.emit(GATHER, [term for terms in by_term for term in terms])
    terms = _parts(graph, gathered, [sum(channels)] * len(by_term))
    scales, shifts = _scale_and_shift(graph, terms, arguments(nodes[0])["eps"])
    orders = [channels_last_order(len(one)) for one in sizes]
    flat = [
        graph.emit(aten.reshape.default, graph.permute(_scaled_weight(graph, node, scale), order), [-1])
        for node, scale, order in zip(nodes, _parts(graph, scales, channels), orders, strict=True)
    ]
    # Inductor makes one kernel of a foreach op and what feeds it, and has it write straight into the cat.
    weights = graph.emit(aten.cat.default, graph.emit_each(aten._foreach_mul.Scalar, flat, 1))
    weights.meta["folded"] = True
    parts = _parts(graph, weights, [shape(one)[0] for one in flat])
    biases = _parts(graph, graph.cast(shifts, dtype(weights)), channels)
    for node, part, bias, size, order in zip(nodes, parts, biases, sizes, orders, strict=True):
        weight = graph.permute(graph.reshape(part, [size[axis] for axis in order]), inverse(order))
        _drop(graph, node, weight, bias)


def _why_not_at_each_call(graph: Graph, node: Node) -> str | None:
    conv = _conv_of(node)
    if any(one.op != "placeholder" for one in (_weight_of(node), *_terms_of(node))):
        return "the graph computes its convolution's weight or bias"
    if reason := why_unfit("conv", conv):
        return reason
    sizes = facts_of(conv)
    facts: Facts = {
        "conv_is_taken": not graph.why_not("conv", sizes, conv),
        "weights_per_output": round(int(sizes["patch_elements"]) / int(sizes["pixels"]), 2),
    }
    return graph.why_not("batch_norm", facts)


def fold_batch_norms(graph: Graph) -> None:
    graph.survey()
    alike: dict[object, list[Node]] = {}
    for node in graph.find(aten.batch_norm.default):
        if not _follows_conv(graph, node):
            graph.leave(
                node, "batch_norm", "it is not an affine one in eval mode that alone reads a convolution"
            )
            continue
        terms = _terms_of(node)
        if all(map(graph.is_constant, (*terms, _weight_of(node)))):
            _fold_once(graph, node)
        elif reason := _why_not_at_each_call(graph, node):
            graph.leave(node, "batch_norm", reason)
        else:
            kind = arguments(node)["eps"], value(node).device, dtype(node), *map(dtype, terms)
            alike.setdefault(kind, []).append(node)
    for nodes in alike.values():
        _fold_together(graph, nodes)
