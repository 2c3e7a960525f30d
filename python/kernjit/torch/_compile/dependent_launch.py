"""PDL between the calls. With it `linear` reads its weight early, so that must have been written by then."""

from torch.fx import Node

from kernjit.torch._compile.calls import CALLS, call_at
from kernjit.torch._compile.graph import Graph
from kernjit.torch._compile.values import owner


def allow_dependent_launches(graph: Graph) -> None:
    follows_call: set[Node] = set()
    # For each node, the buffers of folded weights that a launch without PDL has read on the way to it.
    complete: dict[Node, set[Node]] = {}
    for node in graph.find():
        sources = node.all_input_nodes
        is_later = any(source in follows_call for source in sources)
        complete[node] = {buffer for source in sources for buffer in complete.get(source, ())}
        if is_later or node.target in CALLS:
            follows_call.add(node)
        if node.target not in CALLS:
            continue
        call = call_at(node)
        weight = owner(call.tensors["weight"]) if "weight" in call.tensors else None
        if weight is not None and "folded" in weight.meta:
            if weight not in complete[node]:
                complete[node].add(weight)
                continue
        elif weight is not None and call.op == "linear":
            is_input = weight.op == "placeholder" or graph.is_frozen(weight)
            if not (is_later and is_input) or graph.is_written(weight):
                continue
        if not graph.why_not("dependent_launch", {"op": call.op}):
            call.options["dependent_launch"] = True
            call.store(graph, node)
