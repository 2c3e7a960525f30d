"""Flags that take lists, and --set over a table's rule."""

import json
import shutil

import pytest

EXPLAIN = ("explain", "rms_norm", "--shape", "64x4096", "--dtype", "bf16", "--target", "sm_80")
DRY_RUN = ("warm", "--dry-run")


def write_workload(machine, *problems):
    return machine.write("w.json", {"format": 1, "problems": list(problems)})


@pytest.fixture
def two_templates(machine):
    shutil.copytree(machine.root / "examples/silu_and_mul", machine.directory, dirs_exist_ok=True)
    description = json.loads((machine.directory / "silu_and_mul.json").read_text())
    for name in "ab":
        machine.write(f"{name}.json", description | {"name": name})
    write_workload(machine, *({"op": name, "dtype": "bf16", "cols": 32} for name in "ab"))


@pytest.mark.usefixtures("two_templates")
@pytest.mark.parametrize(
    "words",
    [
        "w.json --template a.json b.json --target host",
        "--template a.json b.json w.json --target host",
        "--template=a.json b.json --target host w.json",
        "--target host --template a.json --template b.json w.json",
    ],
)
def test_a_list_of_templates_ends_at_the_workload(machine, words):
    assert [problem["op"] for problem in machine.json(*DRY_RUN, *words.split())["problems"]] == ["a", "b"]


@pytest.mark.usefixtures("two_templates")
def test_a_list_ends_at_the_op_and_check_keeps_its_files(machine):
    rest = ("--shape", "3x64", "--target", "host")
    (machine.directory / "b").mkdir()
    for words in (
        "--template a.json b.json b",
        "--template b.json --layer . b",
        "b --template b.json --layer . b",
    ):
        assert machine.json("explain", *words.split(), *rest)["problem"]["op"] == "b"
    assert machine.json("explain", "--target", "host", "softmax", "--shape", "3x64")["arch"] == "host"
    files = machine.json("check", "--template", "a.json", "b.json", "w.json")["files"]
    assert [file["kind"] for file in files] == ["template", "workload"]

    machine.write("b.json", "{")
    assert "b.json" in machine.json("info", "--template", "a.json", "b.json", status=2)["error"]


def test_a_list_of_expressions(machine):
    files = [machine.write(f"{size}.json", {"format": 1, "mask": f"key < {size}"}) for size in (3, 4)]
    ids = [file["expression"] for file in machine.json("check", *files)["files"]]
    problem = {"op": "attention", "dtype": "f16", "width": 16, "heads": 1, "queries": 8}
    workload = write_workload(machine, *(problem | {"expression": one} for one in ids))
    report = machine.json(*DRY_RUN, "--target", "sm_80", "--expression", *files, workload)
    assert {problem["expression"] for problem in report["problems"]} == set(ids)

    explain = ("explain", "attention", "--shape", "1x1x8x16", "--target", "sm_80", "--expression", *files)
    assert machine.json(*explain, "--set", f"expression={ids[1]}")["problem"]["expression"] == ids[1]
    assert machine.stderr == ""
    machine.text(*explain)
    assert "none of the expressions is used" in machine.stderr


def test_lists_of_tables_layers_models_targets_and_assignments(machine):
    for name, width in (("a", 64), ("b", 128)):
        machine.write(f"{name}.json", {"format": 1, "rules": []})
        (machine.directory / name).mkdir(0o755)
        machine.write(
            f"{name}/config.json", {"model_type": "llama", "hidden_size": width, "dtype": "float16"}
        )
    info = machine.json("info", "--tuning", "a.json", "b.json", "--layer", "a", "b")
    assert (info["tables"][:2], info["cache"]["layers"]) == (["a.json", "b.json"], ["a", "b"])

    for words in (
        "--model a b/config.json workload.json --target sm_80 sm_90",
        "--model a b --target sm_80,sm_90 workload.json",
    ):
        machine.workload(32)
        report = machine.json(*DRY_RUN, *words.split())
        assert {32, 64, 128} <= {problem.get("cols") for problem in report["problems"]}
        assert report["targets"] == ["sm_80", "sm_90"]
    assert '"sm90x" is not' in machine.error(*DRY_RUN, "workload.json", "--target", "sm_80", "sm90x")

    problem = machine.json(*EXPLAIN, "--set", "gate=after", "weight_offset=true")["problem"]
    assert (problem["gate"], problem["weight_offset"]) == ("after", True)


def params_under(machine, rule, *words):
    table = machine.write("t.json", {"format": 1, "rules": [{"op": "rms_norm", **rule}]})
    return machine.json(*EXPLAIN, "--tuning", table, *words)["params"]


@pytest.mark.parametrize("variant", [(), ("--variant", "looped")])
def test_set_keeps_the_rules_other_parameters(machine, variant):
    rule = {"variant": "looped", "params": {"threads": 96, "vectors_per_thread": 3}}
    assert params_under(machine, rule, *variant, "--set", "threads=64") == rule["params"] | {"threads": 64}


def test_what_the_rule_leaves_out_follows_what_is_set(machine):
    rule = {"variant": "persistent", "params": {"threads": 256, "late_weights": 1}}
    params = params_under(machine, rule, "--set", "threads=128")
    assert params == {"threads": 128, "vectors_per_thread": 4, "late_weights": 1}
    assert machine.stderr == ""


def test_a_conflict_with_the_rule_is_told(machine):
    rule = {"variant": "persistent", "params": {"threads": 256, "vectors_per_thread": 2}}
    assert params_under(machine, rule, "--set", "threads=128")["vectors_per_thread"] == 4
    assert "t.json: rules[0]" in machine.stderr


@pytest.mark.usefixtures("two_templates")
def test_set_keeps_the_parameters_of_a_templates_default(machine):
    description = json.loads((machine.directory / "a.json").read_text())
    params = [{"name": "width", "values": [4, 8]}, {"name": "threads", "values": [64, 128]}]
    description["variants"][1]["params"] = params
    machine.write("a.json", description | {"default": {"variant": "vectors", "params": {"width": 8}}})
    words = "explain a --template a.json --shape 3x64 --dtype bf16 --target host --set threads=128"
    assert machine.json(*words.split())["params"] == {"width": 8, "threads": 128}
