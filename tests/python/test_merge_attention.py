"""merge_attention on what attention gives it, and what it refuses."""

import re

import pytest
import torch

import kernjit
import kernjit.torch


def attend(q, k, v):
    lse = q.new_empty(q.shape[:-1])
    return kernjit.attention(q, k, v, lse=lse), lse


def test_parts_of_the_keys_merge_into_the_whole(device):
    q = torch.randn(2, 3, 2, 16, device=device).transpose(1, 2)
    k, v = torch.randn(2, 2, 2, 30, 16, device=device)
    wanted = attend(q, k, v)
    parts = [attend(q, k[:, :, keys], v[:, :, keys]) for keys in (slice(7), slice(7, 7), slice(7, 30))]

    lse = torch.empty_like(wanted[1])
    stacked = kernjit.merge_attention(*map(torch.stack, zip(*parts, strict=True)), lse=lse)
    torch.testing.assert_close((stacked, lse), wanted)
    paired = kernjit.merge_attention(*parts[0], *parts[2])
    assert torch.equal(paired, stacked)
    assert paired.stride() == q.stride()

    for part in parts[1:]:
        kernjit.merge_attention(*parts[0], *part, out=parts[0][0], lse=parts[0][1])
    torch.testing.assert_close(parts[0], wanted)


def test_empty_parts_add_nothing_and_a_nan_lse_shows(device):
    a, b = torch.randn(5, 16, device=device), torch.full((5, 16), torch.nan, device=device)
    largest = torch.finfo(torch.float32).max
    lse_a = torch.tensor([3, largest, -largest, -torch.inf, torch.nan], device=device)
    lse_b, lse = torch.full_like(lse_a, -torch.inf), torch.empty_like(lse_a)
    lse_b[1] = torch.inf
    out = kernjit.merge_attention(a, lse_a, b, lse_b, lse=lse)
    assert torch.equal(out[:3], a[:3]) and not out[3].any() and out[4].isnan().all()
    torch.testing.assert_close(lse, lse_a, rtol=0, atol=0, equal_nan=True)


def test_no_parts_and_no_rows(device):
    lse = torch.zeros(3, device=device)
    out = kernjit.merge_attention(torch.ones(0, 3, 16, device=device), lse.expand(0, 3), lse=lse)
    assert out.shape == (3, 16) and not out.any() and lse.isneginf().all()
    assert kernjit.merge_attention(torch.ones(2, 0, 16), torch.ones(2, 0)).shape == (0, 16)


def test_the_torch_function_copies_what_it_must_and_has_no_gradient(device):
    outs, lses = torch.randn(3, 2, 16, 4, device=device).mT, torch.randn(3, 2, 4, device=device)
    wanted = (lses.softmax(0)[..., None] * outs).sum(0)
    compiled = torch.compile(kernjit.torch.merge_attention, fullgraph=True, backend="aot_eager")
    for merge in (kernjit.torch.merge_attention, compiled):
        torch.testing.assert_close(merge(outs, lses), wanted)
    with pytest.raises(kernjit.InvalidArgument, match="has no gradient, and lse_a requires one"):
        kernjit.torch.merge_attention(outs, lses.requires_grad_())


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"lse_b": None}, "b and lse_b: give both"),
        ({"a": (16,)}, "a: shape [16] is not [..., head_dim], with 1 to 3 axes"),
        ({"a": (4, 16), "b": None, "lse_b": None}, "a: shape [4, 16] is not [parts, ..., head_dim]"),
        ({"a": (4, 2, 12)}, "a: its head_dim 12 is not a multiple of 8"),
        ({"lse_a": (2, 4)}, "lse_a: shape [2, 4] is not a's without the head_dim, which is [4, 2]"),
        ({"b": (4, 2, 8)}, "b: shape [4, 2, 8] is not a's, which is [4, 2, 16]"),
        ({"b": None, "lse_b": None, "out": (4, 2, 16)}, "is not a's without the parts, which is [2, 16]"),
        ({"lse": (4,)}, "lse: shape [4] is not out's without the head_dim, which is [4, 2]"),
    ],
)
def test_shapes_that_disagree_are_refused(shapes, message):
    shapes = {"a": (4, 2, 16), "lse_a": (4, 2), "b": (4, 2, 16), "lse_b": (4, 2)} | shapes
    with pytest.raises(kernjit.InvalidArgument, match=re.escape(message)):
        kernjit.merge_attention(**{name: torch.zeros(shape) for name, shape in shapes.items() if shape})


def test_bad_layouts_are_refused():
    outs, lses = torch.zeros(2, 4, 16), torch.zeros(2, 4)
    with pytest.raises(kernjit.InvalidArgument, match="out overlaps a"):
        kernjit.merge_attention(outs, lses, out=outs[1])
    with pytest.raises(kernjit.InvalidArgument, match="a: its last axis has stride 2, not 1"):
        kernjit.merge_attention(outs[..., ::2], lses)
