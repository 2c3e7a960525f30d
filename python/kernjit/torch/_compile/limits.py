"""The kernels' limits, so that a rewritten graph never makes a call that they refuse.

A comparison with a dynamic size adds a guard, so a later call past the limit compiles another graph.
"""

import math
from collections.abc import Callable

from torch.fx import Node

from kernjit.torch._compile.values import FLOATS, arguments, dtype, equal, is_tensor, shape, value


def fits_eps(eps: float) -> bool:
    return bool(0 <= eps < 1e38)


def _linear(node: Node) -> str | None:
    given = arguments(node)
    sizes, bias = shape(given["weight"]), given["bias"]
    if len(sizes) != 2 or (bias is not None and shape(bias) != sizes[:1]):
        return "its weight is not a matrix, or its bias is not a vector"
    if max(map(int, sizes)) > 2**20 or math.prod(shape(node)[:-1]) > 2**24 or value(node).numel() > 2**34:
        return "it is past the limit of 2^20 features, 2^24 tokens or 2^34 outputs"
    return None


def _conv(node: Node) -> str | None:
    given = arguments(node)
    x, kernel = shape(given["input"]), [int(size) for size in shape(given["weight"])]
    if len(x) != len(kernel):
        return "its input has no batch axis"
    if not all(isinstance(one, int) for name in ("stride", "dilation") for one in given[name]):
        return "its stride or dilation is dynamic"
    span = max((side - 1) * max(given["dilation"]) + 1 for side in kernel[2:])
    if max(x[1], kernel[0]) > 2**16 or max(*kernel[2:], *given["stride"]) > 64 or span > 512:
        return "it is past the limit of 2^16 channels, a kernel or stride of 64, or a span of 512"
    if any(side > 2**19 for side in x[2:]):
        return "a side of its input is past 2^19"
    return None


def _attention(node: Node) -> str | None:
    given = arguments(node)
    q, k, v = (shape(given[name]) for name in ("query", "key", "value"))
    if given["dropout_p"] != 0:
        return "it has dropout"
    if given["scale"] is not None and not 1e-30 < value(given["scale"]) < 1e30:
        return "its scale is not positive and finite"
    if not len(q) == len(k) == len(v) == 4:
        return "its tensors are not [batch, heads, tokens, head_dim]"
    if not (q[0] == k[0] == v[0] and k[1] == v[1] and int(q[1]) % int(k[1]) == 0):
        return "its tensors broadcast over the batch or the heads"
    if any(int(width) % 8 != 0 or width > 576 for width in (q[3], v[3])):
        return "its head_dim is not a multiple of 8, up to 576"
    if given["is_causal"] and not equal(q[2], k[2]):
        return "its causal mask is top-left aligned, with unequal lengths"
    if q[0] * q[1] * q[2] > 2**30 or k[2] > 2**29:
        return "it is past the limit of 2^30 rows or 2^29 keys"
    return None


def _group_norm(node: Node) -> str | None:
    x = value(node.args[0])
    if not 3 <= x.dim() <= 5 or math.prod(x.shape[1:]) // int(value(node.args[1])) >= 2**31:
        return "its input does not have 1 to 3 spatial axes, or a group has 2^31 elements"
    return None if fits_eps(value(arguments(node)["eps"])) else "its eps is negative or not finite"


_CHECKS: dict[str, Callable[[Node], str | None]] = {
    "linear": _linear,
    "conv": _conv,
    "attention": _attention,
    "group_norm": _group_norm,
    "norm": lambda node: "its rows are past 2^30 columns" if shape(node)[-1] > 2**30 else None,
}


def why_unfit(kind: str, node: Node) -> str | None:
    """Why no kernel of that kind can compute this node."""
    if dtype(node) not in FLOATS:
        return f"its dtype is {dtype(node)}"
    if value(node).device.type not in ("cuda", "cpu"):
        return f"it is on {value(node).device.type}"
    tensors = [value(one) for one in (node, *node.all_input_nodes) if is_tensor(one)]
    if any(equal(tensor.numel(), 0) for tensor in tensors):
        return "a tensor is empty"
    return _CHECKS[kind](node)
