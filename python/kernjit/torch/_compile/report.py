"""What the back end did with each graph."""

import logging
from collections import Counter, deque
from dataclasses import dataclass
from typing import NamedTuple

_KEPT = 256


class Taken(NamedTuple):
    module: str
    op: str
    steps: tuple[str, ...]

    @property
    def fusion(self) -> str:
        return "+".join((self.op, *self.steps))


class Left(NamedTuple):
    module: str
    op: str
    reason: str


@dataclass(frozen=True)
class CompileReport:
    """One graph's calls of kernjit, and the ops that stayed with Inductor, both in the graph's order."""

    taken: tuple[Taken, ...] = ()
    left: tuple[Left, ...] = ()

    @property
    def fusions(self) -> Counter[str]:
        """How many calls there are of each kind, such as "linear+gelu"."""
        return Counter(one.fusion for one in self.taken)

    def __str__(self) -> str:
        lines = [f"took {count} {fusion}" for fusion, count in self.fusions.most_common()]
        modules: dict[tuple[str, str], list[str]] = {}
        for one in self.left:
            modules.setdefault((one.op, one.reason), []).append(one.module)
        for (op, reason), names in modules.items():
            where = f" ({names[0]}{', ...' if len(names) > 1 else ''})" if names[0] else ""
            lines.append(f"left {len(names)} {op}{where}: {reason}")
        return "\n".join(lines) or "found no pattern"


_REPORTS: deque[CompileReport] = deque(maxlen=_KEPT)


def publish(report: CompileReport) -> None:
    _REPORTS.append(report)
    logging.getLogger("kernjit").info("torch.compile:\n%s", report)


def compile_reports(*, clear: bool = False) -> list[CompileReport]:
    """Of the last 256 graphs that the back end compiled, oldest first. `clear` then forgets them."""
    reports = list(_REPORTS)
    if clear:
        _REPORTS.clear()
    return reports
