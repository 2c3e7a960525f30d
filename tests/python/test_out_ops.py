"""torch.ops.kernjit.<op>_out, for each op and option of the schemas."""

import io

import pytest
import torch
from samples import EXPRESSION, cases, outputs_of, sample

import kernjit
import kernjit.torch
from kernjit._schema import FUNCTIONS
from kernjit.torch._out_ops import flattened

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
IN_PLACE = [
    (name, one.name, partner)
    for name, function in FUNCTIONS.items()
    for one in function.parameters
    for partner in one.in_place_on
]


def op_of(name):
    return getattr(torch.ops.kernjit, f"{name}_out")


def compiled(function, **options):
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, **options)


def assert_wrote_as_the_plain_function(name, got, plain):
    getattr(kernjit, name)(**plain)
    for output in outputs_of(name, plain):
        assert torch.equal(got[output], plain[output]), output


@pytest.mark.parametrize(("name", "option"), cases())
def test_an_argument_reaches_the_plain_function(name, option, monkeypatch):
    """It compiles no kernel, which the sweep does."""
    arguments, seen = sample(name, option), {}
    monkeypatch.setattr(kernjit, name, seen.update)
    op_of(name)(**flattened(arguments))
    for keyword, value in arguments.items():
        if isinstance(value, kernjit.Expression):
            assert seen[keyword].id == value.id
        elif keyword.endswith("_tensors"):
            assert all(seen[keyword][name] is tensor for name, tensor in value.items())
        else:
            assert seen[keyword] is value if torch.is_tensor(value) else seen[keyword] == value


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_schema_says_what_is_written(name):
    written = [one.name for one in op_of(name).default._schema.arguments if one.is_write]
    assert set(written) == {one.name for one in FUNCTIONS[name].parameters if one.kind == "output"}
    arguments = sample(name)
    next(iter(arguments.values())).requires_grad_()
    with pytest.raises(kernjit.InvalidArgument, match=f"{name}_out has no gradient"):
        op_of(name)(**arguments)


def check_under_inductor(name, option, device):
    call = compiled(lambda arguments: op_of(name)(**arguments), dynamic=True)
    for rows in (11, 13):
        arguments = sample(name, option, device, rows)
        with torch.compiler.set_stance("default" if rows == 11 else "fail_on_recompile"):
            call(flattened(arguments))
        assert_wrote_as_the_plain_function(name, arguments, sample(name, option, device, rows))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_one_compiled_graph_serves_two_batch_sizes(device, name):
    check_under_inductor(name, None, device)


@pytest.mark.sweep
@pytest.mark.parametrize(("name", "option"), cases())
def test_each_option_under_inductor(device, name, option):
    check_under_inductor(name, option, device)


@pytest.mark.parametrize(
    ("name", "output", "partner"),
    [case if case[0] == "rms_norm" else pytest.param(*case, marks=pytest.mark.sweep) for case in IN_PLACE],
)
def test_in_place_under_inductor(device, name, output, partner):
    def target(arguments):
        return arguments[partner]["gain"] if partner == "epilogue_tensors" else arguments[partner]

    def through_op(arguments):
        op_of(name)(**flattened({**arguments, output: target(arguments)}))

    got, wanted = (sample(name, output, device) | sample(name, partner, device) for _ in range(2))
    before = target(got).clone()
    compiled(through_op)(got)
    getattr(kernjit, name)(**{**wanted, output: target(wanted)})
    assert not torch.equal(target(got), before)
    assert torch.equal(target(got), target(wanted))
    assert all(torch.equal(got[key], wanted[key]) for key in got if torch.is_tensor(got[key]))


@pytest.mark.sweep  # Inductor compiles C++ of its own for it
@pytest.mark.parametrize(("mode", "dynamic"), [(torch.no_grad, False), (torch.inference_mode, True)])
def test_a_write_to_a_view_of_an_input_with_an_offset_lands_in_its_place(device, mode, dynamic):
    def write(x, rows):
        torch.ops.kernjit.rms_norm_out(x, None, rows[:2], rstd=rows[2, 3:5])
        kernjit.torch.add_rms_norm_(rows[3:5], rows[5:7], x[0])

    with mode():
        x, got = torch.randn(2, 16, device=device), torch.randn(16, 16, device=device)
        wanted = got.clone()
        write(x, wanted[3:10])
        compiled(write, dynamic=dynamic)(x, got[3:10])
    assert torch.equal(got, wanted)


def test_inductor_keeps_a_value_that_is_read_after_it_is_overwritten(device):
    def block(function, x, residual):
        hidden, kept = x * 2, residual.clone()
        function(hidden[1:], residual=residual[1:], out=hidden[1:], residual_out=residual[1:])
        return hidden - kept + residual

    x, residual = torch.randn(2, 4, 128, device=device)
    got = compiled(block)(torch.ops.kernjit.rms_norm_out, x, residual.clone())
    torch.testing.assert_close(got, block(kernjit.rms_norm, x, residual.clone()))


@needs_gpu
@pytest.mark.parametrize(("name", "option"), cases())
def test_a_replay_of_a_cuda_graph(name, option):
    arguments, plain = sample(name, option, "cuda"), sample(name, option, "cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        op_of(name)(**flattened(arguments))
    first = FUNCTIONS[name].parameters[0].name
    for _ in range(2):
        plain[first].copy_(arguments[first].normal_())
        graph.replay()
        assert_wrote_as_the_plain_function(name, arguments, plain)


@needs_gpu
@pytest.mark.parametrize("name", FUNCTIONS)
def test_inductors_own_cuda_graphs(name):
    def functional(inputs, likes):
        made = {key: torch.empty_like(like) for key, like in likes.items()}
        op_of(name)(**inputs, **made)
        return made

    call, plain = compiled(functional, mode="reduce-overhead"), sample(name, None, "cuda")
    likes = {key: plain[key].clone() for key in outputs_of(name, plain)}
    inputs = {key: value for key, value in plain.items() if key not in likes}
    for _ in range(4):
        next(iter(inputs.values())).normal_()
        assert_wrote_as_the_plain_function(name, call(inputs, likes), plain)
    assert not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]


def test_a_saved_graph_has_an_expressions_text(device):
    arguments = sample("attention", "expression", device)
    options = {key: arguments[key] for key in ("expression", "expression_arguments")}

    class Model(torch.nn.Module):
        def forward(self, q, k, v):
            return kernjit.torch.attention(q, k, v, **options)

    inputs, file = tuple(arguments[key] for key in "qkv"), io.BytesIO()
    torch.export.save(torch.export.export(Model(), inputs), file)
    loaded = torch.export.load(file)
    assert EXPRESSION["score_mod"] in str(loaded.graph)
    assert torch.equal(loaded.module()(*inputs), kernjit.attention(**arguments))


def test_a_strided_output_goes_by_position(device):
    x, wide = torch.randn(3, 128, device=device), torch.zeros(3, 256, device=device)
    compiled(lambda x, out: torch.ops.kernjit.softmax_out(x, out))(x, wide[:, 128:])
    assert torch.equal(wide, torch.cat([torch.zeros_like(x), kernjit.softmax(x)], 1))


def test_an_incomplete_call_is_refused():
    with pytest.raises(kernjit.InvalidArgument, match="rms_norm_out: out is missing"):
        torch.ops.kernjit.rms_norm_out(torch.ones(2, 8))
    with pytest.raises(kernjit.InvalidArgument, match="there are 0, and expression_names has 1"):
        torch.ops.kernjit.attention_out(**sample("attention"), score_mod="score * a", expression_names="a")
    with pytest.raises(
        kernjit.InvalidArgument, match="need prepared_form, prepared_dtype and prepared_shape"
    ):
        torch.ops.kernjit.conv2d_out(**sample("conv2d"), prepared_form="direct")


def test_one_number_serves_every_side_of_a_convolution():
    x, weight, out = sample("conv2d").values()
    compiled(lambda: torch.ops.kernjit.conv2d_out(x, weight, out=out, stride=2, padding=1, dilation=1))()
    assert torch.equal(out, kernjit.conv2d(x, weight, stride=2, padding=1))


def test_an_int_argument_of_an_expression_stays_dynamic():
    arguments = sample("attention", "expression")
    del arguments["out"], arguments["expression_arguments"]

    def attend(function, gain):
        return function(**arguments, expression_arguments={"gain": gain, "tilt": 0.25})

    call = compiled(attend, dynamic=True)
    for gain in (5, 6, 7):
        with torch.compiler.set_stance("default" if gain == 5 else "fail_on_recompile"):
            assert torch.equal(call(kernjit.torch.attention, gain), attend(kernjit.attention, gain))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_tangent_is_refused(name):
    arguments = sample(name)
    first = next(iter(arguments))

    def call(primal):
        op_of(name)(**arguments | {first: primal})
        return primal

    with pytest.raises(kernjit.InvalidArgument, match="no forward-mode derivative"):
        torch.func.jvp(call, (arguments[first],), (arguments[first],))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_one_meta_tensor_is_refused(name):
    arguments = sample(name)
    first = next(iter(arguments))
    with pytest.raises(kernjit.InvalidArgument, match="meta device and another is on cpu"):
        op_of(name)(**arguments | {first: arguments[first].to("meta")})
