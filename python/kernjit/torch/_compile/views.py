"""Reshapes and permutes, which a fusion looks through in both directions."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch._subclasses.fake_impls import _compute_stride
from torch.fx import Node

from kernjit.torch._compile.graph import Graph
from kernjit.torch._compile.values import (
    arguments,
    aten,
    has_unit_stride,
    merge_into_one,
    same_shape,
    shape,
    shape_at_rank,
    value,
)

RESHAPES = (
    aten.reshape.default,
    aten.view.default,
    aten.flatten.using_ints,
    aten.unflatten.int,
    aten.unsqueeze.default,
    aten.squeeze.default,
    aten.squeeze.dim,
    aten.squeeze.dims,
)


class View(NamedTuple):
    before: Sequence[Any]
    after: Sequence[Any]
    order: list[int] | None  # None for a reshape


def order_of(node: Node) -> list[int] | None:
    """Of the input's axes, if the node permutes them."""
    if node.target not in (aten.permute.default, aten.transpose.int, aten.t.default, aten.mT.default):
        return None
    rank = len(shape(node))
    if node.target is aten.permute.default:
        return [axis % rank for axis in node.args[1]]
    order = list(range(rank))
    if rank >= 2:
        given = arguments(node)
        first, second = given.get("dim0", -2), given.get("dim1", -1)
        order[first], order[second] = order[second], order[first]
    return order


def view_of(node: Node) -> View | None:
    order = order_of(node)
    return View(shape(node.args[0]), shape(node), order) if order or node.target in RESHAPES else None


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def channels_last_order(rank: int) -> list[int]:
    return [0, *range(2, rank), 1]


def pushed_through(graph: Graph, node: Node, views: Sequence[View]) -> Node:
    for view in views:
        node = graph.permute(node, view.order) if view.order else graph.reshape(node, view.after)
    return node


def viewed_back(tensor: torch.Tensor, views: Sequence[View]) -> torch.Tensor | None:
    """The same memory with the shape of the views' input, or None if that takes a copy."""
    for view in reversed(views):
        if view.order:
            tensor = tensor.permute(inverse(view.order))
        elif strides := _compute_stride(tensor.shape, tensor.stride(), view.before, size_oblivious=True):
            tensor = tensor.as_strided(view.before, strides)
        else:
            return None
    return tensor


def can_pull_back(operand: Node, views: Sequence[View]) -> bool:
    """A broadcast operand must stay small, so it must pass the reshapes as a view."""
    if not views or same_shape(shape(operand), views[-1].after):
        return True
    return viewed_back(value(operand).expand(views[-1].after), views) is not None


def pulled_back(graph: Graph, operand: Node, views: Sequence[View]) -> Node:
    """An operand that broadcasts to the views' result, as one that broadcasts to their input."""
    if not views:
        return operand
    rank = len(views[-1].after)
    if all(view.order for view in views):
        operand = graph.reshape(operand, shape_at_rank(operand, rank))
    elif not same_shape(shape(operand), views[-1].after):
        operand = graph.shared(aten.expand.default, operand, list(views[-1].after))
    for view in reversed(views):
        operand = (
            graph.permute(operand, inverse(view.order)) if view.order else graph.reshape(operand, view.before)
        )
    return operand


def dense_in_order(graph: Graph, node: Node, order: Sequence[int], *, always_copy: bool = False) -> Node:
    """With these axes from the slowest to the fastest."""
    tensor = value(node)
    if not always_copy and (tensor.dim() == 0 or is_dense(tensor, order)):
        return node
    emit = graph.emit if always_copy else graph.shared
    copy = emit(aten.clone.default, graph.permute(node, order), memory_format=torch.contiguous_format)
    return graph.permute(copy, inverse(order))


def is_dense(tensor: torch.Tensor, order: Sequence[int]) -> bool:
    spread = [axis for axis in order if not same_shape([tensor.shape[axis]], [1])]
    return not spread or (has_unit_stride(tensor, spread[-1]) and merge_into_one(tensor, spread))
