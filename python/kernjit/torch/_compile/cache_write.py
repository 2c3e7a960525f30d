"""A static KV cache's two writes, in the launch of the RoPE before them.

A cache of [batch, kv_heads, length, head_dim] is a paged one with a page for each sequence.
"""

from typing import NamedTuple

from torch.fx import Node

from kernjit.torch._compile.calls import call_at, output
from kernjit.torch._compile.concat import write_into
from kernjit.torch._compile.fusion import follow
from kernjit.torch._compile.graph import Graph, written_by
from kernjit.torch._compile.ops import MAKING
from kernjit.torch._compile.values import (
    aten,
    dtype,
    equal,
    has_target,
    has_unit_stride,
    hint,
    same_shape,
    shape,
    slice_bounds,
    storage,
    value,
)

_BY_TOKEN = [0, 2, 1, 3]


class _Write(NamedTuple):
    node: Node
    cache: Node
    positions: Node | tuple[int, int, int]
    source: Node


def _whole(view: Node) -> Node:
    while has_target(view, aten.slice.Tensor) and same_shape(shape(view), shape(view.args[0])):
        view = view.args[0]
    return view


def _write_at(node: Node | None) -> _Write | None:
    if (
        has_target(node, aten.index_copy_.default)
        and node.args[1] in (2, -2)
        and len(shape(node.args[2])) == 1
    ):
        write = _Write(node, node.args[0], *node.args[2:])
    elif has_target(node, aten.copy_.default) and (bounds := slice_bounds(_whole(node.args[0]), -2)):
        write = _Write(node, _whole(_whole(node.args[0]).args[0]), bounds, node.args[1])
    else:
        return None
    cache, source = value(write.cache), value(write.source)
    if write.cache.op != "placeholder" or cache.dim() != 4 or not has_unit_stride(cache):
        return None
    if not equal(cache.storage_offset(), 0):  # Inductor misplaces any copy that it makes of such an operand
        return None
    count = shape(write.positions)[0] if isinstance(write.positions, Node) else len(range(*write.positions))
    fits = same_shape(source.shape, [*cache.shape[:2], count, cache.shape[3]]) and has_unit_stride(source)
    is_alike = (source.dtype, source.device) == (cache.dtype, cache.device)
    return write if fits and is_alike and cache.shape[0] * cache.shape[2] < 2**31 else None


def _values_write(keys: _Write) -> _Write | None:
    """The graph's next write, if it puts V at the same places and nothing looks at K's cache before it."""
    node = keys.node.next
    while node.op != "output" and not written_by(node):
        if storage(keys.cache) in map(storage, node.all_input_nodes):
            return None
        node = node.next
    values = _write_at(node)
    if values is None or values.positions != keys.positions or storage(values.cache) == storage(keys.cache):
        return None
    width = shape(values.cache)[3]
    fits = same_shape(shape(values.cache)[:3], shape(keys.cache)[:3]) and width % 2 == 0 and width <= 1024
    return values if fits and dtype(values.cache) == dtype(keys.cache) else None


def _slots(graph: Graph, write: _Write, known: dict[object, Node]) -> Node:
    """A position outside the cache is not written, where PyTorch would assert."""
    batch, _, length, _ = shape(write.cache)
    key = write.positions, repr((batch, length)), value(write.cache).device
    if key not in known:
        device, positions = value(write.cache).device, write.positions
        if not isinstance(positions, Node):
            positions = graph.emit(aten.arange.start_step, *positions, device=device)
        pages = graph.emit(aten.arange.default, batch, device=device)
        starts = graph.emit(aten.unsqueeze.default, graph.emit(aten.mul.Tensor, pages, length), 1)
        outside = graph.emit(
            aten.logical_or.default,
            graph.emit(aten.lt.Scalar, positions, 0),
            graph.emit(aten.ge.Scalar, positions, length),
        )
        slots = graph.emit(
            aten.masked_fill.Scalar, graph.emit(aten.add.Tensor, starts, positions), outside, -1
        )
        known[key] = graph.emit(aten.flatten.using_ints, slots)
    return known[key]


def _reaches_cache_by_token(result: Node, write: _Write) -> bool:
    batch, heads, tokens, width = shape(write.source)
    views = follow(result).views if dtype(result) == dtype(write.cache) else []
    if len(views) != 2 or views[1].order != _BY_TOKEN or not equal(shape(result)[1], heads):
        return False
    return views[0].order is None and same_shape(views[0].after, [batch, tokens, heads, width])


def fuse_cache_writes(graph: Graph) -> None:
    graph.survey()
    known: dict[object, Node] = {}
    for node in graph.find(MAKING["rope"]):
        call = call_at(node)
        if "k" not in call.tensors:
            continue
        result = output(graph, node, "k_out")
        keys = _write_at(follow(result).user)
        values = _values_write(keys) if keys and _reaches_cache_by_token(result, keys) else None
        if not keys or not values or graph.why_not("cache_write", {"tokens": hint(shape(result)[0])}):
            continue
        sources = [one for one in (keys.positions, values.source) if isinstance(one, Node)]
        queries = output(graph, node, "q_out")
        later = follow(queries)
        if any(map(graph.is_written, (*sources, *node.all_input_nodes))):
            continue
        if any(user.meta["place"] <= values.node.meta["place"] for user in later.node.users):
            continue
        for moved in (node, queries, *later.passed):
            if moved.meta["place"] < values.node.meta["place"]:
                values.node.prepend(moved)
        graph.at = node
        v = graph.emit(aten.permute.default, values.source, _BY_TOKEN)
        v = graph.emit(aten.reshape.default, v, [*shape(result)[:2], shape(v)[3]])
        call.add(v=v, slots=_slots(graph, keys, known))
        call.steps.append("cache_write")
        for write in (keys, values):
            write.node.replace_all_uses_with(write.node.args[0])
            inputs = write.node.all_input_nodes
            graph.erase(write.node)
            graph.prune(*inputs)
        call.outputs = ["q_out", "k_cache", "v_cache"]
        write_into(graph, node, call, {"k_cache": keys.cache, "v_cache": values.cache})
