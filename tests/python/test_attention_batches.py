"""Attention on uneven batches, on each kernel that shares out their work on the device."""

import itertools
import json

import pytest
import torch
from differential.case import Case

import kernjit
import kernjit.torch

FP8 = torch.float8_e4m3fn
CHOICES = {
    "table": None,
    "decode": ("decode", {}),
    "hopper": ("hopper", {}),
    "hopper with one consumer": ("hopper", {"consumers": 1}),
    "mla": ("mla", {}),
}


@pytest.fixture(params=CHOICES)
def any_variant(request, device, tmp_path):
    if CHOICES[request.param] is None:
        return
    variant, params = CHOICES[request.param]
    if variant != "decode" and (device == "cpu" or torch.cuda.get_device_capability() != (9, 0)):
        pytest.skip("it needs Hopper")
    table = tmp_path / "table.json"
    table.write_text(
        json.dumps({"format": 1, "rules": [{"op": "attention", "variant": variant, "params": params}]})
    )
    kernjit.configure(tuning=[table], cache_dir=tmp_path.parent / "kernels")


def ints(device, values):
    return torch.tensor(values, dtype=torch.int32, device=device)


def attend(q, k, v):
    """One causal sequence in fp64, as [tokens, heads, head_dim]."""
    k, v = (one.double().repeat_interleave(q.shape[1] // k.shape[1], 1) for one in (k, v))
    scores = torch.einsum("qhd,khd->hqk", q.double(), k) / q.shape[-1] ** 0.5
    visible = torch.ones_like(scores, dtype=torch.bool).tril(len(k) - len(q))
    return torch.einsum("hqk,khd->qhd", scores.where(visible, -torch.inf).softmax(-1).nan_to_num(), v)


class Cache:
    """Sequences' keys and values in shuffled pages of 16. V is a part of K, as in MLA."""

    def __init__(self, device, lengths, dtype=torch.bfloat16):
        counts = [-(-length // 16) for length in lengths]
        self.k = torch.randn(sum(counts), 16, 1, 32, device=device).to(dtype)
        self.pages = torch.randperm(sum(counts), device=device).split(counts)

    def keys(self, index, length):
        return self.k[self.pages[index]].flatten(0, 1)[:length]

    def attend(self, requests, **options):
        """A request is a sequence's index, its queries and its length."""
        indices, queries, lengths = zip(*requests, strict=True)
        k = self.k.transpose(1, 2)
        table = torch.nn.utils.rnn.pad_sequence([self.pages[i] for i in indices], batch_first=True)
        counts = [len(q) for q in queries]
        return kernjit.attention(
            torch.cat(queries),
            k,
            k[..., :16],
            causal=True,
            cu_seqlens_q=ints(k.device, [0, *itertools.accumulate(counts)]),
            seqused_k=ints(k.device, lengths),
            block_table=table.int(),
            max_seqlen_q=max(counts),
            **options,
        ).split(counts)


@pytest.mark.usefixtures("any_variant")
@pytest.mark.parametrize(
    "sequences",
    [
        [(1, 3000), *[(1, length) for length in (0, 1, 17, 64, 130)]],
        [(1, 700), (0, 50), (9, 900), (70, 70), (40, 1100), (5, 2)],
        [(1, 1 + i % 3 * 40 * (i > 290)) for i in range(300)],
    ],
    ids=["skewed", "mixed", "more than one round of the plan"],
)
def test_each_sequence_of_a_batch_is_right(device, sequences):
    cache = Cache(device, [keys for _, keys in sequences])
    requests = [
        (i, torch.randn(queries, 2, 32, device=device).bfloat16(), keys)
        for i, (queries, keys) in enumerate(sequences)
    ]
    for out, (i, q, keys) in zip(cache.attend(requests), requests, strict=True):
        k = cache.keys(i, keys)
        torch.testing.assert_close(out.double(), attend(q, k, k[..., :16]), atol=0.02, rtol=0)


@pytest.mark.usefixtures("any_variant")
@pytest.mark.parametrize("seed", range(4))
def test_no_lengths_lead_outside_the_tensors(device, seed):
    """Around each tensor lie NaNs, which a stray read would bring into the output."""
    case = Case("lengths", seed, device)
    wild = (-(1 << 31), -1, 0, 1, 7, 20, 21, 300, 5000, (1 << 31) - 1)

    def anything(*shape):
        values = [case.pick(*wild) for _ in range(torch.Size(shape).numel())]
        return case.placed(torch.tensor(values).view(shape), torch.int32)

    q, k, out = (
        case.empty(shape, torch.bfloat16, aligned=True).normal_()
        for shape in ((20, 2, 32), (9, 1, 16, 32), (20, 2, 16))
    )
    lengths = {"cu_seqlens_q": anything(6), "seqused_k": anything(5), "block_table": anything(5, 30)}
    case.call(kernjit.attention, q, k, k[..., :16], causal=True, out=out, outputs=["out"], **lengths)
    assert out.isfinite().all()


@pytest.mark.parametrize("window", [None, 100])
def test_batch_invariant_bits_depend_on_neither_the_batch_nor_the_chunks(device, window):
    length = 300 if device == "cpu" else 3000
    cache = Cache(device, [length, 5 * length])
    q = 3 * torch.randn(length, 2, 32, device=device).bfloat16()
    options = {"batch_invariant": True, "window": window}
    [whole] = cache.attend([(0, q, length)], **options)

    ends = [1, 37, 200, length - 9, length - 1, length]
    for start, end in itertools.pairwise([0, *ends]):
        others = [(1, q[:1], 5 * length)] * (end % 3)
        chunk = cache.attend([*others, (0, q[start:end], end)], **options)[-1]
        assert torch.equal(chunk, whole[start:end])

    k = cache.keys(0, length).transpose(0, 1)[None]
    dense = kernjit.attention(q.transpose(0, 1)[None], k, k[..., :16], causal=True, **options)
    assert torch.equal(dense[0].transpose(0, 1), whole)


@pytest.mark.usefixtures("any_variant")
@pytest.mark.parametrize(("dtype", "length"), [(torch.bool, 301), (torch.bool, 304), (torch.bfloat16, 304)])
def test_a_mask_with_hidden_visible_and_mixed_tiles(device, dtype, length):
    """Left and right padding under a causal mask, as transformers builds it. TMA takes only aligned rows."""
    q, k, v = torch.randn(3, 2, 1, length, 16, device=device).bfloat16()
    token = torch.arange(length, device=device)
    seen = torch.stack([token >= 140, token < 100])[:, None, None] & (token <= token[:, None])
    mask = seen if dtype == torch.bool else torch.where(seen, 0, -torch.inf).to(dtype)
    weights = (q.double() @ k.double().mT / 4).where(seen, -torch.inf).softmax(-1).nan_to_num()
    got = kernjit.attention(q, k, v, mask=mask)
    torch.testing.assert_close(got.double(), weights @ v.double(), atol=0.02, rtol=0)


@pytest.mark.parametrize(
    ("dtype", "shape"),
    [(torch.float32, (1, 4, 150)), (torch.bfloat16, (2, 1, 1)), (torch.float16, (1, 1, 150))],
)
def test_a_bias_that_broadcasts(device, dtype, shape):
    q = torch.randn(2, 4, 150, 16, device=device).bfloat16()
    k, v = torch.randn(2, 2, 1, 200, 16, device=device).bfloat16()
    bias = torch.randn(*shape, 200, device=device).to(dtype)
    wanted = (q.double() @ k.double().mT / 4 + bias).softmax(-1) @ v.double()
    torch.testing.assert_close(kernjit.attention(q, k, v, mask=bias).double(), wanted, atol=0.02, rtol=0)


@pytest.mark.usefixtures("any_variant")
@pytest.mark.parametrize(("scale", "offset"), [(0.5, 0), (-0.5, 8), (0, 0)])
def test_an_fp8_cache_with_any_scale_and_alignment(device, scale, offset):
    q = torch.randn(70, 2, 32, device=device).bfloat16()
    k = torch.randn(300, 1, 48, device=device).to(FP8)[..., offset : offset + 32]
    heads = [one.transpose(0, 1)[None] for one in (q, k, k)]
    got = kernjit.attention(*heads, causal=True, k_scale=torch.tensor([scale], device=device).float())
    wanted = attend(q, scale * k.double(), k)
    torch.testing.assert_close(got[0].transpose(0, 1).double(), wanted, atol=0.02, rtol=0)


@pytest.mark.parametrize("attention", [kernjit.attention, kernjit.torch.attention])
def test_fp8_queries_are_scaled_and_give_bf16(device, attention):
    q, k, v = torch.randn(3, 1, 2, 150, 32, device=device).to(FP8)
    scales = dict(zip(("q_scale", "k_scale", "v_scale"), 0.5 + torch.rand(3, 2, device=device), strict=True))
    got = attention(q, k, v, causal=True, **scales)
    wanted = attend(
        *(
            one[0].transpose(0, 1).double() * scale[:, None]
            for one, scale in zip((q, k, v), scales.values(), strict=True)
        )
    )
    assert got.dtype == torch.bfloat16
    assert (got[0].transpose(0, 1) - wanted).norm() < 0.03 * wanted.norm()


def test_fp8_queries_lose_no_late_keys(device):
    """With values of one sign, the sum soon dwarfs what each key adds."""
    keys = 2000 if device == "cpu" else 131072
    q = torch.randn(1, 1, 128, 32, device=device).to(FP8)
    k = torch.randn(1, 1, keys, 32, device=device).to(FP8)
    out = kernjit.attention(q, k, torch.ones_like(k), batch_invariant=True)  # so with no split-KV
    assert (out.float() - 1).abs().max() < 0.02


def test_fp8_queries_need_a_cache_of_their_dtype():
    wide = torch.zeros(1, 1, 4, 16, dtype=torch.bfloat16)
    with pytest.raises(kernjit.InvalidArgument, match="k: dtype bf16 is not q's dtype e4m3fn"):
        kernjit.attention(wide.to(FP8), wide, wide)
    with pytest.raises(kernjit.InvalidArgument, match="q_scale: it is for fp8 queries, and q has dtype bf16"):
        kernjit.attention(wide, wide.to(FP8), wide.to(FP8), q_scale=torch.ones(1))
