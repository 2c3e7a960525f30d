"""The module's ops on NumPy arrays, against formulas written here."""

import numpy as np
import pytest

import kernjit

RANDOM = np.random.default_rng(0)


@pytest.fixture(autouse=True, scope="module")
def own_cache(tmp_path_factory):
    kernjit.configure(cache_dir=tmp_path_factory.mktemp("cache"))


def normal(*shape, dtype="f4"):
    return RANDOM.standard_normal(shape).astype(dtype)


def normalized(x, centred=False, eps=1e-5):
    x = x.astype("f8")
    x = x - x.mean(-1, keepdims=True) if centred else x
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + eps)


def silu(x):
    return x / (1 + np.exp(-x))


def assert_close(got, wanted):
    np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-5)


def test_norms_and_their_statistics():
    x, weight, bias = normal(2, 3, 40), normal(40), normal(40, dtype="f2")
    assert_close(kernjit.rms_norm(x, weight, eps=0.5), normalized(x, eps=0.5) * weight)
    mean, rstd = np.empty((2, 3), "f4"), np.empty(6, "f4")
    assert_close(
        kernjit.layer_norm(x, weight, bias, mean=mean, rstd=rstd), normalized(x, True) * weight + bias
    )
    assert_close(mean, x.mean(-1))
    assert_close(rstd, (x.var(-1).ravel() + 1e-5) ** -0.5)


def test_in_place_on_a_view():
    qkv = normal(5, 3, 4, 16)
    wanted = qkv.copy()
    wanted[:, 0] = normalized(qkv[:, 0])
    queries = qkv[:, 0]
    assert kernjit.rms_norm(queries, out=queries) is queries
    assert_close(qkv, wanted)


def test_fusions():
    x, other, weight = normal(2, 3, 32), normal(2, 3, 32), normal(32)
    total = other.copy()
    got = kernjit.rms_norm(x, weight, residual=total, residual_out=total, weight_offset=1)
    assert_close(got, normalized(x + other) * (1 + weight))
    assert np.array_equal(total, x + other)
    assert_close(kernjit.rms_norm(x, weight, gate=other), normalized(x) * weight * silu(other))
    assert_close(kernjit.rms_norm(x, gate=other, gate_before_norm=True), normalized(x * silu(other)))
    scale = normal(2, 1, 32)
    assert_close(kernjit.layer_norm(x, scale=scale, shift=other), normalized(x, True) * (1 + scale) + other)


def test_each_rounding_order_is_its_frameworks():
    x, residual, weight = (normal(*shape, dtype="f2") for shape in ((8, 512), (8, 512), (512,)))
    for round_sum in (False, True):
        for round_before_weight in (False, True):
            y = normalized(x + residual if round_sum else x.astype("f8") + residual)
            wanted = ((y.astype("f2") if round_before_weight else y) * weight.astype("f8")).astype("f2")
            got = kernjit.rms_norm(
                x, weight, residual=residual, round_sum=round_sum, round_before_weight=round_before_weight
            )
            assert (got == wanted).mean() > 0.995


def test_int8_by_groups_with_transposed_scales():
    x, out, scales = normal(3, 256), np.empty((3, 256), "i1"), np.empty((4, 3), "f4").T
    kernjit.rms_norm(x, out=out, dynamic_scales=scales, group_size=64)
    groups = normalized(x).reshape(3, 4, 64)
    assert_close(scales, abs(groups).max(-1) / 127)
    assert abs(out.reshape(3, 4, 64) - groups / scales[..., None]).max() <= 0.501


@pytest.mark.parametrize("cols", [33, 70001])
def test_softmax(cols):
    x, mask = normal(2, 2, cols), normal(2, 1, cols)
    logits = x.astype("f8") / 2 + mask
    wanted = logits - np.log(np.exp(logits).sum(-1, keepdims=True))
    assert_close(kernjit.log_softmax(x, scale=0.5, mask=mask), wanted)
    np.testing.assert_allclose(kernjit.softmax(x, scale=0.5, mask=mask), np.exp(wanted), rtol=1e-5)


@pytest.mark.parametrize("centred", [False, True])
def test_gradients_match_finite_differences_in_fp64(centred):
    x, residual, weight, bias = normal(3, 12), normal(3, 12), normal(12), normal(12)
    grad_out, grad_total = normal(3, 12), normal(3, 12)

    def loss(x, weight, bias):
        return (
            (normalized(x + residual, centred) * (1 + weight) + bias) * grad_out + (x + residual) * grad_total
        ).sum()

    total, saved = (
        np.empty_like(x),
        {name: np.empty(3, "f4") for name in (["mean", "rstd"] if centred else ["rstd"])},
    )
    forward, backward = (
        (kernjit.layer_norm, kernjit.layer_norm_backward)
        if centred
        else (kernjit.rms_norm, kernjit.rms_norm_backward)
    )
    forward(x, weight, residual=residual, residual_out=total, weight_offset=1, **saved)
    gradients = backward(grad_out, total, weight, **saved, weight_offset=1, grad_residual_out=grad_total)

    assert len(gradients) == 2 + centred
    for position, gradient in enumerate(gradients):
        for index in np.ndindex(gradient.shape):
            ends = []
            for step in (1e-6, -1e-6):
                arguments = [tensor.astype("f8") for tensor in (x, weight, bias)]
                arguments[position][index] += step
                ends.append(loss(*arguments))
            assert_close(gradient[index], (ends[0] - ends[1]) / 2e-6)


def test_no_rows():
    assert kernjit.rms_norm(normal(0, 8), normal(8)).shape == (0, 8)


def test_bad_arguments_are_named():
    x = normal(4, 8)
    frozen = np.broadcast_to(x, x.shape)
    assert_close(kernjit.rms_norm(frozen), normalized(x))
    for call, message in [
        (lambda: kernjit.rms_norm(x, normal(7)), r"weight: shape \[7\] is not \[8\]"),
        (lambda: kernjit.rms_norm(x.T), "x: the last axis has stride 8"),
        (lambda: kernjit.rms_norm(x.astype("f8")), "x: dtype float64 is not"),
        (lambda: kernjit.rms_norm(x, out=frozen), "out: it is read-only"),
        (lambda: kernjit.configure(on_miss="later"), '"later" is not a miss policy'),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(TypeError, match="weight: this list is not a tensor"):
        kernjit.rms_norm(x, [1.0] * 8)


@pytest.mark.parametrize("channels_last", [False, True])
def test_group_norm_keeps_the_layout(channels_last):
    x = np.moveaxis(normal(2, 3, 5, 12), -1, 1) if channels_last else normal(2, 12, 3, 5)
    weight, bias, add = normal(12), normal(12), normal(2, 12)
    mean, rstd = np.empty((2, 2, 3), "f4")
    y = kernjit.group_norm(x, 3, weight, bias, add=add, activation="silu", mean=mean, rstd=rstd)
    groups = (x + add[..., None, None]).reshape(2, 3, -1)
    wanted = normalized(groups, True).reshape(x.shape) * weight[:, None, None] + bias[:, None, None]
    assert_close(y, silu(wanted))
    assert_close(mean, groups.mean(-1))
    assert_close(rstd, (groups.var(-1) + 1e-5) ** -0.5)
    assert y.strides == x.strides


def test_mean_variance_normalization():
    x = normal(2, 4, 9)
    centred = x - x.mean(-1, keepdims=True)
    assert_close(kernjit.group_norm(x, 4, mean_only=True), centred)
    assert_close(
        kernjit.group_norm(x, 4, eps=0.5, eps_outside_root=True), centred / (x.std(-1, keepdims=True) + 0.5)
    )
    with pytest.raises(kernjit.InvalidArgument, match='"mish" is not an activation'):
        kernjit.group_norm(x, 4, activation="mish")
