"""Times attention with a mask tensor beside cuDNN, in bf16. Needs a GPU."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

import contest
import kernjit
from graph_timer import Inputs, Replay, input_sets_for, median_microseconds

SHAPES = [(8, 12, 512, 64), (4, 32, 2048, 128), (16, 16, 384, 64), (2, 28, 3000, 128)]
KINDS = ["padding", "padding and causal", "bias"]
MAX_RELATIVE_ERROR = 6e-3


def mask_of(kind: str, batch: int, heads: int, length: int) -> Any:
    """A sequence fills from half to all of the length. The batch shares a bias."""
    if kind == "bias":
        return torch.randn(1, heads, length, length, dtype=torch.bfloat16, device="cuda")
    token = torch.arange(length, device="cuda")
    padding = token < torch.linspace(length, length / 2, batch, device="cuda").view(batch, 1, 1, 1)
    return padding if kind == "padding" else padding & (token <= token[:, None])


def as_bias(mask: Any) -> Any:
    return torch.where(mask, 0, -math.inf).bfloat16() if mask.dtype == torch.bool else mask


def reference(mask: Any, q: Any, k: Any, v: Any) -> Any:
    """In fp64, a sequence at a time."""
    biases = as_bias(mask).expand(len(q), -1, -1, -1)
    scores = (q[i].double() @ k[i].double().mT / math.sqrt(q.shape[-1]) + biases[i] for i in range(len(q)))
    return torch.stack([own.softmax(-1) @ v[i].double() for i, own in enumerate(scores)])


def measure(label: str, kind: str, shape: tuple[int, int, int, int]) -> contest.Times:
    bytes_moved = 8 * math.prod(shape)
    sets: list[Inputs] = [
        tuple(torch.randn(3, *shape, dtype=torch.bfloat16, device="cuda"))
        for _ in range(input_sets_for(bytes_moved))
    ]
    mask = mask_of(kind, *shape[:3])
    bias = as_bias(mask)  # or PyTorch would convert it in each of cuDNN's calls

    def cudnn(q: Any, k: Any, v: Any) -> Any:
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            return F.scaled_dot_product_attention(q, k, v, attn_mask=bias)

    contestants = {"cuDNN": cudnn, "kernjit": lambda *qkv: kernjit.attention(*qkv, mask=mask)}
    right = contest.right_ones(label, contestants, sets[0], reference(mask, *sets[0]), MAX_RELATIVE_ERROR)
    return median_microseconds({name: Replay(one, sets, bytes_moved) for name, one in right.items()})


def main() -> None:
    only = contest.start(__doc__)
    contest.print_header("Batch, heads, seqlen, head_dim", "cuDNN", "kernjit", "Lead")
    for shape in SHAPES:
        for kind in KINDS:
            if only.search(label := f"{', '.join(map(str, shape))}, {kind}"):
                times = measure(label, kind, shape)
                contest.print_row(label, times, times, f"{times['cuDNN'] / times['kernjit']:.2f}")


if __name__ == "__main__":
    main()
