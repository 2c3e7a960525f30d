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


def _statistics_of(x, slices):
    values = x.double().reshape(x.shape[0], slices, -1)
    pivot = values.mean(-1).float().double()
    deviations = values - pivot[..., None]
    count = torch.full_like(pivot, values.shape[-1])
    return torch.stack([count, pivot, deviations.sum(-1), deviations.square().sum(-1)], -1)


def _check_statistics(statistics, out):
    """They are those of the output as it was stored."""
    count, pivot, total, squares = statistics.double().unbind(-1)
    values = out.double().reshape(*count.shape, -1)
    variance, mean = torch.var_mean(values, -1, correction=0)
    assert (count == values.shape[-1]).all()
    assert ((pivot + total / count - mean).abs() <= 1e-5 * variance.sqrt() + 1e-7 * mean.abs()).all()
    assert ((squares / count - (total / count) ** 2 - variance).abs() <= 1e-4 * variance + 1e-12).all()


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
    slices = channels if add is not None else case.pick(groups, channels)
    statistics = case.maybe(0.3, lambda: _statistics_of(x, slices).float())
    out = case.call(
        kernjit.group_norm,
        x,
        groups,
        weight,
        bias,
        add=add,
        statistics=statistics,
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


def _forms(weight, is_plain_3x3, upsample, tf32, allow_winograd_4x4):
    forms = ["direct", "winograd_2x2", "upsampled"][: 1 + upsample * is_plain_3x3]
    if weight.dtype == torch.float32 and not tf32:
        forms += [f"{form}_split" for form in forms]
    return forms + ["winograd_4x4"] * (is_plain_3x3 and allow_winograd_4x4)


def _channels(case):
    """The groups, and the input and output channels of each."""
    step = case.pick(1, 4, 8, case.limit(8, 64))
    ins, outs = (step * case.size(case.limit(24, 640) // step) for _ in range(2))
    few = case.pick(2, 3, 8)
    return case.pick(
        *[(1, ins, outs)] * 3, (1, case.size(4), outs), (ins, 1, 1), (few, -(-ins // few), -(-outs // few))
    )


def _conv(axes, prepared, case):
    dtype, channels_last = case.pick(*FLOATS), case.chance(0.5)
    kernel, stride, dilation = (3,) * axes, (1,) * axes, (1,) * axes
    if case.chance(0.5):
        kernel, stride, dilation = (
            tuple(case.pick(*options) for _ in range(axes))
            for options in ((1, 1, 2, 3, 3, 4, 7), (1, 1, 2, 2, 3, 9), (1, 1, 1, 2, 3))
        )
    elif case.chance(0.3):
        kernel = (1,) * axes
    groups, ins, outs = _channels(case)
    upsample = case.pick(1, 1, 1, 2) if axes == 2 else 1
    batch = case.size(case.limit(2, 6))
    unpadded = max(kernel) == 1 and case.chance(0.8)
    padding = [0 if unpadded else case.pick(0, 1, 1, 2, 5 if axes == 2 else 0) for _ in range(2 * axes)]
    pixels = (1 << 22) // (batch * groups * max(ins, outs) * upsample**2)
    most = case.limit(14 if axes == 2 else 6, min(round(pixels ** (1 / axes)), 300))
    sides = [
        max(case.size(most), (kernel[axis] - 1) * dilation[axis] + 1 - padding[axis] - padding[axes + axis])
        for axis in range(axes)
    ]
    if unpadded and case.chance(0.5):
        sides[-1] += -sides[-1] % 8  # TMA can then read NCHW planes
    x = _images(case, (batch, groups * ins, *sides), dtype, channels_last)
    x.copy_(case.normal(x.shape))
    outs *= groups
    # The sums then have a variance of 1 at most, which the error bounds are relative to.
    weight = case.anyhow(
        case.normal((outs, ins, *kernel), (ins * math.prod(kernel)) ** -0.5),
        case.pick(dtype, dtype, *FLOATS) if dtype == torch.float32 else dtype,
    )
    bias = case.maybe(0.6, lambda: case.placed(case.normal((outs,)), case.pick(dtype, *FLOATS)))
    add = case.maybe(
        0.3, lambda: case.placed(case.normal((case.pick(1, batch), outs)), case.pick(*FLOATS), gaps=[0])
    )
    activation, tf32, allow_4x4, relu_last = (
        case.pick(None, *ACTIVATIONS),
        dtype == torch.float32 and case.chance(0.4),
        axes == 2 and case.chance(0.3),
        case.chance(0.2),
    )

    ends = [padding[end + axis] for axis in reversed(range(axes)) for end in (0, axes)]
    padded = F.pad(x.double().repeat_interleave(upsample, -1).repeat_interleave(upsample, -2), ends)
    convolve = F.conv2d if axes == 2 else F.conv3d
    scale = case.maybe(0.3, lambda: case.placed(case.normal((outs,)), case.pick(*FLOATS)))
    scaled = weight.double() * (1 if scale is None else scale.double()[(..., *[None] * (axes + 1))])
    wanted = convolve(padded, scaled, exact(bias, None), stride, 0, dilation, groups)
    wanted = _activated(wanted if add is None else wanted + add.double()[(..., *[None] * axes)], activation)
    residual = case.maybe(
        0.4, lambda: _images(case, wanted.shape, dtype, channels_last).copy_(case.normal(wanted.shape))
    )
    wanted = _activated(wanted + exact(residual), "relu" if relu_last else None)
    error = CONV_ERROR["tf32" if tf32 else weight.dtype]
    error *= 5 if allow_4x4 and error != CONV_ERROR[torch.float32] else 1

    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups, "tf32": tf32}
    if axes == 2:
        options |= {"allow_winograd_4x4": allow_4x4, "upsample": upsample}
    if prepared:
        is_plain_3x3 = (kernel, stride, dilation, groups) == ((3, 3), (1, 1), (1, 1), 1)
        form = case.maybe(0.6, lambda: case.pick(*_forms(weight, is_plain_3x3, upsample, tf32, allow_4x4)))
        like = x if form is None else case.pick(x, None)
        weight = case.call(getattr(kernjit, f"prepare_conv{axes}d"), weight, like=like, form=form, **options)
    own = _images(case, wanted.shape, dtype, channels_last)
    slices = case.pick(1, outs, math.gcd(outs, 4))
    statistics = case.maybe(0.4, lambda: case.empty((batch, slices, 4), torch.float32, aligned=True))
    out = case.call(
        getattr(kernjit, f"conv{axes}d"),
        x,
        weight,
        bias,
        scale=scale,
        add=add,
        activation=activation,
        residual=residual,
        relu_after_residual=relu_last,
        out=case.pick(own, own, residual),
        statistics=statistics,
        dependent_launch=case.chance(0.2),
        outputs=["out", "statistics"],
        **options,
    )
    case.check("out", out, wanted, 8 * error)
    if out.numel() >= 1000:
        assert (out - wanted).square().mean().sqrt() <= error * wanted.square().mean().sqrt().clamp(min=1)
    if statistics is not None:
        _check_statistics(statistics, out)


conv2d, prepare_conv2d, conv3d, prepare_conv3d = (
    functools.partial(_conv, axes, prepared) for axes in (2, 3) for prepared in (False, True)
)
