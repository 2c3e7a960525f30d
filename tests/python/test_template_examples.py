"""The four example templates: against PyTorch in every choice, and as custom ops."""

import json

import pytest
import torch
import torch._functorch.config
import torch._inductor.config
from torch._subclasses import FakeTensorMode

import kernjit
import kernjit.torch
from own_kernels import CASES, assert_acts_as, path_of

every_example = pytest.mark.parametrize("name", CASES)


def on_buffers(name):
    op, views = kernjit.torch.template(path_of(name)), CASES[name].views
    return lambda *buffers: op(*views(*buffers))


@pytest.mark.parametrize(
    ("name", "choices"), [("silu_and_mul", 13), ("gemm", 13), ("rotary", 3), ("kv_write", 3)]
)
def test_every_choice_agrees_with_pytorch(device, name, choices):
    case = CASES[name]
    buffers = case.buffers(5, device)
    before = [buffer.float() for buffer in buffers]
    errors = kernjit.Template(path_of(name)).check(case.function, *case.views(*buffers))
    assert len(errors) == choices or device != "cpu"  # a GPU may lack the shared memory for some
    assert all(torch.equal(buffer.float(), old) for buffer, old in zip(buffers, before, strict=True))


@every_example
def test_it_compiles_whole_for_any_token_count(device, name):
    torch.compiler.reset()
    compiled = torch.compile(on_buffers(name), fullgraph=True, dynamic=True)
    # A graph from an earlier run would hide how the views' offsets are lowered.
    with (
        torch._inductor.config.patch(fx_graph_cache=False),
        torch._functorch.config.patch(enable_autograd_cache=False),
    ):
        assert_acts_as(CASES[name], compiled, 5, device)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_acts_as(CASES[name], compiled, 7, device)
    assert kernjit.counters()["launches"] == 2


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_write_that_inductor_would_misplace_is_refused(device, mode):
    torch.compiler.reset()
    compiled = torch.compile(on_buffers("kv_write"), fullgraph=True, backend="aot_eager")
    with mode():
        qkv, pages, slots = CASES["kv_write"].buffers(2, device)
        with pytest.raises(Exception, match=r"k_cache: torch\.compile cannot write to a view of an input"):
            compiled(qkv, pages[1:], slots)


@every_example
def test_a_cuda_graph_replays_it(device, name):
    if device == "cpu":
        pytest.skip("there are no graphs on the CPU")
    call = on_buffers(name)

    def replayed(*buffers):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            result = call(*buffers)
        graph.replay()
        return result

    assert_acts_as(CASES[name], call, 5, device)
    assert_acts_as(CASES[name], replayed, 5, device)


@every_example
def test_no_tokens_change_nothing(device, name):
    assert_acts_as(CASES[name], on_buffers(name), 0, device)


def test_a_gemm_of_several_tiles_and_no_bias(device):
    x, weight = torch.randn(130, 200, device=device).half(), torch.randn(132, 200, device=device).half()
    got = kernjit.Template(path_of("gemm"))(x, weight)
    torch.testing.assert_close(got.float(), x.float() @ weight.float().T, rtol=2**-10, atol=1e-3)


def test_rope_without_k_and_with_int32_positions(device):
    q = torch.randn(3, 5, 8, device=device)
    positions = torch.arange(6, device=device, dtype=torch.int32)[::2]
    rotary = kernjit.Template(path_of("rotary"))
    assert len(rotary.check(CASES["rotary"].function, q, positions=positions, theta=100)) == 3


def test_fake_tensors_get_shapes_and_launch_nothing(device):
    op = kernjit.torch.template(path_of("silu_and_mul"))
    with FakeTensorMode():
        out = op(torch.empty(2, 3, 96, dtype=torch.float16, device=device)[..., :64])
    assert (out.shape, out.dtype) == ((2, 3, 32), torch.float16)
    assert op(x=torch.empty(5, 8, device="meta")).shape == (5, 4)
    assert kernjit.counters()["launches"] == 0


def test_an_exported_graph_runs_and_is_recorded(device, tmp_path):
    call = on_buffers("silu_and_mul")

    class Model(torch.nn.Module):
        def forward(self, x):
            return call(x)

    exported = torch.export.export(Model(), CASES["silu_and_mul"].buffers(5, device))
    assert "kernjit_templates.silu_and_mul_" in str(exported.graph)
    kernjit.configure(record=tmp_path / "seen.json", cache_dir=tmp_path)
    assert_acts_as(CASES["silu_and_mul"], exported.module(), 5, device)
    (problem,) = json.loads((tmp_path / "seen.json").read_text())["problems"]
    assert (problem["op"], problem["cols"], problem["rows"]["max"]) == ("silu_and_mul", 32, 10)


def test_the_custom_op_refuses_what_it_cannot_do(device):
    op, x = kernjit.torch.template(path_of("silu_and_mul")), torch.ones(2, 8, device=device)
    meta = x.to("meta")
    for message, call in {
        "has no gradient, and x requires one": lambda: op(x.clone().requires_grad_()),
        "x is missing": lambda: op(out=meta),
        '"outt" is not an argument': lambda: op(meta, outt=meta),
        "x is given twice": lambda: op(meta, x=meta),
        "x: it cannot have 0 axes": lambda: op(meta[0, 0]),
        "one tensor is on the meta device": lambda: op(meta, x[:, :4] * 1),
    }.items():
        with pytest.raises(kernjit.InvalidArgument, match=message):
            call()
