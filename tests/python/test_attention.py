"""Attention's Python call, against a formula written here."""

from pathlib import Path

import pytest
import torch

import kernjit

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


def normal(device, *shape):
    return torch.randn(shape, device=device, dtype=torch.float16)


def places(q, k):
    return torch.arange(q.shape[-2], device=q.device)[:, None], torch.arange(k.shape[-2], device=q.device)


def formula(q, k, v, seen=None, bias=0):
    k, v = (tensor.double().repeat_interleave(q.shape[-3] // k.shape[-3], -3) for tensor in (k, v))
    scores = q.double() @ k.mT / q.shape[-1] ** 0.5 + bias
    scores = scores if seen is None else scores.masked_fill(~seen, -torch.inf)
    return scores.softmax(-1).nan_to_num() @ v


def assert_close(got, wanted):
    torch.testing.assert_close(got.double(), wanted, atol=2e-3, rtol=2e-3)


def test_a_fused_buffer_with_causal_at_the_bottom_right(device):
    q, k, v = normal(device, 2, 9, 8, 16).transpose(1, 2).split([4, 2, 2], 1)
    q = q[:, :, -3:]
    query, key = places(q, k)
    assert_close(kernjit.attention(q, k, v, causal=True), formula(q, k, v, key <= query + 6))


def test_values_that_are_a_part_of_the_keys(device):
    q, k = normal(device, 1, 4, 1, 72), normal(device, 1, 1, 50, 72)
    lse = torch.empty(1, 4, 1, device=device)
    assert_close(kernjit.attention(q, k, k[..., :64], lse=lse), formula(q, k, k[..., :64]))
    assert_close(lse, (q.double() @ k.double().mT / 72**0.5).logsumexp(-1))


@pytest.mark.parametrize("tokens_first", [False, True])
def test_packed_queries_on_a_paged_fp8_cache(device, tokens_first):
    def ints(values):
        return torch.tensor(values, dtype=torch.int32, device=device)

    pages = normal(device, 4, 8, 2, 16).transpose(1, 2) if tokens_first else normal(device, 4, 2, 8, 16)
    pages, scale = pages.to(torch.float8_e4m3fn), torch.full((1,), 0.5, device=device)
    q, starts, lengths, table = normal(device, 4, 4, 16), [0, 3, 4], [11, 2], [[3, 1], [0, -1]]
    out = kernjit.attention(
        q,
        pages,
        pages,
        q_starts=ints(starts),
        kv_lengths=ints(lengths),
        block_table=ints(table),
        k_scale=scale,
        v_scale=scale,
    )
    for sequence, length in enumerate(lengths):
        kv = torch.cat(list(pages.double()[table[sequence]]), 1)[:, :length] * scale
        own = slice(*starts[sequence : sequence + 2])
        assert_close(out[own], formula(q[own].transpose(0, 1), kv, kv).transpose(0, 1))


def test_the_example_expression(device):
    q, k, v = normal(device, 3, 1, 2, 200, 16)
    query, key = places(q, k)
    expression = kernjit.Expression.load(EXAMPLES / "prefix_lm.json")
    got = kernjit.attention(
        q, k, v, expression=expression, expression_arguments={"prefix": 70, "slope": 0.02}
    )
    assert_close(got, formula(q, k, v, (key < 70) | (key <= query), -0.02 * (query - key).abs()))
    with pytest.raises(ValueError, match="slope"):
        kernjit.attention(q, k, v, expression=expression, expression_arguments={"prefix": 70})


# Whole tiles are skipped, or left unmasked, on what each of these comes to over a range of places.
@pytest.mark.parametrize(
    ("mask", "seen"),
    [
        ("abs(query - key) * 2 < size", lambda query, key: (query - key).abs() * 2 < 150),
        ("!(key % 192 >= 70) && -key != -3", lambda query, key: (key % 192 < 70) & (key != 3)),
        (
            "(key - 200) / -130 == 0 || query > 250.5",
            lambda query, key: ((key - 200).abs() < 130) | (query > 250),
        ),
        (
            "max(key, query) < size ? true : key * query % 7 == 0",
            lambda query, key: (key.maximum(query) < 150) | (key * query % 7 == 0),
        ),
        ("min(key, 300) > query", lambda query, key: key.clamp(max=300) > query),
    ],
)
def test_masks_over_many_tiles(device, mask, seen):
    q, (k, v) = normal(device, 1, 1, 300, 16), normal(device, 2, 1, 1, 450, 16)
    expression = kernjit.Expression(mask=mask, arguments=["size"])
    got = kernjit.attention(q, k, v, expression=expression, expression_arguments={"size": 150})
    assert_close(got, formula(q, k, v, seen(*places(q, k))))
