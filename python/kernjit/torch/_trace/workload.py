"""From the problems of a few runs to ranges that hold every run like them."""

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from kernjit._native import completed_workload, expression_file

Problem = dict[str, Any]
Sizes = Literal["any", "up_to", "exact"]

# Run-time arguments of their kernels, but constants of a model, unless its runs show otherwise.
_MODEL_SIZES = ("cols", "heads", "kv_heads")


def _file(problems: list[Problem], note: str = "") -> str:
    head = f'{{"format": 1, "note": {json.dumps(note)}, ' if note else '{"format": 1, '
    return head + '"problems": [' + ",".join(f"\n  {json.dumps(one)}" for one in problems) + "\n]}\n"


def completed(problems: Iterable[Problem]) -> list[Problem]:
    """With every field stated, and one range for each set of compiled fields."""
    return json.loads(completed_workload(_file(list(problems))))["problems"]


@dataclass
class Workload:
    """What `trace` found. Add two of them to warm both."""

    problems: list[Problem] = field(default_factory=list)  # as a workload file has them
    notes: list[str] = field(default_factory=list)  # what was assumed or left out

    def __add__(self, other: "Workload") -> "Workload":
        return Workload(
            completed(self.problems + other.problems), list(dict.fromkeys(self.notes + other.notes))
        )

    def __str__(self) -> str:
        return _file(self.problems, "; ".join(self.notes))

    def save(self, path: str | os.PathLike[str]) -> list[Path]:
        """For `kernjit warm` and `kernjit.preload`.

        A workload holds no code, so each epilogue or expression that it names gets a file beside it. Their
        paths are returned, for `--expression` and `kernjit.Expression.load`.
        """
        path = Path(path).expanduser()
        path.write_text(str(self), encoding="utf-8")
        named = {
            (one[key], key) for one in self.problems for key in ("epilogue", "expression") if one.get(key)
        }
        files = []
        for number, key in sorted(named):
            files.append(path.with_name(f"{path.stem}.expression-{number}.json"))
            files[-1].write_text(expression_file(number, key == "epilogue"), encoding="utf-8")
        return files


def widened(problem: Problem, sizes: Sizes) -> Problem:
    if sizes == "exact":
        return problem
    wide = dict(problem)
    for name, seen in problem.items():
        if not isinstance(seen, dict):
            continue
        is_decoding = (problem["op"], name, seen["max"]) == ("attention", "queries", 1)
        if not (is_decoding or (name in _MODEL_SIZES and seen["min"] == seen["max"])):
            wide[name] = {"max": seen["max"]} if sizes == "up_to" else {}
    if "outer_dims" in wide:  # an axis of extent 1 drops out
        wide["outer_dims"] = list(range(1, wide["outer_dims"] + 1))
    if problem["op"] == "group_norm" and problem["layout"] == "nchw":  # there it follows the image's size
        del wide["align"]
    return wide
