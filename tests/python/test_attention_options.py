"""Attention's options for serving, on the kernels that the tables pick."""

import re
from pathlib import Path

import pytest
import torch

import kernjit
import kernjit.torch

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


# With one key the output is its value. One query decodes, and 40 take a prefill kernel.
@pytest.mark.parametrize(("dtype", "queries"), [(torch.float16, 1), (torch.bfloat16, 40), (torch.float32, 1)])
def test_every_e5m2_value_reaches_the_output(device, dtype, queries):
    v = torch.arange(256, device=device).to(torch.uint8).view(torch.float8_e5m2).view(1, 8, 1, 32)
    q = torch.zeros(1, 8, queries, 32, device=device, dtype=dtype)
    out = kernjit.attention(q, torch.zeros_like(v), v)
    torch.testing.assert_close(out, v.to(dtype).expand_as(out), rtol=0, atol=0, equal_nan=True)


def ints(device, values):
    return torch.tensor(values, dtype=torch.int32, device=device)


def test_a_tree_mask_is_the_end_of_a_full_mask(device):
    drafts, lengths = (
        [6, 1, 4],
        [130, 70, 3],
    )  # across a tile's edge, a plain decode, and fewer keys than queries
    q = torch.randn(sum(drafts), 4, 16, device=device, dtype=torch.float16)
    k, v = torch.randn(2, 27, 2, 16, 16, device=device, dtype=torch.float16)
    tree = torch.rand(3, 8, 8, device=device) > 0.5
    options = {
        "cu_seqlens_q": ints(device, [0, 6, 7, 11]),
        "seqused_k": ints(device, lengths),
        "block_table": torch.randperm(27, device=device).int().view(3, 9),
        "max_seqlen_q": 6,
    }
    full = torch.ones(3, 1, 6, 144, dtype=torch.bool, device=device)
    for i, (count, length) in enumerate(zip(drafts, lengths, strict=True)):
        full[i, 0, :count, max(length - count, 0) : length] = tree[i, :count, max(count - length, 0) : count]
    wanted = kernjit.attention(q, k, v, mask=full, **options)
    torch.testing.assert_close(
        kernjit.attention(q, k, v, tree_mask=tree, **options), wanted, atol=2e-3, rtol=0
    )


def test_a_tree_mask_of_another_size_is_refused():
    q, k = torch.zeros(2, 1, 3, 8), torch.zeros(2, 1, 9, 8)
    message = "tree_mask: shape [3, 9] does not broadcast to [batch, seqlen_q, seqlen_q], which is [2, 3, 3]"
    for lengths in (None, ints("cpu", [9, 9])):
        with pytest.raises(kernjit.InvalidArgument, match=re.escape(message)):
            kernjit.attention(q, k, k, tree_mask=torch.ones(3, 9, dtype=torch.bool), seqused_k=lengths)
    with pytest.raises(kernjit.InvalidArgument, match="its last axis is not 3 drafts with stride 1"):
        kernjit.attention(q, k, k, tree_mask=torch.ones(3, 3, dtype=torch.bool).mT)


def test_a_refusal_names_the_argument_that_would_mend_it():
    q, k = torch.zeros(2, 1, 3, 8), torch.zeros(2, 1, 9, 8)
    for options, message in (
        ({"seqused_k": ints("cpu", [9])}, "seqused_k (kv_lengths): shape [1] is not [batch], which is [2]"),
        ({"max_seqlen_q": 2}, "max_seqlen_q (max_queries): 2 is below the 3 that each sequence has"),
        (
            {"seqused_k": ints("cpu", [5, 5]), "mask": torch.zeros(3, 5)},
            "max_seqlen_k], which is [2, 1, 3, 9]",
        ),
    ):
        with pytest.raises(kernjit.InvalidArgument, match=re.escape(message)):
            kernjit.attention(q, k, k, **options)


def test_a_document_mask_follows_its_tensor_with_one_kernel(device):
    q, k, v = torch.randn(3, 2, 1, 400, 16, device=device, dtype=torch.float16)
    expression = kernjit.Expression.load(EXAMPLES / "document_mask.json")
    token, loaded = torch.arange(400, device=device), set()
    # The third is too short, so its last id repeats.
    for doc in (token // 270, token // 130 % 2, token[:150] // 7):
        doc = torch.stack([doc, doc.flip(0)], 1).int().T
        whole = doc[:, token.clamp(max=doc.shape[1] - 1)]
        got = kernjit.attention(q, k, v, expression=expression, expression_tensors={"doc": doc})
        wanted = kernjit.attention(q, k, v, mask=whole[:, None, :, None] == whole[:, None, None])
        torch.testing.assert_close(got, wanted, atol=2e-3, rtol=0)
        loaded.add(kernjit.counters()["loaded_kernels"])
    assert len(loaded) == 1


def test_an_argument_may_hide_a_token_index(device):
    v = torch.arange(4.0, device=device)[:, None].expand(1, 1, 4, 8).contiguous()
    expression = kernjit.Expression(mask_mod="key < key_token", arguments=["key_token"])
    out = kernjit.attention(v * 0, v, v, expression=expression, expression_arguments={"key_token": 2})
    assert (out == 0.5).all()


def test_an_expressions_tensors_are_checked():
    q = torch.zeros(1, 1, 4, 8)
    expression = kernjit.Expression(score_mod="score + bias[key]", tensors=["f32 bias[]"])
    for tensors, message in [
        (None, '"bias" is missing'),
        ({"bias": q[0, 0, 0], "other": q}, "there are 2, and the expression has 1"),
        (
            {"bias": q[0, 0]},
            '"bias" has dtype f32 and shape [4, 8], and the expression declares "f32 bias[]"',
        ),
    ]:
        with pytest.raises(kernjit.InvalidArgument, match=re.escape(message)):
            kernjit.attention(q, q, q, expression=expression, expression_tensors=tensors)
    out = torch.zeros_like(q)
    with pytest.raises(kernjit.InvalidArgument, match="out overlaps expression_tensors"):
        kernjit.attention(q, q, q, out=out, expression=expression, expression_tensors={"bias": out[0, 0, 0]})
    learned = {"bias": torch.zeros(4, requires_grad=True)}
    with pytest.raises(kernjit.InvalidArgument, match="expression_tensors requires one"):
        kernjit.torch.attention(q, q, q, expression=expression, expression_tensors=learned)
