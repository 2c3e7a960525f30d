"""The pointwise ops that follow a value, as the text of an epilogue."""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch.fx import Node

from kernjit.torch._compile.values import (
    FLOATS,
    arguments,
    aten,
    dtype,
    fits_beside,
    is_float_cast,
    is_tensor,
)

_MOST_TENSORS = 4
_LONGEST_TEXT = 400  # a value that is used twice is spelled twice, so the text can grow exponentially
_LARGEST_F32 = 3.4028234e38

# In the names of the ATen ops' arguments, with `self` as x.
_FORMULAS = {
    aten.add.Tensor: "({x} + {other})",
    aten.sub.Tensor: "({x} - {other})",
    aten.rsub.Scalar: "({other} - {x})",
    aten.mul.Tensor: "({x} * {other})",
    aten.div.Tensor: "({x} / {other})",
    aten.neg.default: "(-{x})",
    aten.square.default: "({x} * {x})",
    aten.abs.default: "abs({x})",
    aten.exp.default: "exp({x})",
    aten.tanh.default: "tanh({x})",
    aten.sigmoid.default: "sigmoid({x})",
    aten.clamp.default: "clamp({x}, {min}, {max})",
    aten.clip.default: "clamp({x}, {min}, {max})",
    aten.hardtanh.default: "clamp({x}, {min_val}, {max_val})",
    aten.relu6.default: "clamp({x}, 0.0, 6.0)",
    aten.leaky_relu.default: "({x} > 0.0 ? {x} : {x} * {negative_slope})",
    aten.hardsigmoid.default: "(clamp({x} + 3.0, 0.0, 6.0) * (1.0 / 6.0))",
    aten.hardswish.default: "({x} * clamp({x} + 3.0, 0.0, 6.0) * (1.0 / 6.0))",
}
_POWERS = {2: "({x} * {x})", 3: "({x} * {x} * {x})"}


class Epilogue(NamedTuple):
    text: str
    tensors: list[Node]
    nodes: list[Node]  # the last has its result


def activation_of(node: Node | None) -> str | None:
    if node is not None and node.target is aten.gelu.default:
        return "gelu" if arguments(node)["approximate"] == "none" else "gelu_tanh"
    return {aten.silu.default: "silu", aten.relu.default: "relu"}.get(getattr(node, "target", None))


def _formula(node: Node) -> tuple[str, dict[str, Any]] | None:
    if not is_tensor(node) or dtype(node) not in FLOATS:
        return None
    if is_float_cast(node) or activation_of(node):
        return "{x}" if is_float_cast(node) else f"{activation_of(node)}({{x}})", {"x": node.args[0]}
    if node.target is aten.pow.Tensor_Scalar and node.args[1] in _POWERS:
        return _POWERS[node.args[1]], {"x": node.args[0]}
    if node.target not in _FORMULAS:
        return None
    given = arguments(node)
    given["x"] = given.pop("self")
    for least, most in (("min", "max"), ("min_val", "max_val")):
        if all(isinstance(given.get(name), int | float) for name in (least, most)):
            given[least] = min(given[least], given[most])  # if they cross, PyTorch gives the upper bound
    return (_FORMULAS[node.target], given) if given.pop("alpha", 1) == 1 else None


def epilogue_after(start: Node, result_dtype: Any, can_read: Callable[[Node], bool]) -> Epilogue | None:
    """The longest run of ops from which only the last one's result is used elsewhere."""
    texts, best = {start: "value"}, None
    tensors: list[Node] = []

    def spelled(operand: Any) -> str | None:
        if not isinstance(operand, Node):
            if not isinstance(operand, int | float) or not abs(operand) <= _LARGEST_F32:
                return None
            return repr(float(operand)) if operand > 0 else f"({float(operand)!r})"
        if operand in texts:
            return texts[operand]
        if operand not in tensors:
            if len(tensors) == _MOST_TENSORS or not fits_beside(operand, start) or not can_read(operand):
                return None
            tensors.append(operand)
        return f"t{tensors.index(operand)}"

    waiting = set(start.users)
    while waiting:
        node = min(waiting, key=lambda one: one.meta["place"])
        if (formula := _formula(node)) is None:
            break
        parts = {name: spelled(operand) for name, operand in formula[1].items()}
        if None in parts.values() or len(text := formula[0].format(**parts)) > _LONGEST_TEXT:
            break
        texts[node] = text
        waiting.remove(node)
        if not waiting and dtype(node) == result_dtype and text != "value":
            best = Epilogue(text, list(tensors), list(texts)[1:])
        waiting.update(node.users)
    return best
