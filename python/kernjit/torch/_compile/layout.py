"""Works out every tensor's strides anew, and copies an operand only where its kernel cannot read it.

Convolutions run channels-last. The ops between them keep their inputs' layout, so it spreads by itself.
"""

from torch.fx import Node

from kernjit.torch._compile.calls import CALLS, Call, call_at
from kernjit.torch._compile.conv import CONVS
from kernjit.torch._compile.graph import Graph, switches_mode
from kernjit.torch._compile.pins import pin, resolve_pin
from kernjit.torch._compile.values import (
    aten,
    equal,
    has_target,
    has_unit_stride,
    is_matrix,
    is_tensor,
    same_shape,
    shape,
    storage,
    value,
)
from kernjit.torch._compile.views import channels_last_order, dense_in_order

_CONV_OPS = ("conv2d", "conv3d")


def _dense(graph: Graph, node: Node) -> Node:
    return dense_in_order(graph, node, range(len(shape(node))))


def _channels_last(graph: Graph, node: Node) -> Node:
    return dense_in_order(graph, node, channels_last_order(len(shape(node))))


def _is_conv(node: Node) -> bool:
    return has_target(node, *CALLS) and node.meta["call"].op in _CONV_OPS


def _readable(graph: Graph, node: Node, call: Call, name: str) -> Node:
    operand = call.tensors[name]
    tensor = value(operand)
    is_broadcast = any(equal(stride, 0) for stride in tensor.stride())
    if name in call.epilogue_tensors():
        if is_broadcast or not same_shape(tensor.shape, value(node)[0].shape):
            return operand
        name = "residual"  # any strides would do, but a kernel reads these fastest
    if call.op in _CONV_OPS and name in ("x", "residual"):
        return _channels_last(graph, operand)
    if call.op == "group_norm" and name == "x":
        feeds_conv = any(_is_conv(user) for result in node.users for user in result.users)
        return (_channels_last if feeds_conv or has_unit_stride(tensor, 1) else _dense)(graph, operand)
    if name == "mask" or (call.op in _CONV_OPS and name == "weight"):
        return operand
    if call.op == "linear" or tensor.dim() > 4:
        fits = is_matrix(tensor) and not is_broadcast
    else:
        fits = has_unit_stride(tensor) and name not in ("cos", "sin")
    return operand if fits else _dense(graph, operand)


def _suit_library(graph: Graph, node: Node, has_convs: bool) -> None:
    """The ops that stay with PyTorch lost their `contiguous` calls too."""
    if has_target(node, aten.linear.default) and not is_matrix(value(node.args[0])):
        node.update_arg(0, _dense(graph, node.args[0]))
    elif has_target(node, *CONVS) and has_convs and len(shape(node)) == len(shape(node.args[1])):
        node.update_arg(0, _channels_last(graph, node.args[0]))
    elif has_target(node, aten.scaled_dot_product_attention.default):
        for place, operand in enumerate(node.args[:4]):
            if is_tensor(operand) and not has_unit_stride(value(operand)):
                node.update_arg(place, _dense(graph, operand))


def settle_layouts(graph: Graph) -> None:
    owned = {storage(node) for node in graph.placeholders}
    has_convs = any(map(_is_conv, graph.fx.nodes))
    for node in graph.find():
        if node.target is pin:
            node.replace_all_uses_with(resolve_pin(graph, node, owned))
            graph.erase(node)
        elif switches_mode(node):
            node.meta["val"] = graph.evaluate(node)
        elif has_target(node, *CALLS):
            call = call_at(node)
            call.tensors = {name: _readable(graph, node, call, name) for name in call.tensors}
            call.store(graph, node)
            node.meta["val"] = graph.evaluate(node)
        elif node.op == "call_function" and storage(node) is not None and not graph.is_written(node):
            _suit_library(graph, node, has_convs)
            node.meta["val"] = graph.evaluate(node)
    returned = set(map(storage, graph.fx.output_node().all_input_nodes))
    for node in graph.fx.nodes:  # the caller may write these, so `freeze` must not keep them
        node.meta["emitted"] = node.meta.get("emitted", False) and storage(node) not in returned
