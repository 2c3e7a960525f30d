"""Times attention on a serving engine's batches, against the least time that they could take. Needs a GPU."""

import dataclasses
import random
import sys

import torch

import contest
from graph_timer import median_microseconds
from traffic import MAX_RELATIVE_ERROR, Batch, Sequence, Traffic, log_normal

FP8 = torch.float8_e4m3fn
RANDOM_BATCHES = 100
LAUNCH_MICROSECONDS = 8  # that a random batch is allowed beside its floors
ROUNDS = 5
INVARIANT_TOO = ["Decode, 64 x 4096", "Decode, 1 x 32768", "Decode, 64 log-normal", "Prefill, 16 log-normal"]


def named_batches() -> dict[str, Batch]:
    dice = random.Random(0)
    decodes = 64 * [(1, 4096)]
    uneven = [(1, log_normal(dice, 1500, 1)) for _ in range(64)]
    prompts = [(length, length) for length in (log_normal(dice, 700, 0.9) for _ in range(16))]

    def mla(heads: int) -> Batch:
        return Batch(decodes, heads, kv_heads=1, head_dim=576, latent_dim=512, page_size=64)

    batches = {
        "Decode, 64 x 4096": Batch(decodes),
        "Decode, 64 x 4096, heads 64/8": Batch(decodes, heads=64),
        "Decode, 1 x 32768": Batch([(1, 32768)]),
        "Decode, 1 x 512, with a table for 131,072 keys": Batch([(1, 512)], table_keys=131072),
        "Decode, 65,536 + 63 x 500": Batch([(1, 65536), *63 * [(1, 500)]]),
        "Decode, 64 log-normal": Batch(uneven),
        "A 32-token prompt + 60 decodes of 4096": Batch([(32, 32), *decodes[:60]]),
        "A 2048-token chunk of 4096 + 60 decodes": Batch([(2048, 4096), *decodes[:60]]),
        "63 decodes + one request of 9 queries, heads 64/8": Batch([*decodes[:63], (9, 4096)], heads=64),
        "64 x 4096 with 16 queries each": Batch(64 * [(16, 4096)]),
        "64 queries on 32,768 keys": Batch([(64, 32768)]),
        "Prefill, 16 log-normal": Batch(prompts),
        "Prefill, pages of 1": Batch(prompts, page_size=1),
        "Prefill, fp8 KV": Batch(prompts, kv_dtype=FP8),
        "Prefill, heads 64/8 of 64, window 128, sinks": Batch(prompts, heads=64, head_dim=64, window=128),
        "Decode, 64 x 4096, fp8 KV": Batch(decodes, kv_dtype=FP8),
        "MLA decode, 64 x 4096, 16 heads": mla(16),
        "MLA decode, 64 x 4096, 128 heads": mla(128),
    }
    for label in INVARIANT_TOO:
        batches[f"{label}, batch_invariant"] = dataclasses.replace(batches[label], batch_invariant=True)
    return batches


def random_batch(seed: int) -> Batch:
    """Every other one only decodes."""
    dice = random.Random(seed)
    extends, chunks = (0, 0) if seed % 2 == 0 else (dice.uniform(0, 0.5), dice.uniform(0, 0.1))

    def sequence(kind: float) -> Sequence:
        keys = log_normal(dice, 1500, 1)
        queries = (
            log_normal(dice, 700, 0.9)
            if kind < chunks
            else dice.randint(2, 32)
            if kind < chunks + extends
            else 1
        )
        return min(queries, keys), keys

    count = round(2 ** dice.uniform(0, 8))
    return Batch([sequence(dice.random()) for _ in range(count)], heads=8 * dice.choice([1, 2, 4, 7, 8, 16]))


def microseconds(label: str, batch: Batch) -> float:
    traffic = Traffic(batch)
    if not (error := traffic.error(traffic.reference())) <= MAX_RELATIVE_ERROR:
        sys.exit(f"kernjit is off by {error:.2g} on {label}")
    return median_microseconds({label: traffic.replay()}, ROUNDS)[label]


def main() -> None:
    only = contest.start(__doc__)
    contest.print_header("Batch", "Floor", "kernjit", "Over the floor")
    for label, batch in named_batches().items():
        if only.search(label):
            times = {"floor": batch.floor(), "kernjit": microseconds(label, batch)}
            contest.print_row(label, times, times, f"{times['kernjit'] / times['floor']:.2f}")

    ratios: dict[str, list[float]] = {"only decode": [], "are mixed": []}
    for seed in range(RANDOM_BATCHES):
        if only.search(label := f"random batch {seed}"):
            batch = random_batch(seed)
            kind = "only decode" if all(queries == 1 for queries, _ in batch.sequences) else "are mixed"
            ratios[kind].append(microseconds(label, batch) / (batch.sum_of_floors() + LAUNCH_MICROSECONDS))
    for kind, own in ratios.items():
        contest.print_ratios(
            f"Random batches that {kind}, time over (floors + {LAUNCH_MICROSECONDS} us)", own
        )


if __name__ == "__main__":
    main()
