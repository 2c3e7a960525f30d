"""Every reader takes a field's or a parameter's two names. Text has the alias, and JSON the released name."""

import json

import pytest

# Released name: alias, and a value that is not the default.
FIELDS = {
    "width": ("head_dim", 32),
    "value_width": ("head_dim_v", 24),
    "queries": ("seqlen_q", 5),
    "keys": ("seqlen_k", 77),
    "ragged": ("varlen", True),
}
PARAMETERS = [
    ("attention", "portable", "keys", "block_n", 8),
    ("attention", "portable", "blocks_per_multiprocessor", "blocks_per_sm", 7),
    ("attention", "tensor_core", "row_warps", "warps_m", 3),
    ("attention", "tensor_core", "value_warps", "warps_n", 2),
    ("attention", "tensor_core", "fragments", "mma_m", 2),
    ("attention", "decode", "keys", "block_n", 48),
    ("attention", "hopper", "keys", "block_n", 48),
    ("attention", "hopper", "columns", "block_dv", 32),
    ("group_norm", "split", "blocks_per_multiprocessor", "blocks_per_sm", 7),
]
PROBLEM = {"op": "attention", "dtype": "f16", "heads": 2, "batch": 1}
RELEASED = {name: value for name, (_, value) in FIELDS.items()}
ALIASED = dict(FIELDS.values())


def explain(op="attention"):
    groups = ("--set", "groups=2") if op == "group_norm" else ()
    return "explain", op, "--shape", "1x2x256x64", "--dtype", "f16", "--target", "sm_90", *groups


def write_table(machine, *rules, **target):
    return machine.write("t.json", {"format": 1, "target": {"arch": "sm_90", **target}, "rules": rules})


def write_workload(machine, problem):
    return machine.write("w.json", {"format": 1, "problems": [problem]})


def both(alias, name):
    return f'"{alias}" and "{name}" are two names for the same thing'


def test_a_workload_means_the_same_under_either_name(machine):
    def problems(fields):
        path = write_workload(machine, PROBLEM | fields)
        return machine.json("warm", path, "--target", "sm_90", "--dry-run")["problems"]

    (problem,) = problems(ALIASED)
    assert [problem] == problems(RELEASED)
    assert RELEASED.keys() <= problem.keys()
    assert not ALIASED.keys() & problem.keys()


@pytest.mark.parametrize("name", FIELDS)
def test_a_field_in_set_and_in_a_condition(machine, name):
    alias, value = FIELDS[name]
    text = json.dumps(value)
    assert machine.json(*explain(), "--set", f"{alias}={text}") == machine.json(
        *explain(), "--set", f"{name}={text}"
    )
    assert f" {alias}={text}" in machine.text(*explain(), "--set", f"{name}={text}")

    table = write_table(machine, {"op": "attention", "when": {alias: value}, "variant": "portable"})
    assert machine.json(*explain(), "--tuning", table, "--set", f"{name}={text}")["variant"] == "portable"
    assert f"rules[0]: {alias} is " in machine.text(*explain(), "--tuning", table)


@pytest.mark.parametrize("name", FIELDS)
def test_a_field_under_both_names_is_refused(machine, name):
    alias, value = FIELDS[name]
    text = json.dumps(value)
    assert both(alias, name) in machine.error(*explain(), "--set", f"{alias}={text}", f"{name}={text}")
    for path in (
        write_workload(machine, PROBLEM | ALIASED | {name: value}),
        write_table(machine, {"op": "attention", "when": {alias: value, name: value}, "variant": "portable"}),
    ):
        assert both(alias, name) in machine.error("check", path)


@pytest.mark.parametrize("case", PARAMETERS, ids=lambda case: f"{case[1]}-{case[3]}")
def test_a_parameter_in_set_and_in_a_rule(machine, case):
    op, variant, name, alias, value = case
    words = (*explain(op), "--variant", variant, "--set", f"{alias}={value}")
    assert machine.json(*words)["params"][name] == value
    assert f" {alias}={value}" in machine.text(*words)

    def table(*names):
        return write_table(machine, {"op": op, "variant": variant, "params": dict.fromkeys(names, value)})

    report = machine.json(*explain(op), "--tuning", table(alias))
    assert (report["variant"], report["params"][name]) == (variant, value)
    assert report == machine.json(*explain(op), "--tuning", table(name))
    assert both(alias, name) in machine.error("check", table(alias, name))


def test_set_keys_is_the_field_and_block_n_the_parameter(machine):
    report = machine.json(*explain(), "--variant", "tensor_core", "--set", "keys=80", "block_n=32")
    assert (report["problem"]["keys"]["max"], report["params"]["keys"]) == (80, 32)


def test_only_attention_has_head_dim(machine):
    problem = {"op": "conv2d", "dtype": "f16", "in_channels": 8, "head_dim": 8}
    assert '"head_dim" is not a field of conv2d' in machine.error("check", write_workload(machine, problem))


def test_messages_list_aliases_and_suggest_either_name(machine):
    assert '"head_dim" is missing' in machine.error("check", write_workload(machine, PROBLEM))
    message = machine.error("check", write_workload(machine, PROBLEM | {"raged": True}))
    assert "head_dim, heads, seqlen_q, seqlen_k" in message
    assert 'did you mean "ragged"?' in message


@pytest.mark.parametrize("flag", ["--gpu", "--card"])
@pytest.mark.parametrize("key", ["gpu", "card"])
def test_a_table_for_one_gpu(machine, flag, key):
    table = write_table(machine, {"op": "attention", "variant": "portable"}, **{key: "H200"})
    variants = [machine.json(*explain(), "--tuning", table, flag, gpu)["variant"] for gpu in ("H200", "H100")]
    assert variants == ["portable", "hopper"]


def test_a_table_names_its_gpu_once(machine):
    assert both("gpu", "card") in machine.error("check", write_table(machine, gpu="H200", card="H200"))


def test_an_expression_keeps_its_id(machine):
    def file(**parts):
        return machine.write("e.json", {"format": 1, **parts})

    released = {"score": "score * 2", "mask": "key <= query"}
    aliased = {f"{name}_mod": text for name, text in released.items()}
    ids = [machine.json("check", file(**parts))["files"][0]["expression"] for parts in (released, aliased)]
    ids += [int(machine.python(f"print(kernjit.Expression(**{parts}).id)")) for parts in (released, aliased)]
    assert len(set(ids)) == 1
    for name, text in released.items():
        assert both(f"{name}_mod", name) in machine.error("check", file(**aliased, **{name: text}))
        machine.finish(machine.start_python(f"kernjit.Expression({name}={text!r}, **{aliased})"), status=1)
        assert both(f"{name}_mod", name) in machine.stderr


def test_a_journal_keeps_the_released_names(machine):
    problem = PROBLEM | {"dtype": "f32", "head_dim": 8, "seqlen_q": 1, "seqlen_k": 8}
    tune = ("tune", write_workload(machine, problem), "--device", "host", "-o", "t.json", "--journal", "j")
    machine.json(*tune)
    entry = json.loads((machine.directory / "j").read_text().splitlines()[1])
    assert "width=8 heads=2 queries=1 keys=8" in entry["problem"]
    assert all("row_warps=" in choice for choice in entry["seconds"])


def test_a_dropped_choice_has_aliases_in_text_alone(machine):
    problem = PROBLEM | {"dtype": "f32", "head_dim": 8, "seqlen_q": 1, "seqlen_k": 8}
    tune = ("tune", write_workload(machine, problem), "--device", "host", "-o", "t.json", "--journal", "j")
    failing = {"env": machine.compiler("exit 1"), "status": 1}
    choices = [dropped["choice"] for dropped in machine.json(*tune, **failing)["dropped"]]
    assert choices
    assert all("row_warps=" in choice for choice in choices)
    text = machine.text(*tune, **failing)
    for choice in choices:
        for _, _, name, alias, _ in PARAMETERS:
            choice = choice.replace(f" {name}=", f" {alias}=")
        assert f"dropped {choice} for attention" in text
