"""A call of kernjit as a node of the graph, and as a record that later steps can add to."""

import operator
from dataclasses import dataclass, field
from typing import Any

from torch.fx import Node

from kernjit.torch._compile.graph import Graph
from kernjit.torch._compile.ops import DTYPE_NAMES, MAKING, OP_NAMES, WRITING, Spec, parsed
from kernjit.torch._compile.values import dtype, has_target

CALLS = tuple(OP_NAMES)


@dataclass
class Call:
    op: str
    module: str  # for the report, as `steps` is
    tensors: dict[str, Node]
    options: dict[str, Any] = field(default_factory=dict)
    steps: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=lambda: ["out"])
    into: dict[str, Node] = field(default_factory=dict)  # memory for all the outputs, or for none
    epilogue: str = ""  # its tensors are t0, t1 and so on
    prepared: tuple[str, str, list[int]] | None = None
    slices: int = 0

    def add(self, **tensors: Node | None) -> None:
        self.tensors.update({name: node for name, node in tensors.items() if node is not None})

    def epilogue_tensors(self) -> list[str]:
        return [name for name in self.tensors if name[0] == "t" and name[1:].isdigit()]

    def _arguments(self) -> tuple[Any, ...]:
        declared = [f"{DTYPE_NAMES[dtype(self.tensors[name])]} {name}" for name in self.epilogue_tensors()]
        epilogue = (self.epilogue, declared) if self.epilogue else None
        spec = Spec(list(self.tensors), self.outputs, self.options, epilogue, self.prepared, self.slices)
        written = [[self.into[name] for name in self.outputs]] if self.into else []
        return *written, list(self.tensors.values()), spec.text()

    def emit(self, graph: Graph) -> Node:
        node = graph.emit((WRITING if self.into else MAKING)[self.op], *self._arguments())
        node.meta["call"] = self
        return node

    def store(self, graph: Graph, node: Node) -> None:
        """Puts this record's changes into the node that it came from."""
        before = node.all_input_nodes
        node.args = self._arguments()
        graph.prune(*before)


def call_at(node: Node) -> Call:
    """With the operands that the node has now, since they may have been replaced."""
    call: Call = node.meta["call"]
    *written, tensors, text = node.args
    call.tensors = dict(zip(parsed(text).inputs, tensors, strict=True))
    call.into = dict(zip(call.outputs, written[0], strict=True)) if written else {}
    return call


def output(graph: Graph, node: Node, name: str = "out") -> Node:
    return graph.shared(operator.getitem, node, node.meta["call"].outputs.index(name))


def producer(node: Any) -> tuple[Node, str] | None:
    """The call that this node is an output of, and that output's name."""
    if not has_target(node, operator.getitem) or not has_target(node.args[0], *CALLS):
        return None
    return node.args[0], node.args[0].meta["call"].outputs[node.args[1]]


def module_of(node: Node) -> str:
    """As in `named_modules`, where Dynamo's source for it allows that."""
    path = next(reversed((node.meta.get("nn_module_stack") or {"": ("",)}).values()))[0]
    for noise in ("._modules['", "['", "["):
        path = path.replace(noise, ".")
    return path.replace("']", "").replace("]", "").removeprefix("L.").removeprefix("G.").removeprefix("self.")
