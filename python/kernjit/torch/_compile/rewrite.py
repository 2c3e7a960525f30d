"""The passes, in their order."""

import torch

from kernjit.torch._compile.attention import fuse_attention
from kernjit.torch._compile.batch_norm import fold_batch_norms
from kernjit.torch._compile.cache_write import fuse_cache_writes
from kernjit.torch._compile.calls import CALLS, module_of
from kernjit.torch._compile.concat import write_concats_in_place
from kernjit.torch._compile.conv import convs_to_linear_layers, fuse_convs, respell_convs
from kernjit.torch._compile.dependent_launch import allow_dependent_launches
from kernjit.torch._compile.graph import Graph
from kernjit.torch._compile.group_norm import fuse_group_norms
from kernjit.torch._compile.layout import settle_layouts
from kernjit.torch._compile.linear import (
    fuse_input_norms,
    fuse_linear_layers,
    respell_products,
)
from kernjit.torch._compile.merge import merge_linear_layers
from kernjit.torch._compile.norm_forms import respell_normalize
from kernjit.torch._compile.norms import fuse_norms, fuse_norms_of_residuals
from kernjit.torch._compile.report import CompileReport, Left, Taken
from kernjit.torch._compile.residual_stream import widen_residual_streams
from kernjit.torch._compile.rope import fuse_rope
from kernjit.torch._compile.tidy import tidy

# An op that can absorb a step comes before the op that would otherwise take it.
_PASSES = (
    tidy,
    respell_products,
    respell_convs,
    respell_normalize,
    fold_batch_norms,
    convs_to_linear_layers,
    merge_linear_layers,
    fuse_rope,
    fuse_attention,
    fuse_convs,
    fuse_norms_of_residuals,
    fuse_linear_layers,
    fuse_group_norms,
    fuse_norms,
    fuse_input_norms,
    widen_residual_streams,
    settle_layouts,
    allow_dependent_launches,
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
