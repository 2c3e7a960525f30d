"""RMSNorm and LayerNorm, with the add before them and the modulation or activation after them."""

from collections.abc import Iterator

from torch.fx import Node

from kernjit.torch._compile.calls import output
from kernjit.torch._compile.fusion import Fusion, ends_in
from kernjit.torch._compile.graph import Graph
from kernjit.torch._compile.limits import fits_eps, why_unfit
from kernjit.torch._compile.norm_forms import NORM_ENDS, Norm, as_weight, norm_at, plus_one
from kernjit.torch._compile.policy import Facts
from kernjit.torch._compile.values import (
    aten,
    calls,
    dtype,
    fits_beside,
    hint,
    is_float_cast,
    is_pointwise,
    is_tensor,
    operands,
    other_operand,
    same_shape,
    shape,
    sole_user,
    value,
)
from kernjit.torch._compile.views import view_of


def _take_weight(fusion: Fusion) -> None:
    ahead = fusion.ahead()
    factor = other_operand(ahead.user, aten.mul.Tensor, ahead.node)
    found = None if factor is None or ahead.views else as_weight(factor, ahead.node)
    if (
        found
        and not fusion.graph.is_written(found[0])
        and fusion.absorb(ahead, [ahead.user], None, weight=found[0])
    ):
        fusion.call.options.update({"weight_offset": found[1]} if found[1] else {})


def _take_modulation(fusion: Fusion) -> None:
    """adaLN: y * (1 + scale) + shift."""
    ahead = fusion.ahead()
    scale = plus_one(other_operand(ahead.user, aten.mul.Tensor, ahead.node))
    shifted = sole_user(ahead.user) if scale is not None and not ahead.views else None
    shift = other_operand(shifted, aten.add.Tensor, ahead.user)
    if (
        shift is None
        or len(fusion.shape) > 4
        or fusion.graph.is_written(scale)
        or dtype(scale) != dtype(shift)
    ):
        return
    if all(same_shape(shape(one)[-1:], fusion.shape[-1:]) for one in (scale, shift)):
        fusion.absorb(ahead, [ahead.user, shifted], "modulation", scale=scale, shift=shift)


def _take_add(fusion: Fusion, norm: Norm) -> Node | None:
    """Returns the sum, which the call then writes too if the graph needs it later."""
    total = fusion.call.tensors["x"]
    terms = operands(total, aten.add.Tensor)
    if not terms or not all(
        fits_beside(term, total) and same_shape(shape(term), shape(total)) and dtype(term) == dtype(total)
        for term in terms[0]
    ):
        return None
    others = [user for user in total.users if user not in (*norm.inner, *fusion.nodes)]
    if any(user.meta["place"] <= fusion.tail.meta["place"] for user in others):
        return None
    if total in list(fusion.call.tensors.values())[1:] or not fusion.graph.may_fuse([total], fusion.tail):
        return None
    fusion.call.add(x=terms[0][0], residual=terms[0][1])
    fusion.call.outputs += ["residual_out"] if others else []
    fusion.call.steps.insert(0, "add")
    return total


def _inductor_fuses(node: Node) -> bool:
    return is_pointwise(node) or calls(node, aten.embedding.default, aten.cat.default, aten.pad.default)


def _splits_kernel(fusion: Fusion) -> bool:
    x = fusion.call.tensors["x"]
    while view_of(x):
        x = x.args[0]
    users = fusion.ahead().node.users
    return (is_pointwise(x) and sole_user(x) is not None) or all(map(_inductor_fuses, users))


def _grown(graph: Graph, node: Node, norm: Norm) -> tuple[Fusion, Node | None]:
    """With the sum that it took, if any."""
    # A norm writes the dtype that it reads.
    x = norm.x if ends_in(node, dtype(norm.x)) else graph.cast(norm.x, dtype(node))
    fusion = Fusion(graph, norm.op, node, x=x, weight=norm.weight, bias=norm.bias)
    fusion.dtype, fusion.call.options = dtype(x), {"eps": norm.eps}
    if norm.weight is None and norm.bias is None:
        _take_weight(fusion)
    _take_modulation(fusion)
    fusion.take_expression()
    return fusion, _take_add(fusion, norm)


def _rows(norm: Norm) -> int:
    return hint(value(norm.x).numel()) // hint(shape(norm.x)[-1])


def _commit(fusion: Fusion, norm: Norm, total: Node | None) -> None:
    cols = int(shape(norm.x)[-1])
    facts: Facts = {"cols": cols, "rows": _rows(norm), "splits_kernel": _splits_kernel(fusion)}
    call = fusion.commit("norm", facts, *norm.inner)
    if call is not None and total is not None and not total._erased:
        fusion.graph.replace(total, output(fusion.graph, call, "residual_out"))


def _norms(graph: Graph) -> Iterator[tuple[Node, Norm]]:
    """Those that a kernel can compute."""
    graph.survey()
    for node in graph.find(*NORM_ENDS):
        norm = norm_at(node)
        if norm is None:
            if node.target is not aten.mul.Tensor:
                graph.leave(node, node.target.__name__.partition(".")[0], "it is over more than one axis")
        elif reason := why_unfit("norm", node) if fits_eps(norm.eps) else "its eps is negative or not finite":
            graph.leave(node, norm.op, reason)
        else:
            yield node, norm


def _ends_linear_layer(node: Node) -> bool:
    while is_tensor(node) and sole_user(node) and (view_of(node) or is_float_cast(node)):
        node = node.args[0]
    return calls(node, aten.linear.default) and sole_user(node) is not None


def fuse_norms_of_residuals(graph: Graph) -> None:
    """Ahead of the linear layers, whose epilogue would round the sum. A norm reads it in f32."""
    for node, norm in _norms(graph):
        if not any(_ends_linear_layer(term) for term, _ in operands(norm.x, aten.add.Tensor)):
            continue
        if not graph.why_not("residual_before_norm", {"tokens": _rows(norm)}):
            continue
        fusion, total = _grown(graph, node, norm)
        if total is None:
            graph.prune(*fusion.call.tensors.values())
        else:
            _commit(fusion, norm, total)


def fuse_norms(graph: Graph) -> None:
    for node, norm in _norms(graph):
        fusion, total = _grown(graph, node, norm)
        _commit(fusion, norm, total)
