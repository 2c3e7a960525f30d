"""Linear layers, with the steps after them."""

from torch.fx import Node

from kernjit.torch._compile.calls import Call, call_at, output
from kernjit.torch._compile.expression import activation_of
from kernjit.torch._compile.fusion import Ahead, Fusion, follow
from kernjit.torch._compile.graph import Graph
from kernjit.torch._compile.limits import why_unfit
from kernjit.torch._compile.ops import MAKING
from kernjit.torch._compile.policy import Facts
from kernjit.torch._compile.values import (
    arguments,
    aten,
    calls,
    dtype,
    has_unit_stride,
    hint,
    other_operand,
    shape,
    slice_bounds,
    sole_user,
    value,
)


def operands_of(node: Node) -> tuple[Node, Node, Node | None]:
    given = arguments(node)
    return given["input"], given["weight"], given["bias"]


def emit_linear(
    graph: Graph, like: Node, x: Node, weight: Node, bias: Node | None, *, step: str = ""
) -> Node:
    """A layer that stands for `like`, or for a part of it. Under autocast the operands may be wider."""
    x, weight, bias = (one and graph.cast(one, dtype(like)) for one in (x, weight, bias))
    node = graph.emit(aten.linear.default, x, weight, bias)
    node.meta["nn_module_stack"] = like.meta.get("nn_module_stack")
    node.meta["steps"] = [*like.meta.get("steps", ()), *([step] if step else ())]
    return node


def facts_of(node: Node) -> Facts:
    rows, features = map(hint, shape(node.args[1]))
    return {
        "bits": 8 * dtype(node).itemsize,
        "aligned": features % 8 == 0 and rows % 8 == 0,
        "tokens": hint(value(node.args[0]).numel()) // features,
        "in_features": features,
        "out_features": rows,
    }


def respell_products(graph: Graph) -> None:
    """A product with a matrix is a linear layer with its transpose, as in GPT-2."""
    for node in graph.find(aten.addmm.default, aten.mm.default, aten.matmul.default):
        given = arguments(node)
        bias, x, matrix = node.args[:3] if node.target is aten.addmm.default else (None, *node.args)
        if len(shape(matrix)) != 2 or (given.get("alpha", 1), given.get("beta", 1)) != (1, 1):
            continue
        if graph.is_written(node) or (bias is not None and shape(bias) != shape(matrix)[1:]):
            continue
        if has_unit_stride(value(matrix), 0) or graph.is_constant(matrix):
            graph.replace(node, emit_linear(graph, node, x, graph.permute(matrix, [1, 0]), bias))
        else:
            graph.leave(node, "linear", "its weight is [in, out]; only `freeze` transposes it")


def gate_product(gate: Node, up: Node) -> list[Node] | None:
    """The nodes of activation(gate) * up, if nothing else uses either."""
    activated = sole_user(gate)
    product = activated and activation_of(activated) and sole_user(activated)
    if not product or sole_user(up) is not product:
        return None
    return [activated, product] if other_operand(product, aten.mul.Tensor, activated) is up else None


def _halves(node: Node) -> list[Node] | None:
    width = hint(shape(node)[-1])
    users = {slice_bounds(user): user for user in node.users}
    halves = [users.get((0, width // 2, 1)), users.get((width // 2, width, 1))]
    return halves if len(node.users) == 2 and width % 2 == 0 and None not in halves else None


def _take_gate(fusion: Fusion) -> bool:
    halves = _halves(fusion.tail)
    if not halves:
        return False
    up_first = gate_product(*reversed(halves))
    nodes = up_first or gate_product(*halves)
    if not nodes or not fusion.absorb(Ahead(fusion.tail, [], []), [*halves, *nodes], "gate"):
        return False
    fusion.call.options.update(gated=True, up_first=bool(up_first), activation=activation_of(nodes[0]))
    fusion.shape = shape(fusion.tail)
    return True


def feeds_concat(node: Node) -> bool:
    return calls(follow(node).user, aten.cat.default)


def fuse_linear_layers(graph: Graph) -> None:
    for node in graph.find(aten.linear.default):
        x, weight, bias = operands_of(node)
        reason = why_unfit("linear", node)
        if reason is None and not has_unit_stride(value(weight)) and not graph.is_constant(weight):
            reason = "its weight is [in, out]; only `freeze` transposes it"
        if reason is not None:
            graph.leave(node, "linear", reason)
            continue
        x, weight = graph.cast(x, dtype(node)), graph.cast(weight, dtype(node))
        fusion = Fusion(graph, "linear", node, x=x, weight=weight, bias=bias)
        if not _take_gate(fusion):
            fusion.take_activation()
        fusion.take_residual()
        fusion.take_expression()
        saves_pass = bool(fusion.call.steps) or feeds_concat(fusion.tail)
        fusion.call.steps[:0] = node.meta.get("steps", ())
        facts: Facts = {"saves_pass": saves_pass, "epilogue_tensors": len(fusion.call.epilogue_tensors())}
        fusion.commit("linear", facts_of(node) | facts)


def _is_plain_rms_norm(call: Call) -> bool:
    is_vector = "weight" in call.tensors and len(shape(call.tensors["weight"])) == 1
    return call.op == "rms_norm" and is_vector and set(call.tensors) == {"x", "weight"} and not call.epilogue


def fuse_input_norms(graph: Graph) -> None:
    """Each linear layer that reads the norm then repeats it."""
    for node in graph.find(MAKING["rms_norm"]):
        norm, x = call_at(node), output(graph, node)
        readers = list(x.users)
        if not _is_plain_rms_norm(norm) or not all(_only_multiplies(reader, x) for reader in readers):
            continue
        facts: Facts = {
            "tokens": hint(value(x).numel()) // hint(shape(x)[-1]),
            "readers": len(readers),
            "out_features": max(hint(shape(call_at(one).tensors["weight"])[0]) for one in readers),
        }
        if graph.why_not("linear_norm", facts) or not all(graph.may_fuse([node], one) for one in readers):
            continue
        for reader in readers:
            call = call_at(reader)
            call.add(x=norm.tensors["x"], norm_weight=norm.tensors["weight"])
            call.options.update({f"norm_{name}": number for name, number in norm.options.items()})
            call.steps.insert(0, "norm")
            call.store(graph, reader)


def _only_multiplies(node: Node, x: Node) -> bool:
    if node.target is not MAKING["linear"]:
        return False
    return [name for name, tensor in call_at(node).tensors.items() if tensor is x] == ["x"]
