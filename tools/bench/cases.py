"""The problems that kernjit is compared on, and each contestant's way of solving them."""

import functools
import importlib.util
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F

import kernjit
from graph_timer import Contestant, Inputs

EPS = 1e-5
DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
HAVE_LIGER = importlib.util.find_spec("liger_kernel") is not None
LIGER_WIDEST = 65536


@dataclass(frozen=True)
class Op:
    name: str
    inputs: str  # a letter each: "x" for [rows, cols], "w" for [cols], "m" and "r" for x's mean and rstd
    eager: Contestant  # also the reference, on fp64 inputs
    ours: Contestant
    liger: Contestant | None = None
    passes: float = 2  # over [rows, cols] elements of the dtype, reads and writes together
    fused: Contestant | None = (
        None  # what autograd runs and compiles, where `eager` only spells out the formula
    )
    has_dependent_launch: bool = False  # in its column of the report


@dataclass(frozen=True)
class Case:
    op: Op
    rows: int
    cols: int
    dtype: str
    group: str = ""

    @property
    def bytes_moved(self) -> float:
        return self.op.passes * self.rows * self.cols * int(DTYPES[self.dtype].itemsize)

    def input_sets(self, count: int) -> list[Inputs]:
        def normal(*shape: int) -> Any:
            return torch.randn(shape, dtype=DTYPES[self.dtype], device="cuda")

        weights = [1 + normal(self.cols) / 4 for _ in self.op.inputs]

        def one_set() -> Inputs:
            tensors: list[Any] = []
            for letter, weight in zip(self.op.inputs, weights, strict=True):
                if letter in "xw":
                    tensors.append(normal(self.rows, self.cols) if letter == "x" else weight)
                else:
                    x = tensors[1].float()
                    spread = x.var(-1, correction=0) if "m" in self.op.inputs else x.square().mean(-1)
                    tensors.append(x.mean(-1) if letter == "m" else (spread + EPS).rsqrt())
            return tuple(tensors)

        return [one_set() for _ in range(count)]

    def contestants(self) -> dict[str, Contestant]:
        torch.compiler.reset()
        found = {
            "kernjit": self.op.ours,
            "eager": self.op.fused or self.op.eager,
            "compiled": torch.compile(self.op.fused or self.op.eager, dynamic=False),
        }
        if HAVE_LIGER and self.op.liger and self.cols <= LIGER_WIDEST:
            found["liger"] = self.op.liger
        if self.op.has_dependent_launch:
            found["dependent"] = functools.partial(self.op.ours, dependent_launch=True)
        return found


def liger(module: str, function: str, call: Callable[..., Any]) -> Contestant:
    return lambda *inputs: call(
        getattr(importlib.import_module(f"liger_kernel.ops.{module}"), function).apply, *inputs
    )


def wide(x: Any) -> Any:
    return x if x.dtype == torch.float64 else x.float()


def add_rms_norm(x: Any, residual: Any, weight: Any) -> tuple[Any, Any]:
    total = x + residual
    return F.rms_norm(total, weight.shape, weight, EPS), total


def our_add_rms_norm(x: Any, residual: Any, weight: Any, **options: Any) -> tuple[Any, Any]:
    total = torch.empty_like(x)
    return kernjit.rms_norm(x, weight, residual=residual, residual_out=total, **options), total


def add_rms_norm_to_fp8(x: Any, residual: Any, weight: Any) -> tuple[Any, Any, Any]:
    y, total = add_rms_norm(x, residual, weight)
    scales = wide(y).abs().amax(-1, keepdim=True).clamp(min=1e-10) / 448
    return (y / scales).to(torch.float8_e4m3fn), total, scales


def our_add_rms_norm_to_fp8(x: Any, residual: Any, weight: Any) -> tuple[Any, Any, Any]:
    out, scales = (
        torch.empty_like(x, dtype=torch.float8_e4m3fn),
        x.new_empty((len(x), 1), dtype=torch.float32),
    )
    return *our_add_rms_norm(x, residual, weight, out=out, dynamic_scales=scales), scales


def norm_backward(grad_out: Any, x: Any, weight: Any, *saved: Any) -> tuple[Any, ...]:
    """With a mean among `saved` it is LayerNorm's."""
    centred, rstd = len(saved) == 2, saved[-1][:, None]
    normalized = (wide(x) - saved[0][:, None] if centred else wide(x)) * rstd
    weighted = wide(grad_out) * weight
    grad_x = weighted - normalized * (weighted * normalized).mean(-1, keepdim=True)
    if centred:
        grad_x = grad_x - weighted.mean(-1, keepdim=True)
    sums = [(grad_out * normalized).sum(0), *([wide(grad_out).sum(0)] if centred else [])]
    return (grad_x * rstd).to(x.dtype), *(total.to(weight.dtype) for total in sums)


def fused_rms_norm_backward(grad_out: Any, x: Any, weight: Any, rstd: Any) -> Any:
    return torch.ops.aten._fused_rms_norm_backward(
        grad_out, x, weight.shape, rstd[:, None], weight, [True] * 2
    )


def fused_layer_norm_backward(grad_out: Any, x: Any, weight: Any, mean: Any, rstd: Any) -> Any:
    backward = torch.ops.aten.native_layer_norm_backward
    return backward(grad_out, x, weight.shape, mean[:, None], rstd[:, None], weight, weight, [True] * 3)


RMS_NORM = Op(
    "rms_norm",
    "xw",
    lambda x, w: F.rms_norm(x, w.shape, w, EPS),
    kernjit.rms_norm,
    liger("rms_norm", "LigerRMSNormFunction", lambda f, x, w: f(x, w, EPS)),
    has_dependent_launch=True,
)
LAYER_NORM = Op(
    "layer_norm",
    "xww",
    lambda x, w, b: F.layer_norm(x, w.shape, w, b, EPS),
    kernjit.layer_norm,
    liger("layer_norm", "LigerLayerNormFunction", lambda f, x, w, b: f(x, w, b, EPS)),
)
ADD_RMS_NORM = Op(
    "add_rms_norm",
    "xxw",
    add_rms_norm,
    our_add_rms_norm,
    liger("fused_add_rms_norm", "LigerFusedAddRMSNormFunction", lambda f, x, r, w: f(x, r, w, EPS)),
    passes=4,
    has_dependent_launch=True,
)
ADD_RMS_NORM_FP8 = Op("add_rms_norm_fp8", "xxw", add_rms_norm_to_fp8, our_add_rms_norm_to_fp8, passes=3.5)
SOFTMAX = Op("softmax", "x", lambda x: F.softmax(x, -1), kernjit.softmax)
RMS_NORM_BACKWARD = Op(
    "rms_norm_backward",
    "xxwr",
    norm_backward,
    kernjit.rms_norm_backward,
    passes=3,
    fused=fused_rms_norm_backward,
)
LAYER_NORM_BACKWARD = Op(
    "layer_norm_backward",
    "xxwmr",
    norm_backward,
    kernjit.layer_norm_backward,
    passes=3,
    fused=fused_layer_norm_backward,
)


def cases(op: Op, dtype: str, shapes: str, group: str = "") -> list[Case]:
    return [
        Case(op, int(rows), int(cols), dtype, group)
        for rows, cols in (shape.split("x") for shape in shapes.split())
    ]


FUSED_SHAPES = "1x4096 64x7168 2048x4096 8192x7168 4096x32768"
BACKWARD_SHAPES = "8192x768 16384x1024 4096x4096 16384x4096 8192x7168"
CASES = [
    *cases(RMS_NORM, "bf16", "1x4096 32x4096 64x7168 262144x128 4096x512 4096x1536 4096x2880"),
    *cases(RMS_NORM, "bf16", "16384x4096 8192x7168 4096x32768"),
    *cases(RMS_NORM, "bf16", "1x32768 4x131072", "few long"),
    *cases(RMS_NORM, "bf16", "1024x131072", "long"),
    *cases(RMS_NORM, "bf16", "4096x4099", "odd"),
    *cases(ADD_RMS_NORM, "bf16", FUSED_SHAPES),
    *cases(ADD_RMS_NORM_FP8, "bf16", FUSED_SHAPES),
    *cases(LAYER_NORM, "f16", "65536x64 8192x768 1024x1024 1024x6144 1024x16384"),
    *cases(LAYER_NORM, "bf16", "4608x3072"),
    *cases(LAYER_NORM, "f16", "1024x41984 1024x77824", "long"),
    *cases(LAYER_NORM, "f32", "1024x77824", "long"),
    *cases(SOFTMAX, "bf16", "32768x1024 4096x32768"),
    *cases(SOFTMAX, "f32", "1x128256", "few long"),
    *cases(SOFTMAX, "f32", "64x151936", "long"),
    *cases(RMS_NORM_BACKWARD, "bf16", BACKWARD_SHAPES),
    *cases(LAYER_NORM_BACKWARD, "bf16", BACKWARD_SHAPES),
]

SUMMARIES: dict[str, Callable[[Case], bool]] = {
    "up to 64 rows of up to 8192 columns": lambda case: case.rows <= 64 and case.cols <= 8192,
    "few long": lambda case: case.group == "few long",
    "long, odd, and softmax from 8 MB": lambda case: (
        case.group in ("long", "odd") or (case.op is SOFTMAX and case.bytes_moved >= 8e6)
    ),
    "backward": lambda case: case.op.fused is not None,
}
