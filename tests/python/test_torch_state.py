"""What PyTorch tracks about a tensor is honoured or refused."""

import contextlib
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad
from torch.testing._internal.two_tensor import TwoTensor

import kernjit
import kernjit.torch

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


class Subclass(torch.Tensor):
    """It misses the native shortcut for plain tensors."""


def normalized(x):
    return F.rms_norm(x, x.shape[-1:], eps=1e-5)


# Each writes `t`, of shape [1, 2, 2, 8], and reads `x`, which is like it.
WRITES = {
    "out": lambda x, t: kernjit.rms_norm(x, out=t),
    "in place": lambda x, t: kernjit.rms_norm(t, out=t),
    "a view": lambda x, t: kernjit.rms_norm(x[0, 0], out=t[0, 1]),
    "residual_out": lambda x, t: kernjit.rms_norm(x, residual=x, residual_out=t),
    "rstd": lambda x, t: kernjit.rms_norm(x, rstd=t.view(-1)[:4]),
    "grad_x": lambda x, t: kernjit.rms_norm_backward(x, x, None, x.view(-1)[:4], grad_x=t),
    "softmax": lambda x, t: kernjit.softmax(x, out=t),
    "group_norm": lambda x, t: kernjit.group_norm(x, 2, out=t),
    "conv2d": lambda x, t: kernjit.conv2d(x, x.new_ones(2, 2, 1, 1), out=t),
    "attention": lambda x, t: kernjit.attention(x, x, x, out=t),
    "template": lambda x, t: kernjit.Template(EXAMPLES / "silu_and_mul/silu_and_mul.json")(
        x.view(2, 16), t.view(-1)[:16].view(2, 8)
    ),
}


@pytest.mark.parametrize("kind", [torch.Tensor, Subclass])
@pytest.mark.parametrize("write", WRITES)
def test_a_write_spoils_what_autograd_saved(device, write, kind):
    x, written = (torch.randn(1, 2, 2, 8, device=device).as_subclass(kind) for _ in range(2))
    weight = torch.ones(8, device=device, requires_grad=True)
    of_input, of_output = (x * weight).sum(), (written * weight).sum()
    WRITES[write](x, written)
    of_input.backward()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        of_output.backward()


@pytest.mark.parametrize("write", WRITES)
def test_no_gradient_flows_through_what_was_overwritten(device, write):
    x, leaf = (
        torch.randn(1, 2, 2, 8, device=device),
        torch.randn(1, 2, 2, 8, device=device, requires_grad=True),
    )
    written, plain = leaf * 1, leaf.detach().clone()
    for tensor in (written, plain):
        WRITES[write](x, tensor)
    assert torch.equal(written, plain)
    with pytest.raises(kernjit.Error, match="overwrote a tensor that requires grad"):
        written.sum().backward()
    with pytest.raises(kernjit.InvalidArgument, match="leaf that requires grad"):
        WRITES[write](x, leaf)
    with torch.no_grad():
        WRITES[write](x, leaf)
    assert torch.equal(leaf, plain)


def test_a_refused_call_leaves_the_version(device):
    x = torch.randn(2, 8, device=device)
    with pytest.raises(kernjit.InvalidArgument, match="eps"):
        kernjit.rms_norm(x, out=x, eps=-1)
    assert x._version == 0


def test_an_inference_tensor_is_written_only_in_inference_mode(device):
    with torch.inference_mode():
        x = torch.randn(2, 8, device=device)
        wanted = normalized(x)
        torch.testing.assert_close(kernjit.rms_norm(x, out=x), wanted)
    torch.testing.assert_close(kernjit.rms_norm(x), normalized(x))
    with pytest.raises(kernjit.InvalidArgument, match="out: it is an inference tensor"):
        kernjit.rms_norm(x, out=x)


def test_a_negated_view_is_read_as_its_values(device):
    x = torch.randn(2, 8, device=device)
    torch.testing.assert_close(kernjit.rms_norm(x._neg_view()), normalized(-x))
    image, weight = (
        torch.randn(1, 2, 2, 8, device=device),
        torch.randn(2, 2, 1, 1, device=device, dtype=torch.cfloat),
    )
    assert torch.equal(kernjit.conv2d(image, weight.conj().imag), kernjit.conv2d(image, -weight.imag))
    with pytest.raises(kernjit.InvalidArgument, match="out: it is a negated view"):
        kernjit.rms_norm(x, out=x.clone()._neg_view())


def test_a_write_does_not_reach_a_lazy_clones_source(device):
    x = torch.randn(2, 8, device=device)
    before, clone = x.clone(), x._lazy_clone()
    torch.testing.assert_close(kernjit.rms_norm(clone, out=clone), normalized(before))
    assert torch.equal(x, before)


def test_a_tangent_is_never_dropped(device):
    x = torch.randn(2, 8, device=device)
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x.clone(), x)
        torch.testing.assert_close(kernjit.rms_norm(x), normalized(x))
        for call in (
            lambda: kernjit.rms_norm(dual),
            lambda: kernjit.rms_norm(x, out=dual),
            lambda: kernjit.torch.rms_norm(dual),
            lambda: torch.ops.kernjit.softmax(dual, None, 1.0, False),
        ):
            with pytest.raises(kernjit.InvalidArgument, match="forward-mode"):
                call()


def resized(x, size):
    view = x[1:]
    x.untyped_storage().resize_(size)
    return view


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("make", "why"),
    [
        (lambda x: resized(x, 0), "its storage has 0 bytes, and the view needs 96"),
        (lambda x: resized(x, 92), "its storage has 92 bytes, and the view needs 96"),
        (lambda x: resized(x.as_subclass(Subclass), 0), "its storage has 0 bytes"),
        (lambda x: TwoTensor(x, x.clone())[1:], "this TwoTensor has no memory"),
        (lambda x: FakeTensorMode().from_tensor(x)[1:], "this FakeTensor has no memory"),
        (lambda x: torch._efficientzerotensor(x.shape, device=x.device)[1:], ".*(no memory|storage has 0)"),
        (lambda x: x.to("meta")[1:], "it is on the meta device"),
        (lambda x: x.to_sparse(), "its layout is torch.sparse_coo"),
        (lambda x: torch.nested.nested_tensor([x, x[1:]]), "it is a nested tensor"),
        (lambda x: torch.nested.nested_tensor([x, x[1:]], layout=torch.jagged), "it is a nested tensor"),
        (lambda x: x.cfloat().conj(), "dtype torch.complex64 is not"),
    ],
)
def test_a_tensor_that_is_not_its_memory_is_refused(device, make, why):
    bad, x = make(torch.randn(3, 8, device=device)), torch.randn(2, 8, device=device)
    with pytest.raises(kernjit.InvalidArgument, match=f"x: {why}"):
        kernjit.rms_norm(bad)
    for name in ("residual", "out"):
        with pytest.raises(kernjit.InvalidArgument, match=f"{name}: {why}"):
            kernjit.rms_norm(x, **{name: bad})


def test_a_custom_op_does_not_copy_freed_storage(device):
    whole = torch.randn(3, 8, 8, device=device)
    views = whole[1:], whole[1:].mT
    whole.untyped_storage().resize_(0)
    for view in views:
        for op in (kernjit.torch.rms_norm, kernjit.torch.softmax, lambda x: kernjit.torch.group_norm(x, 2)):
            with pytest.raises(kernjit.InvalidArgument, match="freed or resized"):
                op(view)


@pytest.mark.parametrize("transform", [torch.vmap, torch.func.grad, torch.func.functionalize])
def test_the_wrappers_of_torch_func_are_refused(device, transform):
    with pytest.raises(kernjit.InvalidArgument, match=r"x: it is a wrapper of torch\.func"):
        transform(lambda x: kernjit.rms_norm(x[1:]).sum())(torch.randn(2, 3, 8, device=device))


@pytest.mark.parametrize("mode", [contextlib.nullcontext, torch.inference_mode])
def test_plain_tensors_are_admitted_without_python(device, mode, monkeypatch):
    monkeypatch.setattr("kernjit._torch_state.admitted", lambda label, *_: pytest.fail(label))
    weight = torch.nn.Parameter(torch.ones(8, device=device))
    with mode():
        x = torch.randn(3, 8, device=device)[1:]
        torch.testing.assert_close(kernjit.rms_norm(x, weight), normalized(x))
