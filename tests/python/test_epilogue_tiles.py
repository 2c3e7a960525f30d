"""Epilogues over whole tiles, where `hopper` prefetches their tensors and may load them packed."""

import pytest
import torch
import torch.nn.functional as F

import kernjit

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
GATED = kernjit.Expression(epilogue="stream + gate * value", tensors=["f32 gate", "f16 stream"])


def normal(*shape):
    return torch.randn(shape, dtype=torch.float16, device="cuda")


def assert_gated(op, x, weight, plain, stream, gate):
    got = op(x, weight, epilogue=GATED, epilogue_tensors={"gate": gate, "stream": stream})
    torch.testing.assert_close(got.double(), stream + gate * plain, atol=2e-3, rtol=2e-3)


@pytest.mark.parametrize("offset", [0, 1])
def test_linear(offset):
    x, weight = normal(3, 1500, 200), normal(1000, 200) / 16
    stream, gate = normal(3, 1500, 1002)[..., offset:][..., :1000], normal(3, 1, 1000).float()
    assert_gated(kernjit.linear, x, weight, F.linear(x.double(), weight.double()), stream, gate)


@pytest.mark.parametrize("layout", [torch.channels_last, torch.contiguous_format])
@pytest.mark.parametrize("side", [1, 3])
def test_conv2d(side, layout):
    x, weight = normal(3, 72, 90, 70).to(memory_format=torch.channels_last), normal(200, 72, side, side) / 32
    plain = F.conv2d(x.double(), weight.double())
    stream, gate = normal(*plain.shape).to(memory_format=layout), normal(3, 200, 1, 1).float()
    assert_gated(kernjit.conv2d, x, weight, plain, stream, gate)
