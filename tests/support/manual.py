"""The samples in the README and docs/. A fence's second word is a file's name, or where the sample runs."""

import re
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


class Sample(NamedTuple):
    language: str
    label: str
    text: str


def samples_of(page):
    """Those with no language are formulas."""
    found = re.findall(r"^```(\w*) ?(\S*)\n(.*?)^```", page.read_text(), re.S | re.M)
    return [Sample(*sample) for sample in found if sample[0]]


def shell(machine, script, *first_on_path, **options):
    path = ":".join(map(str, [*first_on_path, Path(sys.executable).parent, machine.env["PATH"]]))
    env = {"PATH": path, **options.pop("env", {})}
    return machine.text("-euo", "pipefail", "-c", script, program="bash", env=env, **options)
