"""How the functions take their arguments. The cases come from the schemas."""

import inspect
import pickle
import types

import numpy as np
import pytest
import torch

import kernjit
from kernjit._schema import FUNCTIONS

PARAMETERS = [(function, one) for function in FUNCTIONS.values() for one in function.parameters]


def those(wanted):
    return [
        pytest.param(function, one, id=f"{function.name}-{one.name}")
        for function, one in PARAMETERS
        if wanted(one)
    ]


def call(function, **given):
    """With stand-ins for the other arguments that it needs, which the op itself would refuse."""
    needed = {
        one.name: torch.zeros(1) if one.kind == "input" else 1
        for one in function.parameters
        if not one.has_default
    }
    return getattr(kernjit, function.name)(**needed | given)


@pytest.mark.parametrize(("function", "operand"), those(lambda one: one.dtypes))
def test_a_wrong_dtype_is_refused_with_those_of_that_operand(function, operand):
    for keyword in operand.keywords:
        for dtype in {"int64", "float64", "float16", "int32"} - set(operand.dtypes):
            with pytest.raises(
                kernjit.InvalidArgument, match=f"{keyword}: dtype torch.{dtype} is not "
            ) as error:
                call(function, **{keyword: torch.zeros(1, dtype=getattr(torch, dtype))})
            listed = str(error.value).partition(" is not ")[2]
            assert tuple(listed.replace(" or ", ", ").split(", ")) == operand.dtypes


def test_int64_lengths_are_told_to_be_int32():
    q = np.zeros((1, 1, 1, 8), "f4")
    with pytest.raises(ValueError, match=r"^attention: kv_lengths: dtype int64 is not int32$"):
        kernjit.attention(q, q, q, kv_lengths=np.ones(1, "i8"))


@pytest.mark.parametrize(("function", "parameter"), those(lambda one: True))
def test_a_wrong_type_is_named(function, parameter):
    with pytest.raises(TypeError, match=f"{parameter.name}: this object is not "):
        call(function, **{parameter.name: object()})


@pytest.mark.parametrize(("function", "parameter"), those(lambda one: one.alias))
def test_both_names_at_once_are_refused(function, parameter):
    for keywords in (parameter.keywords, parameter.keywords[::-1]):
        with pytest.raises(TypeError, match=f'"{parameter.alias}" and "{parameter.name}" are two names'):
            call(function, **dict.fromkeys(keywords))


def test_the_aliases_mean_what_the_names_do(device):
    q = torch.randn(5, 2, 8, device=device)
    starts = torch.tensor([0, 2, 5], dtype=torch.int32, device=device)
    wanted = kernjit.attention(q, q, q, q_starts=starts, kv_starts=starts, max_queries=3, max_keys=3)
    got = kernjit.attention(q, q, q, cu_seqlens_q=starts, cu_seqlens_k=starts, max_seqlen_q=3, max_seqlen_k=3)
    assert torch.equal(got, wanted)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_describes_itself(name):
    function = getattr(kernjit, name)
    keywords = [keyword for one in FUNCTIONS[name].parameters for keyword in one.keywords]
    assert list(inspect.signature(function).parameters) == keywords
    assert "Returns" in function.__doc__
    assert name in kernjit.__all__
    assert pickle.loads(pickle.dumps(function)) is function


def test_calls_that_python_would_refuse():
    x = np.ones((2, 8), "f4")
    for bad, message in [
        (lambda: kernjit.rms_norm(), "missing the argument 'x'"),
        (lambda: kernjit.rms_norm(None), "x: this NoneType is not a tensor"),
        (lambda: kernjit.conv2d(x, None), "weight: this NoneType is not a tensor"),
        (lambda: kernjit.group_norm(x, None), "groups: this NoneType is not an int"),
        (lambda: kernjit.rms_norm(x, eps=None), "eps: this NoneType is not a number"),
        (lambda: kernjit.rms_norm(x, None, 1e-5), "takes at most 2 positional arguments"),
        (lambda: kernjit.rms_norm(x, x=x), "multiple values for argument 'x'"),
        (lambda: kernjit.rms_norm(x, epsilon=1), "unexpected keyword argument 'epsilon'"),
    ]:
        with pytest.raises(TypeError, match=message):
            bad()


def test_other_spellings_of_the_same_arguments(device):
    x, weight = torch.randn(1, 2, 6, 8, device=device), torch.randn(2, 2, 1, 1, device=device)
    wanted = kernjit.conv2d(x, weight, stride=2)
    for stride in ([2], (2, 2), np.int32(2), np.array([2, 2]), np.array(2), torch.Size([2, 2])):
        assert torch.equal(kernjit.conv2d(x, weight, **{"".join(["str", "ide"]): stride}), wanted)
    with pytest.raises(kernjit.InvalidArgument, match="padding: it has 3 numbers, not 1, 2 or 4"):
        kernjit.conv2d(x, weight, padding=(1, 1, 1))
    expression = kernjit.Expression(score_mod="score * a + key * b", arguments=["a", "b"])
    results = [
        kernjit.attention(x, x, x, expression=expression, expression_arguments=values)
        for values in ({"a": 2.0, "b": 1.0}, types.MappingProxyType({"b": 1, "a": np.float32(2)}))
    ]
    assert torch.equal(*results)


def test_pytorchs_outputs_and_workspace_are_made_without_python(device, monkeypatch):
    monkeypatch.delattr("kernjit._frameworks.empty")
    q = torch.randn(1, 3, 2, 8, device=device).transpose(1, 2)
    k = torch.randn(1, 2, 1024, 8, device=device)
    for mode in (torch.enable_grad, torch.inference_mode):
        with mode():
            out = kernjit.attention(q, k, k)
            assert (out.stride(), out.is_inference()) == (q.stride(), mode is torch.inference_mode)
            torch.testing.assert_close(out, (q @ k.mT / 8**0.5).softmax(-1) @ k)


def test_an_output_past_any_memory_raises_pytorchs_error(device):
    with pytest.raises(RuntimeError, match="allocate"):
        kernjit.rms_norm(torch.ones(8, device=device).expand(2**44, 8))
