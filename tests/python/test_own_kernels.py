"""Users' own kernels from Python."""

import json
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import kernjit

ROOT = Path(__file__).resolve().parents[2]
TUTORIAL = ROOT / "examples/silu_and_mul/silu_and_mul.json"


@pytest.mark.parametrize(("cols", "first"), [(2056, 0), (2056, 1), (7, 0)])
def test_the_tutorial(device, cols, first):
    x = torch.randn(first + 3 * 2 * cols, device=device).bfloat16()[first:].view(3, -1)
    gate, up = x.float().chunk(2, -1)
    torch.testing.assert_close(kernjit.Template(TUTORIAL)(x), (F.silu(gate) * up).bfloat16())


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[0, 0, ..., :64],
        lambda x: x[0, 0, 0, 0, :64],
        lambda x: x[:, :2, 1:, ::2, 8:72],
        lambda x: x.permute(2, 0, 3, 1, 4)[..., :64],
        lambda x: x[:, :1, :, :, :64].expand(-1, 4, -1, -1, -1),
        lambda x: x.flatten()[: 7 * 65].view(7, 65)[:, :64],
        lambda x: x[:, :0, ..., :64],
    ],
    ids=["rank 3", "rank 1", "sliced", "permuted", "expanded", "odd stride", "empty"],
)
def test_leading_axes_may_be_any_view(device, view):
    x = view(torch.randn(2, 3, 4, 5, 96, device=device).bfloat16())
    gate, up = x.float().chunk(2, -1)
    torch.testing.assert_close(kernjit.Template(TUTORIAL)(x), (F.silu(gate) * up).bfloat16())


def test_scalars_of_every_type_a_reduction_and_an_output_in_place(device):
    row_sums = kernjit.Template(ROOT / "tests/fixtures/format-1/description.json")
    x = torch.randn(5, 300, device=device)
    wanted = x * 0.5 + 7
    out, sums = row_sums(x, out=x, factor=0.5, offset=7, negate=False, copies=2)
    assert out is x
    torch.testing.assert_close((x, sums), (wanted, 2 * wanted.sum(-1)))
    assert row_sums(x[:0], factor=1, offset=0, negate=True, copies=2)[1].shape == (0,)


def test_arguments_that_do_not_match_are_refused_before_a_launch(device):
    kernel, x = kernjit.Template(TUTORIAL), torch.ones(2, 8, device=device)
    for message, call in {
        r"x: .*\[2, 7\].*2 \* cols": lambda: kernel(x.new_ones(2, 7)),
        r"out: .*\[2, 8\]": lambda: kernel(x, x.clone()),
        r"x: shape \[\] is not \[...rows, 2 \* cols\]": lambda: kernel(x[0, 0]),
        r"out: its leading axes are \[2\], and those of x are \[1, 2\]": lambda: kernel(
            x[None], x[:, :4] * 1
        ),
        "out: .*dtype": lambda: kernel(x, x.new_ones(2, 4).half()),
        "out: .*dense": lambda: kernel(x, x.clone()[:, :4]),
        "x: the last axis has stride 2": lambda: kernel(x[:, ::2]),
        "overlap": lambda: kernel(x, x.view(4, 4)[:2]),
        "x is missing": lambda: kernel(),
        '"outt" is not an argument': lambda: kernel(x, outt=x),
        "it takes 2 arguments": lambda: kernel(x, x, x),
    }.items():
        with pytest.raises(kernjit.InvalidArgument, match=message):
            call()
    assert kernjit.counters()["launches"] == 0


def test_an_edited_source_is_another_kernel(device, tmp_path):
    description = tmp_path / "kernel.json"
    description.write_text(json.dumps({**json.loads(TUTORIAL.read_text()), "name": "edited"}))
    source, x = TUTORIAL.with_suffix(".h").read_text(), torch.ones(1, 2, device=device)
    kernels = []
    for activation in ("kj::silu", "3 * "):
        (tmp_path / "silu_and_mul.h").write_text(source.replace("kj::silu", activation))
        kernels.append(kernjit.Template(description))
    assert [round(kernel(x).item(), 2) for kernel in kernels] == [0.73, 3]
