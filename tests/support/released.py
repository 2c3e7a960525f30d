"""Turns what the command and the module show into the forms that tests/fixtures/format-1 keeps."""

import inspect
import re

from manual import ROOT

FORMAT_1 = ROOT / "tests/fixtures/format-1"


def pinned_lines(name):
    return [line for line in (FORMAT_1 / name).read_text().splitlines() if not line.startswith("#")]


def json_keys(value, path=""):
    """Every path to a leaf with the leaf's type, as in `.entries[].bytes: number`."""
    if isinstance(value, dict):
        return {key for name, member in value.items() for key in json_keys(member, f"{path}.{name}")}
    if isinstance(value, list):
        return {key for element in value for key in json_keys(element, f"{path}[]")}
    kind = {bool: "bool", str: "string", type(None): "null"}.get(type(value), "number")
    return {f"{path}: {kind}"}


def flags_in(help_text):
    """Each spelling of a flag or positional, as in `-o VALUE required`."""
    flags = []
    for names, rest in re.findall(r"^ +(-\S+(?:, +-\S+)*|[A-Z]+\b)((?: \S+)*)", help_text, re.M):
        value = " VALUE" if re.match(r" (TEXT|U?INT)", rest) else ""
        required = " required" if "REQUIRED" in rest else ""
        flags += [name.strip() + value + required for name in names.split(",")]
    return flags


def parse_signature(parameters, defaults=()):
    scope = {"defaults": defaults}
    exec(f"from __future__ import annotations\ndef function{parameters}: pass", scope)
    return inspect.signature(scope["function"])


def signature_of(function):
    """Without annotations or `self`. nanobind keeps the text that it parses calls by, and the defaults."""
    native = function.__init__ if isinstance(function, type) else function
    if hasattr(native, "__nb_signature__"):
        ((text, _, defaults),) = native.__nb_signature__
        signature = parse_signature(re.sub(r"\\=?(\d+)", r"defaults[\1]", text[text.index("(") :]), defaults)
    else:
        signature = inspect.signature(function)
    parameters = [one for one in signature.parameters.values() if one.name != "self"]
    return inspect.Signature([one.replace(annotation=one.empty) for one in parameters])
