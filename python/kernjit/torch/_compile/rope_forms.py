"""Recognizes x * cos + rotated(x) * sin, and proves that its tables have each frequency twice."""

from typing import Any, NamedTuple

from torch.fx import Node

from kernjit.torch._compile.graph import Graph
from kernjit.torch._compile.values import (
    arguments,
    aten,
    before_casts,
    calls,
    equal,
    fits_beside,
    hint,
    is_pointwise,
    is_tensor,
    operands,
    same_shape,
    shape,
    slice_bounds,
)
from kernjit.torch._compile.views import RESHAPES, order_of


class Rotation(NamedTuple):
    x: Node
    cos: Node
    sin: Node
    interleaved: bool


def is_on_last_axis(node: Node) -> bool:
    axis = arguments(node)["dim"]
    return axis is not None and axis % len(shape(node)) == len(shape(node)) - 1


def _negated_and_plain(node: Any, target: Any) -> tuple[Node, Node] | None:
    if not calls(node, target) or len(node.args[0]) != 2 or not is_on_last_axis(node):
        return None
    negated, plain = node.args[0]
    return (negated.args[0], plain) if calls(negated, aten.neg.default) else None


def _is_part(node: Node, x: Node, bounds: tuple[int, int, int]) -> bool:
    return calls(node, aten.slice.Tensor) and slice_bounds(node) == bounds and before_casts(node.args[0]) is x


def _is_member(node: Node, x: Node, member: int) -> bool:
    """Whether it has the even (0) or the odd (1) columns of x."""
    width = hint(shape(x)[-1])
    if not calls(node, aten.select.int):
        return _is_part(node, x, (member, width, 2))
    pairs, axis, index = node.args
    return (
        calls(pairs, *RESHAPES)
        and before_casts(pairs.args[0]) is x
        and same_shape(shape(pairs), [*shape(x)[:-1], width // 2, 2])
        and (axis, index) in ((-1, member), (len(shape(x)), member))
    )


def _pairing(rotated: Node, x: Node) -> bool | None:
    """Whether it pairs neighbours, or else the halves. None if it is no rotation of x."""
    width = hint(shape(x)[-1])
    if width % 2 != 0 or not same_shape(shape(rotated), shape(x)):
        return None
    if halves := _negated_and_plain(rotated, aten.cat.default):
        is_rotation = _is_part(halves[0], x, (width // 2, width, 1)) and _is_part(
            halves[1], x, (0, width // 2, 1)
        )
        return False if is_rotation else None
    members = calls(rotated, *RESHAPES) and _negated_and_plain(rotated.args[0], aten.stack.default)
    return True if members and _is_member(members[0], x, 1) and _is_member(members[1], x, 0) else None


def rotation_at(node: Node) -> Rotation | None:
    for straight, crossed in operands(node, aten.add.Tensor):
        for x, cos in operands(straight, aten.mul.Tensor):
            for rotated, sin in operands(crossed, aten.mul.Tensor):
                if not (is_tensor(x) and is_tensor(rotated) and len(shape(x)) == 4):
                    continue
                interleaved = _pairing(before_casts(rotated), before_casts(x))
                if interleaved is not None and fits_beside(cos, x) and fits_beside(sin, x):
                    return Rotation(before_casts(x), cos, sin, interleaved)
    return None


def repeats_frequencies(graph: Graph, table: Node, interleaved: bool) -> bool:
    """Whether the two columns of each pair are equal by construction. The kernel reads only one of them."""
    pending, seen = [table], {table}
    while pending:
        node = pending.pop()
        sources = None if graph.is_written(node) else _must_repeat_too(node, interleaved)
        if sources is None:
            return False
        pending += [source for source in sources if source not in seen]
        seen.update(sources)
    return True


def _must_repeat_too(node: Node, interleaved: bool) -> list[Node] | None:
    """The inputs that decide it: none if this node makes the pairs, and None if it may break them."""
    if node.op != "call_function":
        return None
    if is_pointwise(node) or calls(node, aten.to.dtype_layout, aten.to.device):
        tensors = [one for one in node.all_input_nodes if is_tensor(one)]
        return [one for one in tensors if shape(one) and not equal(shape(one)[-1], 1)]
    if calls(node, aten.cat.default):
        parts = list(node.args[0])
        if not is_on_last_axis(node):
            return parts
        if interleaved:
            return parts if all(equal(shape(part)[-1] % 2, 0) for part in parts) else None
        return [] if len(parts) == 2 and parts[0] is parts[1] else None
    if calls(node, aten.repeat_interleave.self_int) and is_on_last_axis(node):
        return [] if interleaved and node.args[1] == 2 else None
    source = node.args[0] if node.args else None
    if not is_tensor(source) or not shape(source) or not equal(shape(source)[-1], shape(node)[-1]):
        return None
    if calls(node, aten.select.int):
        return [source] if node.args[1] % len(shape(source)) != len(shape(source)) - 1 else None
    order = order_of(node)
    keeps_columns = calls(node, *RESHAPES, aten.expand.default, aten.slice.Tensor)
    return [source] if keeps_columns or (order and order[-1] == len(order) - 1) else None
