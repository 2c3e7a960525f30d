"""The torch.compile back end as a whole: its options, weights, shapes, caches and report."""

import copy
import gc
import json
import weakref

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._dynamo.utils import counters
from torch._inductor import compile_fx
from torch._inductor.utils import fresh_cache, run_and_get_code

import kernjit
import kernjit.torch
from compiling import assert_agrees, compiled, reasons, report
from kernjit.torch._compile import backend, lowering
from kernjit.torch._compile.freeze import FrozenWeights

WIDTH = 32
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


class Mlp(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate, self.up = nn.Linear(WIDTH, 64, bias=False), nn.Linear(WIDTH, 64, bias=False)
        self.down = nn.Linear(64, WIDTH, bias=False)

    def forward(self, x):
        return x + self.down(F.silu(self.gate(x)) * self.up(x))


@pytest.fixture
def mlp(device):
    with torch.no_grad():
        yield Mlp().to(device), torch.randn(2, 3, WIDTH, device=device)


def test_the_report_names_what_was_taken_and_why_the_rest_was_not(mlp):
    assert_agrees(*mlp, leave="expression")
    assert [(one.module, one.fusion) for one in report().taken] == [
        ("gate", "linear+silu"),
        ("up", "linear"),
        ("down", "linear+residual"),
    ]
    assert assert_agrees(*mlp, take=[], target="sm_90") == {}
    refusal = "linear is not known to win with bits=32, aligned=True, tokens=6, saves_pass=True"
    assert str(report()).splitlines()[0] == f"left 3 linear (gate, ...): {refusal}"


def test_nothing_is_taken_where_nothing_was_measured(mlp):
    assert assert_agrees(*mlp, take=[], target="gfx942") == {}
    assert reasons() == ["no pattern is known to win on gfx942"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"take": ["linear", "gemm"]}, "take: 'gemm' is not a pattern"),
        ({"leave": 3}, "leave: this int is not 'all', a pattern or a list"),
        ({"freeze": "yes"}, "freeze: this str is not True or False"),
        ({"frozen": True}, "Unexpected optimization option frozen"),
    ],
)
def test_a_bad_option_is_named(mlp, options, message):
    with pytest.raises(Exception, match=message):
        compiled(mlp[0], **options)(mlp[1])


def test_a_training_graph_is_left_alone(mlp):
    model, x = mlp
    with torch.enable_grad():
        gradients = [torch.autograd.grad(run(x).sum(), model.up.weight) for run in (model, compiled(model))]
    torch.testing.assert_close(*gradients)
    assert reasons()[0].startswith("it records gradients")
    assert kernjit.counters()["launches"] == 0


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_model_may_turn_gradients_off_itself(mlp, mode):
    model, x = mlp
    with torch.enable_grad():
        got = compiled(mode()(lambda x: model(x) @ model.down.weight))(x)
        assert torch.is_grad_enabled() and not got.requires_grad
    torch.testing.assert_close(got, model(x) @ model.down.weight)
    assert len(report().taken) == 3


def test_a_graph_with_what_a_trace_would_lose_is_left_whole(mlp):
    model, x = mlp
    assert assert_agrees(torch.vmap(model), x) == {}
    assert reasons()[0].startswith("it uses ")
    assert assert_agrees(lambda x: torch.cond(x.sum() > 0, model, torch.neg, [x]), x) == {}
    assert reasons() == ["it has the higher-order op cond"]


def test_a_failed_rewrite_costs_only_the_speed(mlp, monkeypatch, caplog):
    monkeypatch.setattr(backend, "rewrite", lambda graph: 1 / 0)
    model, x = mlp
    assert torch.equal(compiled(model)(x), model(x))
    assert reasons() == ["rewriting it failed with ZeroDivisionError: division by zero"]
    assert "could not be rewritten" in caplog.text


def test_changed_weights_are_honoured(mlp):
    model, x = mlp
    run = compiled(model)
    before = run(x)
    model.gate.weight.data.mul_(3)
    torch.testing.assert_close(run(x), model(x))
    assert not torch.allclose(run(x), before)


def test_frozen_weights_follow_the_module_and_its_state_dict(mlp):
    model, x = mlp
    other = Mlp().to(x.device)
    run = compiled(lambda model, x: model(x), freeze=True)
    for one in (model, other, model):
        torch.testing.assert_close(run(one, x), one(x))
    assert report().fusions == {"linear+merged+gate": 1, "linear+residual": 1}  # from one graph
    model.load_state_dict(other.state_dict())
    torch.testing.assert_close(run(model, x), other(x))


def test_frozen_weights_die_with_their_module(mlp, monkeypatch):
    model, x = mlp
    made, computed = [], FrozenWeights._computed

    def watched(self, weights):
        results = computed(self, weights)
        made.append(weakref.ref(results[0]))
        return results

    monkeypatch.setattr(FrozenWeights, "_computed", watched)
    run = compiled(lambda model, x: model(x), freeze=True)
    for one in (model, copy.deepcopy(model), model):
        run(one, x)
    gc.collect()
    assert [one() is not None for one in made] == [True, False]


def test_one_graph_serves_every_size(device):
    def function(image, conv, weight):
        image = F.silu(F.group_norm(F.conv2d(image, conv, padding=1), 8))
        tokens = image.flatten(2).mT
        joined = torch.cat((F.linear(tokens, weight), F.linear(tokens, weight.flip(0))), -1)
        heads = joined.unflatten(-1, (4, 16)).transpose(1, 2)
        return F.scaled_dot_product_attention(heads, heads, heads).sum(1)

    weights = [nn.Parameter(torch.randn(shape, device=device) / 8) for shape in ((32, 32, 3, 3), (32, 32))]
    run = compiled(function, dynamic=True, codegen=True)
    with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        for batch, height, width in ((2, 3, 4), (3, 5, 2)):
            image = torch.randn(batch, WIDTH, height, width, device=device)
            torch.testing.assert_close(run(image, *weights), function(image, *weights), atol=1e-3, rtol=1e-3)
    assert report().fusions == {
        "conv2d+statistics": 1,
        "group_norm+statistics+silu": 1,
        "linear+concat": 2,
        "attention": 1,
    }


def test_the_compile_cache_tells_versions_and_options_apart(mlp, monkeypatch):
    model, x = mlp

    def hits(**options):
        counters.clear()
        assert assert_agrees(model, x, codegen=True, **options)  # there is a report on a hit too
        return counters["aot_autograd"]["autograd_cache_hit"]

    with fresh_cache():
        assert [hits(), hits(), hits(freeze=True), hits(freeze=True)] == [0, 1, 0, 1]
        monkeypatch.setattr(lowering.kernjit, "__version__", "another")
        assert hits() == 0


def test_the_compile_cache_tells_constants_apart(mlp):
    model, x = mlp
    for first in (1.0, 2.0):
        factors = [first] + [0.5] * (WIDTH - 1)
        assert assert_agrees(
            lambda x, f=factors: model(x) * torch.tensor(f, device=x.device), x, codegen=True
        )


def calls_in(function, *inputs):
    _, (code,) = run_and_get_code(compiled(function, codegen=True), *inputs)
    lines = [
        line
        for line in code.splitlines()
        if "kernjit_graph" in line and "#" not in line and "assert" not in line
    ]
    return [json.loads(line[line.index("'{") + 1 : line.rindex("}'") + 1]) for line in lines]


def test_a_graph_has_its_epilogues_text_and_launches_early_only_where_that_is_safe(mlp):
    model, x = mlp
    up, gate, down = calls_in(model, x)
    assert gate["epilogue"] == ["(value * t0)", ["f32 t0"]]
    assert [one.get("options", {}).get("dependent_launch") for one in (up, gate, down)] == [None, True, True]
    calls = calls_in(
        lambda x, weight: F.linear(F.linear(x, weight), F.linear(weight, weight)), x, x.new_ones(32, 32)
    )
    assert not any("options" in one for one in calls)  # the last one's weight has just been written


def conv_with_norm(kernel, *, channels=8, bias=True):
    conv, norm = nn.Conv2d(channels, 8, kernel, padding=kernel // 2, bias=bias), nn.BatchNorm2d(8)
    for term in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
        nn.init.uniform_(term, 0.5, 2)
    return nn.Sequential(conv, norm, nn.ReLU()).eval()


@pytest.fixture
def image(device):
    with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield torch.randn(2, 8, 6, 6, device=device)


def test_batch_norm_is_computed_anew_at_each_call(image):
    layers = conv_with_norm(3, bias=False), conv_with_norm(1), conv_with_norm(1)
    model = nn.Sequential(*layers).to(image.device)
    run = compiled(model)
    for tensor in (layers[0][0].weight, layers[1][0].bias, layers[2][1].running_var):
        tensor.data.mul_(2)
        torch.testing.assert_close(run(image), model(image), atol=1e-4, rtol=1e-4)
    assert report().fusions == {"conv2d+scale+bias+relu": 3}


@pytest.mark.parametrize(("freeze", "steps"), [(False, "scale+bias"), (True, "batch_norm")])
def test_batch_norm_joins_a_1d_convolution(image, freeze, steps):
    model = nn.Sequential(nn.Conv1d(8, 8, 3), nn.BatchNorm1d(8), nn.ReLU()).eval().to(image.device)
    nn.init.uniform_(model[1].running_var, 0.5, 2)
    assert assert_agrees(model, image.flatten(2), freeze=freeze) == {f"conv2d+{steps}+relu": 1}


def test_an_output_keeps_the_strides_of_its_axes_of_size_1(image):
    for conv, x in (nn.Conv2d(8, 1, 3), image), (nn.Conv2d(8, 8, 1), image[..., :1, :1].contiguous()):
        assert compiled(conv.to(x.device))(x).stride() == conv(x).stride()


def test_batch_norm_stays_with_a_convolution_that_does(image):
    model = conv_with_norm(3, channels=2).to(image.device)
    assert assert_agrees(model, image[:, :2], take=[], target="sm_90") == {}
    assert "batch_norm is not known to win with conv_is_taken=False" in reasons()


def test_frozen_weights_follow_training_that_raises_no_version(image, monkeypatch):
    model, other = (conv_with_norm(3).to(image.device) for _ in range(2))
    run = compiled(model, freeze=True)

    def step(module):
        for weight in module.parameters():
            weight.grad = torch.ones_like(weight)
        torch.optim.AdamW(module.parameters(), lr=0.1, fused=True).step()

    def update_statistics(module):
        module.train()(5 * image + 3)
        module.eval()

    for change in (update_statistics, step):
        before = run(image)
        change(model)
        torch.testing.assert_close(run(image), model(image), atol=1e-4, rtol=1e-4)
        assert not torch.allclose(run(image), before, atol=1e-2)
    monkeypatch.delattr(FrozenWeights, "_computed")  # another model's training costs this one nothing
    update_statistics(other)
    step(other)
    run(image)


def test_kernels_are_compiled_while_inductor_works(mlp, monkeypatch):
    model, x = mlp
    monkeypatch.setattr(backend, "get_compile_threads", lambda: 2)
    monkeypatch.setattr(backend, "compile_rewritten", lambda *_: lambda *_: [x])
    compiled(model, codegen=True)(x)
    ahead = kernjit.counters()
    assert ahead["launches"] == 3
    assert_agrees(model, x)
    loaded = [name for name in ahead if name == "compiles" or "disk" in name or "layer" in name]
    assert len(loaded) > 1 and all(kernjit.counters()[name] == ahead[name] for name in loaded)


@needs_gpu
@pytest.mark.parametrize("freeze", [False, True])
def test_reduce_overhead_replays_a_cuda_graph(freeze):
    model, x = Mlp().cuda().half(), torch.randn(2, 3, WIDTH).cuda().half()
    torch.compiler.reset()
    counters.clear()
    options = (
        {"options": {"freeze": True, "triton.cudagraphs": True}} if freeze else {"mode": "reduce-overhead"}
    )
    run = torch.compile(model, backend="kernjit", **options)
    with torch.no_grad():
        for _ in range(3):
            run(x)
        launches, x = kernjit.counters()["launches"], torch.randn_like(x)
        torch.testing.assert_close(run(x), model(x), atol=1e-2, rtol=1e-2)
    assert kernjit.counters()["launches"] == launches and counters["inductor"]["cudagraph_skips"] == 0


def test_reduce_overhead_reaches_inductor_with_the_weights_as_static_inputs(mlp, monkeypatch):
    seen, inner = {}, compile_fx._compile_fx_inner

    def spy(module, inputs, **options):
        seen.update(options, inputs=len(inputs), cudagraphs=bool(options["cudagraphs"]))
        return inner(module, inputs, **options)

    monkeypatch.setattr(compile_fx, "_compile_fx_inner", spy)
    with fresh_cache():
        assert_agrees(*mlp, codegen=True, freeze=True, **{"triton.cudagraphs": True})
    assert seen["cudagraphs"] and len(seen["static_input_idxs"]) == seen["inputs"] - 1 == 4
