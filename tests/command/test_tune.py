"""The tuner, on the host. Its compiler is wrapped, to make some choices wrong, slow or stuck."""

import json

TUNE = ("tune", "workload.json", "-o", "table.json", "--device", "host")


def sabotage(machine, variant, statement):
    """Puts a C++ statement at the start of one variant's kernels."""
    edit = f"s|kj::host::current = self;|& {statement}|"
    return machine.compiler(f"""grep -q 'KJ_KERNEL(rms_norm_{variant}_' "$1" && sed -i '{edit}' "$1" """)


def slow_default(machine):
    return sabotage(machine, "multi_row", "for (volatile int i = 0; i < 200000; i = i + 1) {}")


def test_it_writes_a_table_that_is_then_used(machine):
    machine.workload(32, rows={"max": 4})
    report = machine.json(*TUNE, env=slow_default(machine))
    assert report["complete"]
    assert report["over_best_before"] > 2 > report["over_best_after"]
    table = json.loads((machine.directory / "table.json").read_text())
    assert table["target"] == {"arch": "host"}
    assert set(table["measured"][0]) == {"card", "driver", "compiler", "kernjit"}
    assert machine.run(32, env={"KERNJIT_TUNING": "table.json"})["variant"] != "multi_row"
    assert machine.run(32, rows=5, env={"KERNJIT_TUNING": "table.json"})["variant"] == "multi_row"
    assert not list(machine.directory.glob("table.json.*"))


def test_a_wrong_choice_is_dropped(machine):
    machine.workload(32, rows=1)
    report = machine.json(*TUNE, env=sabotage(machine, "multi_row", "return;"))
    assert {dropped["choice"].split()[0] for dropped in report["dropped"]} == {"multi_row"}
    assert "element 0 is nan" in report["dropped"][0]["why"]
    assert report["rules"] == 1


def test_a_choice_that_hangs_or_crashes_is_dropped_alone(machine):
    machine.workload(32, rows=1)
    for statement, why in (
        ("for (volatile int i = 0;;) i = 0;", "took too long"),
        ("__builtin_trap();", "crashed"),
    ):
        (dropped,) = machine.json(*TUNE, "--timeout", "2s", env=sabotage(machine, "looped", statement))[
            "dropped"
        ]
        assert dropped["choice"].startswith("looped")
        assert why in dropped["why"]


def test_it_stops_at_the_budget_and_resumes(machine):
    machine.workload(32, rows=1)
    report = machine.json(*TUNE, "--budget", "0.001s")
    assert (report["complete"], report["written"]) == (False, False)
    assert (machine.directory / "table.json.journal").exists()

    assert machine.json(*TUNE, "--journal", "kept")["complete"]
    journal = machine.directory / "kept"
    measured = journal.read_text()
    journal.write_text(measured + '{"problem": "cut sho')
    assert machine.json(*TUNE, "--journal", "kept")["complete"]
    assert journal.read_text() == measured


def test_it_merges_into_a_table_of_the_same_target_and_loses_nothing(machine):
    machine.workload(32, rows=1)
    mine = {"op": "softmax", "variant": "looped", "note": "mine"}
    text = "// by hand\n" + json.dumps({"format": 1, "target": {"arch": "host"}, "rules": [mine]})
    table = machine.write("table.json", text)
    machine.json(*TUNE, env=slow_default(machine))
    assert json.loads(table.read_text())["rules"][1:] == [mine]
    assert (machine.directory / "table.json.bak").read_text() == text

    table.write_text(text.replace("host", "sm_90"))
    assert "is a table for sm_90" in machine.error(*TUNE)
    assert table.read_text() == text.replace("host", "sm_90")
