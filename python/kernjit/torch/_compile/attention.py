"""scaled_dot_product_attention."""

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import guard_scalar

from kernjit.torch._compile.fusion import Fusion
from kernjit.torch._compile.graph import Graph
from kernjit.torch._compile.limits import why_unfit
from kernjit.torch._compile.policy import Facts
from kernjit.torch._compile.values import (
    arguments,
    aten,
    calls,
    dtype,
    has_target,
    hint,
    same_shape,
    shape,
    value,
)
from kernjit.torch._compile.views import RESHAPES


def _before_repeat(node: Node) -> list[Node]:
    """The nodes that repeat each KV head for its queries, from the last on. The kernel does GQA itself."""
    if has_target(node, aten.repeat_interleave.self_int):
        return [node] if arguments(node)["dim"] in (1, -3) else []
    if not has_target(node, aten.reshape.default) or not has_target(node.args[0], aten.expand.default):
        return []
    nodes, source = [node, node.args[0]], node.args[0].args[0]
    while has_target(
        source, aten.unsqueeze.default, aten.slice.Tensor
    ):  # a written cache keeps its `:` slices
        nodes.append(source)
        source = source.args[0]
    sizes, (batch, _, keys, width) = shape(source), shape(node)
    spread, unsqueezes = (
        shape(node.args[0].args[0]),
        sum(has_target(one, aten.unsqueeze.default) for one in nodes),
    )
    if len(sizes) != 4 or unsqueezes != 1 or not same_shape(sizes, [batch, sizes[1], keys, width]):
        return []
    is_repeat = same_shape(spread, [batch, sizes[1], 1, keys, width]) and same_shape(
        shape(node.args[0]), [batch, sizes[1], shape(node.args[0])[2], keys, width]
    )
    return nodes if is_repeat else []


def _without_repeats(graph: Graph, attention: Node, k: Node, v: Node) -> list[Node] | None:
    chains = _before_repeat(k), _before_repeat(v)
    if not all(chains) or not same_shape(*(shape(chain[-1].args[0])[:3] for chain in chains)):
        return None
    epoch = attention.meta["epoch"]
    is_stale = any(
        one.meta["touches_written"] and one.meta["epoch"] != epoch for chain in chains for one in chain
    )
    return None if is_stale else [chain[-1].args[0] for chain in chains]


def _is_all_true(node: Node) -> bool:
    """transformers builds a mask that hides nothing as `arange(n) >= 0`, where it cannot look at values."""
    if calls(node, aten.new_ones.default, aten.ones.default):
        return dtype(node) == torch.bool
    if calls(node, aten.__and__.Tensor):
        return all(map(_is_all_true, node.args))
    if not calls(node, aten.ge.Scalar) or node.args[1] != 0:
        return False
    indices = node.args[0]
    while calls(indices, *RESHAPES):
        indices = indices.args[0]
    return calls(indices, aten.arange.default)


def _needed_mask(graph: Graph, mask: Node | None) -> Node | None:
    """Without the parts that hide nothing, so a padding mask stays one row for each sequence."""
    core = mask.args[0] if calls(mask, aten.expand.default) else mask
    if core is None or _is_all_true(core):
        return None
    needed = [one for one in core.args if not _is_all_true(one)] if calls(core, aten.__and__.Tensor) else []
    return graph.shared(aten.expand.default, needed[0], list(shape(mask))) if len(needed) == 1 else mask


def fuse_attention(graph: Graph) -> None:
    for node in graph.find(aten.scaled_dot_product_attention.default):
        if reason := why_unfit("attention", node):
            graph.leave(node, "attention", reason)
            continue
        given = arguments(node)
        q, k, v, mask = (given[name] for name in ("query", "key", "value", "attn_mask"))
        mask = _needed_mask(graph, mask)
        grouped = _without_repeats(graph, node, k, v)
        k, v = grouped or (k, v)
        q, k, v = (graph.cast(one, dtype(node)) for one in (q, k, v))
        fusion = Fusion(graph, "attention", node, q=q, k=k, v=v, mask=mask)
        fusion.call.steps = (
            ["gqa"] * bool(grouped) + ["mask"] * (mask is not None) + ["causal"] * given["is_causal"]
        )
        fusion.call.options = {"causal": given["is_causal"]}
        if given["scale"] is not None:
            fusion.call.options["scale"] = float(guard_scalar(value(given["scale"])))
        facts: Facts = {
            "bits": 8 * dtype(node).itemsize,
            "queries": hint(shape(q)[2]),
            "keys": hint(shape(k)[2]),
            "head_dim": hint(shape(q)[3]),
            "mask": "none" if mask is None else "bool" if dtype(mask) == torch.bool else "float",
        }
        fusion.commit("attention", facts)
