"""The self-test, on the host. Its compiler is wrapped, to make a kernel wrong or crash."""

import pytest

SELFTEST = ("selftest", "--device", "host")


@pytest.mark.sweep
def test_it_passes_and_covers_every_op(machine):
    report = machine.json(*SELFTEST, timeout=600)
    assert (report["failed"], report["not_run"]) == (0, 0)
    ops = {op["op"] for op in machine.json("info")["ops"] if not op["op"].endswith("_weights")}
    assert {result["problem"]["op"] for result in report["results"]} == ops


def test_a_wrong_kernel_and_a_crash_are_named_and_the_rest_is_timed(machine):
    machine.workload([32, 64, 96], rows=2)
    edits = {32: "s|1.0F / __builtin_sqrtf|0.1F + &|", 64: "s|kj::host::current = self;|__builtin_trap();|"}
    env = machine.compiler(
        "\n".join(
            f"""grep -q 'KJ_KERNEL(.*_{cols},' "$1" && sed -i '{edits[cols]}' "$1" """ for cols in edits
        )
    )
    report = machine.json(*SELFTEST, "workload.json", env=env, status=1)
    first, second, third = report["results"]
    assert (first["outcome"], second["outcome"], third["outcome"]) == ("failed", "failed", "passed")
    assert first["why"].startswith("out: element 0 is")
    assert "crashed" in second["why"]
    assert third["microseconds"] > 0
    assert third["share_of_copy"] > 0
    assert report["peak_tflops"] > 0

    text = machine.text(*SELFTEST, "workload.json", env=env, status=1)
    assert text.count("FAILED") == 2
    assert text.endswith("1 passed, 2 failed, 0 not run\n")


def test_what_the_budget_cuts_off_does_not_pass(machine):
    machine.workload(32, rows=2)
    report = machine.json(*SELFTEST, "workload.json", "--budget", "0.001s", status=1)
    assert (report["passed"], report["not_run"]) == (0, 1)


def test_an_empty_workload_does_not_pass(machine):
    assert "no problems" in machine.error(
        *SELFTEST, machine.write("none.json", {"format": 1, "problems": []})
    )


def test_the_grid_for_a_new_gpu_is_built_in(machine):
    shipped = machine.root / "cache/workloads/new-gpu-grid.json"
    words = ("warm", "--target", "gfx942", "--dry-run")
    assert machine.json(*words, "--grid")["kernels"] == machine.json(*words, shipped)["kernels"] > 0
