"""RoPE and sampling."""

import torch

import kernjit
from differential.case import FLOATS
from differential.rows import F32_ERROR, LARGEST

INTEGERS = (torch.int32, torch.int64)


def _normalized(heads, weight, eps):
    if weight is None:
        return heads
    first, rest = heads.split((len(weight), heads.shape[-1] - len(weight)), -1)
    return torch.cat((first * (first.square().mean(-1, keepdim=True) + eps).rsqrt() * weight, rest), -1)


def _rotated(heads, turns, interleaved, rotate_last):
    """`turns` is complex, [tokens, frequencies]."""
    width, heads = 2 * turns.shape[1], heads.clone()
    part = heads[..., -width:] if rotate_last else heads[..., :width]
    real, imaginary = (part[..., ::2], part[..., 1::2]) if interleaved else part.chunk(2, -1)
    turned = torch.complex(real, imaginary) * turns[:, None]
    real.copy_(turned.real)
    imaginary.copy_(turned.imag)
    return heads


def rope(case):
    dtype, step = case.pick(*FLOATS), case.pick(2, 8, 8)
    tokens, heads, kv_heads = case.size(case.limit(20, 3000)), case.size(9), case.size(3)
    width = step * case.size(256 // step)
    qkv = case.rows(case.normal((tokens, heads + 2 * kv_heads, width)), dtype)
    q, k, v = qkv.split((heads, kv_heads, kv_heads), 1)
    frequencies = case.pick(width, step * case.size(width // step)) // 2
    cos, sin = case.rows(case.normal((50, 2 * frequencies), 0.5), case.pick(*FLOATS)).chunk(2, 1)
    positions = case.anyhow(case.normal((tokens,), 20, 25), case.pick(*INTEGERS))
    pairing = {"interleaved": case.chance(0.5), "rotate_last": case.chance(0.3)}
    weight = case.maybe(0.5, lambda: case.placed(case.normal((case.pick(width, step),), 0.3, 1), dtype))
    turns = torch.complex(cos.double(), sin.double())[positions.long().clamp(0, 49)]
    wanted_q, wanted_k = (
        _rotated(_normalized(one.double(), weight, 1e-6), turns, **pairing) for one in (q, k)
    )

    page_size, cache_dtype = case.pick(1, 5, 16), case.pick(dtype, torch.float8_e4m3fn)
    shape = (tokens // page_size + 1, kv_heads, page_size, width)
    caches = {
        name: case.placed(torch.ones(shape), cache_dtype, case.pick(None, [0, 2, 1, 3]))
        for name in ("k_cache", "v_cache")
    }
    order = case.normal((shape[0] * page_size + 4,)).argsort()[:tokens] - 2
    scale = case.maybe(
        cache_dtype in LARGEST, lambda: case.placed(torch.full((kv_heads,), 0.01), torch.float32)
    )
    outputs = {"q_out": case.pick(None, q), "k_out": case.pick(None, k), **caches}
    q_out, k_out = case.call(
        kernjit.rope,
        q,
        k,
        v,
        cos=cos,
        sin=sin,
        positions=positions,
        q_norm_weight=weight,
        k_norm_weight=weight,
        norm_eps=1e-6,
        slots=case.anyhow(order, case.pick(*INTEGERS)),
        k_scale=scale,
        v_scale=scale,
        outputs=outputs,
        **pairing,
        **outputs,
    )
    slack = 10 * F32_ERROR
    case.check("q_out", q_out, wanted_q, slack)
    case.check("k_out", k_out, wanted_k, slack)
    inside = (order >= 0) & (order < shape[0] * page_size)
    for (name, cache), values in zip(caches.items(), (wanted_k, v.double()), strict=True):
        wanted = torch.ones(shape, dtype=torch.float64, device=case.device)
        stored = values if scale is None else (values / scale[:, None]).clamp(-448, 448)
        wanted[order[inside] // page_size, :, order[inside] % page_size] = stored[inside]
        case.check(name, cache, wanted, slack * (1 if scale is None else 100))


def kept_probabilities(logits, temperature, top_k, top_p, min_p):
    """Of one row, as transformers filters them, with every equal of a kept token."""
    ordered = logits.double().sort(descending=True).values
    ordered = ordered[ordered >= ordered[min(top_k or len(ordered), len(ordered)) - 1]]
    shares = (ordered / temperature).softmax(0)
    least = ordered[(shares.cumsum(0) - shares < top_p) & (shares >= min_p * shares[0])].min()
    return (logits.double() / temperature).masked_fill(logits < least, -torch.inf).softmax(0)


def sample(case):
    """The token is one that the filters keep. test_sample.py has how often each comes."""
    rows, vocabulary = case.size(case.limit(6, 100)), case.size(case.limit(10_000, 300_000))
    logits = case.rows(case.normal((rows, vocabulary), 3), case.pick(*FLOATS))
    choices = {
        "temperature": (0.0, 0.7, 2.0),
        "top_k": (0, 1, 5, 50),
        "top_p": (1.0, 0.9, 0.3),
        "min_p": (0.0, 0.1),
    }
    settings = {name: [case.pick(*values) for _ in range(rows)] for name, values in choices.items()}
    tensors = {
        name: case.anyhow(torch.tensor(values), case.pick(*INTEGERS) if name == "top_k" else torch.float32)
        for name, values in settings.items()
    }
    outputs = {
        "out": case.maybe(0.5, lambda: case.empty((rows,), torch.int32)),
        "log_probs": case.empty((rows,), torch.float32),
    }
    tokens = case.call(
        kernjit.sample, logits, seeds=case.size(1 << 40), outputs=outputs, **tensors, **outputs
    ).long()
    for row, token, (temperature, top_k, top_p, min_p) in zip(
        logits, tokens, zip(*settings.values(), strict=True), strict=True
    ):
        if temperature == 0:
            assert token == row.argmax()
        else:
            assert kept_probabilities(row, temperature, top_k, top_p + 1e-5, min_p * 0.9999)[token] > 0
    case.check(
        "log_probs",
        outputs["log_probs"],
        logits.double().log_softmax(1).gather(1, tokens[:, None])[:, 0],
        2e-5,
    )
