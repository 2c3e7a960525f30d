"""A mixture of experts, in each format of weights."""

import torch

import kernjit
from differential.case import FLOATS, exact
from differential.checkpoints import pack_int4
from differential.images import ACTIVATIONS

ERROR = {torch.float32: 2e-5, torch.float16: 2e-3, torch.bfloat16: 1.2e-2}


def _matrices(case, kind, dtype, shape):
    """The argument, its scales, and the values that they stand for."""
    experts, rows, features = shape
    if kind == "int4":
        codes = case.normal((experts * rows, features), 1000).long() % 16
        scales = (case.normal((experts * rows, 1)).abs() / 4 + 0.5) / 4 / features**0.5
        prepared = kernjit.prepare_linear(**pack_int4("awq", codes, scales.half(), None))
        return prepared, None, ((codes - 8) * scales.half().double()).view(shape)
    if kind == "plain":
        weight = case.normal(shape, features**-0.5).to(dtype)
        return weight, None, weight.double()
    weight = case.normal(shape, 32).to(torch.float8_e4m3fn)
    scales = (
        (case.normal((experts, rows, 1) if kind == "fp8 rows" else (experts,)).abs() / 4 + 0.5)
        / 32
        / features**0.5
    )
    return weight, scales, weight.double() * scales.view(experts, -1, 1)


def _route(case, tokens, experts, options):
    """Adds the router's options, and gives each token's weight for each expert."""
    logits = options["router_logits"] = case.rows(case.normal((tokens, experts)), torch.float32)
    options.update(
        scoring=case.pick("softmax", "sigmoid"),
        renormalize=case.chance(0.5),
        top_k=case.size(min(experts // 2, 8)),
    )
    scores = logits.double().softmax(1) if options["scoring"] == "softmax" else logits.double().sigmoid()
    keys = scores
    if case.chance(0.4):
        options.update(router_bias=case.normal((experts,), 0.1), groups=2, top_groups=1)
        halves = (scores + options["router_bias"]).view(tokens, 2, -1)
        worse = halves.topk(2).values.sum(-1).argmin(1)
        keys = halves.masked_fill(torch.nn.functional.one_hot(worse, 2)[..., None] > 0, -torch.inf).flatten(1)
    weights = scores * torch.zeros_like(scores).scatter(1, keys.topk(options["top_k"]).indices, 1)
    return weights / weights.sum(1, keepdim=True) if options["renormalize"] else weights


def experts(case):
    dtype, kind = case.pick(*FLOATS), case.pick("plain", "plain", "fp8", "fp8 rows", "int4")
    tokens, count = case.size(case.limit(30, 1000)), 2 + 2 * case.size(case.limit(4, 40))
    hidden, inner = (case.pick(16, 80, case.limit(144, 1024)) for _ in range(2))
    first = case.pick(0, 0, 1)
    held = case.pick(count - first, case.size(count - first))
    x = case.normal((tokens, hidden)).to(dtype)
    options = {
        "activation": case.pick("silu", "gelu_tanh"),
        "first_expert": first,
        "routed_scale": case.pick(1, 2.5),
    }
    gate_up, options["gate_up_scale"], gate_up_values = _matrices(
        case, kind, dtype, (held, 2 * inner, hidden)
    )
    down, options["down_scale"], down_values = _matrices(case, kind, dtype, (held, hidden, inner))
    if case.chance(0.3):
        ids = case.normal((tokens, 3), count, count / 2).to(case.pick(torch.int32, torch.int64))
        options.update(expert_ids=ids, expert_weights=case.normal(ids.shape).abs())
        matches = ids[..., None] == torch.arange(count, device=case.device)
        weights = (matches * options["expert_weights"][..., None].double()).sum(1)
    else:
        weights = _route(case, tokens, count, options)

    gate, up = (x.double() @ gate_up_values.mT).chunk(2, -1)
    results = (ACTIVATIONS[options["activation"]](gate) * up) @ down_values.mT
    weights = options["routed_scale"] * weights.T[first : first + held, :, None]
    residual = case.maybe(0.5, lambda: case.normal(x.shape).to(dtype))
    wanted = (weights * results).sum(0) + exact(residual)
    out = case.pick(x, case.empty(x.shape, dtype, gaps=[0], aligned=True)) if residual is None else residual
    case.call(kernjit.experts, x, gate_up, down, residual=residual, out=out, outputs=["out"], **options)
    case.check("out", out, wanted, 2 * ERROR[dtype] * (weights * results.abs().amax(-1, keepdim=True)).sum(0))
