"""A convolution's settings for each axis, and its output's shape, for sizes that may be symbolic."""

from collections.abc import Sequence
from numbers import Integral

import torch
from torch import Tensor

import kernjit
from kernjit.torch._arguments import layout_of

Padding = int | Sequence[int] | str


def for_each_side(op: str, name: str, given: int | Sequence[int], count: int) -> list[int]:
    if isinstance(given, str):
        raise TypeError(f"{op}: {name}: this str is not an int")
    numbers = [given] if isinstance(given, int | Integral) else list(given)
    if not numbers or count % len(numbers) != 0:
        raise kernjit.InvalidArgument(f"{op}: {name}: its {len(numbers)} numbers do not spread over {count}")
    return numbers * (count // len(numbers))


def _spans(
    x: Tensor, weight: Tensor | kernjit.PreparedWeights, stride: list[int], dilation: list[int]
) -> list[int]:
    rank = 2 + len(stride)
    if x.dim() != rank or len(weight.shape) != rank or min(stride) < 1:
        raise kernjit.InvalidArgument(
            f"conv{len(stride)}d: it takes {rank} axes and positive strides, and x has {x.dim()}, "
            f"weight has {len(weight.shape)}, and the stride is {stride}"
        )
    return [(weight.shape[2 + axis] - 1) * step + 1 for axis, step in enumerate(dilation)]


def sides_of(
    axes: int,
    x: Tensor,
    weight: Tensor | kernjit.PreparedWeights,
    stride: int | Sequence[int],
    padding: Padding,
    dilation: int | Sequence[int],
    upsample: int,
) -> dict[str, list[int]]:
    op = f"conv{axes}d"
    strides, dilations = (
        for_each_side(op, "stride", stride, axes),
        for_each_side(op, "dilation", dilation, axes),
    )
    if not isinstance(padding, str):
        ends = for_each_side(op, "padding", padding, 2 * axes)
    elif padding == "valid":
        ends = [0] * (2 * axes)
    elif padding == "same":
        totals = [
            max(span - 1 - (x.shape[2 + axis] * upsample - 1) % strides[axis], 0)
            for axis, span in enumerate(_spans(x, weight, strides, dilations))
        ]
        ends = [total // 2 for total in totals] + [total - total // 2 for total in totals]
    else:
        raise kernjit.InvalidArgument(f"{op}: padding: {padding!r} is not same, valid or numbers")
    return {"stride": strides, "padding": ends, "dilation": dilations}


def empty_output(
    x: Tensor,
    weight: Tensor | kernjit.PreparedWeights,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    upsample: int = 1,
    layout: torch.memory_format | None = None,
) -> Tensor:
    sides = [
        max(
            (x.shape[2 + axis] * upsample + padding[axis] + padding[len(stride) + axis] - span)
            // stride[axis]
            + 1,
            0,
        )
        for axis, span in enumerate(_spans(x, weight, stride, dilation))
    ]
    if layout is None:
        layout = layout_of(x) if isinstance(weight, kernjit.PreparedWeights) else layout_of(x, weight)
    return torch.empty(
        (x.shape[0], weight.shape[0], *sides), dtype=x.dtype, device=x.device, memory_format=layout
    )
