"""PDL between the calls. With it `linear` reads its weight early, so that must have been written by then."""

from torch.fx import Node

from kernjit.torch._compile.calls import CALLS, call_at
from kernjit.torch._compile.graph import Graph
from kernjit.torch._compile.values import owner


def allow_dependent_launches(graph: Graph) -> None:
    follows_call: set[Node] = set()
    for node in graph.find():
        is_later = any(source in follows_call for source in node.all_input_nodes)
        if is_later or node.target in CALLS:
            follows_call.add(node)
        if node.target not in CALLS:
            continue
        call = call_at(node)
        if call.op == "linear":
            weight = owner(call.tensors["weight"])
            is_input = weight.op == "placeholder" or graph.is_frozen(weight)
            if not (is_later and is_input) or graph.is_written(weight):
                continue
        if not graph.why_not("dependent_launch", {"op": call.op}):
            call.options["dependent_launch"] = True
            call.store(graph, node)
