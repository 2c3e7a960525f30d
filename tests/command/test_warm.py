"""From a workload, a model or a recording to a layer that serves with no compiler."""

import json
import os
import pty
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

NO_COMPILER = {"KERNJIT_CXX": "none", "KERNJIT_NVRTC": "none"}


def test_a_layer_serves_when_moved_and_read_only(machine):
    report = machine.json("warm", machine.workload(1536), "--target", "host", "-o", "layer", umask=0o077)
    assert (report["kernels"], report["compiled"], report["failed"]) == (3, 3, 0)
    moved = (machine.directory / "layer").rename(machine.directory / "moved")
    assert all(path.stat().st_mode & 0o004 for path in [moved, *moved.rglob("*")])
    subprocess.run(["chmod", "-R", "a-w", moved], check=True)

    for env in ({"KERNJIT_CACHE_LAYERS": moved}, {"KERNJIT_CACHE_DIR": moved}):
        for rows in (1, 1537):
            assert not machine.run(1536, rows, env={**NO_COMPILER, **env})["generic"]
        assert machine.run(1001, env={**NO_COMPILER, **env})["generic"]
    assert "kernjit warm --target host" in machine.error(*machine.run_words(), env=NO_COMPILER, status=1)
    subprocess.run(["chmod", "-R", "u+w", moved], check=True)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_a_layer_serves_another_user(machine):
    with tempfile.TemporaryDirectory() as name:
        shared = Path(name)
        shared.chmod(0o755)
        machine.json("warm", machine.workload(64), "--target", "host", "-o", shared / "layer", umask=0o077)
        program = shutil.copy(machine.command, shared)
        machine.directory = shared
        env = {
            **NO_COMPILER,
            "KERNJIT_CACHE_LAYERS": shared / "layer",
            "KERNJIT_CACHE_DIR": "none",
            "TMPDIR": None,
        }
        assert not machine.run(env=env, program=program, user=65534)["generic"]


def test_several_targets_with_no_gpu_and_verify(machine):
    workload = machine.workload(4096, rows={"max": 16384})
    report = machine.json("warm", workload, "--target", "sm_80", "sm_90", "-j2", "-o", "layer")
    targets = report["layer"]["targets"]
    assert [target["arch"] for target in targets] == ["sm_80", "sm_90"]
    assert all(target["oldest_driver"] >= 12000 for target in targets)
    assert "built-in sm_90.json" in [table["name"] for table in report["layer"]["tables"]]
    assert machine.json("warm", workload, "--target", "sm_80,sm_90", "-o", "layer")["compiled"] == 0

    verify = ("cache", "verify", workload, "--layer", "layer", "--target")
    assert machine.json(*verify, "sm_90", env=NO_COMPILER)["missing"] == []
    assert len(machine.json(*verify, "sm_89", status=1)["missing"]) == 2
    table = machine.write("t.json", {"format": 1, "rules": [{"op": "rms_norm", "variant": "looped"}]})
    changed = machine.json(*verify, "sm_90", "--tuning", table, status=1)
    assert "was not warmed with" in changed["warnings"][0]
    assert [kernel["kernel"] for kernel in changed["missing"]] == ["rms_norm_looped_bf16_4096"]


def test_a_table_for_one_card_is_warmed_with_its_arch(machine):
    rule = {"op": "rms_norm", "variant": "looped"}
    table = machine.write(
        "t.json", {"format": 1, "target": {"arch": "sm_80", "card": "A30"}, "rules": [rule]}
    )
    dry_run = ("warm", machine.workload(4096), "--target", "sm_80", "--tuning", table, "--dry-run")
    assert [machine.json(*dry_run, *card)["kernels"] for card in ([], ["--card", "A100"])] == [3, 2]
    assert not machine.cache.exists()


def test_a_failed_and_a_crashed_compile_stop_nothing_and_the_next_run_resumes(machine):
    env = machine.compiler(
        """if [ ! -e mended ]; then
        grep -q 'bf16_16,' "$1" && { echo 'no such luck'; exit 1; }
        grep -q 'bf16_24,' "$1" && kill -SEGV $PPID
        fi"""
    )
    words = ("warm", machine.workload([8, 16, 24, 32]), "--target", "host", "-j2")
    report = machine.json(*words, env=env, status=1)
    errors = {failure["kernel"]: failure["error"] for failure in report["failures"]}
    assert (report["compiled"], report["failed"]) == (3, 2)
    assert "no such luck" in errors["rms_norm_multi_row_bf16_16"]
    assert "crashed" in errors["rms_norm_multi_row_bf16_24"]
    machine.write("mended", "")
    report = machine.json(*words, env=env)
    assert (report["compiled"], report["cached"]) == (2, 3)


def test_warming_that_keeps_nothing_fails(machine):
    report = machine.json(
        "warm", machine.workload(8), "--target", "host", env=machine.fault("full"), status=1
    )
    assert "did not stay in the cache" in report["failures"][0]["error"]


def test_progress_shows_on_a_terminal_only(machine):
    screen, terminal = pty.openpty()
    machine.text("warm", machine.workload(8), "--target", "host", stderr=terminal)
    assert "1/2" in os.read(screen, 4096).decode()
    machine.text("warm", machine.workload(16), "--target", "host")
    assert machine.stderr == ""


def test_too_many_kernels_are_refused_before_any_compile(machine):
    assert "limit of 20000 kernels" in machine.error(
        "warm", machine.workload(list(range(1, 30000))), "--target", "sm_80"
    )
    assert not machine.cache.exists()


def test_a_model_gives_problems_that_are_a_workload(machine):
    words = ("--target", "sm_90", "--dry-run")
    report = machine.json(
        "warm", "--model", machine.models / "decoder", "--max-tokens", 100, "--tensor-parallel", 2, *words
    )
    assert {
        (problem["cols"], problem["rows"]["max"]) for problem in report["problems"] if "cols" in problem
    } == {
        (256, 100),
        (64, 400),
    }
    assert {
        (problem["width"], problem["heads"], problem["page_size"])
        for problem in report["problems"]
        if problem["op"] == "attention"
    } == {(64, 4, 0), (64, 4, 16)}
    again = machine.json(
        "warm", machine.write("w.json", {"format": 1, "problems": report["problems"]}), *words
    )
    assert (again["problems"], again["kernels"]) == (report["problems"], report["kernels"])

    report = machine.json(
        "warm", "--model", machine.models / "pipeline", "--dtype", "half", "--image-size", "512x256", *words
    )
    assert {(problem["op"], problem["cols"]) for problem in report["problems"] if "cols" in problem} == {
        ("layer_norm", 96),
        ("rms_norm", 32),
        ("layer_norm", 64),
    }
    assert {problem["channels"] for problem in report["problems"] if problem["op"] == "group_norm"} == {
        32,
        64,
        96,
        128,
    }


def test_ranks_record_at_once_and_warming_that_is_enough(machine):
    rank = """
        import os
        for rows in (1, 2, 3 + {0}):
            kernjit.rms_norm(np.ones((rows, 16), "f4"))
            kernjit.softmax(np.ones((2, 5 + rows + 20 * {0}), "f2"))
        counters = kernjit.counters()
        print(counters["compiles"], counters["generic_launches"], flush=True)
        if {0} == 0:
            os.kill(os.getpid(), 9)
        """
    ranks = [
        machine.start_python(rank.format(number), env={"KERNJIT_RECORD": "seen.json"}) for number in range(4)
    ]
    for number, process in enumerate(ranks):
        machine.finish(process, -9 if number == 0 else 0)
    problems = json.loads((machine.directory / "seen.json").read_text())["problems"]
    assert [problem["rows"] for problem in problems if problem["op"] == "rms_norm"] == [{"min": 1, "max": 6}]

    machine.json("warm", "seen.json", "--target", "host", "-o", "layer", program=machine.plain_command)
    env = {**NO_COMPILER, "KERNJIT_CACHE_DIR": "none", "KERNJIT_CACHE_LAYERS": "layer"}
    for number in range(4):
        assert (
            machine.finish(machine.start_python(rank.format(number), env=env), -9 if number == 0 else 0)
            == "0 0\n"
        )


def test_recording_leaves_a_file_that_is_no_workload_whole(machine):
    precious = machine.write("notes.json", "my notes")
    machine.python('kernjit.rms_norm(np.ones((1, 8), "f4"))', env={"KERNJIT_RECORD": precious})
    assert precious.read_text() == "my notes"
    assert "cannot record the workload" in machine.stderr
