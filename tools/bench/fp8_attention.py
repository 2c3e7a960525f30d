"""Times attention with fp8 queries, keys and values beside the same values in bf16. Needs a GPU."""

import torch

import contest
import kernjit
from attention import Case, reference, variant_of
from graph_timer import Replay, input_sets_for, median_microseconds

CASES = [
    Case("prefill", 1, 32, 32, 8192, 8192, 128),
    Case("prefill", 1, 32, 8, 8192, 8192, 128, causal=True),
    Case("prefill", 4, 32, 8, 2048, 2048, 128, causal=True),
    Case("prefill", 2, 10, 10, 4096, 4096, 64),
]
MAX_RELATIVE_ERROR = 0.03


def measure(case: Case) -> tuple[contest.Times, float]:
    """Also gives the relative L2 error in fp8."""
    variant = variant_of(case)
    count = input_sets_for(case.bytes_moved())
    narrow = [tuple(one.to(torch.float8_e4m3fn) for one in case.inputs()) for _ in range(count)]
    sets = {"bf16": [tuple(one.bfloat16() for one in inputs) for inputs in narrow], "fp8": narrow}
    wanted = reference(case, variant, *narrow[0])

    def attend(*qkv: torch.Tensor) -> torch.Tensor:
        return kernjit.attention(*qkv, **variant.options)

    for name, own in sets.items():
        contest.right_ones(case.label(), {f"kernjit in {name}": attend}, own[0], wanted, MAX_RELATIVE_ERROR)
    times = median_microseconds({name: Replay(attend, own, case.bytes_moved()) for name, own in sets.items()})
    return times, contest.relative_error(attend(*narrow[0]), wanted)


def main() -> None:
    only = contest.start(__doc__)
    contest.print_header("Batch, heads q/kv, seqlen q/k, head_dim", "bf16", "fp8", "Speed-up", "Error")
    for case in filter(lambda case: only.search(case.label()), CASES):
        times, error = measure(case)
        contest.print_row(case.label(), times, times, f"{times['bf16'] / times['fp8']:.2f}", f"{error:.3f}")


if __name__ == "__main__":
    main()
