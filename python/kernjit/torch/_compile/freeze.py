"""Under `freeze`, what the rewrite computes from weights alone runs once, outside the graph.

The results are inputs, not constants: the graph stays cacheable, and Dynamo may reuse it for another module
of the same class.
"""

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import is_fake
from torch.fx import GraphModule, Node

import kernjit
from kernjit.torch._arguments import CHANNELS_LAST
from kernjit.torch._compile.calls import Call, call_at
from kernjit.torch._compile.graph import Graph
from kernjit.torch._compile.ops import MAKING
from kernjit.torch._compile.values import hint, is_view, value
from kernjit.torch._compile.weight_watch import WeightWatch

_PREPARING = ("stride", "padding", "dilation", "groups", "upsample", "tf32")


class _Preparer:
    """Packs one convolution's weight, always in the form that it chose first."""

    def __init__(self, call: Call) -> None:
        x = value(call.tensors["x"])
        self.prepare = getattr(kernjit, f"prepare_{call.op}")
        self.options = {name: call.options[name] for name in _PREPARING if name in call.options}
        self.sizes = [hint(size) for size in x.shape]
        self.description: Any = None

    def __call__(self, weight: Tensor) -> Tensor:
        layout = CHANNELS_LAST[len(self.sizes)]
        like = torch.empty(self.sizes, dtype=weight.dtype, device=weight.device, memory_format=layout)
        form = self.description and self.description[0]
        prepared = self.prepare(weight, like=like, form=form, **self.options)
        self.description = prepared.form, prepared.dtype, list(prepared.shape)
        return prepared.buffer


@dataclass
class _Frozen:
    watch: WeightWatch
    references: list[Any]  # weak ones, which drop this when a weight dies
    stamp: object = None
    results: list[Tensor] = field(default_factory=list)


class FrozenWeights:
    """The extra inputs of a frozen graph, for each set of weights that it is called with."""

    def __init__(
        self,
        recipe: GraphModule,
        places: list[int],
        running_means: list[int],
        finishers: list[Callable[[Tensor], Tensor]],
    ) -> None:
        """`places` are those of the recipe's inputs among the graph's, and `running_means` some of them."""
        self._recipe, self._places, self._finishers = recipe, places, finishers
        self._running_means = running_means
        self._known: dict[tuple[int, ...], _Frozen] = {}

    def __call__(self, inputs: Sequence[Any]) -> list[Tensor]:
        weights = [inputs[place] for place in self._places]
        key = tuple(map(id, weights))
        if key not in self._known:
            watch = WeightWatch(weights, [inputs[place] for place in self._running_means])
            references = [weakref.ref(one, lambda _: self._known.pop(key, None)) for one in weights]
            self._known[key] = _Frozen(watch, references)
        known = self._known[key]
        if (stamp := known.watch.stamp(weights)) != known.stamp:
            known.results, known.stamp = self._computed(weights), stamp
        return known.results

    def _computed(self, weights: list[Tensor]) -> list[Tensor]:
        with torch.no_grad(), torch._C._DisableAutocast():
            results = zip(self._finishers, self._recipe(*weights), strict=True)
            return [finish(result) for finish, result in results]


def _recipe(graph: Graph, results: list[Node]) -> tuple[GraphModule, list[int]]:
    needed, pending = set(results), list(results)
    while pending:
        sources = [source for source in pending.pop().all_input_nodes if source not in needed]
        needed.update(sources)
        pending += sources
    recipe = torch.fx.Graph()
    copies: dict[Node, Node] = {}
    for node in graph.fx.nodes:
        if node in needed:
            copies[node] = recipe.node_copy(node, copies.__getitem__)
            copies[node].meta = {}
    recipe.output([copies[node] for node in results])
    return GraphModule({}, recipe), [place for place, node in enumerate(graph.placeholders) if node in needed]


def _finisher(node: Node) -> Callable[[Tensor], Tensor]:
    wanted = value(node).dtype  # it differs if the graph computed this under autocast
    return lambda tensor: tensor.to(wanted)


def freeze_weights(graph: Graph, inputs: Sequence[Any]) -> FrozenWeights | None:
    """Appends a placeholder for each result."""
    if any(map(is_fake, inputs)):
        return None
    convs = [
        node
        for node in graph.find(MAKING["conv2d"], MAKING["conv3d"])
        if not call_at(node).prepared and graph.is_constant(call_at(node).tensors["weight"])
    ]
    computed = set(filter(graph.is_frozen, graph.fx.nodes))

    def is_read(node: Node) -> bool:
        """By the graph that remains. A view of it stays there, and costs nothing."""
        return any(
            is_read(user) if user in computed and is_view(user) else user not in computed
            for user in node.users
            if not (user in convs and call_at(user).tensors["weight"] is node)
        )

    plain = [node for node in graph.fx.nodes if node in computed and not is_view(node) and is_read(node)]
    if not plain and not convs:
        return None
    preparers = [_Preparer(call_at(node)) for node in convs]
    results = [*plain, *(call_at(node).tensors["weight"] for node in convs)]
    recipe, places = _recipe(graph, results)
    running_means = [place for place in places if "is_running_mean" in graph.placeholders[place].meta]
    frozen = FrozenWeights(recipe, places, running_means, [*map(_finisher, plain), *preparers])
    fake_mode = torch._guards.TracingContext.get().fake_mode
    last, added = graph.placeholders[-1], []
    for index, example in enumerate(frozen(inputs)):
        with graph.fx.inserting_after(last):
            added.append(last := graph.fx.placeholder(f"frozen_{index}"))
        last.meta["val"] = fake_mode.from_tensor(example, static_shapes=True)
    for node, preparer, buffer in zip(convs, preparers, added[len(plain) :], strict=True):
        call = call_at(node)
        call.prepared, call.tensors["weight"] = preparer.description, buffer
        call.store(graph, node)
    for node, placeholder in zip(plain, added, strict=False):
        graph.replace(node, placeholder)
    return frozen
