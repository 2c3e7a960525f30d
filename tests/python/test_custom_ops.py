"""kernjit.torch's ops under opcheck, autograd, torch.compile and CUDA graphs."""

import pytest
import torch
import torch.nn.functional as F

import kernjit.torch as kt

OPS = torch.ops.kernjit


def normal(device, *shapes, grad=True):
    return [torch.randn(shape, device=device, requires_grad=grad) for shape in shapes]


def channels_last(x):
    return x.detach().contiguous(memory_format=torch.channels_last).requires_grad_(x.requires_grad)


def test_opcheck(device):
    x, residual, weight, bias = normal(device, (3, 32), (3, 32), 32, 32)
    image, kernel, per_channel = normal(device, (2, 8, 6, 6), (8, 8, 3, 3), 8)
    q, k = normal(device, (1, 2, 5, 16), (1, 1, 7, 16), grad=False)
    for op, args in [
        (OPS.norm, (x, None, weight, bias, True, 1e-5, 0.0, False, False)),
        (OPS.norm, (x, residual, weight, None, False, 1e-5, 0.0, False, False)),
        (OPS.add_rms_norm_, (*normal(device, (3, 32), (3, 32), 32, grad=False), 1e-5, 0.0, False, False)),
        (OPS.softmax, (x.detach(), None, 1.0, False)),
        (OPS.group_norm, (channels_last(image), 2, per_channel, None, None, 1e-5, True)),
        (
            OPS.conv2d,
            (channels_last(image), kernel, per_channel, None, [1, 1], [1] * 4, [1, 1], False, False),
        ),
        (OPS.attention, (q, k, k.clone(), True)),
    ]:
        assert set(torch.library.opcheck(op, args).values()) == {"SUCCESS"}


def add_rms_norm(x, residual, weight):
    return F.rms_norm(x + residual, weight.shape, weight, 1e-5) * (x + residual)


CASES = {
    "rms_norm": (
        lambda x, w: kt.rms_norm(x.mT, w, weight_offset=1),
        lambda x, w: F.rms_norm(x.mT, w.shape, 1 + w, 1e-5),
        [(32, 3), 32],
    ),
    "layer_norm": (kt.layer_norm, lambda x, w, b: F.layer_norm(x, w.shape, w, b), [(3, 32), 32, 32]),
    "add_rms_norm": (
        lambda *inputs: torch.mul(*kt.add_rms_norm(*inputs)),
        add_rms_norm,
        [(3, 32), (3, 32), 32],
    ),
    "group_norm": (
        lambda x, w, b, add: kt.group_norm(x, 2, w, b, add=add, activation="silu"),
        lambda x, w, b, add: F.silu(F.group_norm(x + add[..., None, None], 2, w, b)),
        [(2, 8, 6, 6), 8, 8, (1, 8)],
    ),
    "conv2d": (
        lambda x, w, b, r: kt.conv2d(x, w, b, stride=2, padding=(0, 1, 1, 0), activation="silu", residual=r),
        lambda x, w, b, r: F.silu(F.conv2d(F.pad(x, (1, 0, 0, 1)), w, b, stride=2)) + r,
        [(2, 8, 6, 6), (4, 8, 3, 3), 4, (2, 4, 3, 3)],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_results_and_gradients_match_fp64(device, name, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    ours, theirs, shapes = CASES[name]
    inputs = normal(device, *shapes)
    exact = [tensor.detach().double().requires_grad_() for tensor in inputs]
    out, wanted = ours(*inputs), theirs(*exact)
    grad = torch.randn_like(out)
    pairs = zip(
        torch.autograd.grad(out, inputs, grad), torch.autograd.grad(wanted, exact, grad.double()), strict=True
    )
    for got, right in [(out, wanted), *pairs]:
        assert (got - right).norm() < 2e-5 * right.norm()


@pytest.mark.parametrize("device", ["cpu"], indirect=True)
def test_parameters_may_start_at_any_byte(device):
    def shifted(tensor):
        return torch.frombuffer(
            bytearray(b"?" + tensor.numpy().tobytes()), dtype=tensor.dtype, offset=1
        ).view(tensor.shape)

    for name in ("layer_norm", "group_norm", "conv2d"):
        ours, _, shapes = CASES[name]
        x, weight, bias, *others = normal(device, *shapes, grad=False)
        assert torch.equal(ours(*map(shifted, (x, weight, bias, *others))), ours(x, weight, bias, *others))


def strided(tensor):
    """The same values with the axes reversed in memory, and a gap after each element."""
    axes = list(reversed(range(tensor.dim())))
    wide = torch.stack([tensor.detach().permute(axes)] * 2, -1)
    return wide[..., 1].permute(axes).requires_grad_(tensor.requires_grad)


@pytest.mark.parametrize("name", CASES)
def test_gradients_hold_for_any_strides_of_any_operand(device, name, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    ours, theirs, shapes = CASES[name]
    values = normal(device, *shapes)
    exact = [tensor.detach().double().requires_grad_() for tensor in values]
    wanted = theirs(*exact)
    grad = torch.randn_like(wanted)
    gradients = torch.autograd.grad(wanted, exact, grad)

    def check(inputs):
        got = torch.autograd.grad(ours(*inputs), inputs, strided(grad.float()))
        for one, right in zip(got, gradients, strict=True):
            assert (one - right).norm() < 2e-5 * right.norm()

    for odd in values:
        check([strided(tensor) if tensor is odd else tensor for tensor in values])
    check([channels_last(tensor) if tensor.dim() == 4 else tensor for tensor in values])
    with torch.autograd.graph.saved_tensors_hooks(strided, lambda saved: saved):
        check(values)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("wanting", [(0, 1, 2), (0,), (1,), (2,)])
def test_the_in_place_norm_has_the_gradients_of_the_other(device, wanting, compiled):
    def ours(x, residual, weight):
        x, residual = x * 1, residual * 1
        kt.add_rms_norm_(x, residual, weight)
        return x * residual

    inputs = normal(device, (3, 32), (3, 32), 32, grad=False)
    wanted = [inputs[i].requires_grad_() for i in wanting]
    ours = torch.compile(ours, fullgraph=True, backend="aot_eager") if compiled else ours
    torch.testing.assert_close(
        *(torch.autograd.grad(function(*inputs).sum(), wanted) for function in (ours, add_rms_norm)),
        atol=1e-4,
        rtol=1e-4,
    )


def test_the_in_place_norm_spoils_what_was_saved(device):
    (x, residual), (weight,) = normal(device, (3, 32), (3, 32), grad=False), normal(device, 32)
    losses = [(tensor * weight).sum() for tensor in (x, residual)]
    kt.add_rms_norm_(x, residual)
    for loss in losses:
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


def test_an_f32_residual_gets_an_f32_gradient(device):
    x, residual, weight = normal(device, (3, 32), (3, 32), 32)
    out, total = kt.add_rms_norm(x.bfloat16(), residual, weight)
    got = torch.autograd.grad((out * total).sum(), residual)
    wanted = torch.autograd.grad(add_rms_norm(x.bfloat16(), residual, weight).sum(), residual)
    torch.testing.assert_close(got, wanted, atol=0.05, rtol=0.02)


def test_attention_says_that_it_has_no_gradient(device):
    (q,) = normal(device, (1, 1, 2, 16))
    with pytest.raises(RuntimeError, match="no autograd formula"):
        kt.attention(q, q, q).sum().backward()


def block(image, kernel, residual):
    hidden = kt.conv2d(kt.group_norm(image, 2), kernel, padding=1).flatten(2)[..., :32].contiguous()
    kt.add_rms_norm_(hidden, residual)
    heads = kt.layer_norm(hidden).view(2, 8, 2, 16).transpose(1, 2)
    return kt.softmax(kt.attention(heads, heads, heads, causal=True))


def test_one_compiled_graph_and_its_replay(device):
    image, kernel, residual = normal(device, (2, 8, 6, 6), (8, 8, 3, 3), (2, 8, 32), grad=False)
    on_gpu = device == "cuda"
    options = {"mode": "reduce-overhead"} if on_gpu else {"backend": "aot_eager"}
    compiled = torch.compile(block, fullgraph=True, **options)
    ours, theirs = residual.clone(), residual.clone()
    if on_gpu:
        torch._dynamo.mark_static_address(ours)
    for _ in range(4):
        image.normal_()
        assert torch.equal(compiled(image, kernel, ours), block(image, kernel, theirs))
    assert torch.equal(ours, theirs)
    assert not torch.equal(ours, residual)
    assert not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]
