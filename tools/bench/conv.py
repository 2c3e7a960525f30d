"""Times a 3x3 convolution beside cuDNN and im2col + GEMM, with weights prepared ahead. Needs a GPU."""

import functools
from typing import Any

import torch
import torch.nn.functional as F

import contest
import kernjit
from graph_timer import Contestant, Replay, median_microseconds

# Batch, channels in and out, side.
SHAPES = [(2, 320, 64), (2, 1280, 16), (2, 640, 64), (1, 512, 128), (1, 256, 512), (1, 128, 1024)]
LAYOUTS = {"NCHW": torch.contiguous_format, "NHWC": torch.channels_last}
MAX_RELATIVE_ERRORS = {"f16": 1e-3, "tf32": 1e-3, "f32": 2e-5}
CHECKED_ROWS = 24  # at the top and at the bottom: fp64 on all would take longer than the timing
ROUNDS = 5


def im2col(x: Any, weight: Any) -> Any:
    return (weight.flatten(1) @ F.unfold(x, 3, padding=1)).view_as(x)


def edges(images: Any, rows: int) -> Any:
    return (
        images if images.shape[2] <= 2 * rows else torch.cat([images[:, :, :rows], images[:, :, -rows:]], 2)
    )


def reference(x: Any, weight: Any) -> Any:
    return edges(im2col(edges(x, CHECKED_ROWS + 1).double().contiguous(), weight.double()), CHECKED_ROWS)


def contestants_for(kind: str, x: Any, weight: Any) -> dict[str, Contestant]:
    options: dict[str, Any] = {"padding": 1, "tf32": kind == "tf32"}

    def ours(form: str | None, **allowed: Any) -> Contestant:
        prepared = kernjit.prepare_conv2d(weight, like=x, form=form, **options, **allowed)
        return lambda x: kernjit.conv2d(x, prepared, **options, **allowed)

    contestants: dict[str, Contestant] = {
        "cuDNN": lambda x: F.conv2d(x, weight, padding=1),
        "kernjit": ours(None),
    }
    if x.is_contiguous():
        return {**contestants, "im2col": lambda x: im2col(x, weight)}
    return {
        **contestants,
        "F(2x2)": ours("winograd_2x2_split" if kind == "f32" else "winograd_2x2"),
        "F(4x4)": ours("winograd_4x4", allow_winograd_4x4=kind != "f32"),
    }


def measure(label: str, kind: str, shape: tuple[int, int, int]) -> dict[str, contest.Times]:
    batch, channels, side = shape
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = kind == "tf32"
    normal = functools.partial(
        torch.randn, dtype=torch.float16 if kind == "f16" else torch.float32, device="cuda"
    )
    plain = normal(batch, channels, side, side), normal(channels, channels, 3, 3) / (3 * channels**0.5)
    wanted = reference(*plain)

    replays = {}
    for layout, memory_format in LAYOUTS.items():
        x, weight = (tensor.contiguous(memory_format=memory_format) for tensor in plain)
        for name, contestant in contestants_for(kind, x, weight).items():
            allowed = MAX_RELATIVE_ERRORS[kind] * (5 if name == "F(4x4)" and kind != "f32" else 1)
            if contest.right_ones(
                label, {name: lambda out: edges(out, CHECKED_ROWS)}, (contestant(x),), wanted, allowed
            ):
                replays[f"{layout} {name}"] = Replay(
                    contestant, [(x,)], 2 * x.nbytes, calls=max(1, 4096 // side // x.element_size() // 4)
                )
    times = median_microseconds(replays, ROUNDS)
    return {
        layout: {name[5:]: time for name, time in times.items() if name.startswith(layout)}
        for layout in LAYOUTS
    }


def main() -> None:
    only = contest.start(__doc__)
    torch.backends.cudnn.benchmark = True
    names = ["cuDNN", "im2col", "kernjit", "F(2x2)", "F(4x4)"]
    contest.print_header("Batch, channels, side", *names, "Lead")
    leads: dict[str, list[float]] = {}
    for kind in MAX_RELATIVE_ERRORS:
        for shape in SHAPES:
            label = f"{kind} {', '.join(map(str, shape))}"
            if not only.search(label):
                continue
            measured = measure(label, kind, shape)
            for layout, times in measured.items():
                lead = times["cuDNN"] / times["kernjit"]
                leads.setdefault(f"{kind} {layout}, lead over cuDNN", []).append(lead)
                contest.print_row(f"{label} {layout}", times, names, f"{lead:.2f}")
            leads.setdefault(f"{kind} NHWC, lead over im2col", []).append(
                measured["NCHW"]["im2col"] / measured["NHWC"]["kernjit"]
            )
    for what, ratios in leads.items():
        contest.print_ratios(what, ratios)


if __name__ == "__main__":
    main()
