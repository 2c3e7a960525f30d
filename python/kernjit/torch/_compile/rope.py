"""RoPE, with the QK norm before it. q and k then share one launch."""

from torch.fx import Node

from kernjit.torch._compile.calls import Call, call_at, module_of, output
from kernjit.torch._compile.fusion import ends_in
from kernjit.torch._compile.graph import Graph
from kernjit.torch._compile.norm_forms import weighted_norm_at
from kernjit.torch._compile.ops import MAKING
from kernjit.torch._compile.rope_forms import Rotation, is_on_last_axis, repeats_frequencies, rotation_at
from kernjit.torch._compile.values import (
    FLOATS,
    arguments,
    aten,
    before_casts,
    calls,
    dtype,
    equal,
    hint,
    is_float_cast,
    shape,
    shape_at_rank,
    slice_bounds,
    sole_user,
    value,
)
from kernjit.torch._compile.views import inverse, order_of


def _with_unrotated_columns(end: Node, x: Node) -> tuple[Node, Node]:
    """Where only a head's first columns rotate: the node that joins the rest to them, and the whole head."""
    joined, bounds = sole_user(end), slice_bounds(x)
    if bounds and bounds[::2] == (0, 1) and calls(joined, aten.cat.default) and is_on_last_axis(joined):
        whole, parts = x.args[0], joined.args[0]
        rest = (bounds[1], hint(shape(whole)[-1]), 1)
        if (
            len(parts) == 2
            and calls(parts[1], aten.slice.Tensor)
            and slice_bounds(parts[1]) == rest
            and parts[1].args[0] is whole
            and rest[1] % 2 == 0
        ):
            return joined, whole
    return end, x


def _order_by_token(rotation: Rotation) -> list[int] | None:
    """Of x's axes, as [batch, tokens, heads, head_dim]. The tables are the same for each head."""
    tables = [shape_at_rank(one, 4) for one in (rotation.cos, rotation.sin)]
    axes = [axis for axis in (1, 2) if all(equal(sizes[axis], 1) for sizes in tables)]
    heads = max(axes, key=lambda axis: hint(shape(rotation.x)[axis]), default=None)
    return None if heads is None else [0, 3 - heads, heads, 3]


def _table(graph: Graph, table: Node, rotation: Rotation, order: list[int], start: int, part: Node) -> Node:
    """[tokens, frequencies], for the tokens of `part`, which has those of x from `start` on."""
    batch, tokens, _, width = (shape(rotation.x)[axis] for axis in order)
    table = graph.permute(graph.reshape(table, shape_at_rank(table, 4)), order)
    bounds = (0, width, 2) if rotation.interleaved else (0, width // 2, 1)
    table = graph.shared(aten.slice.Tensor, table, 3, *bounds)
    table = graph.shared(aten.expand.default, table, [batch, tokens, 1, width // 2])
    count = shape(part)[order[1]]
    table = graph.shared(aten.slice.Tensor, table, 1, start, start + count)
    return graph.reshape(table, [batch * count, width // 2])


def _take_norm(graph: Graph, call: Call, x: Node, at: Node) -> Node:
    """Returns what the norm reads, with x's axes."""
    node = before_casts(x)
    orders: list[list[int]] = []
    while (order := order_of(node)) and order[-1] == 3:
        node, orders = before_casts(node.args[0]), [order, *orders]
    norm = weighted_norm_at(node)
    if norm is None or dtype(norm.x) != dtype(x) or (orders and sole_user(node) is None):
        return x
    if not graph.may_fuse([*norm.inner, node], at) or graph.is_written(norm.x):
        return x
    call.add(q_norm_weight=norm.weight)
    call.options.update(norm_eps=norm.eps, norm_weight_offset=norm.weight_offset)
    call.steps.append("norm")
    x = norm.x
    for order in orders:
        x = graph.permute(x, order)
    return x


def _rotated(graph: Graph, end: Node, rotation: Rotation, order: list[int], start: int, part: Node) -> Node:
    call = Call("rope", module_of(end), {}, {"interleaved": rotation.interleaved}, outputs=["q_out"])
    x = graph.permute(_take_norm(graph, call, part, end), order)
    batch, tokens, heads, width = shape(x)
    cos, sin = (_table(graph, table, rotation, order, start, part) for table in (rotation.cos, rotation.sin))
    call.add(q=graph.reshape(x, [batch * tokens, heads, width]), cos=cos, sin=graph.cast(sin, dtype(cos)))
    result = output(graph, call.emit(graph), "q_out")
    return graph.permute(graph.reshape(result, shape(x)), inverse(order))


def _why_left(graph: Graph, node: Node, rotation: Rotation, x: Node, order: list[int] | None) -> str | None:
    tables = rotation.cos, rotation.sin
    if order is None or not all(equal(shape(one)[-1], shape(rotation.x)[-1]) for one in tables if shape(one)):
        return "its tables differ from head to head, or are not as wide as a head"
    if not all(repeats_frequencies(graph, table, rotation.interleaved) for table in tables):
        return "its tables are not built in this graph from one value for each pair of columns"
    if dtype(x) not in FLOATS or not ends_in(node, dtype(x)) or value(x).device.type not in ("cuda", "cpu"):
        return f"it reads {dtype(x)} on {value(x).device.type}, and its result is {dtype(node)}"
    batch, tokens, heads, width = (shape(x)[axis] for axis in order)
    if not 0 < batch * tokens <= 2**21 or not 0 < int(heads) <= 1024 or int(width) > 1024:
        return "it is past the limit of 2^21 tokens, 1024 heads or a head_dim of 1024"
    if graph.is_written(node) or graph.is_written(x):
        return "the graph writes its result or an operand in place"
    return graph.why_not("rope", {"tokens": hint(batch * tokens)}, node)


def fuse_rope(graph: Graph) -> None:
    for node in graph.find(aten.add.Tensor):
        if (rotation := rotation_at(node)) is None:
            continue
        end = user if is_float_cast(user := sole_user(node)) else node
        end, x = _with_unrotated_columns(end, rotation.x)
        order = _order_by_token(rotation)
        if (reason := _why_left(graph, end, rotation, x, order)) or order is None:
            graph.leave(node, "rope", str(reason))
            continue
        # Joint attention gives text and image their own QK norms, and then rotates them as one sequence.
        is_joined = calls(x, aten.cat.default) and arguments(x)["dim"] % 4 == order[1]
        parts = list(x.args[0]) if is_joined else [x]
        if not all(weighted_norm_at(before_casts(part)) and dtype(part) == dtype(x) for part in parts):
            parts = [x]
        graph.at, results, start = end, [], 0
        for part in parts:
            results.append(_rotated(graph, end, rotation, order, start, part))
            start += shape(part)[order[1]]
        result = graph.emit(aten.cat.default, results, order[1]) if len(parts) > 1 else results[0]
        graph.replace(end, graph.cast(result, dtype(end)))
    _pair_calls(graph)


def _can_share_launch(first: Call, second: Call) -> bool:
    def signature(call: Call) -> list[object]:
        dtypes = [dtype(call.tensors[name]) for name in sorted(call.tensors)]
        return [call.options, call.tensors["cos"], call.tensors["sin"], dtypes]

    return signature(first) == signature(second)


def _pair_calls(graph: Graph) -> None:
    """The second call becomes the first's `k`, if its inputs are there by then."""
    graph.survey()
    single: list[Node] = []
    for node in graph.find(MAKING["rope"]):
        second = call_at(node)
        ready = max(source.meta["place"] for source in node.all_input_nodes)
        earlier = (one for one in single if one.meta["place"] > ready)
        partner = next((one for one in earlier if _can_share_launch(call_at(one), second)), None)
        if partner is None or not graph.may_fuse([node], partner):
            single.append(node)
            continue
        single.remove(partner)
        first = call_at(partner)
        first.add(k=second.tensors["q"], k_norm_weight=second.tensors.get("q_norm_weight"))
        first.outputs.append("k_out")
        first.store(graph, partner)
        partner.meta["val"] = graph.evaluate(partner)
        graph.replace(output(graph, node, "q_out"), output(graph, partner, "k_out"))
