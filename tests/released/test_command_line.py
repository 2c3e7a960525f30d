"""What scripts rely on: the command's flags, its JSON keys, the ops' names and the environment variables."""

import json
import shutil

import pytest

from released import FORMAT_1, flags_in, json_keys

FLAGS = json.loads((FORMAT_1 / "flags.json").read_text())


@pytest.mark.parametrize("command", FLAGS)
def test_flags_stay_and_no_new_one_is_required(machine, command):
    current = {*flags_in(machine.text(*command.split(), "--help"))}
    now_optional = {f"{flag} required" for flag in current}
    assert set(FLAGS[command]) - current - now_optional == set()
    assert {flag for flag in current if flag.endswith("required")} <= set(FLAGS[command])


def test_a_released_script_finds_its_exit_statuses_and_keys(machine):
    """The steps run in order in one folder. Those with no `run` prepare it."""
    shutil.copytree(FORMAT_1, machine.directory, dirs_exist_ok=True)
    lost = {}
    for step in json.loads((FORMAT_1 / "reports.json").read_text()):
        if "run" not in step:
            machine.text("-c", step["shell"], program="sh")
            continue
        report = machine.json(*step["run"].split(), status=step["status"], env=step.get("env"))
        if missing := set(step["keys"]) - json_keys(report):
            lost[step["run"]] = missing
    assert lost == {}


def test_a_table_can_still_name_every_field_value_variant_and_parameter(machine):
    rules = json.loads((FORMAT_1 / "names.json").read_text())["rules"]
    assert machine.json("check", FORMAT_1 / "names.json")["files"][0]["rules"] == len(rules)
    ops = {op["op"]: op for op in machine.json("info")["ops"]}
    for rule in rules:
        assert rule["variant"] in ops[rule["op"]]["variants"]
        assert set(rule.get("when", ())) <= set(ops[rule["op"]]["fields"])


def test_a_field_that_a_workload_leaves_out_keeps_its_default(machine):
    for op in json.loads((FORMAT_1 / "defaults.json").read_text()):
        path = machine.write("w.json", {"format": 1, "problems": [op["stated"]]})
        problem = machine.json("warm", path, "--target", "sm_90", "--dry-run")["problems"][0]
        assert {name: problem[name] for name in op["defaults"]} == op["defaults"]


@pytest.mark.parametrize(
    ("variable", "values"),
    [
        ("KERNJIT_CACHE_MAX_SIZE", ["512M", "2GiB", "none"]),
        ("KERNJIT_ON_MISS", ["compile", "background", "never"]),
        ("KERNJIT_MAX_KERNELS", ["1"]),
        ("KERNJIT_LOG", ["off", "warn", "info", "debug"]),
    ],
)
def test_a_variable_is_read_and_takes_its_values(machine, variable, values):
    assert variable in machine.error("cache", "stats", env={variable: "wrong"})
    for value in values:
        machine.text("cache", "stats", env={variable: value})


def test_the_variables_that_name_paths(machine):
    def at(name):
        return str(machine.directory / name)

    for name in ("a", "b"):
        (machine.directory / name).mkdir(0o755)
        machine.write(f"{name}.json", {"format": 1, "rules": []})
    env = {"KERNJIT_CACHE_DIR": at("c"), "KERNJIT_CACHE_LAYERS": "a:b", "KERNJIT_TUNING": "a.json:b.json"}
    compilers = {"cuda": "KERNJIT_NVRTC", "hip": "KERNJIT_HIPRTC", "host": "KERNJIT_CXX"}
    info = machine.json("info", env=env | {variable: at(name) for name, variable in compilers.items()})
    assert (info["cache"]["directory"], info["cache"]["layers"]) == (at("c"), [at("a"), at("b")])
    assert [table[-6:] for table in info["tables"][:2]] == ["a.json", "b.json"]
    assert all(at(name) in info["backends"][name]["compiler_error"] for name in compilers)

    for xdg, directory in ((at("xdg"), "xdg/kernjit"), (None, "home/.cache/kernjit")):
        env = {"KERNJIT_CACHE_DIR": None, "XDG_CACHE_HOME": xdg, "HOME": at("home")}
        assert machine.json("cache", "stats", env=env)["directories"][0]["path"] == at(directory)

    machine.python('kernjit.softmax(np.ones((1, 8), "f4"))', env={"KERNJIT_RECORD": "seen.json"})
    assert machine.json("check", "seen.json")["files"][0]["problems"] == 1


@pytest.mark.parametrize(
    ("variable", "backend", "library"),
    [
        ("CUDA_HOME", "cuda", "lib64/libnvrtc.so.12"),
        ("CUDA_PATH", "cuda", "lib64/libnvrtc.so.12"),
        ("LD_LIBRARY_PATH", "cuda", "libnvrtc.so.12"),
        ("ROCM_PATH", "hip", "lib/libhiprtc.so.6"),
        ("HIP_PATH", "hip", "lib/libhiprtc.so.6"),
    ],
)
def test_the_variables_that_locate_a_compiler(machine, variable, backend, library):
    path = machine.directory / "sdk" / library
    path.parent.mkdir(parents=True)
    path.write_text("not a library")
    unset = dict.fromkeys(["CUDA_HOME", "CUDA_PATH", "LD_LIBRARY_PATH", "ROCM_PATH", "HIP_PATH"])
    info = machine.json("info", env=unset | {variable: machine.directory / "sdk"})
    assert str(path.parent) in info["backends"][backend]["compiler_error"]
