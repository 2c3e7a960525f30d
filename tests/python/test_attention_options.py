"""Attention's options for serving, on the kernels that the tables pick."""

import pytest
import torch

import kernjit


# With one key the output is its value. One query decodes, and 40 take a prefill kernel.
@pytest.mark.parametrize(("dtype", "queries"), [(torch.float16, 1), (torch.bfloat16, 40), (torch.float32, 1)])
def test_every_e5m2_value_reaches_the_output(device, dtype, queries):
    v = torch.arange(256, device=device).to(torch.uint8).view(torch.float8_e5m2).view(1, 8, 1, 32)
    q = torch.zeros(1, 8, queries, 32, device=device, dtype=dtype)
    out = kernjit.attention(q, torch.zeros_like(v), v)
    torch.testing.assert_close(out, v.to(dtype).expand_as(out), rtol=0, atol=0, equal_nan=True)
