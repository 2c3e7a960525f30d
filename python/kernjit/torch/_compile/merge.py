"""Under `freeze`, one GEMM for the linear layers that read one input: Q, K and V, or a gate and its up."""

from torch.fx import Node

from kernjit.torch._compile.fusion import follow
from kernjit.torch._compile.graph import Graph
from kernjit.torch._compile.limits import why_unfit
from kernjit.torch._compile.linear import emit_linear, facts_of, feeds_concat, gate_product, operands_of
from kernjit.torch._compile.values import aten, dtype, hint, is_pointwise, same_shape, shape

_MOST_ROWS = 2**20


def _may_merge(graph: Graph, node: Node) -> bool:
    x, weight, bias = operands_of(node)
    if why_unfit("linear", node) or graph.is_written(node) or graph.is_written(x) or graph.is_constant(x):
        return False
    facts = facts_of(node)  # unaligned rows would misalign the parts after them
    is_constant = graph.is_constant(weight) and graph.is_constant(bias)
    return is_constant and bool(facts["aligned"]) and not graph.why_not("merge", facts)


def _has_own_epilogue(node: Node) -> bool:
    user = (ahead := follow(node)).user
    return feeds_concat(node) or (
        user is not None and is_pointwise(user) and same_shape(shape(user), shape(ahead.node))
    )


def _merge(graph: Graph, layers: list[Node]) -> None:
    graph.at = first = min(layers, key=lambda node: node.meta["place"])
    _, weights, biases = zip(*map(operands_of, layers), strict=True)
    # A later layer's weights may be computed after the first layer, and constants can move.
    for constant in (*weights, *biases):
        _move_before(constant, first)
    if any(biases):
        biases = tuple(
            bias or graph.emit(aten.new_zeros.default, weight, [shape(weight)[0]])
            for weight, bias in zip(weights, biases, strict=True)
        )
    weight, bias = (
        graph.emit(aten.cat.default, list(all_)) if any(all_) else None for all_ in (weights, biases)
    )
    whole, start = emit_linear(graph, first, first.args[0], weight, bias, step="merged"), 0
    parts = []
    for layer in layers:
        parts.append(graph.emit(aten.slice.Tensor, whole, -1, start, start := start + hint(shape(layer)[-1])))
    for layer, part in zip(layers, parts, strict=True):
        graph.replace(layer, part)


def _move_before(node: Node | None, place: Node) -> None:
    if node is not None and node.meta["place"] > place.meta["place"]:
        for source in node.all_input_nodes:
            _move_before(source, place)
        place.prepend(node)
        node.meta["place"] = place.meta["place"]


def merge_linear_layers(graph: Graph) -> None:
    graph.survey()
    readers: dict[tuple[Node, object], list[Node]] = {}
    for node in graph.find(aten.linear.default):
        if _may_merge(graph, node):
            readers.setdefault((node.args[0], dtype(node)), []).append(node)
    for layers in readers.values():
        pairs = [[gate, up] for gate in layers for up in layers if gate_product(gate, up)]
        plain = [node for node in layers if not _has_own_epilogue(node)]
        for group in (*(pair for pair in pairs if shape(pair[0]) == shape(pair[1])), plain):
            if len(group) > 1 and sum(hint(shape(node)[-1]) for node in group) <= _MOST_ROWS:
                _merge(graph, group)
