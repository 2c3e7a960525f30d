"""The four example templates through run, tune, warm and an engine that may not compile."""

import pytest

from own_kernels import CASES, path_of

TEMPLATES = ("--template", *map(path_of, CASES))
GEMM = ("run", "gemm", *TEMPLATES, "--shape", "130x136", "--set", "n=132")


@pytest.fixture(scope="module")
def tuned(shared_machine):
    problems = [{"op": name, "dtype": "bf16", **case.problem} for name, case in CASES.items()]
    shared_machine.write("workload.json", {"format": 1, "problems": problems})
    return shared_machine.json("tune", "workload.json", *TEMPLATES, "-o", "table.json", "--device", "host")


@pytest.mark.parametrize(
    "words",
    [
        "silu_and_mul --shape 2x3x64",
        "gemm --shape 130x136 --set n=132 has_bias=1",
        "rotary --shape 2x3x4x16 --set has_k=1 kv_heads=2 positions_dtype=i32",
        "kv_write --shape 5x2x16 --set slots=4 k_cache_dtype=e5m2 v_cache_dtype=bf16",
    ],
    ids=lambda words: words.split()[0],
)
def test_it_runs_at_wave_64(machine, words):
    report = machine.json("run", *words.split(), *TEMPLATES, "--dtype", "bf16", "--device", "host:1")
    assert report["passed"]
    assert report["checked"]


def test_every_choice_passes_the_tuner(tuned):
    assert (tuned["complete"], tuned["measured"], tuned["dropped"]) == (True, 4, [])


@pytest.mark.usefixtures("tuned")
def test_they_are_warmed_and_then_served_with_no_compiler(shared_machine):
    machine = shared_machine
    warm = ("warm", "workload.json", *TEMPLATES, "--tuning", "table.json", "-o", "layer", "--target")
    report = machine.json(*warm, "sm_90,gfx942", env={"ROCM_PATH": machine.build / "sdk/rocm"})
    assert (report["compiled"], report["failed"]) == (8, 0)
    machine.text(*warm, "host", program=machine.plain_command)
    code = """
        from own_kernels import CASES, assert_acts_as, path_of
        kernels = {name: kernjit.Template(path_of(name)) for name in CASES}
        for name, case in CASES.items():
            assert_acts_as(case, lambda *buffers: kernels[name](*case.views(*buffers)), 5, "cpu")
        print(kernjit.counters()["layer_hits"])
        """
    env = {
        "PYTHONPATH": f"{machine.build}/python:{machine.root}/tests/support",
        "KERNJIT_CACHE_DIR": "empty",
        "KERNJIT_CACHE_LAYERS": "layer",
        "KERNJIT_TUNING": "table.json",
        "KERNJIT_ON_MISS": "never",
    }
    assert machine.python(code, env=env) == "4"


def test_more_distinct_indices_than_their_range_holds_are_refused(machine):
    run = ("run", "kv_write", *TEMPLATES, "--shape", "9x2x16", "--set", "slots=4", "--device", "host")
    assert "slot_mapping needs 9 distinct integers, and its range is -1 to 3" in machine.error(*run)


def test_one_missed_row_of_a_large_cache_fails_the_check(machine):
    source = path_of("kv_write").with_suffix(".h").read_text()
    machine.write("kv_write.h", source.replace("kv_write<8>", "if (kj::block_index() != 2) kv_write<8>"))
    machine.write("kv_write.json", path_of("kv_write").read_text())
    run = ("run", "kv_write", "--template", "kv_write.json", "--shape", "5x2x16", "--set", "slots=8192")
    assert "_cache: the relative L2 error" in machine.json(*run, "--device", "host", status=1)["failure"]


def test_a_kernel_that_ignores_the_strides_fails(machine):
    source = path_of("silu_and_mul").with_suffix(".h").read_text()
    machine.write("silu_and_mul.h", source.replace("at(row, col)", "at(0, row * 2 * Config::cols + col)"))
    machine.write("own.json", path_of("silu_and_mul").read_text())
    run = ("run", "silu_and_mul", "--template", "own.json", "--shape", "3x64", "--device", "host")
    assert "leaves a NaN in out" in machine.error(*run)


def doubling(machine, body, blocks="1"):
    """Gives the words that run it."""
    head = (
        "#include <kernjit/memory.h>\ntemplate <class Config> KJ_DEVICE void twice(const Args<Config>& args)"
    )
    machine.write("twice.h", f"{head} {{ {body} }}")
    x = {"name": "x", "shape": ["n"], "inout": True, "range": [1, 2]}
    variants = [{"name": "twice", "threads": 64, "blocks": blocks}]
    keys = {"dtypes": ["f32"], "dimensions": [{"name": "n"}], "tensors": [x], "variants": variants}
    machine.write(
        "twice.json", {"format": 1, "name": "own", "source": "twice.h", "reference": "twice", **keys}
    )
    return "run", "own", "--template", "twice.json", "--shape", "8", "--dtype", "f32", "--device", "host"


def test_an_update_past_the_end_fails(machine):
    run = doubling(machine, "if (kj::thread_index() <= args.n) args.x[kj::thread_index()] *= 2;")
    assert "memory in or around x was written" in machine.error(*run)


def test_a_kernel_that_changes_nothing_is_not_checked(machine):
    run = doubling(machine, "args.x[0] *= 2;", blocks="n / 64")
    assert "not checked: no element changed" in machine.text(*run)


def test_a_misaligned_access_on_host_says_so(machine):
    process = machine.start(*doubling(machine, "kj::store(args.x, kj::load<4>(args.x + 1));"))
    assert "a vector access that is not aligned" in process.communicate()[1]


def test_host_keeps_to_the_shared_memory_of_a_named_target(machine):
    large = ("--variant", "tiled", "--set", "block_k=64", "stages=4")
    assert machine.json(*GEMM, *large, "--target", "sm_90")["passed"]
    for target, has in (("sm_86", 101376), ("gfx942", 65536)):
        error = machine.error(*GEMM, *large, "--target", target, "--device", "host")
        assert f"it needs 131072 bytes of shared memory, and {target} has {has}" in error
    report = machine.json(*GEMM, "--target", "gfx942")
    assert (report["arch"], report["params"]["block_k"], report["passed"]) == ("host_wave64", 32, True)


@pytest.mark.parametrize(
    ("floats", "target", "message"),
    [
        (14000, "sm_90", "uses 56000 bytes of shared memory through shared()"),
        (17000, "gfx942", "uses 68000 bytes"),
    ],
)
def test_shared_memory_that_no_formula_states_counts_too(machine, floats, target, message):
    source = path_of("silu_and_mul").with_suffix(".h").read_text()
    use = f"struct Large {{ float at[{floats}]; }};\n  kj::shared<Large>().at[0] = 0;\n  if (row >="
    machine.write("silu_and_mul.h", source.replace("if (row >=", use))
    machine.write("own.json", path_of("silu_and_mul").read_text())
    run = ("run", "silu_and_mul", "--template", "own.json", "--shape", "3x64", "--device", "host")
    assert machine.json(*run)["passed"]
    assert message in machine.error(*run, "--target", target)
