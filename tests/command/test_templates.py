"""A user's template, and the ops that are not over rows, through every command."""

import json
import re
import shutil
import signal

import pytest

RUN = ("run", "silu_and_mul", "--template", "silu_and_mul.json", "--shape", "3x64", "--device", "host")
OWN = ("--template", "silu_and_mul.json", "workload.json")


@pytest.fixture
def description(machine):
    shutil.copytree(machine.root / "examples/silu_and_mul", machine.directory, dirs_exist_ok=True)
    problem = {"op": "silu_and_mul", "dtype": "bf16", "cols": 32, "rows": {"max": 4}}
    machine.write("workload.json", {"format": 1, "problems": [problem]})
    return json.loads((machine.directory / "silu_and_mul.json").read_text())


@pytest.mark.usefixtures("description")
def test_it_is_warmed_for_both_vendors_and_then_needs_no_compiler(machine):
    env = {"ROCM_PATH": machine.build / "sdk/rocm"}
    report = machine.json("warm", *OWN, "--target", "sm_75,sm_90,gfx942,gfx1201", "-o", "layer", env=env)
    assert (report["compiled"], report["failed"]) == (4, 0)
    machine.text("warm", *OWN, "--target", "host", "-o", "layer", program=machine.plain_command)
    code = """
        kernel = kernjit.Template("silu_and_mul.json")
        kernjit.preload("workload.json", device="host")
        print(kernjit.counters()["layer_hits"])
        """
    assert machine.python(code, env={"KERNJIT_CACHE_LAYERS": "layer", "KERNJIT_CXX": "none"}) == "1"
    assert '"silu_and_mul" is not' in machine.error("warm", "workload.json", "--target", "host")


def test_it_keeps_a_name_that_a_later_op_has_taken(machine, description):
    machine.write("silu_and_mul.json", description | {"name": "linear"})
    machine.write(
        "table.json",
        {"format": 1, "target": {"arch": "any"}, "rules": [{"op": "linear", "variant": "plain"}]},
    )
    assert machine.json("explain", "linear", *RUN[2:], "--tuning", "table.json")["variant"] == "plain"
    code = """
        import numpy as np
        x = np.ones((2, 8), "f4")
        print(kernjit.Template("silu_and_mul.json")(x).shape, kernjit.linear(x, x)[1, 1])
        """
    assert machine.python(code) == "(2, 4) 8.0"


def test_the_tuner_drops_a_wrong_variant_and_its_rule_is_followed(machine, description):
    source = machine.directory / "silu_and_mul.h"
    source.write_text(re.sub(r"silu_and_mul<Config::width.*", "", source.read_text()))
    description["variants"][1]["params"] = [{"name": "width", "values": 8}, {"name": "threads", "values": 64}]
    machine.write("silu_and_mul.json", description)
    report = machine.json("tune", *OWN, "-o", "table.json", "--device", "host")
    assert {dropped["choice"] for dropped in report["dropped"]} == {"vectors width=8 threads=64"}
    explain = ("explain", *RUN[1:], "--dtype", "bf16")
    assert machine.json(*explain)["variant"] == "vectors"
    assert machine.json(*explain, "--tuning", "table.json")["variant"] == "plain"


@pytest.mark.usefixtures("description")
def test_the_reference_variant_is_not_said_to_pass_against_itself(machine):
    text = machine.text(*RUN, "--variant", "plain")
    assert "not checked" in text
    assert "passed" not in text
    assert "passed: " in machine.text(*RUN)
    assert [machine.json(*RUN, "--variant", name)["checked"] for name in ("plain", "vectors")] == [
        False,
        True,
    ]

    machine.write("t.json", {"format": 1, "rules": [{"op": "silu_and_mul", "variant": "plain"}]})
    bench = ("bench", *OWN, "--device", "host", "--tuning", "t.json")
    assert "plain (the reference: not checked)" in machine.text(*bench)
    assert not machine.json(*bench)["results"][0]["checked"]


@pytest.mark.usefixtures("description")
def test_a_kernel_that_crashes_is_named_as_the_cause(machine):
    source = machine.directory / "silu_and_mul.h"
    source.write_text(source.read_text().replace("args.out + thread * N", "args.out + (kj::i64{1} << 58)"))
    plain = {"program": machine.plain_command}
    assert "a kernel of yours" in machine.error(*RUN, status=-signal.SIGSEGV, **plain)
    text = machine.text("tune", *OWN, "-o", "table.json", "--device", "host", status=1, **plain)
    assert "FAILED: no choice is left for silu_and_mul" in text
    assert "goes from" not in text


def test_the_tuner_refuses_what_it_cannot_check(machine, description):
    tune = ("tune", *OWN, "-o", "table.json", "--device", "host")
    machine.write("silu_and_mul.json", {key: description[key] for key in description.keys() - {"reference"}})
    assert 'silu_and_mul.json: it needs a "reference"' in machine.error(*tune)
    del description["tensors"][0]["range"]
    machine.write("silu_and_mul.json", description)
    assert 'tensors[0]: it needs a "range"' in machine.error(*tune)
    assert not (machine.directory / "table.json").exists()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"2 * cols"', '"2 * colls"', 'tensors[0].shape[1]: "colls" is not a name'),
        ('"2 * cols"', '"2 * (cols"', "tensors[0].shape[1]: "),
        ('"threads": 256', '"threads": "rows"', 'variants[0].threads: "rows" is not a name'),
        ('"threads": 256', '"threads": 250', "250 threads are not whole waves"),
        ("ceil_div(rows * cols, 256)", "cols / 0", "divides by zero"),
        ('"name": "out"', '"name": "x; int y"', "tensors[1].name: "),
        ('"name": "out"', '"name": "rows"', 'tensors[1].name: the name "rows" is taken'),
        ('"name": "out"', '"name": "new"', 'tensors[1].name: "new" is a C++ keyword'),
        ('"default": "vectors"', '"default": "vector"', 'default: "vector" is not a variant'),
        ('"silu_and_mul.h"', '"gone.h"', "source: "),
        ('"2 * cols"', '"...cols"', 'tensors[0].shape[1]: "..." goes before'),
        ('"...rows"', '"...2 * rows"', 'tensors[0].shape[0]: "..." goes before'),
        ('"unit_last"', '"unit"', 'strides: "unit" is not a kind of strides'),
        ('"output": true', '"output": true, "inout": true', "not both"),
        ('"range": [-6, 6]', '"range": [-6, 6], "distinct": true', "only integers can be distinct"),
        ('"range": [-6, 6]', '"range": [9, "rows"]', "the range of x, 9 to 3, is empty"),
        ('"threads": 256', '"threads": 256, "cluster": 9', "a cluster has 1 to 8 blocks, not 9"),
        ('"threads": 256', '"threads": 256, "cluster": 2', "gives 1 blocks, not whole clusters of 2"),
        ('"threads": 256', '"threads": 256, "shared_bytes": "rows"', 'shared_bytes: "rows" is not a name'),
        ('"ceil_div(rows * cols, 256)"', "[1, 1, 1, 1]", "a grid has up to 3 axes"),
        ('"ceil_div(rows * cols, 256)"', "[65536, 1, 65536]", "gives 65536 x 1 x 65536 blocks"),
        ('"format": 1', '"format": 1, "workspace": "0 - rows"', "gives a workspace of -3 bytes"),
        ('"format": 1', '"format": 1, "include_dirs": ["gone"]', "include_dirs[0]: gone is not a folder"),
        ('"name": "silu_and_mul"', '"name": "softmax"', "is a built-in op"),
    ],
)
def test_a_faulty_description_gives_its_path_and_cause(machine, description, old, new, message):
    machine.write("silu_and_mul.json", json.dumps(description).replace(old, new))
    assert message in machine.error(*RUN)


@pytest.mark.usefixtures("description")
def test_a_faulty_source_gives_its_file_and_line(machine):
    source = machine.directory / "silu_and_mul.h"
    source.write_bytes(b"\xef\xbb\xbf// saved on Windows\r\nint wrong = missing;\r\n" + source.read_bytes())
    assert "silu_and_mul.h:2:" in machine.error(*RUN, status=1)
    assert "silu_and_mul.h(2)" in machine.error(
        "explain", *RUN[1:6], "--target", "sm_90", "--resources", status=1
    )


@pytest.mark.usefixtures("description")
def test_a_system_header_fails_on_host_as_it_would_on_a_gpu(machine):
    source = machine.directory / "silu_and_mul.h"
    source.write_text("#include <cmath>\n" + source.read_text())
    assert "silu_and_mul.h:1:" in machine.error(*RUN, status=1)


def test_every_key_and_promised_name_of_format_1(machine):
    problem = (
        "row_sums",
        "--template",
        machine.root / "tests/fixtures/format-1/description.json",
        "--shape",
        "3x64",
        "--set",
        "copies=2",
    )
    assert machine.json("run", *problem, "--device", "host:1")["passed"]
    for target in ("sm_80", "gfx942"):
        report = machine.json(
            "explain",
            *problem,
            "--target",
            target,
            "--resources",
            env={"ROCM_PATH": machine.build / "sdk/rocm"},
        )
        assert report["params"] == {"waves": 4}


@pytest.mark.parametrize(
    "problem",
    [
        {"op": "group_norm", "dtype": "f16", "channels": 4, "groups": 2, "batch": 1, "pixels": 8},
        {
            "op": "attention",
            "dtype": "f16",
            "width": 8,
            "heads": 1,
            "batch": 1,
            "queries": 1,
            "keys": {"max": 20},
        },
        {
            "op": "conv2d",
            "dtype": "f16",
            "in_channels": 3,
            "kernel_width": 1,
            "batch": 1,
            "height": 4,
            "width": 4,
        },
    ],
    ids=lambda problem: problem["op"],
)
def test_the_tuner_writes_valid_rules_for_every_kind_of_op(machine, problem):
    machine.write("workload.json", {"format": 1, "problems": [problem]})
    report = machine.json("tune", "workload.json", "-o", "table.json", "--device", "host", "--generalize")
    assert (report["complete"], report["dropped"]) == (True, [])
    assert machine.json("check", "table.json")["files"][0]["rules"] == report["rules"] > 0
