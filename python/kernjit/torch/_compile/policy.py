"""Where each pattern is known to beat what Inductor would do. Legality is the matchers' job, not this file's.

A pattern is taken if all the conditions of one of its rows hold. A condition is a fact's value, or a range
(least, most) of them. A size that is dynamic counts as what it was when the graph was compiled.

| Pattern | Facts |
|---|---|
| linear | bits, aligned, tokens, in_features, out_features, saves_pass, epilogue_tensors |
| merge | The first five of those |
| linear_norm | tokens, readers, out_features |
| expression | op, on_conv, tensors |
| conv, conv_as_linear | bits, grouped, depthwise, in_channels, out_channels, pixels; and the next row |
| (their kernel) | kernel (as "3x3"), axes, taps, patch_elements, unit_steps (stride and dilation are 1) |
| batch_norm | conv_is_taken |
| conv_statistics | bytes, whole_quads |
| group_norm | bytes |
| norm | cols, rows, splits_kernel |
| f32_stream | adds |
| attention | bits, queries, keys, head_dim, mask |
| rope, cache_write, residual_before_norm | tokens |
| dependent_launch | op |
"""

from math import inf

Facts = dict[str, float | bool | str]
Row = dict[str, int | bool | str | tuple[float, float]]

MB = 1 << 20

_SM_90: dict[str, list[Row]] = {
    # cuBLAS is ahead from 64 to 256 tokens and level above, so there it takes a saved pass over the output.
    "linear": [
        {"bits": 16, "aligned": True, "tokens": (1, 32)},
        {"bits": 16, "aligned": True, "tokens": (512, inf), "saves_pass": True},
    ],
    # A linear layer adds the residual although a norm reads the sum, which rounds it once more.
    "residual_before_norm": [{"tokens": (1, 32)}],
    # It costs bandwidth, and keeps a long stream's error below Inductor's.
    "f32_stream": [{"adds": (8, inf)}],
    # The RMSNorm in the kernel of each linear layer that reads it.
    "linear_norm": [{"tokens": (1, 32), "readers": 1}],
    # Under `freeze`, one GEMM for the layers that read the same input.
    "merge": [{}],
    # Steps that are not built into an op, as its epilogue. Tensors there slow a convolution too much.
    "expression": [{"on_conv": False}, {"tensors": 0}],
    "conv": [
        {"grouped": False, "in_channels": (8, inf)},
        {"bits": 16, "grouped": False, "in_channels": (3, 4), "axes": 2, "taps": (9, inf)},  # stems
        {"bits": 16, "depthwise": True, "kernel": "3x3", "unit_steps": True},
        {"bits": 16, "depthwise": True, "kernel": "7x7", "unit_steps": True},
    ],
    "batch_norm": [{"conv_is_taken": True}],
    # 1x1 convolutions and patch embeddings, as linear layers.
    "conv_as_linear": [{"bits": 16, "patch_elements": (16, inf)}],
    # Below this size GroupNorm reads its input once anyway.
    "conv_statistics": [{"bytes": (16 * MB, inf), "whole_quads": True}],
    "group_norm": [{}],
    # Inductor would run a norm and the pointwise ops beside it as one kernel.
    "norm": [{"splits_kernel": False}],
    "attention": [{"bits": 16}],
    "rope": [{}],
    "cache_write": [{}],
    "concat": [{}],
    "dependent_launch": [{}],
}

WINS = {"sm_90": _SM_90}
PATTERNS = tuple(_SM_90)


def _holds(row: Row, facts: Facts) -> bool:
    return all(
        wanted[0] <= float(facts[name]) <= wanted[1] if isinstance(wanted, tuple) else facts[name] == wanted
        for name, wanted in row.items()
    )


def why_not_known_to_win(target: str, pattern: str, facts: Facts) -> str | None:
    if target not in WINS:
        return f"no pattern is known to win on {target}"
    rows = WINS[target][pattern]
    if any(_holds(row, facts) for row in rows):
        return None
    tested = ", ".join(f"{name}={value}" for name, value in facts.items() if any(name in row for row in rows))
    return f"{pattern} is not known to win" + (f" with {tested}" if tested else "")
