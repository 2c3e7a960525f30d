"""Questions about a node and its fake value. None adds a guard on a dynamic size."""

import itertools
from collections.abc import Sequence
from typing import Any, TypeGuard

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

aten = torch.ops.aten
FLOATS = (torch.float16, torch.bfloat16, torch.float32)


def value(node: Any) -> Any:
    return node.meta.get("val") if isinstance(node, Node) else node


def is_tensor(node: Any) -> TypeGuard[Node]:
    return isinstance(value(node), Tensor)


def shape(node: Node) -> Any:
    return value(node).shape


def shape_at_rank(node: Node, rank: int) -> list[Any]:
    """With the leading ones that broadcasting would add."""
    return [1] * (rank - len(shape(node))) + list(shape(node))


def dtype(node: Node) -> torch.dtype:
    return value(node).dtype


def calls(node: Any, *targets: Any) -> TypeGuard[Node]:
    """Never for a node that touches memory which the graph writes, so no matcher looks through a write."""
    return isinstance(node, Node) and node.target in targets and not node.meta["touches_written"]


def has_target(node: Any, *targets: Any) -> TypeGuard[Node]:
    """`calls`, for a matcher that minds the writes itself."""
    return isinstance(node, Node) and node.target in targets


def sole_user(node: Node) -> Node | None:
    return next(iter(node.users)) if len(node.users) == 1 else None


def arguments(node: Node) -> dict[str, Any]:
    """Of an ATen op, by name and with its defaults."""
    declared = node.target._schema.arguments
    named = {one.name: one.default_value for one in declared}
    return named | dict(zip(named, node.args, strict=False)) | node.kwargs


def equal(a: Any, b: Any) -> bool:
    return statically_known_true(a == b)


def same_shape(a: Sequence[Any], b: Sequence[Any]) -> bool:
    return len(a) == len(b) and all(map(equal, a, b))


def hint(size: Any) -> int:
    """A dynamic size's value in the call that is being compiled."""
    return size if isinstance(size, int) else int(size.node.hint)


def storage(node: Any) -> int | None:
    """Equal for values that share memory."""
    tensor = value(node)
    if isinstance(tensor, list | tuple) and tensor:
        tensor = tensor[0]
    return tensor.untyped_storage()._cdata if isinstance(tensor, Tensor) else None


def is_view(node: Node) -> bool:
    return bool(node.args) and storage(node) is not None and storage(node) == storage(node.args[0])


def owner(node: Node) -> Node:
    """The node whose memory this one is a view of, or else itself."""
    while is_view(node):
        node = node.args[0]
    return node


def has_strides(tensor: Tensor, strides: Sequence[Any]) -> bool:
    return all(
        equal(size, 1) or equal(own, wanted)
        for size, own, wanted in zip(tensor.shape, tensor.stride(), strides, strict=True)
    )


def merge_into_one(tensor: Tensor, axes: Sequence[int]) -> bool:
    """Whether one stride steps through these axes, of which the last is the fastest."""
    kept = [axis for axis in axes if not equal(tensor.shape[axis], 1)]
    return all(
        equal(tensor.stride(outer), tensor.stride(inner) * tensor.shape[inner])
        for outer, inner in itertools.pairwise(kept)
    )


def has_unit_stride(tensor: Tensor, axis: int = -1) -> bool:
    return equal(tensor.stride(axis), 1) or equal(tensor.shape[axis], 1)


def is_matrix(tensor: Tensor) -> bool:
    """Whether its rows are dense, and one stride apart."""
    return has_unit_stride(tensor) and merge_into_one(tensor, range(tensor.dim() - 1))


def is_pointwise(node: Node) -> bool:
    return node.target is aten.to.dtype or torch.Tag.pointwise in getattr(node.target, "tags", ())


def is_float_cast(node: Any) -> bool:
    return calls(node, aten.to.dtype) and dtype(node) in FLOATS and dtype(node.args[0]) in FLOATS


def before_casts(node: Any) -> Any:
    """Kernels compute in f32 and round once, so they skip a model's casts, as Inductor's do."""
    while is_float_cast(node):
        node = node.args[0]
    return node


def operands(node: Any, target: Any) -> list[tuple[Any, Any]]:
    """Both orders of the operands of a plain add or mul. There are none if the node is something else."""
    if not calls(node, target) or node.kwargs.get("alpha", 1) != 1:
        return []
    first, second = node.args
    return [(first, second), (second, first)]


def other_operand(node: Any, target: Any, known: Node) -> Node | None:
    """The tensor that `node` adds to `known`, or multiplies it by, if that leaves its shape as it is."""
    for first, second in operands(node, target):
        if first is known and second is not known and fits_beside(second, known):
            return second
    return None


def fits_beside(operand: Any, known: Node) -> bool:
    """Whether a kernel that computes `known` can read it, broadcast to that shape."""
    if not is_tensor(operand) or dtype(operand) not in FLOATS or value(operand).device != value(known).device:
        return False
    sizes = zip(reversed(shape(operand)), reversed(shape(known)), strict=False)
    return len(shape(operand)) <= len(shape(known)) and all(equal(a, 1) or equal(a, b) for a, b in sizes)


def slice_bounds(node: Any, axis: int = -1) -> tuple[int, int, int] | None:
    """Start, end and step of a slice along an axis of static size."""
    if not has_target(node, aten.slice.Tensor):
        return None
    given, sizes = arguments(node), shape(node.args[0])
    numbers = given["start"], given["end"], given["step"]
    if (given["dim"] - axis) % len(sizes) != 0 or not all(isinstance(one, int | None) for one in numbers):
        return None
    size = sizes[axis] if isinstance(sizes[axis], int) else sizes[axis].node.maybe_as_int()
    return None if size is None else slice(*numbers).indices(size)
