"""The convolution's Python calls, against PyTorch in fp64."""

import pytest
import torch
import torch.nn.functional as F

import kernjit
import kernjit.torch as kt


def error(got, x, weight, **options):
    wanted = F.conv2d(x.double(), weight.double(), **options)
    return (got - wanted).norm() / wanted.norm()


@pytest.mark.parametrize("form", [None, "winograd_2x2"])
def test_prepared_weights_serve_every_size_and_layout_and_can_be_stored(device, form):
    weight = torch.randn(32, 16, 3, 3, device=device).half()
    plain = weight.clone()
    prepared = kernjit.prepare_conv2d(plain, padding=1, form=form)
    plain.zero_()
    assert (prepared.form, prepared.dtype, prepared.shape) == (form or "direct", "f16", weight.shape)
    stored = kernjit.PreparedWeights(prepared.buffer.clone(), prepared.form, prepared.dtype, prepared.shape)
    for sides, layout in ((7, 9), torch.contiguous_format), ((20, 3), torch.channels_last):
        x = torch.randn(2, 16, *sides, device=device).half().contiguous(memory_format=layout)
        out = kernjit.conv2d(x, stored, padding=1)
        assert out.is_contiguous(memory_format=layout)
        assert error(out, x, weight, padding=1) < 1e-3


def test_f32_images_with_f16_weights(device):
    x, weight = torch.randn(1, 3, 11, 11, device=device), torch.randn(4, 3, 5, 2, device=device).half()
    options = {"stride": (2, 1), "dilation": (1, 3)}
    out = kernjit.conv2d(x, weight, **options)
    assert out.dtype == torch.float32
    assert error(out, x, weight, **options) < 1e-3


def test_bad_arguments_are_refused_with_the_numbers(device):
    x, weight = torch.ones(1, 16, 8, 8, device=device).half(), torch.ones(8, 16, 3, 3, device=device).half()
    winograd = kernjit.prepare_conv2d(weight, form="winograd_2x2")
    cut = kernjit.PreparedWeights(winograd.buffer[:16], winograd.form, winograd.dtype, winograd.shape)
    for message, call in {
        "it has 5 input channels, and x has 16$": lambda: kernjit.conv2d(x, weight[:, :5]),
        "for a grouped convolution, set groups to 4": lambda: kernjit.conv2d(x, weight[:, :4]),
        "are for 16 input channels, and x has 8": lambda: kernjit.conv2d(x[:, :8], winograd),
        "stride": lambda: kernjit.conv2d(x, winograd, stride=2),
        "4096": lambda: kernjit.conv2d(x, cut),
        "less accurate than the default": lambda: kernjit.prepare_conv2d(weight, form="winograd_4x4"),
        "one image needs a batch axis": lambda: kernjit.conv2d(
            x[0, :, :1].expand(16, 16, 8), weight[:, :, :1]
        ),
        "it takes 4 axes": lambda: kt.conv2d(x[0], weight),
        "its height of 2 is 2 with the padding": lambda: kernjit.conv2d(x[:, :, :2].contiguous(), weight),
    }.items():
        with pytest.raises(kernjit.InvalidArgument, match=message):
            call()
    assert kernjit.counters()["launches"] == 1


def test_bad_groups_forms_and_statistics_are_refused_with_the_numbers(device):
    x, weight = torch.ones(2, 16, 8, 8, device=device), torch.ones(6, 16, 3, 3, device=device)
    upsampled, statistics = kernjit.prepare_conv2d(weight, upsample=2, form="upsampled"), x.new_zeros(2, 4, 4)
    for message, call in {
        "groups: 3 does not divide the 16 input channels": lambda: kernjit.conv2d(x, weight, groups=3),
        "groups: 4 does not divide the 6 output channels": lambda: kernjit.conv2d(x, weight[:, :4], groups=4),
        "it has 16 input channels, and x has 8 in each of its 2 groups": lambda: kernjit.conv2d(
            x, weight, groups=2
        ),
        "upsample: 3 is not from 1 to 2": lambda: kernjit.conv2d(x, weight, upsample=3),
        "only for a call with upsample": lambda: kernjit.conv2d(x, upsampled),
        "so they are for conv2d": lambda: kernjit.conv3d(x[:, :, None], upsampled),
        "full.* is not same, valid or numbers": lambda: kernjit.conv2d(x, weight, padding="full"),
        "batch of 2 and slices that divide the 6 channels": lambda: kernjit.conv2d(
            x, weight, statistics=statistics
        ),
        "with a batch of 1": lambda: kernjit.group_norm(x[:1], 4, statistics=statistics),
        "its 4 slices are not a multiple of the 8 groups": lambda: kernjit.group_norm(
            x, 8, statistics=statistics
        ),
        "one for each of the 16 channels": lambda: kernjit.group_norm(
            x, 4, add=x.new_ones(2, 16), statistics=statistics
        ),
    }.items():
        with pytest.raises(kernjit.InvalidArgument, match=message):
            call()
    assert kernjit.counters()["launches"] == 1


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("convolve", [kernjit.conv2d, kt.conv2d])
def test_one_spatial_axis_and_padding_by_name(device, convolve):
    x, weight = torch.randn(2, 6, 21, device=device), torch.randn(6, 1, 4, device=device)
    for padding, ends in ("same", (1, 2)), ("valid", (0, 0)), ((3, 0), (3, 0)), (1, (1, 1)):
        wanted = F.conv1d(F.pad(x.cpu(), ends), weight.cpu(), groups=6)
        for given in weight, kernjit.prepare_conv2d(weight, groups=6):
            torch.testing.assert_close(convolve(x, given, padding=padding, groups=6).cpu(), wanted)
    images = x[:, :, None].repeat(1, 1, 4, 1)
    assert convolve(images, weight[:, :, None], padding="same", stride=(1, 2), groups=6).shape == (
        2,
        6,
        4,
        11,
    )


def test_a_grouped_convolution_has_gradients(device):
    x, weight = (torch.randn(shape, device=device, requires_grad=True) for shape in ((2, 6, 21), (6, 1, 4)))
    got, wanted = (
        torch.autograd.grad(convolve(x, weight, groups=6).square().sum(), (x, weight))
        for convolve in (kt.conv2d, F.conv1d)
    )
    torch.testing.assert_close(got, wanted, rtol=5e-3, atol=5e-2)


def test_a_causal_video_convolution_with_stored_weights(device):
    x, weight = (
        torch.randn(1, 8, 4, 6, 7, device=device).half(),
        torch.randn(8, 8, 3, 3, 3, device=device).half(),
    )
    prepared = kernjit.prepare_conv3d(weight)
    assert prepared.shape == weight.shape
    stored = kernjit.PreparedWeights(prepared.buffer.clone(), prepared.form, prepared.dtype, prepared.shape)
    out = kernjit.conv3d(x, stored, padding=(2, 1, 1, 0, 1, 1))
    wanted = F.conv3d(F.pad(x.double(), (1, 1, 1, 1, 2, 0)), weight.double())
    assert (out - wanted).norm() / wanted.norm() < 1e-3


@pytest.mark.parametrize("slices", [2, 8])
def test_group_norm_from_a_convolutions_statistics_keeps_its_accuracy_on_offset_data(device, slices):
    x, weight = torch.randn(2, 8, 19, 23, device=device), torch.randn(8, 8, 3, 3, device=device) / 1000
    bias, (statistics, again) = torch.full((8,), 100.0, device=device), x.new_empty(2, 2, slices, 4)
    hidden = kernjit.conv2d(x, weight, bias, padding=1, statistics=statistics)
    kernjit.conv2d(x, weight, bias, padding=1, statistics=again)
    assert torch.equal(statistics, again)
    add = torch.randn(2, 8, device=device) / 100 if slices == 8 else None
    summed = hidden.double() if add is None else hidden.double() + add[..., None, None]
    out = kernjit.group_norm(hidden, 2, eps=0, add=add, statistics=statistics)
    # With `add`, each f32 sum is rounded by up to 4e-6, against a deviation of 0.008 or more.
    assert (out - F.group_norm(summed, 2, eps=0)).abs().max() < (1e-5 if add is None else 1e-3)
