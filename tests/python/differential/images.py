"""GroupNorm and convolution."""

import functools
import math

import torch
import torch.nn.functional as F

import kernjit
from differential.case import FLOATS, exact
from differential.rows import F32_ERROR

# The relative L2 errors of docs/convolution.md.
CONV_ERROR = {torch.float32: 2e-5, "tf32": 1e-3, torch.float16: 1e-3, torch.bfloat16: 6e-3}


def _images(case, shape, dtype, channels_last):
    """Each image is dense, and there may be a gap between them."""
    order = [0, *range(2, len(shape)), 1] if channels_last else None
    return case.empty(shape, dtype, order, gaps=[0])


ACTIVATIONS = {
    None: lambda values: values,
    "silu": F.silu,
    "relu": F.relu,
    "gelu": F.gelu,
    "gelu_tanh": lambda values: F.gelu(values, approximate="tanh"),
}


def _activated(values, activation):
    return ACTIVATIONS[activation](values)


def group_norm(case):
    dtype, channels_last = case.pick(*FLOATS), case.chance(0.5)
    groups = case.pick(1, 2, 3, case.limit(4, 32), case.size(case.limit(6, 64)))
    channels, batch = groups * case.size(case.limit(12, 80)), case.size(case.limit(3, 9))
    shape, pixels = (batch, channels), case.limit(20_000, 1 << 24) // (batch * channels)
    for _ in range(case.pick(0, 1, 2, 2, 2, 2, 3)):
        shape += (case.size(min(pixels, 1024)),)
        pixels //= shape[-1]
    x = _images(case, shape, dtype, channels_last)
    x.copy_(case.normal(shape, case.pick(0.1, 1, 30), case.pick(0, 0, 3)))
    weight, bias = (
        case.maybe(0.7, lambda: case.placed(case.normal((channels,)), case.pick(dtype, *FLOATS)))
        for _ in range(2)
    )
    add = case.maybe(
        0.4, lambda: case.placed(case.normal((case.pick(1, batch), channels)), case.pick(*FLOATS), gaps=[0])
    )
    eps, activation = case.pick(1e-6, 1e-5, 0.1), case.pick(None, *ACTIVATIONS)
    scaling = case.pick(None, None, None, "mean_only", "eps_outside_root")

    def per_channel(tensor, absent):
        return absent if tensor is None else tensor.double()[..., None]

    s = (x.double().reshape(batch, channels, -1) + per_channel(add, 0)).reshape(batch, groups, -1)
    variance, mean = torch.var_mean(s, -1, correction=0, keepdim=True)
    rstd = {
        None: (variance + eps).rsqrt(),
        "mean_only": torch.ones_like(mean),
        "eps_outside_root": 1 / (variance.sqrt() + eps),
    }[scaling]
    typical = s.abs().mean(-1, keepdim=True)
    gain, shift = per_channel(weight, 1), per_channel(bias, 0)
    wanted = _activated(((s - mean) * rstd).reshape(batch, channels, -1) * gain + shift, activation)
    slack = F32_ERROR * (((s.abs() + typical) * rstd).reshape(wanted.shape) * abs(gain) + abs(shift))

    outputs = {
        name: case.maybe(0.4, lambda: case.empty((batch, groups), torch.float32)) for name in ("mean", "rstd")
    }
    outputs["out"] = case.pick(None, x, *[_images(case, shape, dtype, channels_last)] * 3)
    out = case.call(
        kernjit.group_norm,
        x,
        groups,
        weight,
        bias,
        add=add,
        eps=eps,
        activation=activation,
        mean_only=scaling == "mean_only",
        eps_outside_root=scaling == "eps_outside_root",
        dependent_launch=case.chance(0.2),
        outputs=outputs,
        **outputs,
    )
    case.check("out", out, wanted.reshape(shape), slack.reshape(shape))
    case.check("mean", outputs["mean"], mean[..., 0], F32_ERROR * typical[..., 0])
    case.check("rstd", outputs["rstd"], rstd[..., 0], F32_ERROR * (rstd * (1 + typical * rstd))[..., 0])


def _forms(weight, suits_winograd, tf32, allow_winograd_4x4):
    forms = ["direct", "winograd_2x2"][: 1 + suits_winograd]
    if weight.dtype == torch.float32 and not tf32:
        forms += [f"{form}_split" for form in forms]
    return forms + ["winograd_4x4"] * (suits_winograd and allow_winograd_4x4)


def _conv2d(prepared, case):
    dtype, channels_last = case.pick(*FLOATS), case.chance(0.5)
    kernel, stride, dilation = (3, 3), (1, 1), (1, 1)
    if case.chance(0.5):
        kernel, stride, dilation = (
            (case.pick(*options), case.pick(*options))
            for options in ((1, 1, 2, 3, 3, 4, 7), (1, 1, 2, 2, 3, 9), (1, 1, 1, 2, 3))
        )
    step = case.pick(1, 4, 8, case.limit(8, 64))
    ins, outs = (step * case.size(case.limit(24, 640) // step) for _ in range(2))
    batch, padding = case.size(case.limit(2, 6)), [case.pick(0, 1, 1, 2, 5) for _ in range(4)]
    most = case.limit(14, min(math.isqrt((1 << 22) // (batch * max(ins, outs))), 300))
    sides = [
        max(case.size(most), (kernel[axis] - 1) * dilation[axis] + 1 - padding[axis] - padding[2 + axis])
        for axis in (0, 1)
    ]
    x = _images(case, (batch, ins, *sides), dtype, channels_last)
    x.copy_(case.normal(x.shape))
    # The sums then have a variance of 1 at most, which the error bounds are relative to.
    weight = case.anyhow(
        case.normal((outs, ins, *kernel), (ins * math.prod(kernel)) ** -0.5),
        case.pick(dtype, dtype, *FLOATS) if dtype == torch.float32 else dtype,
    )
    bias = case.maybe(0.6, lambda: case.placed(case.normal((outs,)), case.pick(dtype, *FLOATS)))
    activation, tf32, allow_4x4 = (
        case.pick(None, *ACTIVATIONS),
        dtype == torch.float32 and case.chance(0.4),
        case.chance(0.3),
    )

    top, left, bottom, right = padding
    padded = F.pad(x.double(), (left, right, top, bottom))
    wanted = _activated(F.conv2d(padded, weight.double(), exact(bias, None), stride, 0, dilation), activation)
    residual = case.maybe(
        0.4, lambda: _images(case, wanted.shape, dtype, channels_last).copy_(case.normal(wanted.shape))
    )
    wanted = wanted + exact(residual)
    error = CONV_ERROR["tf32" if tf32 else weight.dtype]
    error *= 5 if allow_4x4 and error != CONV_ERROR[torch.float32] else 1

    options = {
        "stride": stride,
        "padding": padding,
        "dilation": dilation,
        "tf32": tf32,
        "allow_winograd_4x4": allow_4x4,
    }
    if prepared:
        forms = _forms(weight, (kernel, stride, dilation) == ((3, 3), (1, 1), (1, 1)), tf32, allow_4x4)
        form = case.maybe(0.6, lambda: case.pick(*forms))
        like = x if form is None else case.pick(x, None)
        weight = case.call(kernjit.prepare_conv2d, weight, like=like, form=form, **options)
    own = _images(case, wanted.shape, dtype, channels_last)
    out = case.call(
        kernjit.conv2d,
        x,
        weight,
        bias,
        activation=activation,
        residual=residual,
        out=case.pick(own, own, residual),
        dependent_launch=case.chance(0.2),
        outputs=["out"],
        **options,
    )
    case.check("out", out, wanted, 8 * error)
    if out.numel() >= 1000:
        assert (out - wanted).square().mean().sqrt() <= error * wanted.square().mean().sqrt().clamp(min=1)


conv2d, prepare_conv2d = (functools.partial(_conv2d, prepared) for prepared in (False, True))
