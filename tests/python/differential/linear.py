"""The linear layer in each format of weights, and quantization."""

import functools
import math

import torch

import kernjit
from differential.case import FLOATS, exact
from differential.checkpoints import random_checkpoint
from differential.images import ACTIVATIONS
from differential.rows import F32_ERROR, LARGEST, check_quantized

# The errors of docs/linear.md, over the size of a typical sum.
ROUNDED_OPERAND_ERROR = {torch.float32: 2e-5, torch.float16: 1.5e-3, torch.bfloat16: 1e-2}
EPILOGUE = {
    "epilogue": "keep ? value * gain + tilt : 0.5",
    "arguments": ["tilt"],
    "tensors": ["f16 gain", "bool keep"],
}


def _tokens(case, shape, dtype):
    """With one stride between all tokens."""
    return case.empty(shape, dtype, gaps=[len(shape) - 2])


def _spread(scales, shape):
    """Block or group scales, for each element."""
    for axis in (-1, -2)[: 1 + (scales.shape[:-1] != shape[:-1])]:
        scales = scales.repeat_interleave(128, axis).narrow(axis, 0, shape[axis])
    return scales.double()


def _fp8_weight(case, rows, features, dtype):
    weight = _tokens(case, (rows, features), dtype).copy_(case.normal((rows, features), 32))
    shape = case.pick((), (rows,), (rows, 1), (-(-rows // 128), -(-features // 128)))
    scales = case.placed((case.normal(shape).abs() / 4 + 0.5) / 32 / features**0.5, torch.float32)
    by_row = scales.numel() == 1 or shape in ((rows,), (rows, 1))
    return (
        weight,
        scales,
        weight.double() * (scales.reshape(-1, 1) if by_row else _spread(scales, weight.shape)),
    )


def _fp8_x(case, shape, dtype):
    x = _tokens(case, shape, dtype).copy_(case.normal(shape, 32))
    own = case.pick((1,), (*shape[:-1], 1), (*shape[:-1], -(-shape[-1] // 128)))
    scales = case.placed((case.normal(own).abs() / 4 + 0.5) / 32, torch.float32)
    return x, scales, x.double() * (scales if own[-1] == 1 else _spread(scales, shape))


def _normalize(case, x, options):
    """Adds the norm's options, and gives its result and what residual_out must hold."""
    weight = case.placed(case.normal(x.shape[-1:], 0.2, 1), case.pick(x.dtype, *FLOATS))
    options.update(norm_weight=weight, norm_eps=case.pick(1e-6, 0.1), norm_weight_offset=case.pick(0, -0.25))
    total = x.double()
    if case.chance(0.5):
        dtype = case.pick(x.dtype, torch.float32)
        options["norm_residual"] = _tokens(case, x.shape, dtype).copy_(case.normal(x.shape))
        options["norm_residual_out"] = case.maybe(0.7, lambda: _tokens(case, x.shape, dtype))
        total = total + options["norm_residual"]
    rstd = (total.square().mean(-1, keepdim=True) + options["norm_eps"]).rsqrt()
    return total * rstd * (weight.double() + options["norm_weight_offset"]), total


def _activate(case, sums, options):
    """Gives the result, and how much it magnifies an error of the sums."""
    activation = ACTIVATIONS[options["activation"]]
    if not options["gated"]:
        return activation(sums), 1.2
    options["interleaved"] = case.chance(0.4)
    gate, up = (sums[..., ::2], sums[..., 1::2]) if options["interleaved"] else sums.chunk(2, -1)
    options["up_first"] = case.chance(0.3)
    gate, up = (up, gate) if options["up_first"] else (gate, up)
    if case.chance(0.3):
        options.update(activation="silu", gate_limit=1.5, gate_alpha=1.702, up_offset=1.0)
        gate, up = gate.clamp(max=1.5), up.clamp(-1.5, 1.5) + 1
        return gate * torch.sigmoid(1.702 * gate) * up, 1.2 * (gate.abs() + up.abs()) + 0.1
    return activation(gate) * up, 1.2 * (gate.abs() + up.abs()) + 0.1


def _linear(prepared, case):
    quantization = case.pick(None, None, None, None, "static", 0, 64)
    step = 64 if quantization == 64 else 8 if prepared else case.pick(1, 8, 8)
    columns = step * case.size(case.limit(100, 5000) // step)
    step = case.pick(1, 16, 16, 128)
    features, gated = step * case.size(case.limit(700, 9000) // step), case.chance(0.35)
    tokens = case.pick(
        (), (case.size(20),), (case.size(case.limit(80, 3000)),), (2, case.size(case.limit(20, 300)))
    )
    rows, dtype = columns * (1 + gated), case.pick(*FLOATS)
    options = {"gated": gated, "activation": case.pick(None, *ACTIVATIONS)}
    fp8 = (
        None
        if prepared
        else case.pick(None, None, None, torch.float8_e4m3fn, torch.float8_e4m3fn, torch.float8_e4m3fnuz)
    )

    if prepared:
        checkpoint, weights = random_checkpoint(case, rows, features)
        weight, features = case.call(kernjit.prepare_linear, **checkpoint), weights.shape[1]
    elif fp8:
        weight, options["weight_scale"], weights = _fp8_weight(case, rows, features, fp8)
    else:
        weight = _tokens(case, (rows, features), dtype).copy_(case.normal((rows, features), features**-0.5))
        weights = weight.double()
    shape, total = (*tokens, features), None
    if fp8 and case.chance(0.5):
        x, options["x_scale"], inputs = _fp8_x(case, shape, fp8)
    else:
        x = _tokens(case, shape, dtype).copy_(case.normal(shape))
        inputs, total = _normalize(case, x, options) if case.chance(0.3) else (x.double(), None)
    is_exact = not (prepared or fp8 or total is not None or isinstance(quantization, int))
    error = 2e-5 * max(features / 4096, 1) if is_exact else ROUNDED_OPERAND_ERROR.get(x.dtype, 1e-2)

    bias = case.maybe(0.5, lambda: case.placed(case.normal((rows,), 0.3), case.pick(dtype, *FLOATS)))
    wanted, magnification = _activate(case, inputs @ weights.T + exact(bias), options)
    slack = 4 * error * (inputs.square() @ weights.square().T).max().sqrt() * magnification + F32_ERROR
    residual = case.maybe(0.4, lambda: _tokens(case, wanted.shape, dtype).copy_(case.normal(wanted.shape)))
    wanted = wanted + exact(residual)
    if case.chance(0.25):
        gain = case.anyhow(
            case.normal(case.broadcast_shape(wanted.shape, 0), 0.3).clamp(-1, 1), torch.float16
        )
        keep = case.anyhow(case.normal(case.broadcast_shape(wanted.shape, 0)) > -1, torch.bool)
        options.update(
            epilogue=kernjit.Expression(**EPILOGUE),
            epilogue_arguments={"tilt": 0.25},
            epilogue_tensors={"gain": gain, "keep": keep},
        )
        wanted = torch.where(keep, wanted * gain + 0.25, 0.5)
    slack = (slack + error * wanted.abs()).expand(wanted.shape)

    if quantization is None:
        out = case.pick(residual, *(_tokens(case, wanted.shape, one) for one in (dtype, torch.float32)))
    else:
        out = _tokens(case, wanted.shape, case.pick(*LARGEST))
        options.update(_scales_for(case, quantization, wanted.shape))
    outputs = ["out", *(name for name in ("norm_residual_out", "dynamic_scales") if name in options)]
    out = case.call(
        kernjit.linear,
        x,
        weight,
        bias,
        residual=residual,
        out=out,
        dependent_launch=case.chance(0.2),
        outputs=outputs,
        **options,
    )
    if quantization is None:
        case.check("out", out, wanted, slack)
    else:
        check_quantized(case, out, wanted, slack, options.get("static_scale"), options.get("dynamic_scales"))
    case.check("norm_residual_out", options.get("norm_residual_out"), total, 1e-6)


def _scales_for(case, quantization, shape):
    if quantization == "static":
        return {"static_scale": case.placed(torch.tensor([0.02]), torch.float32)}
    groups = shape[-1] // quantization if quantization else 1
    order = case.pick(None, [len(shape) - 1, *range(len(shape) - 1)])
    return {
        "group_size": quantization,
        "dynamic_scales": case.empty((*shape[:-1], groups), torch.float32, order),
    }


def quantize(case):
    quantization = case.pick("static", 0, 64, 128)
    step = quantization if quantization in (64, 128) else case.pick(1, 8)
    shape = (
        *case.pick((), (case.size(30),), (3, case.size(9))),
        step * case.size(case.limit(3000, 100_000) // step),
    )
    x = case.rows(case.normal(shape, math.exp(case.dice.uniform(-3, 3))), case.pick(*FLOATS))
    options = _scales_for(case, quantization, shape) | {"out": case.empty_rows(shape, case.pick(*LARGEST))}
    outputs = [name for name in ("out", "dynamic_scales") if name in options]
    out, scales = case.call(kernjit.quantize, x, outputs=outputs, **options)
    check_quantized(case, out, x.double(), F32_ERROR * x.double().abs(), options.get("static_scale"), scales)


linear, prepare_linear = (functools.partial(_linear, prepared) for prepared in (False, True))
