"""Gives each step one spelling, and drops the steps that change no value, so that the matchers stay short."""

import itertools
import operator
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import guard_scalar

from kernjit.torch._compile.capture import is_module_attribute
from kernjit.torch._compile.graph import DROPOUTS, Graph, is_pure, written_by
from kernjit.torch._compile.pins import pin_layouts
from kernjit.torch._compile.values import (
    arguments,
    aten,
    calls,
    dtype,
    equal,
    is_tensor,
    same_shape,
    shape,
    storage,
    value,
)
from kernjit.torch._compile.views import RESHAPES

_CASTS = (aten.to.dtype, aten.to.dtype_layout, aten.to.device, aten.to.other, aten.type_as.default)
_COPIES = (aten.contiguous.default, aten.clone.default)
_KEEP_ORDER = (*RESHAPES, aten.slice.Tensor, aten.expand.default, aten.alias.default, aten.detach.default)
_NEUTRAL = {aten.add.Tensor: 0, aten.sub.Tensor: 0, aten.mul.Tensor: 1, aten.div.Tensor: 1}
_SPLITS = (aten.chunk.default, aten.split.Tensor, aten.split_with_sizes.default, aten.unbind.int)


def _out_of_place(node: Node) -> Any:
    name, overload = node.target.__name__.split(".")
    twin = getattr(getattr(aten, name.removesuffix("_"), None), overload, None)
    if node.target.namespace != "aten" or not name.endswith("_") or twin is None:
        return None
    return twin if torch.Tag.pointwise in twin.tags or twin in DROPOUTS else None


def _undo_in_place_ops(graph: Graph) -> None:
    """Such as `relu_` and `+=`, where nothing else looks at that memory afterwards."""
    sharing: dict[int | None, list[Node]] = {}
    for node in graph.fx.nodes:
        if graph.is_written(node):
            sharing.setdefault(storage(node), []).append(node)
    writers = [node for node in graph.fx.nodes if written_by(node)]
    for memory, nodes in sharing.items():
        own = [node for node in writers if memory in map(storage, written_by(node))]
        if nodes[0].op == "call_function" and all(_is_unobserved(node, nodes) for node in own):
            for node in own:
                graph.at = node
                result = graph.emit(_out_of_place(node), *node.args, **node.kwargs)
                result = graph.cast(result, dtype(node))
                result.meta.update(val=value(node), is_root=True)  # as its users were traced
                node.replace_all_uses_with(result)
                graph.erase(node)
    graph.survey()


def _is_unobserved(write: Node, sharing: list[Node]) -> bool:
    place = write.meta["place"]
    earlier = [node for node in sharing if node.meta["place"] < place]
    return _out_of_place(write) is not None and all(
        user.meta["place"] <= place for node in earlier for user in node.users
    )


def _settle_numbers(graph: Graph) -> None:
    """A size must not count as a tensor's user. With dynamic=True even a module's `eps` is an input."""
    for node in graph.find(aten.sym_size.int, aten.sym_numel.default, aten.item.default):
        source = node.args[0]
        if node.target is not aten.item.default:
            number = graph.size(value(node))
        elif source.op == "placeholder" and is_module_attribute(source):
            number = guard_scalar(value(node))
        else:
            continue
        for user in list(node.users):
            user.args, user.kwargs = torch.fx.node.map_arg(
                (user.args, user.kwargs), lambda one, old=node, new=number: new if one is old else one
            )
        graph.erase(node)


def _slice_splits(graph: Graph) -> None:
    for node in graph.find(*_SPLITS):
        source, axis = node.args[0], arguments(node)["dim"]
        if not all(calls(user, operator.getitem) for user in node.users):
            continue
        for user in list(node.users):
            index = user.args[1]
            if node.target is aten.unbind.int:
                part = graph.emit(aten.select.int, source, axis, index)
            else:
                ends = [0, *itertools.accumulate(one.shape[axis] for one in value(node))]
                part = graph.emit(aten.slice.Tensor, source, axis, *ends[index : index + 2])
            graph.replace(user, part)


def _rejoined(node: Node) -> Node | None:
    """The tensor whose slices a cat puts back together."""
    parts, axis = node.args[0], arguments(node)["dim"] % len(shape(node))
    if len(parts) == 1:
        return parts[0]
    whole, start = parts[0].args[0] if calls(parts[0], aten.slice.Tensor) else None, 0
    for part in parts:
        if not calls(part, aten.slice.Tensor) or part.args[0] is not whole:
            return None
        given = arguments(part)
        if given["dim"] % len(shape(part)) != axis or given["step"] != 1:
            return None
        if not equal(value(given["start"] or 0), start):
            return None
        start += shape(part)[axis]
    return whole


def _same_values(node: Node) -> Node | None:
    """An earlier node with this one's values, if the shapes and dtypes agree too."""
    if node.target in (*_CASTS, *_COPIES, *_KEEP_ORDER, *DROPOUTS):
        return node.args[0]
    if node.target in _NEUTRAL:
        number = node.args[1]
        return node.args[0] if isinstance(number, int | float) and number == _NEUTRAL[node.target] else None
    if node.target is aten.pad.default:
        return node.args[0] if all(isinstance(one, int) and one == 0 for one in node.args[1]) else None
    return _rejoined(node) if node.target is aten.cat.default else None


def _respelled(graph: Graph, node: Node) -> Node | None:
    source = node.args[0] if node.args else None
    if node.target in _CASTS and value(source).device == value(node).device:
        usual = node.target is aten.to.dtype and len(node.args) == 2 and not node.kwargs
        return None if usual else graph.emit(aten.to.dtype, source, dtype(node))
    if node.target in (aten.view.default, aten._unsafe_view.default):  # its input's layout may change
        return graph.emit(aten.reshape.default, *node.args)
    if node.target in (aten.view_as.default, aten.reshape_as.default):
        return graph.emit(aten.reshape.default, source, list(shape(node)))
    if node.target is aten.expand_as.default:
        return graph.emit(aten.expand.default, source, list(shape(node)))
    if node.target in (aten.concat.default, aten.concatenate.default):
        return graph.emit(aten.cat.default, *node.args, **node.kwargs)
    return None


def _simplify(graph: Graph) -> None:
    seen: dict[Any, Node] = {}
    for node in graph.find():
        if not is_pure(node) or not is_tensor(node) or not node.all_input_nodes:
            continue
        if node.meta["touches_written"]:
            continue
        if respelled := _respelled(graph, node):
            respelled.meta.update(val=value(node), emitted=False)
            graph.replace(node, respelled)
            node = respelled
        earlier = _same_values(node)
        if not is_tensor(earlier) or not _is_alike(earlier, node) or graph.is_written(earlier):
            earlier = seen.setdefault((node.target, repr(node.args), repr(node.kwargs), dtype(node)), node)
        if earlier is not node and not earlier._erased:
            graph.replace(node, earlier)


def _is_alike(a: Node, b: Node) -> bool:
    return dtype(a) == dtype(b) and value(a).device == value(b).device and same_shape(shape(a), shape(b))


def tidy(graph: Graph) -> None:
    _settle_numbers(graph)
    _undo_in_place_ops(graph)
    _slice_splits(graph)
    graph.survey()
    pin_layouts(graph)
    _simplify(graph)
    graph.prune(*graph.fx.nodes)
    graph.survey()
