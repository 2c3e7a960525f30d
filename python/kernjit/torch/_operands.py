"""Calls a plain function with copies of the inputs whose strides or address its kernels cannot take."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import kernjit
from kernjit._schema import FUNCTIONS
from kernjit.torch._arguments import CHANNELS_LAST, aligned, as_rows, dense, layout_of, on_16_bytes

Arguments = dict[str, Any]


def _laid_out_like(out: Tensor, image: Tensor) -> Tensor:
    last = CHANNELS_LAST.get(out.dim())
    if image.stride() == out.stride():
        return aligned(image)
    if last is None or image.dim() != out.dim():
        return dense(image)
    if out.is_contiguous() and out.is_contiguous(memory_format=last):
        return dense(image, layout_of(image))
    return dense(image, last if out.stride(1) == 1 else torch.contiguous_format)


# Any other input needs stride 1 on its last axis.
_BY_NAME: dict[str, Callable[[Tensor], Tensor]] = {
    **dict.fromkeys(("weight", "bias", "add", "mean", "rstd", "alibi_slopes", "sinks"), dense),
    **dict.fromkeys(("q_starts", "kv_starts", "kv_lengths", "weight_scale", "x_scale", "norm_weight"), dense),
    **dict.fromkeys(
        ("gate_up", "down", "gate_up_bias", "down_bias", "gate_up_scale", "down_scale"), on_16_bytes
    ),
    **dict.fromkeys(("router_bias", "expert_ids", "expert_weights", "statistics"), dense),
    **dict.fromkeys(("q_scale", "k_scale", "v_scale", "static_scale", "lse_a", "lse_b"), aligned),
}
_BY_OP: dict[tuple[str, str], Callable[[Tensor], Tensor]] = {
    **dict.fromkeys((("attention", "mask"), ("conv2d", "weight"), ("conv3d", "weight")), aligned),
    **dict.fromkeys((("linear", "x"), ("linear", "residual"), ("linear", "norm_residual")), dense),
    **dict.fromkeys((("experts", "x"), ("experts", "residual")), on_16_bytes),
}
_IMAGES = {"group_norm": ("x",), "conv2d": ("x", "residual"), "conv3d": ("x", "residual")}

_READERS = {
    name: {
        keyword: _BY_OP.get((name, one.name), _BY_NAME.get(one.name, as_rows))
        for one in function.parameters
        if one.kind == "input" and one.name not in _IMAGES.get(name, ())
        for keyword in one.keywords
    }
    for name, function in FUNCTIONS.items()
}


def call(name: str, arguments: Arguments, outputs: Callable[[], Arguments] | None = None) -> Any:
    """`arguments` has the outputs too, unless the function would make just those that `outputs` does."""
    function = getattr(kernjit, name)
    # Looking at each input from Python costs as much as a launch, and a refused call has done nothing.
    try:
        return function(**arguments)
    except kernjit.InvalidArgument:
        pass
    arguments = {**arguments, **(outputs() if outputs else {})}
    for keyword, read in _READERS[name].items():
        if isinstance(arguments.get(keyword), Tensor):
            arguments[keyword] = read(arguments[keyword])
    for keyword in _IMAGES.get(name, ()):
        if arguments.get(keyword) is not None:
            arguments[keyword] = _laid_out_like(arguments["out"], arguments[keyword])
    return function(**arguments)
