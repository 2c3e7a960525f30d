"""What `cache verify` counts as proof."""

import pytest

VERIFY = ("cache", "verify", "workload.json", "--target", "host")


@pytest.fixture
def warmed(machine):
    """With two kernels in its own cache, and a layer that has none."""
    assert machine.json("warm", machine.workload(8), "--target", "host")["compiled"] == 2
    (machine.directory / "empty").mkdir(0o755)
    return machine


def test_a_layer_is_judged_alone(warmed):
    assert "needs 2 kernels for host: 0 missing\n" in warmed.text(*VERIFY)
    assert "needs 2 kernels for host: 2 missing\n" in warmed.text(*VERIFY, "--layer", "empty", status=1)
    warmed.text(*VERIFY, "--layer", "empty", "--cache-dir", warmed.cache, status=1)
    report = warmed.json(*VERIFY, env={"KERNJIT_CACHE_LAYERS": "empty"}, status=1)
    assert [kernel["why"] for kernel in report["missing"]] == ["no layer has it"] * 2
    assert warmed.json(*VERIFY, "--layer", "empty", warmed.cache)["passed"]


def test_damage_in_the_machines_own_cache_is_not_the_layers(warmed):
    warmed.entries()[0].write_bytes(b"")
    assert warmed.text("cache", "verify", "--layer", "empty") == "0 entries: 0 damaged\n"
    text = warmed.text("cache", "verify", env={"KERNJIT_CACHE_LAYERS": "empty"}, status=1)
    assert text.endswith("2 entries: 1 damaged\n")


def test_a_layer_that_no_runtime_would_read_fails(machine):
    assert "DAMAGED: typo: it is not a directory" in machine.text(
        "cache", "verify", "--layer", "typo", status=1
    )
    (machine.directory / "open").mkdir()
    (machine.directory / "open").chmod(0o777)
    assert "anyone can write to it" in machine.text("cache", "verify", "--layer", "open", status=1)
