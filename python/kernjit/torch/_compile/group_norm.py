"""GroupNorm with its activation, and its statistics from the convolution before it."""

from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import guard_scalar

from kernjit.torch._compile.calls import call_at, output, producer
from kernjit.torch._compile.fusion import Fusion
from kernjit.torch._compile.graph import Graph
from kernjit.torch._compile.limits import why_unfit
from kernjit.torch._compile.policy import Facts
from kernjit.torch._compile.values import arguments, aten, dtype, hint, shape, value


def _ask_for_statistics(graph: Graph, node: Node) -> None:
    call = call_at(node)
    x, groups = call.tensors["x"], call.options["groups"]
    found = producer(x)
    if found is None or not (conv := call_at(found[0])).op.startswith("conv") or conv.slices % groups != 0:
        return
    facts: Facts = {
        "bytes": hint(value(x).numel()) * dtype(x).itemsize,
        "whole_quads": hint(shape(x)[1]) // groups % 4 == 0,
    }
    if graph.why_not("conv_statistics", facts):
        return
    if conv.slices == 0:
        conv.slices = groups
        conv.outputs.append("statistics")
        conv.steps.append("statistics")
        conv.store(graph, found[0])
        found[0].meta["val"] = graph.evaluate(found[0])
    call.add(statistics=output(graph, found[0], "statistics"))
    call.steps.insert(0, "statistics")
    call.store(graph, node)


def fuse_group_norms(graph: Graph) -> None:
    for node in graph.find(aten.group_norm.default):
        if reason := why_unfit("group_norm", node):
            graph.leave(node, "group_norm", reason)
            continue
        given = arguments(node)
        x = graph.cast(given["input"], dtype(node))
        fusion = Fusion(graph, "group_norm", node, x=x, weight=given["weight"], bias=given["bias"])
        fusion.call.options = {
            "groups": int(value(given["num_groups"])),
            "eps": guard_scalar(value(given["eps"])),
        }
        fusion.take_activation()
        if call := fusion.commit("group_norm", {"bytes": hint(value(x).numel()) * dtype(x).itemsize}):
            _ask_for_statistics(graph, call)
