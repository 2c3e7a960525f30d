"""Runs a function under the torch.compile back end, beside the function itself."""

import torch
from torch.utils import _pytree

import kernjit.torch
from kernjit.torch import CompileReport


def compiled(function, *, dynamic=None, **options):
    """Every pattern is taken, and Inductor generates no code unless `codegen` says so."""
    torch.compiler.reset()
    kernjit.torch.compile_reports(clear=True)
    options = {"take": "all", "codegen": False} | options
    return torch.compile(function, backend="kernjit", dynamic=dynamic, options=options)


def report():
    """Of all the graphs since `compiled`."""
    reports = kernjit.torch.compile_reports()
    return CompileReport(*(sum((getattr(one, part) for one in reports), ()) for part in ("taken", "left")))


def reasons():
    return [one.reason for one in report().left]


def copy_of(inputs):
    return _pytree.tree_map_only(torch.Tensor, torch.clone, inputs)


def assert_agrees(function, *inputs, tolerance=1e-4, **options):
    """In its results and their strides, and in what it writes to its inputs. Returns the fusions."""
    own = copy_of(inputs)
    with torch.no_grad():
        wanted, got = function(*inputs), compiled(function, **options)(*own)
    torch.testing.assert_close((got, own), (wanted, inputs), atol=tolerance, rtol=tolerance)
    for mine, theirs in zip(_pytree.tree_leaves(got), _pytree.tree_leaves(wanted), strict=True):
        assert [step for step, size in zip(mine.stride(), mine.shape, strict=True) if size > 1] == [
            step for step, size in zip(theirs.stride(), theirs.shape, strict=True) if size > 1
        ]
    assert not any("failed" in reason for reason in reasons())
    return dict(report().fusions)
