"""The linear layer's stored forms, refusals, invariance and gradients."""

import copy
import pickle

import pytest
import torch
import torch.nn.functional as F
from differential.checkpoints import pack_int4

import kernjit
import kernjit.torch as kt

FP8 = torch.float8_e4m3fn


def words_of(prepared):
    return [word & 0xFFFF_FFFF for word in prepared.buffer.view(torch.int32).tolist()]


@pytest.mark.parametrize("layout", ["gptq", "gptq_v2", "awq"])
def test_the_bytes_of_an_int4_form_never_change(device, layout):
    codes = (torch.arange(64, device=device) % 8 + torch.arange(64, device=device) // 8).expand(8, 64)
    scales = torch.tensor([0.5, -3.0], dtype=torch.float16, device=device).expand(8, 2)
    zeros = torch.tensor([0, 11], device=device).expand(8, 2)
    prepared = kernjit.prepare_linear(**pack_int4(layout, codes, scales, zeros))
    assert (prepared.form, prepared.dtype, prepared.shape) == ("int4_g32", "u8", (8, 64))
    row = [0x7531_6420, 0xB975_A864, 0, 0, 0x8642_7531, 0xCA86_B975, 0, 0]
    row += [0x9753_8642, 0xDB97_CA86, 0, 0, 0xA864_9753, 0xECA8_DB97, 0, 0]
    assert words_of(prepared) == 8 * [*row, 0x3F00_0000, 0xC040_000B, *[0] * 6]

    again = kernjit.PreparedWeights(prepared.buffer.clone(), prepared.form, prepared.dtype, prepared.shape)
    wanted = (codes - zeros.repeat_interleave(32, 1)) * scales.repeat_interleave(32, 1)
    assert torch.equal(
        kernjit.linear(torch.eye(64, dtype=torch.float16, device=device)[30:34], again), wanted.T[30:34]
    )


def test_the_bytes_of_the_mxfp4_form_never_change(device):
    blocks = torch.tensor([0x10, 0x32, 0x54, 0xF6] * 4, dtype=torch.uint8, device=device).view(1, 1, 16)
    prepared = kernjit.prepare_linear(
        blocks, torch.tensor([[128]], dtype=torch.uint8, device=device), layout="mxfp4"
    )
    assert words_of(prepared) == [*[0xF531_6420, 0, 0, 0] * 4, 128, *[0] * 7]
    out = kernjit.linear(torch.eye(32, dtype=torch.bfloat16, device=device)[:8], prepared)
    assert out[:, 0].tolist() == [0, 1, 2, 3, 4, 6, 8, -12]


def refusals():
    ones, eight = torch.ones, torch.ones(8, 256).to(FP8)
    int4 = kernjit.PreparedWeights(ones(8 * 160, dtype=torch.uint8), "int4_g128", "u8", (8, 256))
    epilogue = kernjit.Expression(epilogue="value * gain", tensors=["f32 gain"])
    return [
        ({"weight": ones(256, 8)}, r"x: shape \[3, 256\] does not end in the weight's 8 input features"),
        ({"weight": ones(256, 8).T}, "weight: the last axis has stride 8"),
        ({"weight": ones(7, 256), "gated": True}, "7 rows are not pairs"),
        ({"weight": ones(8, 256, dtype=torch.uint8)}, "must be prepared"),
        ({"bias": ones(7)}, r"bias: shape \[7\] is not .* \[8\]"),
        ({"residual": ones(3, 7)}, r"residual: shape \[3, 7\] is not .* \[3, 8\]"),
        ({"weight": eight}, "weight_scale: weight is e4m3fn, which needs one"),
        ({"weight_scale": ones(1)}, "weight_scale: it is only for"),
        ({"weight": eight, "weight_scale": ones(2, 1)}, r"\[2, 1\] is not one element, \[8\] .* or \[1, 2\]"),
        (
            {"x": eight[:3], "weight": eight, "weight_scale": ones(1), "x_scale": ones(3, 4)},
            r"x_scale: shape \[3, 4\] .* or of 2",
        ),
        ({"x": eight[:3], "weight": int4, "x_scale": ones(1)}, "needs a weight of the same"),
        ({"x": ones(3, 128), "weight": int4}, "the weight's 256 input features"),
        (
            {"weight": kernjit.PreparedWeights(int4.buffer, "int4_g128", "u8", (9, 256))},
            "take 1440 bytes, and its size is 1280",
        ),
        (
            {"weight": kernjit.PreparedWeights(int4.buffer, "direct", "f32", (1, 1, 1, 1))},
            "prepared for conv2d",
        ),
        ({"activation": "swiglu"}, "gated=True"),
        ({"interleaved": True}, "not gated"),
        ({"gate_limit": 7}, "not gated"),
        ({"norm_residual": ones(3, 256)}, "there is no norm_weight"),
        ({"norm_weight": ones(8)}, r"norm_weight: shape \[8\] is not .* \[256\]"),
        ({"x": ones(3, 257)[:, 1:], "batch_invariant": True}, "must start on 16 bytes"),
        (
            {"epilogue": epilogue, "epilogue_tensors": {"gain": ones(3)}},
            r"\[3\], which does not broadcast to the output's \[3, 8\]",
        ),
        ({"epilogue": epilogue, "epilogue_tensors": {"gain": ones(8).half()}}, 'declares "f32 gain"'),
        ({"epilogue": kernjit.Expression(score_mod="score")}, "only attention takes"),
    ]


@pytest.mark.parametrize(
    ("changes", "message"), refusals(), ids=lambda value: value if isinstance(value, str) else ""
)
def test_what_does_not_fit_is_refused_with_the_numbers(changes, message):
    out = torch.zeros(3, 8)
    with pytest.raises(kernjit.InvalidArgument, match=message):
        kernjit.linear(**{"x": torch.ones(3, 256), "weight": torch.ones(8, 256), "out": out} | changes)
    assert not out.any()


@pytest.mark.parametrize(
    ("layout", "codes", "scales", "message"),
    [
        ("awq", (32, 16), (2, 16), r"not floats of \[groups, 128\]"),
        ("gptq", (32, 16), (16, 16), "its 16 groups do not cut 256 input features"),
        ("mxfp4", (32, 16), (2, 16), "mxfp4 has u8"),
        ("gguf", (32, 16), (2, 16), '"gguf" is not a layout'),
    ],
)
def test_a_checkpoint_of_another_layout_is_refused(layout, codes, scales, message):
    with pytest.raises(kernjit.InvalidArgument, match=message):
        kernjit.prepare_linear(torch.zeros(codes, dtype=torch.int32), torch.ones(scales), layout=layout)


@pytest.mark.parametrize("again", [copy.deepcopy, lambda what: pickle.loads(pickle.dumps(what))])
def test_a_layers_weights_and_epilogue_can_be_copied_and_update_in_place(device, again):
    codes = torch.full((16, 8), 0x1111_1111, dtype=torch.int32, device=device)
    weight = again(kernjit.prepare_linear(codes, torch.ones(1, 8, device=device), layout="gptq"))
    epilogue = again(
        kernjit.Expression(epilogue="stream + gain * value", arguments=["gain"], tensors=["f32 stream"])
    )
    stream = torch.ones(1, 8, device=device)
    inputs = {"epilogue_arguments": {"gain": 0.5}, "epilogue_tensors": {"stream": stream}}
    kernjit.linear(torch.ones(1, 128, device=device), weight, epilogue=epilogue, out=stream, **inputs)
    assert (stream == 1 + 64 * (1 - 8)).all()


def test_a_faulty_epilogue_gives_the_compilers_message(device):
    x = torch.ones(1, 8, device=device)
    with pytest.raises(kernjit.Error, match=r"epilogue[:(]2\D.*missing"):
        kernjit.linear(x, x, epilogue=kernjit.Expression(epilogue="value +\nmissing"))


def test_a_new_token_count_or_argument_compiles_nothing(device):
    x, weight = torch.ones(8, 16, device=device).half(), torch.ones(8, 16, device=device).half()
    epilogue = kernjit.Expression(epilogue="value * gain", arguments=["gain"])
    for tokens in (5, 6, 8):
        out = kernjit.linear(x[:tokens], weight, epilogue=epilogue, epilogue_arguments={"gain": tokens})
        assert (out == 16 * tokens).all()
    assert kernjit.counters()["compiles"] <= 1


def test_batch_invariant_bits_do_not_depend_on_the_other_tokens(device):
    x, weight = (
        torch.randn(70, 1024, device=device).bfloat16(),
        torch.randn(24, 1024, device=device).bfloat16(),
    )

    def run(tokens):
        out = torch.empty(len(tokens), 24, device=device)
        return kernjit.linear(tokens, weight, norm_weight=weight[0], out=out, batch_invariant=True)

    assert torch.equal(run(x)[67:68], run(x[67:68]))


@pytest.mark.parametrize(("activation", "gated"), [("gelu_tanh", False), ("silu", True)])
def test_gradients_match_pytorchs(device, activation, gated):
    shapes = (2, 2, 16), (8, 16), (8,), (2, 2, 4 if gated else 8)
    x, weight, bias, residual = inputs = [
        torch.randn(shape, device=device, requires_grad=True) for shape in shapes
    ]
    sums = F.linear(x, weight, bias)
    wanted = (F.silu(sums[..., :4]) * sums[..., 4:] if gated else F.gelu(sums, approximate="tanh")) + residual
    got = kt.linear(
        x, weight, bias, activation=activation, gated=gated, residual=residual, gate_alpha=1, norm_eps=0.5
    )
    grad = torch.randn_like(got)
    torch.testing.assert_close(
        torch.autograd.grad(got, inputs, grad),
        torch.autograd.grad(wanted, inputs, grad),
        atol=1e-4,
        rtol=1e-4,
    )


def test_quantize_feeds_linear_in_one_graph(device):
    weight, scale = torch.randn(8, 128, device=device).to(FP8), torch.ones(1, device=device)

    def layer(x):
        narrow, scales = kt.quantize(x)
        return kt.linear(narrow, weight, x_scale=scales, weight_scale=scale)

    x = torch.randn(3, 128, device=device)
    assert torch.equal(torch.compile(layer, fullgraph=True, backend="aot_eager")(x), layer(x))
    assert (layer(x) - x @ weight.float().T).norm() < 0.05 * layer(x).norm()
