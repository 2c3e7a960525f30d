"""Every sample of the manual runs, and its links lead somewhere. test_packages.py runs those that install."""

import re
import shutil
import sys

import pytest

from manual import PAGES, ROOT, samples_of, shell

INSTALLING = {"checkout", "engine", "CMakeLists.txt"}


def run_sample(machine, language, label, text):
    if language == "json":
        machine.text("check", machine.write(label or "sample.json", text))
    elif label:
        machine.write(label, text)
    elif language == "python":
        machine.text("-c", text, program=sys.executable)
    elif language in ("c", "cpp"):
        compiler, libraries = "cc -std=c11" if language == "c" else "c++ -std=c++20", machine.build / "lib"
        source = machine.write(f"sample.{language}", text)
        flags = f"-I'{ROOT}/include' -L'{libraries}' -Wl,-rpath,'{libraries}' -lkernjit"
        shell(machine, f"{compiler} -Wall -Werror {source.name} {flags} -o sample && ./sample")
    else:
        assert language in ("sh", "dockerfile")
        script = text if language == "sh" else "\n".join(re.findall(r"^RUN (.*)", text, re.M))
        shell(machine, script, machine.build / "bin", env={"ROCM_PATH": machine.build / "sdk/rocm"})


@pytest.fixture
def reader(machine):
    """A machine with the files that the manual takes its reader to have."""
    for name in ("examples", "tools", "cache/workloads"):
        shutil.copytree(ROOT / name, machine.directory / name)
    (machine.directory / "docs").mkdir()
    (machine.directory / "build").symlink_to(machine.build)
    machine.write("config.json", {"model_type": "llama", "hidden_size": 64, "torch_dtype": "bfloat16"})
    machine.workload(64, "seen.json", rows=1)
    machine.env["KERNJIT_CACHE_DIR"] = str(machine.directory / "own-cache")
    return machine


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(reader, page):
    for sample in samples_of(page):
        if sample.label not in {*INSTALLING, "gpu"}:
            run_sample(reader, *sample)

    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.S | re.M)  # a C++ lambda looks like a link
    for path, heading in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if heading:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert heading in [re.sub(r"[^\w-]", "", title.lower().replace(" ", "-")) for title in titles]


@pytest.mark.parametrize(("example", "most_lines"), [("silu_and_mul", 60), ("gemm", 100)])
def test_a_tutorial_is_its_example_and_is_short(example, most_lines):
    files = [sample for sample in samples_of(ROOT / "docs/templates.md") if sample.label.startswith(example)]
    assert [sample.text for sample in files] == [
        (ROOT / "examples" / example / sample.label).read_text() for sample in files
    ]
    assert len(files) == 2
    assert sum(sample.text.count("\n") for sample in files) <= most_lines


@pytest.mark.parametrize(
    "script",
    [sample.text for page in PAGES for sample in samples_of(page) if sample.label == "gpu"],
    ids=lambda script: script.splitlines()[0],
)
@pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="there is no GPU")
def test_a_sample_that_needs_a_gpu(reader, script, request):
    if not request.config.getoption("--benchmarks"):
        pytest.skip("it may take minutes; ask for it with --benchmarks")
    shell(reader, script, reader.build / "bin", timeout=3600)
