"""The manual's Python samples run, its JSON samples are valid, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(machine, page):
    text = page.read_text()
    for language, sample in re.findall(r"```(python|json)\n(.*?)```", text, re.S):
        if language == "python":
            machine.python(sample)
        else:
            machine.text("check", machine.write("sample.json", sample))
    for link in re.findall(r"\]\(([^)#]+)", text):
        assert (page.parent / link).exists(), link
