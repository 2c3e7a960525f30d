"""kernjit.torch's functions with each option of the schemas, on each way to the kernel."""

import contextlib

import numpy as np
import pytest
import torch
from samples import cases, outputs_of, sample
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import kernjit
import kernjit.torch as kt

CASES = [
    (name, option)
    for name, option in cases(lambda one: one.kind != "output")
    if name in kt.__all__ and outputs_of(name, sample(name, option)) == ["out"]
]


def inputs_of(name, option, device="cpu"):
    arguments = sample(name, option, device)
    dtype = arguments.pop("out").dtype
    return arguments if dtype in (torch.float32, torch.int64) else arguments | {"out_dtype": dtype}


class Recorder:
    def __init__(self):
        super().__init__()
        self.names = []

    def record(self, function, _types, args=(), kwargs=None):
        self.names.append(str(function))
        return function(*args, **kwargs or {})


class DispatchRecorder(Recorder, TorchDispatchMode):
    __torch_dispatch__ = Recorder.record


class FunctionRecorder(Recorder, TorchFunctionMode):
    __torch_function__ = Recorder.record


@pytest.mark.parametrize("mode", [contextlib.nullcontext, DispatchRecorder])
@pytest.mark.parametrize(("name", "option"), CASES)
def test_an_option_reaches_the_plain_function(name, option, mode, monkeypatch):
    """It compiles no kernel, which the sweep does."""
    wanted, inputs, seen = sample(name, option), inputs_of(name, option), {}
    monkeypatch.setattr(kernjit, name, seen.update)
    with mode():
        getattr(kt, name)(**inputs)
    out = seen.get("out", wanted["out"])
    assert (out.shape, out.dtype) == (wanted["out"].shape, wanted["out"].dtype)
    for keyword in wanted.keys() - {"out"}:
        if isinstance(wanted[keyword], kernjit.Expression):
            assert seen[keyword].id == wanted[keyword].id
        elif keyword.endswith("_tensors"):
            torch.testing.assert_close(seen[keyword], wanted[keyword], rtol=0, atol=0)
        elif torch.is_tensor(wanted[keyword]):
            assert torch.equal(seen[keyword].float(), wanted[keyword].float())
        else:
            assert seen[keyword] == wanted[keyword]


QUICK = [
    ("attention", "expression"),
    ("attention", "expression_tensors"),
    ("rms_norm", "static_scale"),
    ("group_norm", "mean_only"),
]


@pytest.mark.parametrize(
    ("name", "option"),
    [case if case in QUICK else pytest.param(*case, marks=pytest.mark.sweep) for case in CASES],
)
def test_an_option_eagerly_and_compiled(device, name, option):
    torch.compiler.reset()
    function, inputs = getattr(kt, name), inputs_of(name, option, device)
    wanted = getattr(kernjit, name)(**sample(name, option, device))
    for got in (function(**inputs), torch.compile(function, fullgraph=True)(**inputs)):
        assert torch.equal(got[0], wanted[0]) if name == "quantize" else torch.equal(got, wanted)


def test_a_compiled_graph_follows_a_change_of_expression_or_of_prepared_weights(device):
    inputs = inputs_of("attention", "expression", device)
    attend = torch.compile(kt.attention, fullgraph=True, backend="aot_eager")
    other = {"expression": kernjit.Expression(mask_mod="key > 2"), "expression_arguments": None}
    for changed in (inputs, inputs | {"expression_arguments": {"gain": 0.5, "tilt": 0.0}}, inputs | other):
        assert torch.equal(attend(**changed), kernjit.attention(**changed))
    x, weight = inputs_of("conv2d", None, device).values()
    convolve = torch.compile(kt.conv2d, fullgraph=True, backend="aot_eager")
    for prepared in (kernjit.prepare_conv2d(weight), kernjit.prepare_conv2d(-weight)):
        for function in (kt.conv2d, convolve):
            assert torch.equal(function(x, prepared), kernjit.conv2d(x, prepared))
    with pytest.raises(kernjit.InvalidArgument, match="no gradient with prepared weights"):
        kt.conv2d(x.requires_grad_(), prepared)


def check_gradient(name, option, device):
    """False if it is refused. Otherwise it must match a central difference along one direction."""
    inputs = inputs_of(name, option, device)
    leaves = {
        key: value for key, value in inputs.items() if torch.is_tensor(value) and value.dtype == torch.float32
    }
    steps = {key: 1e-2 * torch.randn_like(leaf.requires_grad_()) for key, leaf in leaves.items()}
    try:
        out = getattr(kt, name)(**inputs)
        weights = torch.randn_like(out)
        gradients = torch.autograd.grad(out, list(leaves.values()), weights)
    except RuntimeError as error:
        assert "no gradient" in str(error) or "no autograd formula" in str(error)
        return False
    with torch.no_grad():
        ends = [
            getattr(kt, name)(**inputs | {key: leaves[key] + sign * step for key, step in steps.items()})
            for sign in (1, -1)
        ]
    slope = sum((gradient * step).sum() for gradient, step in zip(gradients, steps.values(), strict=True))
    noise = 5e-2 if option == "tf32" else 1e-2  # its rounding is a twentieth of a step
    torch.testing.assert_close(slope, ((ends[0] - ends[1]) * weights).sum() / 2, atol=noise, rtol=1e-2)
    return True


@pytest.mark.sweep
@pytest.mark.parametrize(("name", "option"), [case for case in CASES if case[0] != "sample"])  # it gives ints
def test_a_gradient_is_right_or_refused(device, name, option):
    check_gradient(name, option, device)


@pytest.mark.parametrize(
    ("option", "has_gradient"), [("batch_invariant", True), ("dependent_launch", True), ("gate", False)]
)
def test_which_options_of_a_norm_have_a_gradient(device, option, has_gradient):
    assert check_gradient("rms_norm", option, device) == has_gradient


def test_the_fused_norms_take_the_other_options(device):
    x, weight, residual = inputs_of("rms_norm", "residual", device).values()
    for options in ({"shift": weight}, {"batch_invariant": True}):
        wanted = kernjit.rms_norm(x, weight, residual=residual, **options), x + residual
        for mode in (contextlib.nullcontext, DispatchRecorder):
            both = x.clone(), residual.clone()
            with mode():
                torch.testing.assert_close(kt.add_rms_norm(x, residual, weight, **options), wanted)
                kt.add_rms_norm_(*both, weight, **options)
            torch.testing.assert_close(both, wanted)
    both = x.requires_grad_() * 1, residual.clone()
    kt.add_rms_norm_(*both, weight, batch_invariant=True)
    apart = kt.add_rms_norm(x, residual, weight)
    torch.testing.assert_close(*(torch.autograd.grad(torch.mul(*pair).sum(), x) for pair in (both, apart)))


@pytest.mark.parametrize("mode", [contextlib.nullcontext, DispatchRecorder])
def test_attention_puts_the_heads_inside_whatever_the_strides_of_q(device, mode):
    q, k, v = inputs_of("attention", None, device).values()
    inside, gaps = q.transpose(1, 2).contiguous().transpose(1, 2), torch.stack([q, q], -1)[..., 0]
    for same in (q, inside, gaps, torch.stack([inside.transpose(1, 2)] * 2, -1)[..., 0].transpose(1, 2)):
        with mode():
            out = kt.attention(same, k, v)
        assert out.transpose(1, 2).is_contiguous()
        torch.testing.assert_close(out, kernjit.attention(q, k, v))


def test_keywords_are_checked(device):
    inputs = inputs_of("attention", "kv_lengths", device)
    lengths = inputs.pop("kv_lengths")
    wanted = kernjit.attention(**inputs, kv_lengths=lengths)
    assert torch.equal(kt.attention(**inputs, seqused_k=lengths, causal=0, window=None), wanted)
    with pytest.raises(TypeError, match="two names"):
        kt.attention(**inputs, seqused_k=lengths, kv_lengths=lengths)
    with pytest.raises(TypeError, match="unexpected keyword argument 'lse'"):
        kt.attention(**inputs, lse=lengths)
    with pytest.raises(TypeError, match="causal: this str is not True or False"):
        kt.attention(**inputs, causal="false")


def test_a_stride_is_read_as_the_plain_function_reads_it(device):
    inputs = inputs_of("conv2d", None, device)
    assert torch.equal(kt.conv2d(**inputs, stride=np.int64(2)), kernjit.conv2d(**inputs, stride=2))
    with pytest.raises(TypeError, match="stride: this str is not an int"):
        kt.conv2d(**inputs, stride="same")


@pytest.mark.parametrize(
    ("name", "option"),
    [
        ("rms_norm", "weight"),
        ("layer_norm", "bias"),
        ("softmax", "mask"),
        ("group_norm", "weight"),
        ("attention", "sinks"),
        ("conv2d", "weight"),
    ],
)
def test_an_offloaded_parameter_is_refused(name, option):
    inputs = inputs_of(name, option)
    with pytest.raises(kernjit.InvalidArgument, match="meta device"):
        getattr(kt, name)(**inputs | {option: inputs[option].to("meta")})
    on_meta = {key: value.to("meta") if torch.is_tensor(value) else value for key, value in inputs.items()}
    assert getattr(kt, name)(**on_meta).is_meta


def test_the_norm_in_place_refuses_an_offloaded_weight():
    x, weight, residual = inputs_of("rms_norm", "residual").values()
    with pytest.raises(kernjit.InvalidArgument, match="meta device"):
        kt.add_rms_norm_(x, residual, weight.to("meta"))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_dispatcher_is_skipped_only_when_nothing_watches(device, monkeypatch):
    x, weight = torch.randn(2, 128, device=device), torch.nn.Parameter(torch.ones(128, device=device))
    for recorder in (DispatchRecorder(), FunctionRecorder()):
        with torch.no_grad(), recorder:
            kt.rms_norm(x, weight)
        assert "kernjit.norm.default" in recorder.names
    with torch.no_grad():
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            wanted = kt.rms_norm(x, weight)
        assert "kernjit::norm" in [event.name for event in profile.events()]
        assert "kernjit::norm" in str(torch.jit.trace(kt.rms_norm, (x, weight)).graph)
    assert kt.rms_norm(x, weight).requires_grad
    monkeypatch.delattr("kernjit.torch._rows._norm")
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            assert torch.equal(kt.rms_norm(x, weight), wanted)


def test_experts_copies_what_does_not_start_on_16_bytes(device):
    x, gate_up, down = (
        torch.randn(1 + 16 * rows, device=device)[1:].view(shape)
        for rows, shape in ((1, (1, 16)), (64, (2, 32, 16)), (32, (2, 16, 16)))
    )
    options = {"router_logits": torch.randn(1, 2, device=device), "top_k": 1, "activation": "silu"}
    wanted = kernjit.experts(x.clone(), gate_up.clone(), down.clone(), **options)
    assert torch.equal(kt.experts(x, gate_up, down, **options), wanted)
