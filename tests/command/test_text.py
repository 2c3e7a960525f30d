"""What each command prints for people has the same facts as its JSON."""

import re


def both(machine, words, **options):
    """For a command that changes nothing that it reports."""
    return machine.json(*words.split(), **options), machine.text(*words.split(), **options)


def test_info_explain_and_check(machine):
    info, text = both(machine, "info")
    assert text.startswith(f"kernjit {info['version']}, on {info['default_device']} by default\n")
    assert all(f"  {op['op']}  {', '.join(op['variants'])}\n" in text for op in info["ops"])
    assert f"cache: {machine.cache}\n" in text

    report, text = both(machine, "explain rms_norm --shape 64x4096 --dtype bf16 --target sm_90 --resources")
    (kernel,) = report["kernels"]
    assert f"rule:    {report['rule']}\n" in text
    assert text.count("  passed over ") == len(report["passed_over"]) > 0
    assert f"kernel:  {kernel['name']}, key {kernel['key']}\n" in text
    assert f"  {kernel['resources']['registers']} registers" in text

    machine.workload([8, 16, 24])
    assert machine.text("check", "workload.json") == "workload.json: a workload of 3 problems\n"


def test_run_bench_and_tune(machine):
    machine.run(32)
    report, text = both(machine, " ".join(machine.run_words(32)))
    assert f"ran {report['variant']} " in text
    assert text.endswith(f"passed: relative L2 error {report['relative_l2']:.2g} against fp64\n")

    machine.workload(32, rows=1)
    report, text = both(machine, "bench workload.json --device host --all-choices")
    timed = re.findall(r"\d\.\d\d +[\d.]+ +[\d.]+% +(\w+)", text)
    assert timed == [choice["variant"] for choice in report["results"][0]["choices"]]

    text = machine.text("tune", "workload.json", "-o", "t.json", "--device", "host")
    rules = machine.json("check", "t.json")["files"][0]["rules"]
    assert text.startswith(f"measured 1 of 1 problems on host\n{rules} new rules in t.json")


def test_warm_and_the_cache(machine):
    warm = ("warm", machine.workload(8), "--target", "host")
    assert machine.text(*warm, "--dry-run").endswith("2 kernels for host: 0 cached already, 2 to compile\n")
    assert machine.text(*warm).startswith("2 kernels for host: 0 cached already, 2 compiled, 0 failed, in ")
    assert "layer layer:\n  host by " in machine.text(*warm, "-o", "layer")

    report, text = both(machine, "cache list")
    assert text.startswith(f"{machine.cache}: 2 entries\n")
    assert all(entry["kernel"] in text and entry["key"][:12] in text for entry in report["entries"])
    text = machine.text("cache", "stats", "--layer", "layer")
    assert re.fullmatch(
        r".*: 2 entries, .* of 1.*\n  host: 2\nlayer: 2 entries, .*, read-only\n  host: 2\n", text
    )

    machine.entries()[0].write_bytes(b"")
    report, text = both(machine, "cache verify workload.json --target host", status=1)
    assert f"DAMAGED: {machine.entries()[0]}: " in text
    assert f"MISSING: {report['missing'][0]['kernel']} for host " in text
    assert text.endswith("the workload needs 2 kernels for host: 1 missing\n")
    assert machine.text("cache", "prune").startswith("removed 1 files, 0 ")
    assert machine.text("cache", "clear").startswith("removed 1 files, ")
