"""The problems that kernjit is compared on, and each contestant's way of solving them."""

import importlib.util
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from graph_timer import Contestant, Inputs

import kernjit

EPS = 1e-5
DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
HAVE_LIGER = importlib.util.find_spec("liger_kernel") is not None
LIGER_WIDEST = 65536


@dataclass(frozen=True)
class Op:
    name: str
    streamed: int  # how many [rows, cols] inputs it takes; the [cols] ones follow
    per_column: int
    eager: Contestant  # also the reference, on fp64 inputs
    ours: Contestant
    liger: Contestant | None = None
    passes: float = 2  # over [rows, cols] elements of the dtype, reads and writes together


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

        shared = [1 + normal(self.cols) / 4 for _ in range(self.op.per_column)]
        return [
            (*(normal(self.rows, self.cols) for _ in range(self.op.streamed)), *shared) for _ in range(count)
        ]

    def contestants(self) -> dict[str, Contestant]:
        torch.compiler.reset()
        found = {
            "kernjit": self.op.ours,
            "eager": self.op.eager,
            "compiled": torch.compile(self.op.eager, dynamic=False),
        }
        if HAVE_LIGER and self.op.liger and self.cols <= LIGER_WIDEST:
            found["liger"] = self.op.liger
        return found


def liger(module: str, function: str, call: Callable[..., Any]) -> Contestant:
    return lambda *inputs: call(
        getattr(importlib.import_module(f"liger_kernel.ops.{module}"), function).apply, *inputs
    )


RMS_NORM = Op(
    "rms_norm",
    streamed=1,
    per_column=1,
    eager=lambda x, w: F.rms_norm(x, w.shape, w, EPS),
    ours=kernjit.rms_norm,
    liger=liger("rms_norm", "LigerRMSNormFunction", lambda f, x, w: f(x, w, EPS)),
)
LAYER_NORM = Op(
    "layer_norm",
    streamed=1,
    per_column=2,
    eager=lambda x, w, b: F.layer_norm(x, w.shape, w, b, EPS),
    ours=kernjit.layer_norm,
    liger=liger("layer_norm", "LigerLayerNormFunction", lambda f, x, w, b: f(x, w, b, EPS)),
)


def cases(op: Op, dtype: str, shapes: str, group: str = "") -> list[Case]:
    return [
        Case(op, int(rows), int(cols), dtype, group)
        for rows, cols in (shape.split("x") for shape in shapes.split())
    ]


CASES = [
    *cases(RMS_NORM, "bf16", "1x4096 32x4096 64x7168 262144x128 4096x512 4096x1536 4096x2880"),
    *cases(RMS_NORM, "bf16", "16384x4096 8192x7168 4096x32768"),
    *cases(LAYER_NORM, "f16", "65536x64 8192x768 1024x1024 1024x6144 1024x16384"),
    *cases(LAYER_NORM, "bf16", "4608x3072"),
    *cases(LAYER_NORM, "f16", "1024x41984 1024x77824", "long"),
    *cases(LAYER_NORM, "f32", "1024x77824", "long"),
]
