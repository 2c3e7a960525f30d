"""A call of each example template as an engine would make it, on views, with what it must do in PyTorch."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F

from manual import ROOT

HEADS, KV_HEADS, HEAD_DIM = 4, 2, 16


class Case(NamedTuple):
    buffers: Callable[..., tuple]  # for a token count and a device
    views: Callable[..., tuple]  # the template's arguments, from those
    function: Callable[..., Any]
    problem: dict  # of a workload that has its calls


def path_of(name):
    return ROOT / "examples" / name / f"{name}.json"


def normal(*shape, device):
    return torch.randn(shape, device=device).bfloat16()


def heads_of(qkv):
    """Slices of a fused projection's output."""
    heads = qkv.unflatten(-1, (-1, HEAD_DIM))
    return heads[..., :HEADS, :], heads[..., HEADS:-KV_HEADS, :], heads[..., -KV_HEADS:, :]


def fused_qkv(tokens, device):
    return normal(2, tokens, (HEADS + 2 * KV_HEADS) * HEAD_DIM, device=device)


def silu_and_mul(x):
    gate, up = x.float().chunk(2, -1)
    return F.silu(gate) * up


def gemm(x, weight, bias):
    return x.float() @ weight.float().T + (0 if bias is None else bias.float())


def rotary(q, k, positions, theta):
    half = q.shape[-1] // 2
    angles = positions[..., None, None] * theta ** (-torch.arange(half, device=q.device) / half)
    for x in (q,) if k is None else (q, k):
        a, b = x.float().chunk(2, -1)
        x.copy_(torch.cat((a * angles.cos() - b * angles.sin(), b * angles.cos() + a * angles.sin()), -1))


def kv_write(k, v, k_cache, v_cache, slot_mapping, scale):
    written = slot_mapping >= 0
    page, row = slot_mapping[written] // k_cache.shape[1], slot_mapping[written] % k_cache.shape[1]
    for cache, new in ((k_cache, k), (v_cache, v)):
        values = cache.float()
        values[page, row] = new[written].float() / scale
        cache.copy_(values)


def kv_buffers(tokens, device):
    """Each page holds its keys and then its values, so neither cache's slots have one stride."""
    pages = normal(6, 2, 4, KV_HEADS, HEAD_DIM, device=device).to(torch.float8_e4m3fn)
    slots = torch.randperm(24, device=device)[: 2 * tokens].view(2, tokens)
    slots[0, :1] = -1
    return fused_qkv(tokens, device), pages, slots


SMALL = {"max": 16}
CASES = {
    "silu_and_mul": Case(
        lambda tokens, device: (normal(2, tokens, 96, device=device),),
        lambda x: (x[..., :64],),
        silu_and_mul,
        {"cols": 32, "rows": SMALL},
    ),
    "gemm": Case(
        lambda tokens, device: tuple(
            normal(*shape, device=device) for shape in ((tokens, 96), (36, 72), (36,))
        ),
        lambda x, weight, bias: (x[:, :72], weight, bias),
        gemm,
        {"n": 36, "k": 72, "has_bias": True, "m": 5},
    ),
    "rotary": Case(
        lambda tokens, device: (fused_qkv(tokens, device), torch.arange(tokens, device=device) + 7),
        lambda qkv, positions: (*heads_of(qkv)[:2], positions.expand(2, -1), 1e4),
        rotary,
        {"half": 8, "heads": HEADS, "kv_heads": KV_HEADS, "has_k": True, "tokens": SMALL},
    ),
    "kv_write": Case(
        kv_buffers,
        lambda qkv, pages, slots: (*heads_of(qkv)[1:], pages[:, 0], pages[:, 1], slots, 0.5),
        kv_write,
        {"heads": KV_HEADS, "head_dim": HEAD_DIM, "tokens": SMALL, "slots": {"max": 24}},
    ),
}


def assert_acts_as(case, call, tokens, device):
    """`call` takes the buffers. Its result, and all of every buffer afterwards, must be the function's."""
    buffers = case.buffers(tokens, device)
    copies = [buffer.clone() for buffer in buffers]
    got, wanted = call(*buffers), case.function(*case.views(*copies))
    assert (got is None) == (wanted is None)
    for one, other in zip((got, *buffers), (wanted, *copies), strict=True):
        if one is not None:
            torch.testing.assert_close(one.float(), other.float(), rtol=2**-7, atol=1e-4)
