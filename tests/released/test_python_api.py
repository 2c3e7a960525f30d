"""The names, signatures and schemas of kernjit, kernjit.torch and torch.ops.kernjit."""

import pkgutil

import pytest
import torch

import kernjit
import kernjit.torch
from released import parse_signature, pinned_lines, signature_of


def breaks(released, current):
    """The names of the parameters that a call written for `released` would find changed."""

    def facts(signature):
        for place, one in enumerate(signature.parameters.values()):
            name = "" if one.kind in (one.VAR_POSITIONAL, one.VAR_KEYWORD) else one.name
            by_position = one.kind in (one.POSITIONAL_ONLY, one.POSITIONAL_OR_KEYWORD)
            yield (name, one.kind, place if by_position else None, repr(one.default)), one

    old, new = dict(facts(released)), dict(facts(current))
    lost = {one.name for fact, one in old.items() if fact not in new}
    added = [one for fact, one in new.items() if fact not in old and fact[0]]
    return lost | {one.name for one in added if one.default is one.empty}


@pytest.mark.parametrize(
    ("current", "broken"),
    [
        ("(x, a=1, b=2, new=0, *, newer=None, c=3)", set()),
        ("(x, b=2, a=1, *, c=3)", {"a", "b"}),
        ("(x, a=1, *, b=2, c=3)", {"b"}),
        ("(x, a=1, b=2, *, c=4)", {"c"}),
        ("(x, a=1, b=2)", {"c"}),
        ("(x, a=1, b=2, *, c=3, needed)", {"needed"}),
    ],
)
def test_only_additions_pass(current, broken):
    assert breaks(parse_signature("(x, a=1, b=2, *, c=3)"), parse_signature(current)) == broken


@pytest.mark.parametrize("line", pinned_lines("python.txt"), ids=lambda line: line.split("(")[0])
def test_a_name_is_as_released(line):
    name, bracket, parameters = line.partition("(")
    found = pkgutil.resolve_name(name)
    module, _, path = name.partition(":")
    assert path.split(".")[0] in pkgutil.resolve_name(module).__all__
    if bracket:
        assert breaks(parse_signature(bracket + parameters), signature_of(found)) == set()


def test_the_errors_keep_their_bases():
    assert {kernjit.Error, RuntimeError, ValueError} <= set(kernjit.InvalidArgument.__mro__)
    assert {kernjit.Error, RuntimeError} <= set(kernjit.NotReady.__mro__)


def test_the_counters_keep_their_names():
    assert set(pinned_lines("counters.txt")) <= kernjit.counters().keys()


def test_a_patch_report_keeps_its_members():
    report = kernjit.torch.PatchReport({"a": "rms_norm"}, {"b": "why"})
    assert (report.swapped, report.left) == ({"a": "rms_norm"}, {"b": "why"})
    assert kernjit.torch.PatchReport() == kernjit.torch.PatchReport(swapped={}, left={})


SCHEMAS = {schema.name: schema for schema in map(torch._C.parse_schema, pinned_lines("torch_ops.txt"))}


@pytest.mark.parametrize("name", SCHEMAS)
def test_a_graph_exported_with_a_released_schema_still_loads(name):
    current = getattr(torch.ops.kernjit, name.removeprefix("kernjit::")).default._schema
    assert current.is_backward_compatible_with(SCHEMAS[name]), f"{current}\nwas\n{SCHEMAS[name]}"


def test_torch_attention_takes_every_option_of_its_schema():
    q = torch.empty(1, 2, 3, 8, device="meta")
    options = {one.name: one.default_value for one in SCHEMAS["kernjit::attention"].arguments[3:]}
    assert kernjit.torch.attention(q, q, q, **options).shape == q.shape
