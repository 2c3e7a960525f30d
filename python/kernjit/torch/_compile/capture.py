"""From Dynamo's graph to one of ATen ops, and back to one that Inductor takes as Dynamo's.

The trace is pre-dispatch, so `linear`, `layer_norm` and SDPA are still whole, and alike on every device.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx import GraphModule, Interpreter, Node
from torch.fx.experimental.proxy_tensor import make_fx

from kernjit.torch._compile.values import hint


def _example(node: Node) -> Any:
    return node.meta.get("example_value")


def examples_of(module: GraphModule) -> list[Any]:
    return [_example(node) for node in module.graph.find_nodes(op="placeholder")]


def why_not_rewritable(module: GraphModule, inputs: Sequence[Any]) -> str | None:
    for node in module.graph.nodes:
        if node.op != "placeholder" and getattr(_example(node), "grad_fn", None) is not None:
            return "it records gradients; call the model under torch.no_grad() or torch.inference_mode()"
    for node in module.graph.nodes:
        if isinstance(node.target, torch._ops.HigherOrderOperator):
            return f"it has the higher-order op {node.target.name()}"
        if node.meta.get("unbacked_bindings"):
            return "it has a size or a number that depends on a tensor's values"
    if any(node.op in ("get_attr", "call_module") for node in module.graph.nodes):
        return "it holds tensors of its own, as under Inductor's `freezing`; use the option `freeze` instead"
    for example, given in zip(examples_of(module), inputs, strict=True):
        if isinstance(example, torch.SymInt):
            if example.node.hint is None:
                return "it has an unbacked size"
        elif type(example) is not FakeTensor or example.layout != torch.strided:
            return f"an input is a {type(given).__name__}, and no plain tensor"
        elif _geometry(example) != _geometry(given):
            return "it changes an input's shape or strides in place"
    return None


def _geometry(tensor: Tensor) -> list[int]:
    return [hint(number) for number in (*tensor.shape, *tensor.stride())]


def traced(module: GraphModule) -> GraphModule:
    """Under the fake mode of the module's examples."""
    with torch.fx.traceback.preserve_node_meta():
        result = make_fx(Interpreter(module).run, pre_dispatch=True)(*examples_of(module))
    for old, new in zip(*(one.graph.find_nodes(op="placeholder") for one in (module, result)), strict=True):
        new.meta["dynamo"] = old
    return result


def is_weight(placeholder: Node) -> bool:
    original = placeholder.meta["dynamo"]
    source = getattr(original, "_dynamo_source", None)
    is_buffer = source is not None and source.name.rpartition("[")[0].endswith("._buffers")
    return is_buffer or isinstance(_example(original), torch.nn.Parameter)


def is_module_attribute(placeholder: Node) -> bool:
    source = getattr(placeholder.meta["dynamo"], "_dynamo_source", None)
    return source is not None and source.guard_source.is_unspecialized_nn_module()


def dress_as_dynamos(module: GraphModule, original: GraphModule) -> None:
    """AOTAutograd reads from these which inputs are static for CUDA graphs, and how to guard on aliasing."""
    module.meta.update(original.meta)
    for name in ("_param_name_to_source", "_backend_id"):
        if hasattr(original, name):
            setattr(module, name, getattr(original, name))
    for node in module.graph.nodes:
        old = node.meta.get("dynamo")
        node.meta = {key: node.meta[key] for key in ("stack_trace", "nn_module_stack") if key in node.meta}
        if node.op == "placeholder":
            node._dynamo_source = getattr(old, "_dynamo_source", None)
            # A placeholder that Dynamo does not know is a frozen weight.
            node.meta.update(old.meta if old else {"tensor_dict": {"_dynamo_static_input_type": "unguarded"}})
