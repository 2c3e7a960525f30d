"""Keeps a tensor's strides, and its own memory, wherever those can be observed.

Everywhere else the rewrite may change a layout, drop a copy or share a value. A pin goes on the tensor that
owns the memory, so the views of it stay what they were.
"""

import operator
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from kernjit.torch._compile.graph import Graph
from kernjit.torch._compile.values import (
    aten,
    has_strides,
    hint,
    is_tensor,
    is_view,
    same_shape,
    storage,
    value,
)
from kernjit.torch._compile.views import dense_in_order

_SEE_STRIDES = ("as_strided", "view_as_complex", "sym_stride", "sym_storage_offset", "is_contiguous", "_")


def pin(tensor: Tensor) -> Tensor:
    """Marks the place until `resolve_pin` takes it out."""
    return tensor


def _sees_strides(node: Node) -> bool:
    if not isinstance(node.target, torch._ops.OpOverload):
        return node.op == "output"
    name = node.target.__name__
    if name.startswith(("__", "_upsample", "_unsafe_view", "_assert")):
        return False
    return node.target.namespace != "aten" or node.target is aten.view.dtype or name.startswith(_SEE_STRIDES)


def pin_layouts(graph: Graph) -> None:
    pins: dict[Node, Node] = {}
    for node in list(graph.fx.nodes):
        # A `reshape` or `contiguous` that made written memory must still copy.
        makes_written = graph.is_written(node) and not is_view(node)
        for source in node.all_input_nodes if makes_written or _sees_strides(node) else ():
            user = node
            while is_view(source) and not source.meta.get("is_root") and source.target is not pin:
                user, source = source, source.args[0]
            if source.op != "call_function" or source.target is pin or graph.is_written(source):
                continue
            if is_tensor(source):
                if source not in pins:
                    graph.at = user  # no earlier, since a fusion may move the source up to its first user
                    pins[source] = graph.emit(pin, source)
                    pins[source].meta["pinned"] = value(source)
                elif user.meta["place"] < pins[source].meta["place"]:
                    user.prepend(pins[source])
                    pins[source].meta["place"] = user.meta["place"]
                user.replace_input_with(source, pins[source])


def resolve_pin(graph: Graph, node: Node, owned: set[Any]) -> Node:
    """`owned` has the storages of the inputs and of the pins so far."""
    source, traced = node.args[0], node.meta["pinned"]
    if not has_strides(value(source), traced.stride()) or storage(source) in owned or _is_part(source):
        order = sorted(range(traced.dim()), key=lambda axis: -hint(traced.stride(axis)))
        source = dense_in_order(graph, source, order, always_copy=True)
    if traced.dim() >= 4 and not same_shape(value(source).stride(), traced.stride()):
        # PyTorch tells channels-last by the strides of axes of size 1 too.
        source = graph.emit(aten.as_strided.default, source, list(traced.shape), list(traced.stride()))
    owned.add(storage(source))
    return source


def _is_part(node: Node) -> bool:
    while is_view(node) and node.target is not operator.getitem:
        if node.target in (aten.slice.Tensor, aten.select.int):
            return True
        node = node.args[0]
    return False
