"""info, run, explain, check and bench, and what the library exports."""

import json
import re
import subprocess

import pytest

COMMANDS = ["info", "run", "explain", "check", "bench", "warm", "tune"]
COMMANDS += [f"cache {name}" for name in ("list", "stats", "verify", "prune", "clear")]
EXPLAIN = ("explain", "rms_norm", "--shape", "4096x4096", "--dtype", "bf16")


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help_and_json(machine, command):
    assert "--json" in machine.text(*command.split(), "--help")


def test_info_says_where_it_looked(machine):
    info = machine.json("info", env={"KERNJIT_NVRTC": "/nowhere/libnvrtc.so"})
    assert "/nowhere/libnvrtc.so" in info["backends"]["cuda"]["compiler_error"]
    assert [device["wave_size"] for device in info["backends"]["host"]["devices"]] == [32, 64]
    assert info["cache"]["directory"] == str(machine.cache)


def test_a_second_process_compiles_nothing(machine):
    assert [machine.run()["compiled"], machine.run(rows=9)["compiled"]] == [1, 0]


def test_run_takes_a_variant_and_fields(machine):
    report = machine.json(
        *machine.run_words(512), "--variant", "looped", "--set", "threads=64", "--set", "gate=after"
    )
    assert (report["variant"], report["params"]["threads"], report["problem"]["gate"]) == (
        "looped",
        64,
        "after",
    )
    assert report["passed"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("rn", 'did you mean "run"?'),
        ("run rmsnorm --shape 4x4", 'did you mean "rms_norm"?'),
        ("run rms_norm", "--shape is required"),
        ("run rms_norm --shape 4xx4", '--shape: "4xx4" is not'),
        ("run rms_norm --shape 0x4", "--shape"),
        ("run rms_norm --shape 4x4 --dtype f64", 'dtype: "f64" is not a dtype it takes (f32, f16, bf16)'),
        ("run rms_norm --shape 4x4 --device gpu", '--device: "gpu" is not a device'),
        ("run rms_norm --shape 4x4 --set thread=1 --variant looped", 'did you mean "threads"?'),
        ("run rms_norm --shape 4x1000000 --variant persistent", "persistent cannot serve"),
        ("run rms_norm --shape 1000000000x1000000", "GB of memory"),
        ("explain softmax --shape 4x4 --target sm_60", '--target: "sm_60" is not a target'),
    ],
)
def test_bad_usage_exits_2_with_the_cause(machine, words, message):
    assert message in machine.json(*words.split(), status=2)["error"]
    assert message in machine.stderr


def test_a_bad_variable_is_named(machine):
    assert 'KERNJIT_ON_MISS: "backgroud"' in machine.error("info", env={"KERNJIT_ON_MISS": "backgroud"})


def test_a_missing_device_or_compiler_is_a_failure(machine):
    assert "hip" in machine.error("run", "rms_norm", "--shape", "4x4", "--device", "hip:99", status=1)
    assert "looked for c++ or g++ or clang++ in PATH" in machine.error(
        *machine.run_words(), status=1, env={"PATH": "/none"}
    )


def test_a_users_table_overrides_with_no_rebuild(machine):
    rules = [
        {"op": "rms_norm", "when": {"cols": {"max": 768}}, "variant": "multi_row"},
        {"op": "rms_norm", "variant": "looped", "params": {"threads": 128}},
    ]
    table = machine.write("mine.json", {"format": 1, "target": {"arch": "sm_90"}, "rules": rules})
    report = machine.json(*EXPLAIN, "--target", "sm_90", env={"KERNJIT_TUNING": table})
    assert (report["variant"], report["rule"]) == ("looped", f"{table}: rules[1]")
    assert report["passed_over"][0]["why"] == "cols is 4096, not at most 768"
    assert machine.json(*EXPLAIN, "--target", "gfx942:sramecc+:xnack-", "--tuning", table)[
        "skipped_tables"
    ] == [str(table)]


def test_explain_gives_source_that_compiles_and_resources(machine):
    source = machine.write("kernel.cpp", machine.text(*EXPLAIN, "--target", "host", "--source"))
    subprocess.run(
        ["c++", "-fsyntax-only", "-DKJ_WAVE_SIZE=32", "-Wall", "-Wextra", "-Werror", source], check=True
    )
    (kernel,) = machine.json(*EXPLAIN, "--target", "sm_90", "--resources")["kernels"]
    assert kernel["name"] == "rms_norm_persistent_bf16_4096"
    assert 16 <= kernel["resources"]["registers"] <= 255
    assert kernel["resources"]["shared_bytes"] > 0


def test_explain_gives_amd_resources_with_no_card(machine):
    rocm = machine.build / "sdk/rocm"
    if not rocm.exists():
        pytest.skip("./dev test installs hipRTC")
    (kernel,) = machine.json(*EXPLAIN, "--target", "gfx942", "--resources", env={"ROCM_PATH": rocm})[
        "kernels"
    ]
    assert kernel["resources"]["scalar_registers"] > 0
    assert "it knows gfx" in machine.error(
        *EXPLAIN, "--target", "gfx950", "--resources", status=1, env={"ROCM_PATH": rocm}
    )


def test_check_passes_what_is_shipped_and_names_what_is_wrong(machine):
    shipped = sorted((machine.root / "cache").glob("*/*.json"))
    assert {file["kind"] for file in machine.json("check", *shipped)["files"]} == {"table", "workload"}
    report = machine.json("check", machine.workload(-1), shipped[0], status=2)
    assert [file["valid"] for file in report["files"]] == [False, True]
    assert "workload.json: problems[0].cols: expected a whole number" in machine.stderr


def test_a_workload_as_people_save_it_gives_the_same(machine):
    saved = machine.directory / "saved.json"
    problem = '{"op": "rms_norm", "dtype": "torch.bfloat16", "cols": 64}'
    text = '\ufeff// mine\r\n{"format": 1, "problems": [\r\n' + problem + ",\r\n]}"
    saved.write_bytes(text.encode())
    problems = [
        machine.json("warm", file, "--target", "host", "--dry-run")["problems"]
        for file in (saved, machine.workload(64))
    ]
    assert problems[0] == problems[1]


def test_bench_reports_time_bandwidth_and_share_of_copy(machine):
    results = machine.json("bench", machine.workload(64, rows={"min": 2, "max": 8}), "--device", "host")[
        "results"
    ]
    assert [result["problem"]["rows"]["max"] for result in results] == [2, 8]
    for result in results:
        assert result["share_of_copy"] == pytest.approx(result["copy_microseconds"] / result["microseconds"])
        assert result["gb_per_second"] > 0


def test_the_library_exports_the_c_api_alone_and_is_small(machine):
    library = machine.build / "lib/libkernjit.so"
    symbols = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True)
    declared = re.findall(
        r"^KJ_API .*?(kj_\w+)\(", (machine.root / "include/kernjit/kernjit.h").read_text(), re.M
    )
    assert set(re.findall(r" [^A] (\w+)", symbols)) == set(declared)
    needed = re.findall(r"NEEDED +(\S+?)\.so", subprocess.check_output(["objdump", "-p", library], text=True))
    assert {name for name in needed if not name.startswith("ld-")} <= {
        "libstdc++",
        "libm",
        "libgcc_s",
        "libc",
    }
    subprocess.run(["strip", "-o", machine.directory / "stripped", library], check=True)
    assert (machine.directory / "stripped").stat().st_size < 5e6


def test_paths_stay_text(machine):
    odd = machine.directory / "a b;$(touch oops)'\""
    odd.mkdir()
    assert machine.run(env={"KERNJIT_CACHE_DIR": odd, "TMPDIR": odd})["compiled"] == 1
    assert not list(machine.directory.rglob("oops"))
    assert json.loads(machine.text("cache", "stats", "--json", "--cache-dir", odd))["entries"] == 1


def test_a_swap_ab_tile_gets_the_registers_that_its_wgmma_needs(machine):
    rule = {"op": "linear", "variant": "swap_ab", "params": {"block_m": 144, "block_n": 128}}
    machine.write("t.json", {"format": 1, "target": {"arch": "sm_90"}, "rules": [rule]})
    words = "explain linear --shape 144x64x256 --dtype bf16 --target sm_90 --tuning t.json"
    assert "swap_ab block_m=144 block_n=128 blocks_per_sm=1" in machine.text(*words.split())
