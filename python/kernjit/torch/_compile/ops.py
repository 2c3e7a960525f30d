"""torch.ops.kernjit_graph: the calls in a rewritten graph. They are private, and may change with the version.

Each op takes a list of tensors and a JSON `spec` with their names and the call's options, so one schema
serves every fusion and the compile cache's key covers all of it. `<op>` makes its outputs, and `<op>_into`
writes those that it is given.
"""

import functools
import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

import kernjit
from kernjit.torch._arguments import CHANNELS_LAST
from kernjit.torch._attention import _empty_out as _empty_attention
from kernjit.torch._conv_geometry import empty_output
from kernjit.torch._inductor import lower_storage_offsets
from kernjit.torch._operands import Arguments, call
from kernjit.torch._out_ops import call_out_op
from kernjit.torch._route import is_watched

DTYPE_NAMES = {torch.float16: "f16", torch.bfloat16: "bf16", torch.float32: "f32"}


class Spec(NamedTuple):
    inputs: list[str]
    outputs: list[str]
    options: Arguments
    epilogue: tuple[str, list[str]] | None = None  # its text, and its tensors' declarations
    prepared: tuple[str, str, list[int]] | None = None  # the form, dtype and shape of `weight`
    slices: int = 0  # of a convolution's `statistics`

    def text(self) -> str:
        return json.dumps({name: value for name, value in self._asdict().items() if value}, sort_keys=True)


@functools.cache
def parsed(text: str) -> Spec:
    return Spec(**{"options": {}, **json.loads(text)})


@functools.cache
def _epilogue(text: str) -> kernjit.Expression:
    source, declarations = parsed(text).epilogue or ("", [])
    return kernjit.Expression(epilogue=source, tensors=declarations)


def _new_linear(_name: str, given: Arguments, _spec: Spec) -> Tensor:
    x, rows = given["x"], given["weight"].shape[0]
    return x.new_empty((*x.shape[:-1], rows // 2 if given.get("gated") else rows))


def _new_conv(name: str, given: Arguments, spec: Spec) -> Tensor:
    x = given["x"]
    if name == "statistics":
        return x.new_empty((x.shape[0], spec.slices, 4), dtype=torch.float32)
    geometry = given["stride"], given["padding"], given["dilation"], given.get("upsample", 1)
    return empty_output(x, given["weight"], *geometry, layout=CHANNELS_LAST[x.dim()])


def _new_rows(name: str, given: Arguments, _spec: Spec) -> Tensor:
    like = given[{"q_out": "q", "k_out": "k", "residual_out": "residual"}.get(name, "x")]
    return like.new_empty(like.shape)


_NEW_OUTPUT: dict[str, Callable[[str, Arguments, Spec], Tensor]] = {
    "linear": _new_linear,
    "conv2d": _new_conv,
    "conv3d": _new_conv,
    "group_norm": lambda _name, given, _spec: torch.empty_like(given["x"]),
    "rms_norm": _new_rows,
    "layer_norm": _new_rows,
    "rope": _new_rows,
    "attention": lambda _name, given, _spec: _empty_attention(given["q"], given["v"]),
}


def _arguments(tensors: Sequence[Tensor], text: str) -> Arguments:
    spec = parsed(text)
    given = dict(zip(spec.inputs, tensors, strict=True), **spec.options)
    if spec.prepared:
        given["weight"] = kernjit.PreparedWeights(given["weight"], *spec.prepared)
    if spec.epilogue:
        names = [declaration.split()[1] for declaration in spec.epilogue[1]]
        given.update(epilogue=_epilogue(text), epilogue_tensors={name: given.pop(name) for name in names})
    return given


def _new_outputs(op: str, given: Arguments, text: str) -> list[Tensor]:
    spec = parsed(text)
    return [_NEW_OUTPUT[op](name, given, spec) for name in spec.outputs]


def _launch(op: str, given: Arguments, outputs: Sequence[Tensor], text: str, send: Any) -> None:
    spec = parsed(text)
    given.update(zip(spec.outputs, outputs, strict=True))
    # A model's own weight may serve as the prepared one, and a checkpoint may have put it at any address.
    if spec.prepared and send is call and given["weight"].buffer.data_ptr() % 16 != 0:
        given["weight"] = kernjit.PreparedWeights(given["weight"].buffer.clone(), *spec.prepared)
    send(op, given)


def _run(op: str, tensors: Sequence[Tensor], text: str, send: Any = call) -> list[Tensor]:
    given = _arguments(tensors, text)
    outputs = _new_outputs(op, given, text)
    _launch(op, given, outputs, text, send)
    return outputs


def _run_into(
    op: str, outputs: Sequence[Tensor], tensors: Sequence[Tensor], text: str, send: Any = call
) -> None:
    _launch(op, _arguments(tensors, text), outputs, text, send)


def _fake(op: str, tensors: Sequence[Tensor], text: str) -> list[Tensor]:
    return _new_outputs(op, _arguments(tensors, text), text)


def _fake_into(*_: Any) -> None:
    lower_storage_offsets()


def _define(name: str, schema: str, run: Any, fake: Any) -> Any:
    _LIBRARY.define(name + schema, tags=(torch.Tag.pt2_compliant_tag,))
    _LIBRARY.impl(name, run, "CompositeExplicitAutograd")
    _LIBRARY.impl(name, torch.library.fallthrough_kernel, "Autograd")  # only inference graphs have them
    op = getattr(torch.ops.kernjit_graph, name).default
    torch.library.register_fake(op, fake, lib=_LIBRARY)
    return op


_LIBRARY = torch.library.Library("kernjit_graph", "DEF")
MAKING = {
    op: _define(
        op,
        "(Tensor[] tensors, str spec) -> Tensor[]",
        functools.partial(_run, op),
        functools.partial(_fake, op),
    )
    for op in _NEW_OUTPUT
}
WRITING = {
    op: _define(
        f"{op}_into",
        "(Tensor(a!)[] outputs, Tensor[] tensors, str spec) -> ()",
        functools.partial(_run_into, op),
        _fake_into,
    )
    for op in _NEW_OUTPUT
}
OP_NAMES = {target: op for targets in (MAKING, WRITING) for op, target in targets.items()}
# ATen's cat takes one launch for a hundred tensors, where Inductor would generate a copy for each.
GATHER = _define("gather", "(Tensor[] tensors) -> Tensor", torch.cat, torch.cat)


def without_dispatch(target: Any) -> Callable[..., Any]:
    """The op as a function. What watches PyTorch, such as a fake mode, sees kernjit's public `_out` op."""
    op = OP_NAMES[target]
    run: Callable[..., Any] = _run if target is MAKING[op] else _run_into

    def function(*arguments: Any) -> Any:
        with torch.no_grad():
            return run(op, *arguments, call_out_op if is_watched() else call)

    function.__name__ = op
    return function
