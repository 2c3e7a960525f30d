"""Recognizes RMSNorm and LayerNorm over the last axis, as ATen's ops or written out."""

from typing import Any, NamedTuple

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import guard_scalar

from kernjit.torch._compile.graph import Graph
from kernjit.torch._compile.limits import fits_eps
from kernjit.torch._compile.values import (
    arguments,
    aten,
    before_casts,
    calls,
    dtype,
    fits_beside,
    has_target,
    is_tensor,
    operands,
    same_shape,
    shape,
    value,
)
from kernjit.torch._compile.views import inverse

NORM_ENDS = (aten.layer_norm.default, aten.rms_norm.default, aten.mul.Tensor)
_VECTOR_NORM = aten.linalg_vector_norm.default


class Norm(NamedTuple):
    op: str
    x: Node
    eps: float
    inner: list[Node]  # the nodes before the last that read x
    weight: Node | None = None
    bias: Node | None = None
    weight_offset: float = 0.0


def _is_inverse_root(node: Any) -> bool:
    return calls(node, aten.rsqrt.default) or (calls(node, aten.pow.Tensor_Scalar) and node.args[1] == -0.5)


def _squared(node: Any) -> Node | None:
    is_square = (
        calls(node, aten.square.default)
        or (calls(node, aten.pow.Tensor_Scalar) and node.args[1] == 2)
        or (calls(node, aten.mul.Tensor) and node.args[0] is node.args[1])
    )
    return node.args[0] if is_square else None


def _written_out(node: Node) -> Norm | None:
    """x * rsqrt(mean(x ** 2) + eps), with casts anywhere."""
    for x, factor in operands(node, aten.mul.Tensor):
        root = before_casts(factor)
        if not is_tensor(x) or not _is_inverse_root(root):
            continue
        for mean, eps in operands(root.args[0], aten.add.Tensor):
            if not calls(mean, aten.mean.dim) or is_tensor(eps):
                continue
            given, squared = arguments(mean), _squared(mean.args[0])
            is_over_rows = given["keepdim"] and list(given["dim"] or ()) in ([-1], [len(shape(x)) - 1])
            if is_over_rows and squared is not None and before_casts(squared) is before_casts(x):
                inner = [mean.args[0], *{one for one in (x, squared) if one is not before_casts(x)}]
                return Norm("rms_norm", before_casts(x), float(guard_scalar(value(eps))), inner)
    return None


def respell_normalize(graph: Graph) -> None:
    """F.normalize is an RMSNorm over any axis but for a factor, which video autoencoders then undo."""
    for node in graph.find(aten.div.Tensor):
        x, divisor = node.args
        divisor = divisor.args[0] if calls(divisor, aten.expand.default) else divisor
        if not calls(divisor, aten.clamp_min.default) or not calls(divisor.args[0], _VECTOR_NORM):
            continue
        (length, least), given = divisor.args, arguments(divisor.args[0])
        if (
            given["self"] is not x
            or given["ord"] != 2
            or not given["keepdim"]
            or len(given["dim"] or ()) != 1
        ):
            continue
        # The two differ only for vectors about as short as `least`, so that must be tiny.
        is_tiny = isinstance(least, float) and 1e-15 <= least <= 1e-12
        if graph.why_not("norm", {"splits_kernel": False}, node):
            continue
        if is_tiny and dtype(node) == dtype(x) == torch.float32 and graph.may_fuse([x, length, node], node):
            axis = given["dim"][0] % len(shape(x))
            order, cols = [*(one for one in range(len(shape(x))) if one != axis), axis], int(shape(x)[axis])
            rows = graph.cast(graph.permute(before_casts(x), order), torch.float32)
            norm = graph.emit(aten.rms_norm.default, rows, [cols], None, least**2 / cols)
            norm.meta["nn_module_stack"] = node.meta.get("nn_module_stack")
            graph.replace(node, graph.emit(aten.mul.Tensor, graph.permute(norm, inverse(order)), cols**-0.5))


def norm_at(node: Any) -> Norm | None:
    """The norm that ends at this node. A written-out one ends before its weight."""
    if not has_target(node, aten.layer_norm.default, aten.rms_norm.default):
        return _written_out(node) if calls(node, aten.mul.Tensor) else None
    given = arguments(node)
    if len(given["normalized_shape"]) != 1:
        return None
    x, eps = before_casts(given["input"]), given["eps"]
    if eps is None:  # of the type that it computes in
        eps = torch.finfo(torch.promote_types(dtype(node), torch.float32)).eps
    inner = [] if x is given["input"] else [given["input"]]
    op = node.target.__name__.partition(".")[0]
    return Norm(op, x, float(guard_scalar(value(eps))), inner, given["weight"], given.get("bias"))


def plus_one(node: Any) -> Node | None:
    """The tensor that this node adds 1 to."""
    for tensor, number in operands(before_casts(node), aten.add.Tensor):
        if isinstance(number, int | float) and number == 1 and is_tensor(tensor):
            return before_casts(tensor)
    return None


def as_weight(factor: Any, normalized: Node) -> tuple[Node, float] | None:
    """A factor for each column, as a weight and its offset."""
    if not fits_beside(factor, normalized) or not same_shape(shape(factor), shape(normalized)[-1:]):
        return None
    weight = plus_one(factor)
    return (before_casts(factor), 0.0) if weight is None else (weight, 1.0)


def weighted_norm_at(node: Node) -> Norm | None:
    """An RMSNorm that ends at this node with its weight."""
    norm = norm_at(node)
    for normalized, factor in operands(node, aten.mul.Tensor) if norm is None else ():
        inner = norm_at(before_casts(normalized))
        if inner is not None and inner.weight is None and (weight := as_weight(factor, node)):
            nodes = [*inner.inner, before_casts(normalized)]
            norm = inner._replace(weight=weight[0], weight_offset=weight[1], inner=nodes)
    fits = norm is not None and norm.op == "rms_norm" and norm.weight is not None and fits_eps(norm.eps)
    return norm if fits else None
