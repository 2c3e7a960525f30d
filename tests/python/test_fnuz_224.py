"""vLLM's limit for e4m3fnuz, in each op that writes it."""

import pytest
import torch

import kernjit

FNUZ = torch.float8_e4m3fnuz


def run(op, x, out, **options):
    if op == "linear":
        kernjit.linear(x, torch.eye(x.shape[-1], device=x.device), out=out, **options)
    else:
        getattr(kernjit, op)(x, out=out, **options)


@pytest.mark.parametrize("op", ["quantize", "rms_norm", "linear"])
def test_outputs_and_scales_keep_within_the_limit(device, op):
    x = torch.tensor([[1.0, -1.0] * 8], device=device)
    out = torch.empty(1, 16, dtype=FNUZ, device=device)
    scales = torch.empty(1, 1, device=device)
    run(op, x, out, dynamic_scales=scales, fnuz_224=True)
    assert out.float().tolist() == [[224, -224] * 8]
    assert scales.item() == pytest.approx(1 / 224, rel=1e-4)
    run(op, x, out, static_scale=torch.tensor(1e-3, device=device), fnuz_224=True)
    assert out.float().tolist() == [[224, -224] * 8]


def test_it_limits_a_cache_and_leaves_other_dtypes_alone(device):
    k = torch.full((1, 1, 8), 1000.0, device=device)
    slots = torch.zeros(1, dtype=torch.int32, device=device)
    for dtype, fnuz_224, limit in [(FNUZ, True, 224), (FNUZ, False, 240), (torch.float8_e4m3fn, True, 448)]:
        cache = torch.empty(1, 1, 1, 8, dtype=dtype, device=device)
        kernjit.rope(k, k, k_cache=cache, slots=slots, fnuz_224=fnuz_224)
        assert cache.float().unique().tolist() == [limit]
