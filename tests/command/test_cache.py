"""The cache under real processes: shared, damaged, moved and short of everything."""

import json
import os
import shutil
import signal

import pytest


def test_eight_processes_on_an_empty_cache_compile_once(machine):
    processes = [machine.start(*machine.run_words(), "--json") for _ in range(8)]
    reports = [json.loads(machine.finish(process)) for process in processes]
    assert all(report["passed"] for report in reports)
    assert sum(report["compiled"] for report in reports) == 1


def test_a_process_killed_while_compiling_holds_nobody_up(machine):
    env = machine.compiler("[ -e started ] || { touch started; sleep 600; }")
    victim = machine.start(*machine.run_words(), env=env, start_new_session=True)
    machine.wait_for("started")
    os.killpg(victim.pid, signal.SIGKILL)
    machine.finish(victim, -signal.SIGKILL)
    assert machine.run(env={**env, "KERNJIT_LOG": "info"})["compiled"] == 1
    assert "taking too long" not in machine.stderr


def test_a_process_killed_while_writing_leaves_no_entry(machine):
    machine.text(*machine.run_words(), env=machine.fault("killed_while_writing"), status=-signal.SIGKILL)
    assert not machine.entries()
    assert machine.run()["compiled"] == 1
    assert machine.json("cache", "clear")["removed"] == 2


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[: len(data) // 2],
        lambda data: data[:999] + bytes([data[999] ^ 4]) + data[1000:],
        lambda data: b"",
    ],
    ids=["truncated", "flipped", "empty"],
)
def test_a_damaged_entry_is_a_miss_and_is_rebuilt(machine, damage):
    machine.run()
    (entry,) = machine.entries()
    entry.write_bytes(damage(entry.read_bytes()))
    assert machine.json("cache", "verify", status=1)["damaged"][0]["path"] == str(entry)
    assert [machine.run()["compiled"], machine.run()["compiled"]] == [1, 0]
    assert machine.json("cache", "verify")["passed"]


@pytest.mark.parametrize(("fault", "compiles"), [("stale", 1), ("vanishing", 1), ("no_locks", 0)])
def test_a_network_file_systems_troubles_cost_a_compile_at_worst(machine, fault, compiles):
    assert [machine.run(env=machine.fault(fault))["compiled"] for _ in range(2)] == [1, compiles]


def test_machines_that_remember_a_failed_lookup_compile_once(machine):
    machine.cache.mkdir()
    env = {**machine.compiler("sleep 1"), **machine.fault("cached_lookups")}
    processes = [machine.start(*machine.run_words(), "--json", env=env) for _ in range(3)]
    assert sum(json.loads(machine.finish(process))["compiled"] for process in processes) == 1


def test_a_leading_tilde_is_the_home_directory_in_every_flag_and_variable(machine):
    home = machine.directory / "home"
    home.mkdir()
    machine.workload(8, "home/workload.json")
    machine.write("home/table.json", {"format": 1, "rules": []})
    (home / "cxx").symlink_to(machine.compiler("true")["KERNJIT_CXX"])
    env = {"HOME": home, "KERNJIT_CXX": "~/cxx"}
    flags = ("~/workload.json", "--target", "host", "--tuning=~/table.json")
    machine.json("warm", *flags, "--output=~/layer", env=env)
    assert machine.entries(home / "layer")
    assert machine.json("cache", "verify", *flags, "--layer=~/layer", env=env)["passed"]

    env.update(
        KERNJIT_CACHE_DIR="~/cache", KERNJIT_CACHE_LAYERS="/absent:~/layer", KERNJIT_TUNING="~/table.json"
    )
    info = machine.json("info", env=env)
    assert info["cache"] == {"directory": f"{home}/cache", "layers": ["/absent", f"{home}/layer"]}
    assert f"{home}/table.json" in info["tables"]
    assert not (machine.directory / "~").exists()


def test_an_entry_that_appears_during_a_compile_does_no_harm(machine):
    env = machine.compiler("[ -e started ] || { touch started; until [ -e go ]; do sleep 0.02; done; }")
    slow = machine.start(*machine.run_words(), env=env)
    machine.wait_for("started")
    assert machine.run(env={**env, **machine.fault("no_locks")})["compiled"] == 1
    machine.write("go", "")
    assert "passed" in machine.finish(slow)
    assert machine.json("cache", "verify")["entries"] == 1


@pytest.mark.parametrize("trouble", ["full", "read_only", "no_home"])
def test_calls_succeed_from_memory_with_one_warning(machine, trouble):
    homeless = {"KERNJIT_CACHE_DIR": None, "XDG_CACHE_HOME": None, "HOME": None}
    output = machine.python(
        """
        for cols in (8, 16, 8):
            assert abs(kernjit.rms_norm(np.ones((1, cols), "f4")) - 1).max() < 1e-4
        print(kernjit.counters()["compiles"])
        """,
        env=homeless if trouble == "no_home" else machine.fault(trouble),
    )
    assert output == "2"
    assert machine.stderr.count("compiled kernels stay in memory") == 1


def test_the_default_directory_is_private(machine):
    machine.run(env={"KERNJIT_CACHE_DIR": None, "XDG_CACHE_HOME": machine.directory / "xdg"})
    assert (machine.directory / "xdg/kernjit").stat().st_mode & 0o777 == 0o700


def test_another_compiler_misses(machine):
    machine.run()
    assert machine.run(env=machine.compiler("true"))["compiled"] == 1
    assert len({entry["key"] for entry in machine.json("cache", "list")["entries"]}) == 1


def test_prune_and_clear_touch_only_the_caches_own_files(machine):
    for cols in (8, 16, 24, 8):
        machine.run(cols)
    shard = machine.entries()[0].parent.parent
    outside = machine.directory / "outside"
    shutil.copytree(shard, outside)
    unused = next(name for name in ("00", "01", "02", "03") if not (machine.cache / name).exists())
    (machine.cache / unused).symlink_to(outside)
    foreign = [machine.cache / "notes.kjit", shard / "notes.txt", next(shard.iterdir()) / "keep.kjit"]
    for path in foreign:
        path.write_text("mine")

    stats = machine.json("cache", "stats")
    assert (stats["entries"], stats["max_bytes"]) == (3, 1 << 30)
    assert machine.json("cache", "prune", "--max-size", stats["bytes"] - 1)["removed"] == 1
    kept = {entry["kernel"].rsplit("_", 1)[1] for entry in machine.json("cache", "list")["entries"]}
    assert kept == {"8", "24"}
    assert machine.json("cache", "clear")["removed"] == 2
    assert all(path.read_text() == "mine" for path in foreign)
    assert list(outside.glob("*/*.kjit"))
