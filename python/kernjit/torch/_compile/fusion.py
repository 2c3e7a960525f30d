"""Grows a call forwards from its op, one step at a time. The graph changes only when it is committed."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from kernjit.torch._compile.calls import Call, module_of, output
from kernjit.torch._compile.expression import activation_of, epilogue_after
from kernjit.torch._compile.graph import Graph
from kernjit.torch._compile.policy import Facts
from kernjit.torch._compile.values import (
    aten,
    dtype,
    is_float_cast,
    is_pointwise,
    is_tensor,
    merge_into_one,
    other_operand,
    same_shape,
    shape,
    sole_user,
    value,
)
from kernjit.torch._compile.views import (
    View,
    can_pull_back,
    pulled_back,
    pushed_through,
    view_of,
    viewed_back,
)

_MOST_ROW_AXES = 3  # along which an epilogue's tensors may broadcast


class Ahead(NamedTuple):
    """The call's result after the views and casts that follow it."""

    node: Node
    views: list[View]  # from the call's own output
    passed: list[Node]

    @property
    def user(self) -> Node | None:
        return sole_user(self.node)


def ends_in(node: Node | None, wanted: torch.dtype) -> bool:
    """Whether a value has this dtype, or is rounded to it after some more steps that only it feeds."""
    while node is not None and is_tensor(node) and dtype(node) != wanted:
        node = sole_user(node)
        if node is not None and not (is_pointwise(node) or view_of(node)):
            return False
    return node is not None and is_tensor(node)


def follow(node: Node, views: Sequence[View] = ()) -> Ahead:
    views, passed = list(views), []
    while (user := sole_user(node)) is not None and ((view := view_of(user)) or is_float_cast(user)):
        if view:
            views.append(view)
        passed.append(node := user)
    return Ahead(node, views, passed)


class Fusion:
    def __init__(self, graph: Graph, op: str, anchor: Node, **tensors: Node | None) -> None:
        self.graph, self.anchor = graph, anchor
        self.call = Call(op, module_of(anchor), {})
        self.call.add(**tensors)
        self.dtype, self.shape = dtype(anchor), shape(anchor)  # of the call's output
        self.tail = anchor  # the last node that the call computes
        self.views: list[View] = []
        self.nodes = [anchor]
        self._pulls: dict[str, list[View]] = {}

    def ahead(self) -> Ahead:
        return follow(self.tail, self.views)

    def absorb(self, ahead: Ahead, nodes: Sequence[Node], step: str | None, **tensors: Node) -> bool:
        """Takes `nodes`, of which the last is the new tail, if that is legal."""
        tail = nodes[-1]
        if not ends_in(tail, self.dtype) or not self.graph.may_fuse(
            [*self.nodes, *ahead.passed, *nodes], tail
        ):
            return False
        if not all(can_pull_back(operand, ahead.views) for operand in tensors.values()):
            return False
        self.nodes += [*ahead.passed, *nodes]
        self.tail, self.views = tail, ahead.views
        self.call.add(**tensors)
        self._pulls.update(dict.fromkeys(tensors, ahead.views))
        self.call.steps += [step] if step else []
        return True

    def take_activation(self) -> None:
        ahead = self.ahead()
        name = activation_of(ahead.user)
        if name and self.absorb(ahead, [ahead.user], name):
            self.call.options["activation"] = name

    def take_residual(self) -> bool:
        ahead = self.ahead()
        residual = other_operand(ahead.user, aten.add.Tensor, ahead.node)
        if residual is None or not same_shape(shape(residual), shape(ahead.node)):
            return False
        return dtype(residual) == self.dtype and self.absorb(
            ahead, [ahead.user], "residual", residual=residual
        )

    def take_expression(self) -> None:
        ahead = self.ahead()

        def can_read(operand: Node) -> bool:
            if not can_pull_back(operand, ahead.views):
                return False
            if len(self.shape) <= 1 + _MOST_ROW_AXES or same_shape(shape(operand), shape(ahead.node)):
                return True
            tensor = viewed_back(value(operand).expand(shape(ahead.node)), ahead.views)
            return tensor is not None and merge_into_one(tensor, range(tensor.dim() - 1))

        epilogue = epilogue_after(ahead.node, self.dtype, can_read)
        if epilogue is None:
            return
        facts: Facts = {
            "op": self.call.op,
            "on_conv": self.call.op == "conv2d",
            "tensors": len(epilogue.tensors),
        }
        tensors = {f"t{index}": operand for index, operand in enumerate(epilogue.tensors)}
        if not self.graph.why_not("expression", facts) and self.absorb(
            ahead, epilogue.nodes, "expression", **tensors
        ):
            self.call.epilogue = epilogue.text

    def commit(self, pattern: str, facts: Facts, *inputs: Any) -> Node | None:
        """Replaces the nodes, or notes why not. The call also computes `inputs`, which precede the op."""
        graph = self.graph
        reason = graph.why_not(pattern, facts, self.anchor)
        if reason is None and not graph.may_fuse([*inputs, *self.nodes], self.tail):
            reason = "the graph writes its result or an operand in place"
        if reason is not None:
            graph.leave(self.anchor, self.call.op, reason)
            graph.prune(*self.call.tensors.values())
            return None
        graph.at = self.tail
        for name, views in self._pulls.items():
            self.call.tensors[name] = pulled_back(graph, self.call.tensors[name], views)
        node = self.call.emit(graph)
        result = pushed_through(graph, output(graph, node), self.views)
        ahead = follow(self.tail)  # a cast back to the call's dtype must not find a cast away from it
        if dtype(self.tail) != self.dtype and dtype(ahead.node) == self.dtype and not ahead.views:
            self.tail = ahead.node
        graph.replace(self.tail, graph.cast(result, dtype(self.tail)))
        return node
