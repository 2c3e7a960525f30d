"""Hands a graph to Inductor."""

import functools
import hashlib
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._inductor.lowering import constrain_to_fake_tensors, make_fallback
from torch.fx import GraphModule, Node

import kernjit
from kernjit.torch._compile.ops import GATHER, OP_NAMES
from kernjit.torch._compile.options import Options


def _with_traced_strides(node: Node, *args: Any, **kwargs: Any) -> Any:
    """Inductor's own rule would compute a shared operand, such as a mask, again for each of its readers."""
    for source, operand in zip(node.args[-2], args[-2], strict=True):
        while len(source.users) == 1 and getattr(source.target, "is_view", False):
            source = source.args[0]
        if len(source.users) > 1:
            operand.realize()
    traced, _ = node.meta.get("eager_input_vals") or (
        torch.fx.map_arg(node.args, lambda one: one.meta["val"]),
        {},
    )
    return constrain_to_fake_tensors(args, kwargs, traced, {})


@functools.cache
def _register_ops() -> None:
    make_fallback(GATHER, warn=False)
    for op in OP_NAMES:
        make_fallback(op, layout_constraint=_with_traced_strides, warn=False)


def compile_rewritten(
    inductor: Any, module: GraphModule, original: GraphModule, inputs: Sequence[Any], options: Options
) -> Callable[..., Any]:
    """The cache's key has the rewritten graph, but not its constants' values. `original` has those."""
    _register_ops()
    source = (
        hashlib.sha256(original.code.encode()).hexdigest() if module.graph.find_nodes(op="get_attr") else ""
    )
    tag = f"{torch.compiler.config.cache_key_tag} kernjit {kernjit.__version__} {options} {source}"
    with torch.compiler.config.patch(cache_key_tag=tag):
        return inductor(module, list(inputs))
