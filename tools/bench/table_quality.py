"""How close the tables' choice comes to the best legal one, on seeded random shapes. Needs a GPU."""

import argparse
import json
import random
import re
import statistics
import subprocess
import tempfile

from random_problems import GENERATORS, Problem


def measure(command: str, op: str, problems: list[Problem]) -> None:
    distinct = list({json.dumps(problem): problem for problem in problems}.values())
    with tempfile.NamedTemporaryFile("w", suffix=".json") as workload:
        json.dump({"format": 1, "problems": [{"op": op, **problem} for problem in distinct]}, workload)
        workload.flush()
        report = json.loads(
            subprocess.check_output([command, "bench", workload.name, "--all-choices", "--json"])
        )

    losses = []
    for problem, result in zip(distinct, report["results"], strict=True):
        best = min(result["choices"], key=lambda choice: choice["microseconds"])
        shape = " ".join(f"{name}={value}" for name, value in problem.items())
        choices = " for ".join(
            f"{choice['variant']} {list(choice['params'].values())}" for choice in (result, best)
        )
        losses.append((result["microseconds"] / best["microseconds"], f"{shape}: {choices}"))
    geomean = statistics.geometric_mean(loss for loss, _ in losses)
    print(f"{op} on {report['card']}: {geomean:.3f} of the best choice in geomean of {len(losses)} shapes")
    for loss, what in sorted(losses, reverse=True)[:5]:
        print(f"  {loss:.3f}  {what}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kernjit", default="build/bin/kernjit", help="the command")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--shapes", type=int, default=30, help="for each op")
    parser.add_argument("--only", default="", help="a regular expression for the ops' names")
    options = parser.parse_args()
    for op, generate in GENERATORS.items():
        if re.search(options.only, op):
            dice = random.Random(f"{op} {options.seed}")
            measure(options.kernjit, op, [generate(dice) for _ in range(options.shapes)])


if __name__ == "__main__":
    main()
