"""Convolutions, with the padding and upsampling before them and the steps after them."""

import math
from typing import Any

import torch
from torch.fx import Node

from kernjit.torch._compile.calls import Call
from kernjit.torch._compile.fusion import Ahead, Fusion
from kernjit.torch._compile.graph import Graph
from kernjit.torch._compile.limits import why_unfit
from kernjit.torch._compile.linear import emit_linear
from kernjit.torch._compile.ops import DTYPE_NAMES
from kernjit.torch._compile.policy import Facts
from kernjit.torch._compile.values import (
    arguments,
    aten,
    before_casts,
    calls,
    dtype,
    equal,
    has_unit_stride,
    hint,
    other_operand,
    same_shape,
    shape,
    shape_at_rank,
    sole_user,
    value,
)
from kernjit.torch._compile.views import channels_last_order, inverse, is_dense

CONVS = (aten.conv2d.default, aten.conv3d.default)
_UPSAMPLES = (aten.upsample_nearest2d.vec, aten._upsample_nearest_exact2d.vec)


def _for_each_axis(node: Node, name: str) -> list[Any]:
    numbers, axes = list(arguments(node)[name]), len(shape(node)) - 2
    return numbers * axes if len(numbers) == 1 else numbers


def facts_of(node: Node) -> Facts:
    rows, channels, *kernel = map(hint, shape(node.args[1]))
    groups = hint(value(arguments(node)["groups"]))
    return {
        "bits": 8 * dtype(node).itemsize,
        "grouped": groups != 1,
        "depthwise": groups == rows > 1 and channels == 1,
        "kernel": "x".join(map(str, kernel)),
        "unit_steps": {*_for_each_axis(node, "stride"), *_for_each_axis(node, "dilation")} == {1},
        "in_channels": channels,
        "out_channels": rows,
        "taps": math.prod(kernel),
        "patch_elements": channels * math.prod(kernel),
        "axes": len(kernel),
        "pixels": hint(value(node).numel()) // rows,
    }


def respell_convs(graph: Graph) -> None:
    """As conv2d or conv3d with numbers for the padding."""
    for node in graph.find(
        aten.conv1d.padding, aten.conv2d.padding, aten.conv3d.padding, aten.conv1d.default
    ):
        given, axes = arguments(node), len(shape(node.args[1])) - 2
        x, weight, padding = given["input"], given["weight"], given["padding"]
        if why_unfit("conv", node) or graph.is_written(node):
            graph.leave(node, "conv2d", why_unfit("conv", node) or "the graph writes its result in place")
            continue
        stride, dilation = _for_each_axis(node, "stride"), _for_each_axis(node, "dilation")
        if isinstance(padding, str):
            totals = [(hint(side) - 1) * step for side, step in zip(shape(weight)[2:], dilation, strict=True)]
            ends = [end for total in reversed(totals) for end in (total // 2, total - total // 2)]
            x = graph.emit(aten.pad.default, x, ends) if padding == "same" else x
            padding = [0] * axes
        if axes == 1:
            x, weight = (graph.emit(aten.unsqueeze.default, one, 2) for one in (x, weight))
            stride, padding, dilation = [1, *stride], [0, *padding], [1, *dilation]
        target = CONVS[axes == 3]
        conv = graph.emit(target, x, weight, given["bias"], stride, padding, dilation, given["groups"])
        conv.meta["nn_module_stack"] = node.meta.get("nn_module_stack")
        graph.replace(node, graph.reshape(conv, shape(node)))


def _tiles_its_input(node: Node) -> bool:
    """Whether each input pixel is in one patch, which makes the convolution a linear layer on patches."""
    x, kernel = shape(node.args[0]), [hint(side) for side in shape(node.args[1])[2:]]
    return (
        arguments(node)["groups"] == 1
        and _for_each_axis(node, "stride") == kernel
        and set(_for_each_axis(node, "padding")) == {0}
        and set(_for_each_axis(node, "dilation")) == {1}
        and all(equal(side % patch, 0) for side, patch in zip(x[2:], kernel, strict=True))
    )


def _for_each_channel(user: Node | None, target: Any, node: Node) -> Node | None:
    """The other operand, if it is the same at every pixel."""
    operand = other_operand(user, target, node)
    if operand is None:
        return None
    _, channels, *sides = shape_at_rank(operand, len(shape(node)))
    return operand if equal(channels, shape(node)[1]) and all(equal(side, 1) for side in sides) else None


def _scale_after(node: Node) -> Node | None:
    scale = _for_each_channel(sole_user(node), aten.mul.Tensor, node)
    is_shared = scale is not None and equal(value(scale).numel(), shape(node)[1])
    return scale if is_shared and arguments(node)["bias"] is None else None


def _ends_residual_block(node: Node) -> bool:
    total = sole_user(node)
    residual = other_operand(total, aten.add.Tensor, node)
    if total is None or residual is None or not same_shape(shape(residual), shape(node)):
        return False
    return calls(sole_user(total), aten.relu.default)


def convs_to_linear_layers(graph: Graph) -> None:
    for node in graph.find(*CONVS):
        if why_unfit("conv", node) or graph.is_written(node) or not _tiles_its_input(node):
            continue
        if graph.why_not("conv_as_linear", facts_of(node)):
            continue
        # Only a convolution has a scale, and the ReLU after a residual, built in.
        if (_scale_after(node) or _ends_residual_block(node)) and not graph.why_not(
            "conv", facts_of(node), node
        ):
            continue
        x, weight, bias = (arguments(node)[name] for name in ("input", "weight", "bias"))
        (batch, rows, *sides), (_, channels, *kernel) = shape(node), shape(weight)
        last = channels_last_order(len(shape(x)))
        if math.prod(kernel) == 1:
            patches = graph.permute(x, last)
        else:
            split = graph.reshape(
                x, [batch, channels, *(n for pair in zip(sides, kernel, strict=True) for n in pair)]
            )
            outer, inner = (list(range(first, len(shape(split)), 2)) for first in (2, 3))
            # A patch's elements come in the order of the weight's memory, so that the weight is not copied.
            if has_unit_stride(value(weight), 1):
                weight, within = graph.permute(weight, last), [*inner, 1]
            else:
                within = [1, *inner]
            patches = graph.permute(split, [0, *outer, *within])
        features = channels * math.prod(kernel)
        patches, weight = (
            graph.reshape(patches, [batch, *sides, features]),
            graph.reshape(weight, [rows, features]),
        )
        graph.replace(
            node, graph.permute(emit_linear(graph, node, patches, weight, bias, step="conv"), inverse(last))
        )


def _take_padding(call: Call, padding: list[int]) -> list[Node]:
    x, axes = call.tensors["x"], len(padding) // 2
    if not calls(x, aten.pad.default, aten.constant_pad_nd.default):
        return []
    given = arguments(x)
    ends = list(given["pad"])  # the last axis comes first
    if given.get("mode", "constant") != "constant" or given["value"] not in (None, 0) or len(ends) > 2 * axes:
        return []
    if not all(isinstance(end, int) and 0 <= end <= 2**16 for end in ends) or equal(
        value(x.args[0]).numel(), 0
    ):
        return []
    for index, end in enumerate(ends):
        padding[axes - 1 - index // 2 + axes * (index % 2)] += end
    call.add(x=x.args[0])
    call.steps.append("pad")
    return [x]


def _take_upsample(call: Call) -> list[Node]:
    x = call.tensors["x"]
    upsample = before_casts(x)
    if call.op != "conv2d" or not calls(upsample, *_UPSAMPLES):
        return []
    small = before_casts(upsample.args[0])
    doubles = all(equal(2 * a, b) for a, b in zip(shape(small)[2:], shape(x)[2:], strict=True))
    if not doubles or dtype(small) != dtype(x) or set(arguments(upsample)["scale_factors"] or [2]) != {2}:
        return []
    call.add(x=small)
    call.options["upsample"] = 2
    call.steps.append("upsample")
    return [upsample, *([] if upsample.args[0] is small else [upsample.args[0]])]


def _take_scale(fusion: Fusion, scale: Node) -> None:
    if fusion.absorb(Ahead(fusion.tail, [], []), [sole_user(fusion.tail)], "scale"):
        fusion.call.add(scale=fusion.graph.reshape(scale, fusion.shape[1:2]))


def _take_channel_add(fusion: Fusion) -> None:
    ahead = fusion.ahead()
    add = None if ahead.views else _for_each_channel(ahead.user, aten.add.Tensor, ahead.node)
    if add is None:
        return
    batch, channels = shape_at_rank(add, len(fusion.shape))[:2]
    name = "bias" if equal(batch, 1) and "bias" not in fusion.call.tensors else "add"
    if fusion.absorb(ahead, [ahead.user], name):
        fusion.call.add(
            **{name: fusion.graph.reshape(add, [channels] if name == "bias" else [batch, channels])}
        )


def _use_weight_in_place(graph: Graph, call: Call) -> None:
    """A channels-last weight already has the bytes of the `direct` form, so no call needs to repack it."""
    weight = call.tensors["weight"]
    sizes, last = [hint(size) for size in shape(weight)], channels_last_order(len(shape(weight)))
    if weight.op != "placeholder" or dtype(weight).itemsize != 2 or sizes[1] % 8 != 0:
        return
    if is_dense(value(weight), last) and call.options["groups"] == 1 and "upsample" not in call.options:
        call.prepared = "direct", DTYPE_NAMES[dtype(weight)], sizes
        call.add(weight=graph.permute(weight, last))


def fuse_convs(graph: Graph) -> None:
    for node in graph.find(*CONVS):
        given, op = arguments(node), node.target.__name__.partition(".")[0]
        padding = 2 * _for_each_axis(node, "padding")
        reason = why_unfit("conv", node)
        if reason is None and not all(isinstance(end, int) and end <= 2**16 for end in padding):
            reason = "its padding is dynamic, or past 2^16"
        if reason is not None:
            graph.leave(node, op, reason)
            continue
        x, weight = (graph.cast(given[name], dtype(node)) for name in ("input", "weight"))
        fusion = Fusion(graph, op, node, x=x, weight=weight, bias=given["bias"])
        call = fusion.call
        call.options = {name: _for_each_axis(node, name) for name in ("stride", "dilation")}
        call.options.update(padding=padding, groups=int(value(given["groups"])))
        if (
            dtype(node) == torch.float32
            and value(node).is_cuda
            and torch.backends.cudnn.conv.fp32_precision == "tf32"
        ):
            call.options["tf32"] = True
        inputs = _take_padding(call, padding) + _take_upsample(call)
        call.steps += node.meta.get("steps", ())
        if scale := _scale_after(node):
            _take_scale(fusion, scale)
        _take_channel_add(fusion)
        fusion.take_activation()
        if fusion.take_residual():
            ahead = fusion.ahead()
            if calls(ahead.user, aten.relu.default) and fusion.absorb(ahead, [ahead.user], "relu"):
                call.options["relu_after_residual"] = True
        if op == "conv2d":
            fusion.take_expression()
        _use_weight_in_place(graph, call)
        fusion.commit("conv", facts_of(node), *inputs)
