"""The norms, their backward passes, and softmax."""

import functools

import torch
import torch.nn.functional as F

import kernjit
from differential.case import FLOATS, exact

F32_ERROR = 1e-5  # of a result, over the sum of its terms' magnitudes
LARGEST = {torch.float8_e4m3fn: 448, torch.float8_e4m3fnuz: 240, torch.int8: 127}


def _shape(case, step=1):
    cols = case.size(case.limit(3000, case.pick(8192, 8192, 300_000)))
    step = max(step, case.pick(1, 8))
    shape = [-(-cols // step) * step]
    rows = min(case.limit(20_000, 1 << 24) // shape[0], case.limit(40, 1 << 17))
    for _ in range(case.pick(0, 1, 1, 1, 2, 2, 3)):
        shape.insert(0, case.size(rows))
        rows //= shape[0]
    return tuple(shape)


def _statistics(x, centred, eps):
    mean = x.mean(-1, keepdim=True) * centred
    return mean, ((x - mean).square().mean(-1, keepdim=True) + eps).rsqrt()


def check_quantized(case, out, wanted, slack, static_scale, dynamic_scales):
    largest, scales = LARGEST[out.dtype], static_scale
    if dynamic_scales is not None:
        groups = dynamic_scales.shape[-1]
        amax, amax_slack = (values.abs().unflatten(-1, (groups, -1)).amax(-1) for values in (wanted, slack))
        case.check("dynamic_scales", dynamic_scales, amax.clamp(min=1e-10) / largest, amax_slack / largest)
        scales = dynamic_scales.repeat_interleave(out.shape[-1] // groups, -1)
    rounding = 0.501 * (out.dtype == torch.int8)
    least = -largest - (out.dtype == torch.int8)
    case.check("out", out, (wanted / scales).clamp(least, largest), slack / scales + rounding)


def _norm(centred, case):
    quantization = case.pick(None, None, None, "static", 0, 64, 128)
    group_size = quantization if quantization in (64, 128) else 0
    shape, dtype = _shape(case, group_size), case.pick(*FLOATS)

    def parameter(std=1.0):
        own = case.broadcast_shape(shape) if case.chance(0.4) else shape[-1:]
        return case.rows(case.normal(own, std), case.pick(dtype, *FLOATS))

    def per_row():
        return case.empty(shape[:-1] or (1,), torch.float32)

    x = case.rows(case.normal(shape, case.pick(0.01, 1, 30), case.pick(0, 0, 3)), dtype)
    weight, bias = case.maybe(0.8, parameter), case.maybe(0.6 * centred, parameter)
    residual = case.maybe(0.35, lambda: case.rows(case.normal(shape), case.pick(dtype, torch.float32)))
    gate = case.maybe(0.3 * (residual is None), lambda: case.rows(case.normal(shape), dtype))
    scale, shift = case.maybe(0.2, lambda: parameter(0.3)), case.maybe(0.2, parameter)
    eps, offset = case.pick(1e-6, 1e-5, 0.1), case.pick(0, 0, 1.0) * (weight is not None)
    round_sum = residual is not None and case.chance(0.5)
    round_before_weight = weight is not None and case.chance(0.3)
    gate_before_norm = gate is not None and case.chance(0.5)

    total = x.double() + exact(residual)
    s = total.float().to(residual.dtype).double() if round_sum else total
    gating = 1.0 if gate is None else F.silu(gate.double())
    s, gating = (s * gating, 1.0) if gate_before_norm else (s, gating)
    mean, rstd = _statistics(s, centred, eps)
    gain, modulation = exact(weight, 1.0) + offset, 1 + exact(scale)
    wanted = ((s - mean) * rstd * gain + exact(bias)) * gating * modulation + exact(shift)
    typical = s.abs().mean(-1, keepdim=True)
    error = F32_ERROR * (s.abs() + typical) * rstd
    error = error + round_before_weight * 0.51 * torch.finfo(dtype).eps * ((s - mean).abs() * rstd + 1e-4)
    slack = (error * abs(gain) + F32_ERROR * abs(exact(bias))) * abs(gating) * abs(modulation)
    slack = slack + F32_ERROR * abs(exact(shift))

    outputs = dict.fromkeys(("out", "residual_out", "dynamic_scales"))
    outputs.update({name: case.maybe(0.4, per_row) for name in ("rstd", "mean")[: 1 + centred]})
    if residual is not None:
        outputs["residual_out"] = case.pick(None, residual, case.empty_rows(shape, residual.dtype))
    if quantization is None:
        outputs["out"] = case.pick(None, x, *[case.empty_rows(shape, dtype)] * 3)
    else:
        outputs["out"] = case.empty_rows(shape, case.pick(*LARGEST))
    if isinstance(quantization, int):
        groups = (*shape[:-1], shape[-1] // group_size if group_size else 1)
        outputs["dynamic_scales"] = case.anyhow(case.normal(groups), torch.float32)
    static_scale = case.maybe(
        quantization == "static", lambda: case.placed(torch.tensor([case.pick(0.005, 0.05)]), torch.float32)
    )
    out = case.call(
        kernjit.layer_norm if centred else kernjit.rms_norm,
        *(x, weight, bias)[: 2 + centred],
        eps=eps,
        weight_offset=offset,
        residual=residual,
        gate=gate,
        scale=scale,
        shift=shift,
        static_scale=static_scale,
        group_size=group_size,
        round_sum=round_sum,
        round_before_weight=round_before_weight,
        gate_before_norm=gate_before_norm,
        batch_invariant=case.chance(0.2),
        dependent_launch=case.chance(0.2),
        outputs=outputs,
        **outputs,
    )
    if quantization is None:
        case.check("out", out, wanted, slack)
    else:
        check_quantized(case, out, wanted, slack, static_scale, outputs["dynamic_scales"])
    case.check("residual_out", outputs["residual_out"], total, 1e-7 * total.abs())
    mean, rstd, typical = (values.reshape(shape[:-1] or (1,)) for values in (mean, rstd, typical))
    case.check("mean", outputs.get("mean"), mean, F32_ERROR * typical)
    case.check("rstd", outputs["rstd"], rstd, F32_ERROR * rstd * (1 + typical * rstd))


def _backward(centred, case):
    shape, dtype = _shape(case), case.pick(*FLOATS)
    x_dtype = case.pick(dtype, dtype, torch.float32)
    x = case.rows(case.normal(shape, case.pick(0.1, 1, 30), case.pick(0, 0, 1)), x_dtype)
    grad_out = case.rows(case.normal(shape), dtype)
    weight = case.maybe(0.8, lambda: case.placed(case.normal(shape[-1:]), case.pick(dtype, *FLOATS)))
    grad_total = case.maybe(0.4, lambda: case.rows(case.normal(shape), x_dtype))
    offset = case.pick(0, 0, 1.0) * (weight is not None)

    s = x.double().requires_grad_()
    gain = (exact(weight, s.new_ones(shape[-1])) + offset).requires_grad_()
    normalized = (F.layer_norm if centred else F.rms_norm)(s, shape[-1:], eps=1e-3)
    of_x, of_weight = torch.autograd.grad(normalized * gain, (s, gain), grad_out.double())
    of_x, of_bias = of_x + exact(grad_total), grad_out.double().sum_to_size(shape[-1])
    mean, rstd = _statistics(x.double(), centred, 1e-3)
    reach, grad_size = 1 + (x.abs() + mean.abs()) * rstd, grad_out.double().abs()
    x_slack = F32_ERROR * (
        rstd * reach * (grad_size * gain.detach().abs()).amax(-1, True) + abs(exact(grad_total))
    )
    column_slack = F32_ERROR * (grad_size * reach).sum_to_size(shape[-1])

    outputs = {
        "grad_x": case.pick(None, grad_out, *[case.empty_rows(shape, dtype)] * 3),
        "grad_residual": case.maybe(0.6 * (x_dtype != dtype), lambda: case.empty_rows(shape, x_dtype)),
    }
    for name in ("grad_weight", "grad_bias")[: 1 + centred]:
        outputs[name] = case.maybe(0.6, lambda: case.empty(shape[-1:], case.pick(*FLOATS)))
    got = case.call(
        kernjit.layer_norm_backward if centred else kernjit.rms_norm_backward,
        grad_out,
        x,
        weight,
        *(case.placed(saved.flatten(), torch.float32) for saved in (mean, rstd)[1 - centred :]),
        weight_offset=offset,
        grad_residual_out=grad_total,
        dependent_launch=case.chance(0.2),
        outputs=outputs,
        **outputs,
    )
    case.check("grad_x", got[0], of_x, x_slack)
    case.check("grad_residual", outputs["grad_residual"], of_x, x_slack)
    case.check("grad_weight", got[1], of_weight, column_slack)
    case.check("grad_bias", got[2] if centred else None, of_bias, column_slack)


def _softmax(log, case):
    shape, dtype = _shape(case), case.pick(*FLOATS)
    x = case.rows(case.normal(shape, case.pick(0.1, 1, 10), case.pick(0, 0, -50)), dtype)
    mask = None
    if case.chance(0.5):
        added = case.normal(case.broadcast_shape(shape))
        mask = case.rows(added.masked_fill(added > case.pick(-1, 1, 9), -torch.inf), case.pick(*FLOATS))
    scale = case.pick(1.0, 1.0, 0.125, -2.0)
    logits = x.double() * scale + exact(mask)
    error = F32_ERROR + 1e-6 * logits.nan_to_num(neginf=0).abs().amax(-1, True)
    out = case.call(
        kernjit.log_softmax if log else kernjit.softmax,
        x,
        scale=scale,
        mask=mask,
        out=case.pick(None, x, *[case.empty_rows(shape, dtype)] * 3),
        batch_invariant=case.chance(0.2),
        dependent_launch=case.chance(0.2),
        outputs=["out"],
    )
    wanted = logits.log_softmax(-1) if log else logits.softmax(-1)
    # A GPU flushes what is below the normal range of f32.
    case.check("out", out, wanted, error if log else error * wanted + 2e-38)


rms_norm, layer_norm = (functools.partial(_norm, centred) for centred in (False, True))
rms_norm_backward, layer_norm_backward = (functools.partial(_backward, centred) for centred in (False, True))
softmax, log_softmax = (functools.partial(_softmax, log) for log in (False, True))
