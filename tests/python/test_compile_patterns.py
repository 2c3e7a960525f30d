"""Each pattern of the torch.compile back end, and the near misses that it must leave."""

import pytest
import torch
import torch.nn.functional as F

from compiling import assert_agrees, compiled, reasons, report

WIDTH = 32


@pytest.fixture
def randn(device):
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield lambda *shape: torch.randn(shape, device=device) / 2


def rotate_half(x):
    first, second = x.chunk(2, -1)
    return torch.cat((-second, first), -1)


def rotated(x, angles):
    return x * angles.cos() + rotate_half(x) * angles.sin()


def test_an_epilogue_takes_a_value_that_is_used_twice_and_broadcast_operands(randn):
    def function(x, weight, gate, stream):
        y = F.linear(x, weight)
        y = (y * torch.sigmoid(1.702 * y)).unflatten(0, (2, 3))
        return (stream - gate * y).clamp(-0.5, 2)

    inputs = randn(6, WIDTH), randn(WIDTH, WIDTH), randn(2, 1, WIDTH), randn(2, 3, WIDTH)
    assert assert_agrees(function, *inputs) == {"linear+expression": 1}


@pytest.mark.parametrize(
    "steps",
    [
        lambda y: F.hardswish(4 * y) + F.hardsigmoid(4 * y) + F.leaky_relu(y, 0.2) + F.relu6(8 * y),
        lambda y: (1 - y.abs()).exp() / 3 + F.hardtanh(-y) + y.square().clip(0.1, 1) + F.gelu(y) * y**3,
        lambda y: (4 * y).clamp(1, -1),
    ],
)
def test_the_formulas_of_an_epilogue(randn, steps):
    def function(x, weight):
        return steps(F.linear(x, weight))

    assert assert_agrees(function, randn(6, WIDTH), randn(WIDTH, WIDTH)) == {"linear+expression": 1}


def test_a_scale_comes_only_before_a_bias(randn):
    def function(x, weight, bias, scale):
        return F.conv2d(x, weight) * scale + bias[:, None, None], F.conv2d(x, weight, bias) * scale

    inputs = randn(2, 8, 5, 5), randn(8, 8, 3, 3), randn(8), randn(8, 2, 1)[:, 1:]
    assert assert_agrees(function, *inputs) == {"conv2d+scale+bias": 1, "conv2d+expression": 1}


@pytest.mark.parametrize("last", [lambda x, _: x.sum(0), torch.add])
def test_a_residual_stream_keeps_what_f16_would_drop(randn, last):
    def function(x, weight):
        for _ in range(8):
            x = x + F.linear(F.layer_norm(x, [WIDTH]), weight)
        normalized = F.layer_norm(x, [WIDTH])
        return normalized, last(x, F.linear(normalized, weight))

    x, weight = (256 + 8 * randn(4, WIDTH)).half(), (randn(WIDTH, WIDTH) / 32).half()
    wanted = function(x.double(), weight.double())
    errors = []
    for leave in (["residual_before_norm"], ["residual_before_norm", "f32_stream"]):
        with torch.no_grad():
            got = compiled(function, leave=leave)(x, weight)
        torch.testing.assert_close(got[1], wanted[1].half(), atol=0, rtol=4e-3)
        errors.append((got[0] - wanted[0]).norm())
    assert 10 * errors[0] < errors[1]


def test_a_step_stays_if_its_input_is_needed_elsewhere(randn):
    def function(x, weight):
        y = F.linear(x, weight)
        return F.silu(y), y

    assert assert_agrees(function, randn(6, WIDTH), randn(WIDTH, WIDTH)) == {"linear": 1}


def test_a_step_stays_if_it_broadcasts_the_result(randn):
    fusions = assert_agrees(
        lambda x, w, y: F.linear(x, w) + y, randn(1, WIDTH), randn(WIDTH, WIDTH), randn(6, WIDTH)
    )
    assert fusions == {"linear": 1}


def test_in_place_steps_are_fused(randn):
    def function(x, weight):
        y = F.relu(F.linear(x, weight), inplace=True)
        y += x
        return y

    assert assert_agrees(function, randn(6, WIDTH), randn(WIDTH, WIDTH)) == {"linear+relu+residual": 1}


def test_an_in_place_step_that_a_view_sees_is_not(randn):
    def function(x, weight):
        y = F.linear(x, weight)
        row = y[0]
        y.relu_()
        return row + 1, F.linear(x, weight.flip(0))

    assert assert_agrees(function, randn(6, WIDTH), randn(WIDTH, WIDTH)) == {"linear": 1}
    assert reasons() == ["the graph writes its result or an operand in place"]


def test_a_read_does_not_move_past_a_write(randn):
    def function(x, weight):
        y, saved, wide = F.linear(x, weight), x.clone(), x.double().float()
        x.zero_()
        wide[0] = 1
        return F.silu(y), F.rms_norm(saved, [WIDTH]), F.rms_norm(wide, [WIDTH])

    assert assert_agrees(function, randn(6, WIDTH), randn(WIDTH, WIDTH)) == {"linear": 1, "rms_norm": 2}


def test_outputs_keep_their_own_memory(randn):
    def function(x, weight):
        y = F.linear(x, weight)
        return y, y.clone(), x * 1, y.t()

    x = randn(6, WIDTH)
    y, copy, same, view = compiled(function)(x, randn(WIDTH, WIDTH))
    assert report().fusions == {"linear": 1}
    assert len({one.data_ptr() for one in (x, y, copy, same)}) == 4
    assert view.data_ptr() == y.data_ptr()


def test_an_nchw_model_keeps_its_strides_where_they_are_seen(randn):
    def function(x, weight):
        y = F.conv2d(x, weight, padding=1)
        return y, y.view(2, -1) + 1, y.as_strided((3, 5), (7, 1)) + 1

    assert assert_agrees(function, randn(2, WIDTH, 4, 4), randn(WIDTH, WIDTH, 3, 3)) == {"conv2d": 1}


@pytest.mark.parametrize(
    ("before", "padding", "fusion"),
    [
        (lambda x: F.pad(x, (0, 1, 2, 0)), 1, "conv2d+pad"),
        (lambda x: F.pad(x, (1, 1, 1, 1), value=1), 0, "conv2d"),
        (lambda x: F.pad(x, (1, 1, 1, 1), mode="reflect"), 0, "conv2d"),
        (lambda x: F.pad(x, (-1, 1)), 1, "conv2d"),
        (lambda x: x, "same", "conv2d+pad"),
        (lambda x: F.interpolate(x, size=(8, 8)), 1, "conv2d+upsample"),
        (lambda x: F.interpolate(x, scale_factor=2.2), 1, "conv2d"),
        (lambda x: F.interpolate(x, scale_factor=2, mode="bilinear"), 1, "conv2d"),
    ],
)
def test_only_zero_padding_and_doubling_join_a_convolution(randn, before, padding, fusion):
    def function(x, weight):
        return F.conv2d(before(x), weight, padding=padding)

    assert assert_agrees(function, randn(1, WIDTH, 4, 4), randn(WIDTH, WIDTH, 3, 3)) == {fusion: 1}


def test_a_channels_last_weight_is_read_in_place_at_any_address(randn):
    x = randn(1, WIDTH, 4, 4).half()
    function = compiled(lambda x, weight: F.conv2d(x, weight, padding=1))
    for offset in (0, 1):
        memory = randn(9 * WIDTH * WIDTH + 1).half()[offset:][: 9 * WIDTH * WIDTH]
        weight = memory.view(WIDTH, 3, 3, WIDTH).permute(0, 3, 1, 2)
        wanted = F.conv2d(x.float(), weight.float(), padding=1)
        torch.testing.assert_close(function(x, weight).float(), wanted, atol=1e-2, rtol=1e-2)
    assert report().fusions == {"conv2d": 1}


def test_a_norm_writes_the_sum_only_for_those_who_come_later(randn):
    def late(x, y):
        total = x + y
        return F.rms_norm(total, [WIDTH]), total

    def early(x, y):
        total = x + y
        peak = total.amax(0)
        return F.rms_norm(total, [WIDTH]), peak

    inputs = randn(6, WIDTH), randn(6, WIDTH)
    assert assert_agrees(late, *inputs) == {"rms_norm+add": 1}
    assert assert_agrees(early, *inputs) == {"rms_norm": 1}


def test_with_many_tokens_a_norm_reads_the_residual_sum_unrounded(randn):
    def function(x, weight, stream):
        return F.layer_norm(stream + F.linear(x, weight), [WIDTH])

    inputs = randn(64, WIDTH).half(), randn(WIDTH, WIDTH).half() / 8, randn(64, WIDTH).half() + 8
    exact = function(*(one.float() for one in inputs))
    got = compiled(function, take=["linear"], target="sm_90")(*inputs)
    assert report().fusions == {"linear": 1, "layer_norm+add": 1}
    assert (got - exact).norm() < 4e-4 * exact.norm()  # f16 is 16 times coarser near 8 than near 0.5


def test_normalize_differs_only_near_its_eps(randn):
    x = F.normalize(randn(5, WIDTH))
    x = x * x.new_tensor([[0], [1e-12], [1e-11], [3e-9], [1]])
    shrunk = F.normalize(x) * x.new_tensor([[1], [0.5**0.5], [1.01**-0.5], [1], [1]])
    torch.testing.assert_close(compiled(F.normalize)(x), shrunk, atol=0, rtol=2e-6)
    assert report().fusions == {"rms_norm+expression": 1}
    assert assert_agrees(lambda x: F.linear(F.normalize(x), x), x, leave="norm") == {"linear": 1}


def test_a_mean_over_another_axis_is_no_rms_norm(randn):
    assert assert_agrees(lambda x: x * (x.pow(2).mean(0, keepdim=True) + 1e-6).rsqrt(), randn(6, WIDTH)) == {}


def test_rope_needs_tables_that_repeat_by_construction(randn):
    x, angles = randn(1, 2, 6, 16), randn(6, 16)
    assert assert_agrees(lambda x, a: rotated(x, torch.cat((a, a), -1)), x, angles[:, :8]) == {"rope": 1}
    for table in (
        lambda a: a,
        lambda a: a[:, :8].repeat_interleave(2, -1),
        lambda a: torch.cat(a.chunk(2, 1), -1),
    ):
        assert assert_agrees(lambda x, a, table=table: rotated(x, table(a)), x, angles) == {}
        assert reasons() == ["its tables are not built in this graph from one value for each pair of columns"]


@pytest.mark.parametrize("by_index", [False, True])
def test_a_static_cache_is_written_by_rope(randn, device, by_index):
    def step(qkv, angles, keys, values, positions):
        q, k, v = (one.transpose(1, 2) for one in qkv.split([2, 1, 1], 2))
        angles = torch.cat((angles, angles), -1)
        q, k = rotated(q, angles), rotated(k, angles)
        for cache, new in ((keys, k), (values, v)):
            if by_index:
                cache.index_copy_(2, positions, new)
            else:
                cache[:, :, 3:5] = new
        return F.scaled_dot_product_attention(q, keys, values, enable_gqa=True).transpose(1, 2).flatten(2)

    caches = randn(2, 1, 6, 16), randn(2, 1, 6, 16)
    inputs = randn(2, 2, 4, 16), randn(2, 8), *caches, torch.tensor([4, 1], device=device)
    assert assert_agrees(step, *inputs, codegen=by_index) == {"rope+cache_write": 1, "attention": 1}


@pytest.mark.parametrize(
    ("shapes", "options", "reason"),
    [
        (((1, 2, 3, 16), (1, 2, 6, 16)), {"is_causal": True}, "its causal mask is top-left aligned"),
        (((1, 2, 6, 12), (1, 2, 6, 12)), {}, "its head_dim is not a multiple of 8"),
        (((1, 2, 6, 16), (1, 2, 6, 16)), {"scale": 0.0}, "its scale is not positive"),
        (((2, 6, 16), (2, 6, 16)), {}, "its tensors are not [batch, heads, tokens, head_dim]"),
        (((2, 2, 6, 16), (1, 2, 6, 16)), {}, "its tensors broadcast"),
    ],
)
def test_attention_that_the_kernel_lacks_is_left(randn, shapes, options, reason):
    q, k = (randn(*shape) for shape in shapes)
    assert assert_agrees(lambda q, k: F.scaled_dot_product_attention(q, k, k, **options), q, k) == {}
    assert reasons()[0].startswith(reason)


def test_a_cat_is_written_in_place_only_where_the_kernels_can(randn):
    def function(x, first, second, axis):
        return torch.cat((F.linear(x, first), F.linear(x, second)), axis)

    x, weights = randn(2, 3, WIDTH), (randn(WIDTH, WIDTH), randn(WIDTH, WIDTH))
    assert assert_agrees(function, x, *weights, 2) == {"linear+concat": 2}
    assert assert_agrees(function, x, *weights, 1) == {
        "linear": 2
    }  # its tokens would not be one stride apart


def test_autocast_decides_the_dtype(randn, device):
    def function(x, weight):
        with torch.autocast(device, torch.float16):
            y = F.silu(F.linear(x, weight))
        return y, F.linear(y.float(), weight)

    fusions = assert_agrees(function, randn(6, WIDTH), randn(WIDTH, WIDTH), tolerance=1e-2)
    assert fusions == {"linear+silu": 1, "linear": 1}


def test_other_dtypes_and_empty_tensors_are_left(randn):
    assert assert_agrees(F.linear, randn(6, WIDTH).double(), randn(WIDTH, WIDTH).double()) == {}
    assert reasons() == ["its dtype is torch.float64"]
    assert assert_agrees(F.linear, randn(0, WIDTH), randn(WIDTH, WIDTH)) == {}
    assert reasons() == ["a tensor is empty"]
