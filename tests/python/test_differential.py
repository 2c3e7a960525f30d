"""Seeded random calls of every op, against PyTorch in fp64 and inside guard zones.

DIFFERENTIAL_CASES sets the cases for each op and device, and DIFFERENTIAL_SEED the first one's seed.
A test's id ends in its seed, and a failure prints the call.
"""

import os

import pytest
import torch
from differential import GENERATORS
from differential.case import Case

import kernjit

NOT_OPS = {"configure", "counters", "freeze", "preload", "wait"}
FIRST_SEED = int(os.environ.get("DIFFERENTIAL_SEED", 0))


def cases_on(device, count):
    count = int(os.environ.get("DIFFERENTIAL_CASES", count))
    if device == "cuda" and not torch.cuda.is_available():
        return [pytest.param(device, None, None, marks=pytest.mark.skip("there is no GPU"), id=device)]
    return [(device, op, FIRST_SEED + i) for i in range(count) for op in GENERATORS]


@pytest.mark.parametrize(
    ("device", "op", "seed"), cases_on("cpu", 4) + cases_on("cuda", 100), indirect=["device"]
)
def test_a_random_call(device, op, seed, monkeypatch):
    case = Case(op, seed, device)
    monkeypatch.setattr("kernjit._frameworks.empty", case.allocate)
    GENERATORS[op](case)


def test_every_op_has_a_generator():
    public = {name: getattr(kernjit, name) for name in kernjit.__all__}
    functions = {name for name, value in public.items() if callable(value) and not isinstance(value, type)}
    assert functions - NOT_OPS == set(GENERATORS)


def test_a_stray_write_and_a_wrong_value_are_caught():
    case = Case("", 0, "cpu")
    out = case.empty((3, 5), torch.float32)

    def overrun(out):
        out.as_strided((16,), (1,)).zero_()

    with pytest.raises(AssertionError, match="are no output's"):
        case.call(overrun, out=out, outputs=["out"])
    with pytest.raises(AssertionError, match="15 of 15 are wrong"):
        case.check("out", out, torch.full((3, 5), 1e-3).double(), 1e-4)
