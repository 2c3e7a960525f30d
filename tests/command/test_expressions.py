"""run, bench and tune check the very kernel that has a user's expression in it."""

import shutil

import pytest

EXPRESSION = {
    "format": 1,
    "arguments": ["slope"],
    "score": "tanh(score) * (2 + head + batch) - slope * (key % 3)",
    "mask": "key / 70 == (query + key_length - query_length) / 70",
}
OWN = ("--expression", "e.json", "--device", "host")
RUN = ("run", "attention", "--shape", "2x2x100x16", "--dtype", "f16", *OWN)


@pytest.fixture(autouse=True)
def _files(machine):
    (file,) = machine.json("check", machine.write("e.json", EXPRESSION))["files"]
    problem = {
        "op": "attention",
        "dtype": "f32",
        "width": 8,
        "heads": 1,
        "batch": 1,
        "queries": 4,
        "keys": 100,
    }
    machine.write("w.json", {"format": 1, "problems": [problem | {"expression": file["expression"]}]})


def never_hides(machine):
    """A compiler that takes the expression's mask out of the attention kernels, and harms no other."""
    return machine.compiler("""sed -i 's/const bool allowed = /const bool allowed = true || /' "$1" """)


@pytest.mark.parametrize(
    "words",
    [
        "--variant portable",
        "--variant tensor_core --set keys=150 causal=true soft_cap=true alibi=true mask=f32",
        "--variant decode --set kv_heads=1 page_size=16 sinks=true",
    ],
)
def test_run_holds_it_against_fp64(machine, words):
    report = machine.json(*RUN, *words.split())
    assert (report["passed"], report["checked"]) == (True, True)
    assert 0 < report["relative_l2"] < 1e-3


@pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="there is no GPU")
def test_run_checks_it_on_a_gpu(machine):
    words = "run attention --shape 2x2x300x64 --dtype f16 --expression e.json --device cuda"
    assert machine.json(*words.split())["passed"]


def test_bench_passes_a_right_kernel(machine):
    assert machine.json("bench", "w.json", *OWN)["results"][0]["passed"]


def test_a_kernel_that_is_wrong_only_with_the_expression_fails_everywhere(machine):
    env = never_hides(machine)
    assert "FAILED: out: " in machine.text(*RUN, env=env, status=1)
    assert "FAILED: out: " in machine.text("bench", "w.json", *OWN, env=env, status=1)
    report = machine.json("tune", "w.json", "-o", "t.json", *OWN, env=env, status=1)
    assert {dropped["why"][:4] for dropped in report["dropped"]} == {"out:"}
    assert report["rules"] == 0
