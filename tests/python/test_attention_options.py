"""Attention's options for serving, on the kernels that the tables pick."""

import re

import pytest
import torch

import kernjit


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
