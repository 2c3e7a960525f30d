"""The back end's own entries of torch.compile's `options`."""

from collections.abc import Collection
from dataclasses import dataclass, fields
from typing import Any

import kernjit
from kernjit.torch._compile.policy import PATTERNS


@dataclass(frozen=True)
class Options:
    freeze: bool = False
    take: tuple[str, ...] = ()
    leave: tuple[str, ...] = ()
    target: str | None = None
    codegen: bool = True


def _patterns(option: str, given: Any) -> tuple[str, ...]:
    names = PATTERNS if given == "all" else [given] if isinstance(given, str) else given
    if not isinstance(names, Collection):
        raise TypeError(f"{option}: this {type(given).__name__} is not 'all', a pattern or a list of them")
    for name in names:
        if name not in PATTERNS:
            raise kernjit.InvalidArgument(f"{option}: {name!r} is not a pattern ({', '.join(PATTERNS)})")
    return tuple(sorted(names))


def split_options(given: dict[str, Any]) -> tuple[Options, dict[str, Any]]:
    """Ours, and the rest, which are Inductor's."""
    names = {field.name for field in fields(Options)}
    own = {name: value for name, value in given.items() if name in names}
    for name, value in own.items():
        if name in ("take", "leave"):
            own[name] = _patterns(name, value)
        elif not isinstance(value, str | None if name == "target" else bool):
            wanted = "an arch, such as 'sm_90'" if name == "target" else "True or False"
            raise TypeError(f"{name}: this {type(value).__name__} is not {wanted}")
    return Options(**own), {name: value for name, value in given.items() if name not in names}
