"""The convolution's Python calls, against PyTorch in fp64."""

import pytest
import torch
import torch.nn.functional as F

import kernjit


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
        "here of 4 groups, is not supported": lambda: kernjit.conv2d(x, weight[:, :4]),
        "are for 16 input channels, and x has 8": lambda: kernjit.conv2d(x[:, :8], winograd),
        "stride": lambda: kernjit.conv2d(x, winograd, stride=2),
        "4096": lambda: kernjit.conv2d(x, cut),
        "less accurate than the default": lambda: kernjit.prepare_conv2d(weight, form="winograd_4x4"),
        "its height of 2 is 2 with the padding": lambda: kernjit.conv2d(x[:, :, :2].contiguous(), weight),
    }.items():
        with pytest.raises(kernjit.InvalidArgument, match=message):
            call()
    assert kernjit.counters()["launches"] == 1
