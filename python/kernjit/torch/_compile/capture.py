"""From Dynamo's graph to one of ATen ops, and back to one that Inductor takes as Dynamo's.

The trace is pre-dispatch, so `linear`, `layer_norm` and SDPA are still whole, and alike on every device.
"""

import contextlib
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx import GraphModule, Interpreter, Node
from torch.fx.experimental.proxy_tensor import make_fx

from kernjit.torch._compile.values import hint

_SET_GRAD_MODE = torch._C._set_grad_enabled
_HARMLESS = (
    _SET_GRAD_MODE,
    torch.autograd.grad_mode._enter_inference_mode,
    torch.autograd.grad_mode._exit_inference_mode,
    torch.amp._enter_autocast,
    torch.amp._exit_autocast,
    torch._C._log_api_usage_once,
    torch.ops.aten._assert_scalar.default,
    operator.setitem,
)


def _example(node: Node) -> Any:
    return node.meta.get("example_value")


def examples_of(module: GraphModule) -> list[Any]:
    return [_example(node) for node in module.graph.find_nodes(op="placeholder")]


def _changes_state(node: Node) -> bool:
    """In a way that a trace would lose or a fusion ignore: streams, vmap, the choice of SDPA's kernel."""
    if getattr(node.target, "namespace", None) == "streams" or "stream" in node.meta.get("custom", ()):
        return True
    if "functorch" in (getattr(node.target, "__module__", None) or ""):
        return True
    return node.op == "call_function" and "example_value" not in node.meta and node.target not in _HARMLESS


def why_not_rewritable(module: GraphModule, inputs: Sequence[Any]) -> str | None:
    for node in module.graph.nodes:
        if node.op != "placeholder" and getattr(_example(node), "grad_fn", None) is not None:
            return "it records gradients; call the model under torch.no_grad() or torch.inference_mode()"
    for node in module.graph.nodes:
        if isinstance(node.target, torch._ops.HigherOrderOperator):
            return f"it has the higher-order op {node.target.name()}"
        if _changes_state(node):
            return f"it uses {getattr(node.target, '__name__', node.target)}"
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


class _Replay(Interpreter):
    """A pre-dispatch trace records autocast's regions but does not enter them, which gives wrong dtypes."""

    def __init__(self, module: GraphModule, regions: contextlib.ExitStack) -> None:
        super().__init__(module)
        self._regions = regions
        self._open: dict[Node, contextlib.ExitStack] = {}

    def run_node(self, node: Node) -> Any:
        result = super().run_node(node)
        with torch._C.DisableTorchFunction():
            if node.target is torch.amp._enter_autocast:
                self._open[node] = self._regions.enter_context(contextlib.ExitStack())
                self._open[node].enter_context(torch.autocast(*node.args))
            elif node.target is torch.amp._exit_autocast:
                self._open[node.args[0]].close()
            elif isinstance(result, Tensor) and result.dtype != getattr(
                _example(node), "dtype", result.dtype
            ):
                raise RuntimeError(f"{node.name} is {result.dtype}, and {_example(node).dtype} for Dynamo")
        return result


def traced(module: GraphModule) -> GraphModule:
    """Under the fake mode of the module's examples."""
    with torch.fx.traceback.preserve_node_meta(), torch.no_grad(), contextlib.ExitStack() as regions:
        result = make_fx(_Replay(module, regions).run, pre_dispatch=True)(*examples_of(module))
    for old, new in zip(*(one.graph.find_nodes(op="placeholder") for one in (module, result)), strict=True):
        new.meta["dynamo"] = old
    for switch in result.graph.find_nodes(op="call_function", target=_SET_GRAD_MODE):
        result.graph.erase_node(switch)
    return result


def run_without_grad(module: GraphModule, original: GraphModule) -> None:
    """No op of the original records a gradient, so one pair of switches can stand for all of its own."""
    switches = original.graph.find_nodes(op="call_function", target=_SET_GRAD_MODE)
    at_end = switches[-1].args[0] if switches else torch.is_grad_enabled()
    if torch.is_grad_enabled():
        with module.graph.inserting_after(module.graph.find_nodes(op="placeholder")[-1]):
            module.graph.call_function(_SET_GRAD_MODE, (False,))
    if at_end:
        with module.graph.inserting_before(module.graph.output_node()):
            module.graph.call_function(_SET_GRAD_MODE, (True,))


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
    for name in list(module._buffers):  # the trace's constants, which AOTAutograd would take for the model's
        vars(module)[name] = module._buffers.pop(name)
    for node in module.graph.nodes:
        old = node.meta.get("dynamo")
        node.meta = {key: node.meta[key] for key in ("stack_trace", "nn_module_stack") if key in node.meta}
        if node.op == "placeholder":
            node._dynamo_source = getattr(old, "_dynamo_source", None)
            # A placeholder that Dynamo does not know is a frozen weight.
            node.meta.update(old.meta if old else {"tensor_dict": {"_dynamo_static_input_type": "unguarded"}})
