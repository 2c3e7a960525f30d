"""An ATen graph under rewriting, in which every node has a fake value.

The graph is not functional. What it writes in place is `written`: such nodes stay as they are, and a read of
one never moves across a write.
"""

import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node, Proxy
from torch.fx.node import map_aggregate, map_arg
from torch.fx.proxy import GraphAppendingTracer
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis

from kernjit.torch._compile.options import Options
from kernjit.torch._compile.policy import Facts, why_not_known_to_win
from kernjit.torch._compile.values import arguments, aten, dtype, is_tensor, same_shape, shape, storage, value

DROPOUTS = (aten.dropout.default, aten.feature_dropout.default, aten.alpha_dropout.default)


def written_by(node: Node) -> list[Node]:
    if not isinstance(node.target, torch._ops.OpOverload):
        return []
    given = arguments(node) if node.target._schema.is_mutable else {}
    found: list[Node] = []
    for declared in node.target._schema.arguments:
        if declared.alias_info is not None and declared.alias_info.is_write:
            map_arg(given[declared.name], found.append)
    if node.target in (aten.batch_norm.default, aten.instance_norm.default):  # their schemas do not say it
        given = arguments(node)
        if given.get("training", given.get("use_input_stats")):
            map_arg([given["running_mean"], given["running_var"]], found.append)
    return found


def switches_mode(node: Node) -> bool:
    return node.target in (torch.amp._enter_autocast, torch.amp._exit_autocast)


def _is_random(node: Node) -> bool:
    if node.target is aten.scaled_dot_product_attention.default:
        return arguments(node)["dropout_p"] != 0
    if node.target in DROPOUTS:
        return arguments(node)["train"] and arguments(node)["p"] != 0
    return torch.Tag.nondeterministic_seeded in node.target.tags


def is_pure(node: Node) -> bool:
    if node.op != "call_function" or storage(node) is None or written_by(node):
        return False
    if isinstance(node.target, torch._ops.OpOverload):
        return node.target.namespace in ("aten", "kernjit_graph") and not _is_random(node)
    return node.target is operator.getitem


class Graph:
    def __init__(self, module: GraphModule, weights: Iterable[Node], options: Options, target: str) -> None:
        self.module, self.fx, self.options, self.target = module, module.graph, options, target
        self.weights = set(weights)  # the placeholders of parameters and buffers
        self.placeholders = list(self.fx.find_nodes(op="placeholder"))
        self.at = self.fx.output_node()  # new nodes go before this one
        # The first node after the placeholders and the sizes that follow from them.
        self._body = next(node for node in self.fx.nodes if node.op != "placeholder")
        self._sizes = {
            value(node).node.expr: node for node in self.placeholders if isinstance(value(node), torch.SymInt)
        }
        self._shared: dict[Any, Node] = {}
        self._written: dict[int | None, Any] = {}
        self.survey()

    def survey(self) -> None:
        """Gives each node its `place`, and its `epoch`: how many writes and autocast switches precede it."""
        self._written, epoch = {}, 0
        for place, node in enumerate(self.fx.nodes):
            node.meta.update(place=place, epoch=epoch)
            written = written_by(node)
            # The value is kept, so that no later one gets its storage's address.
            self._written.update({storage(one): value(one) for one in written})
            epoch += bool(written) or switches_mode(node)
        for node in self.fx.nodes:
            self._classify(node)

    def _classify(self, node: Node) -> None:
        sources = node.all_input_nodes
        node.meta["touches_written"] = touches = any(map(self.is_written, (node, *sources)))
        follows = bool(sources) and all(one.meta["constant"] for one in sources) and is_pure(node)
        node.meta["constant"] = not touches and (node in self.weights or follows)

    def find(self, *targets: Any) -> Iterator[Node]:
        """In order, and without those that are erased meanwhile. New nodes go before the one just given."""
        for node in [node for node in self.fx.nodes if not targets or node.target in targets]:
            if not node._erased:
                self.at = node
                yield node

    def is_written(self, node: Node) -> bool:
        return storage(node) in self._written

    def may_fuse(self, nodes: Sequence[Node], place: Node) -> bool:
        """Whether one call at `place` can stand for these nodes."""
        return not any(
            self.is_written(node)
            or (node.meta["epoch"] != place.meta["epoch"] and any(map(self.is_written, node.all_input_nodes)))
            for node in nodes
        )

    def is_constant(self, node: Node | None) -> bool:
        """Under `freeze`, whether it follows from the weights alone. None stands for a missing bias."""
        return self.options.freeze and (node is None or node.meta["constant"])

    def is_frozen(self, node: Node) -> bool:
        """Whether `freeze` computes it ahead. It leaves alone what the model itself does with its weights."""
        return self.is_constant(node) and node.meta.get("emitted", False) and is_tensor(node)

    def why_not(self, pattern: str, facts: Facts, result: Node | None = None) -> str | None:
        """`result` is the node that a new call would compute."""
        if pattern in self.options.leave:
            return f"the option `leave` has {pattern}"
        if pattern in self.options.take:
            return None
        if result is not None and self.options.target is None and not value(result).is_cuda:
            return "it is not on the GPU"
        return why_not_known_to_win(self.target, pattern, facts)

    def leave(self, node: Node, op: str, reason: str) -> None:
        node.meta["left"] = op, reason

    def size(self, size: Any) -> Any:
        """An int, or the node that computes a dynamic size from the graph's inputs."""
        if not isinstance(size, torch.SymInt):
            return size
        expression = size.node.expr
        if expression.is_number:
            return int(expression)
        if expression not in self._sizes:
            tracer = GraphAppendingTracer(self.fx)
            symbols = {symbol: Proxy(self._sizes[symbol], tracer) for symbol in expression.free_symbols}
            with self.fx.inserting_before(self._body):
                node = sympy_interp(PythonReferenceAnalysis, symbols, expression).node
            for made in self.fx.nodes:
                if made is self._body:
                    break
                if "val" not in made.meta:
                    made.meta.update(place=0, epoch=0, val=self.evaluate(made))
                    self._classify(made)
            self._sizes[expression] = node
        return self._sizes[expression]

    def evaluate(self, node: Node) -> Any:
        return node.target(*map_arg(node.args, value), **map_arg(node.kwargs, value))

    def emit(self, target: Any, *args: Any, **kwargs: Any) -> Node:
        args = map_aggregate(args, self.size)
        with self.fx.inserting_before(self.at):
            node = self.fx.call_function(target, args, kwargs)
        if self.at is self._body:
            self._body = node
        node.meta.update({key: self.at.meta[key] for key in ("place", "epoch")}, emitted=True)
        node.meta["val"] = self.evaluate(node)
        self._classify(node)
        return node

    def shared(self, target: Any, source: Node, *args: Any, **kwargs: Any) -> Node:
        """`emit` of a function of one tensor, once for all who ask and as early as it can be."""
        if self.is_written(source):
            return self.emit(target, source, *args, **kwargs)
        key = target, source, repr(args), repr(kwargs)
        if key not in self._shared or self._shared[key]._erased:
            at, self.at = self.at, self._body if source.op == "placeholder" else source.next
            self._shared[key] = self.emit(target, source, *args, **kwargs)
            self.at = at
        return self._shared[key]

    def reshape(self, node: Node, sizes: Sequence[Any]) -> Node:
        return (
            node if same_shape(shape(node), sizes) else self.shared(aten.reshape.default, node, list(sizes))
        )

    def permute(self, node: Node, order: Sequence[int]) -> Node:
        if list(order) == sorted(order):
            return node
        return self.shared(aten.permute.default, node, list(order))

    def cast(self, node: Node, wanted: torch.dtype) -> Node:
        return node if dtype(node) == wanted else self.shared(aten.to.dtype, node, wanted)

    def replace(self, old: Node, new: Node) -> None:
        old.replace_all_uses_with(new)
        self.prune(old)

    def prune(self, *nodes: Node) -> None:
        """Erases those that nothing uses, and then what only they used."""
        pending = list(nodes)
        while pending:
            node = pending.pop()
            if not node._erased and not node.users and is_pure(node):
                pending += node.all_input_nodes
                self.erase(node)

    def erase(self, node: Node) -> None:
        if node is self._body:
            self._body = node.next
        if node is self.at:
            self.at = node.next
        self.fx.erase_node(node)
