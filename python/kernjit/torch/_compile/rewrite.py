"""The passes, in their order."""

import torch
from torch.fx import Node

from kernjit.torch._compile.attention import fuse_attention
from kernjit.torch._compile.batch_norm import rewrite_batch_norms
from kernjit.torch._compile.cache_write import fuse_cache_writes
from kernjit.torch._compile.calls import CALLS, call_at, module_of
from kernjit.torch._compile.concat import write_concats_in_place
from kernjit.torch._compile.conv import convs_to_linear_layers, fuse_convs, respell_convs
from kernjit.torch._compile.graph import Graph
from kernjit.torch._compile.group_norm import fuse_group_norms
from kernjit.torch._compile.layout import settle_layouts
from kernjit.torch._compile.linear import (
    fuse_input_norms,
    fuse_linear_layers,
    reorder_late_gates,
    respell_products,
)
from kernjit.torch._compile.merge import merge_linear_layers
from kernjit.torch._compile.norm_forms import respell_normalize
from kernjit.torch._compile.norms import fuse_norms
from kernjit.torch._compile.report import CompileReport, Left, Taken
from kernjit.torch._compile.rope import fuse_rope
from kernjit.torch._compile.tidy import tidy
from kernjit.torch._compile.values import is_view


def _allow_dependent_launches(graph: Graph) -> None:
    """With PDL `linear` reads its weight early, so the kernel just before it must not have written that."""
    follows_call: set[Node] = set()
    for node in graph.find():
        is_later = any(source in follows_call for source in node.all_input_nodes)
        if is_later or node.target in CALLS:
            follows_call.add(node)
        if node.target not in CALLS or graph.why_not("dependent_launch", {"op": (call := call_at(node)).op}):
            continue
        if call.op == "linear":
            weight = call.tensors["weight"]
            while is_view(weight):
                weight = weight.args[0]
            is_input = weight.op == "placeholder" or graph.is_frozen(weight)
            if not (is_later and is_input) or graph.is_written(weight):
                continue
        call.options["dependent_launch"] = True
        call.store(graph, node)


# An op that can absorb a step comes before the op that would otherwise take it.
_PASSES = (
    tidy,
    respell_products,
    respell_convs,
    respell_normalize,
    rewrite_batch_norms,
    convs_to_linear_layers,
    merge_linear_layers,
    reorder_late_gates,
    fuse_rope,
    fuse_attention,
    fuse_convs,
    fuse_linear_layers,
    fuse_group_norms,
    fuse_norms,
    fuse_input_norms,
    settle_layouts,
    _allow_dependent_launches,
    fuse_cache_writes,
    write_concats_in_place,
)


def rewrite(graph: Graph) -> CompileReport:
    with torch.no_grad():
        for step in _PASSES:
            step(graph)
    graph.fx.lint()
    calls = [node.meta["call"] for node in graph.fx.nodes if node.target in CALLS]
    return CompileReport(
        tuple(Taken(call.module, call.op, tuple(call.steps)) for call in calls),
        tuple(Left(module_of(node), *node.meta["left"]) for node in graph.fx.nodes if "left" in node.meta),
    )
