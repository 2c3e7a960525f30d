"""How close the tables' choice comes to the best legal one, on seeded random shapes. Needs a GPU."""

import argparse
import json
import math
import random
import statistics
import subprocess
import tempfile
from typing import Any

ELEMENT_BYTES = {"f32": 4, "f16": 2, "bf16": 2}
MOST_BYTES = 400e6


def random_problem(dice: random.Random) -> dict[str, Any]:
    """Sizes are log-uniform. One width in five is any number, and the rest are multiples of 8."""
    dtype = dice.choice(list(ELEMENT_BYTES))
    cols = round(2 ** dice.uniform(6, 17))
    cols -= 0 if dice.random() < 0.2 else cols % 8
    rows = round(2 ** dice.uniform(0, math.log2(MOST_BYTES / (2 * cols * ELEMENT_BYTES[dtype]))))
    return {
        "op": dice.choice(["rms_norm", "layer_norm", "softmax"]),
        "dtype": dtype,
        "cols": cols,
        "rows": rows,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kernjit", default="build/bin/kernjit", help="the command")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--shapes", type=int, default=100)
    options = parser.parse_args()

    dice = random.Random(options.seed)
    problems = [random_problem(dice) for _ in range(options.shapes)]
    with tempfile.NamedTemporaryFile("w", suffix=".json") as workload:
        json.dump({"format": 1, "problems": problems}, workload)
        workload.flush()
        report = json.loads(
            subprocess.check_output([options.kernjit, "bench", workload.name, "--all-choices", "--json"])
        )

    losses = []
    for problem, result in zip(problems, report["results"], strict=True):
        best = min(result["choices"], key=lambda choice: choice["microseconds"])
        shape = "{op} {dtype} {rows}x{cols}".format(**problem)
        choices = " for ".join(
            f"{choice['variant']} {list(choice['params'].values())}" for choice in (result, best)
        )
        losses.append((result["microseconds"] / best["microseconds"], f"{shape}: {choices}"))
    geomean = statistics.geometric_mean(loss for loss, _ in losses)
    print(
        f"{report['card']}: {geomean:.3f} of the best choice in geomean of {len(losses)} shapes. The worst:"
    )
    for loss, what in sorted(losses, reverse=True)[:10]:
        print(f"  {loss:.3f}  {what}")


if __name__ == "__main__":
    main()
