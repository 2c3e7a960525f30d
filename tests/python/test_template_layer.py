"""The stable headers and launch shapes, in inline templates. Each is run, and compiled for both vendors."""

import ctypes
import json

import numpy as np
import pytest
import torch

import kernjit
import kernjit.torch

HEADERS = ("atomic", "cluster", "debug", "epilogue", "grid", "math", "memory", "mma")
DTYPES = {
    "f32": torch.float32,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "e4m3fn": torch.float8_e4m3fn,
    "e4m3fnuz": torch.float8_e4m3fnuz,
    "e5m2": torch.float8_e5m2,
    "i8": torch.int8,
    "u8": torch.uint8,
    "i32": torch.int32,
    "i64": torch.int64,
    "bool": torch.bool,
}
UNARY = (
    "sin cos tan asin acos atan sinh cosh tanh exp exp2 expm1 log log2 log1p sqrt erf erfc "
    "floor ceil trunc sigmoid"
)
BINARY = "atan2 pow fmod copysign"
X = {"name": "x", "shape": ["n"]}


def inline(name, tensors, body, launch=(), **keys):
    variant = {"name": "run", "threads": 64, "blocks": "ceil_div(n, 64)", **dict(launch)}
    description = {"name": name, "dtypes": ["f32"], "dimensions": [{"name": "n"}], "tensors": tensors}
    source = "".join(f"#include <kernjit/{header}.h>\n" for header in HEADERS)
    source += "template <class Config> KJ_DEVICE void run(const Args<Config>& args) {\n"
    source += f"const int i = kj::block_index() * 64 + kj::thread_index();\n{body}\n}}"
    return {**description, "variants": [variant], **keys}, source


def output(*shape, name="out", **keys):
    return {"name": name, "shape": shape, "output": True, **keys}


CALLS = [f"kj::{name}(x)" for name in (*UNARY.split(), "rint")] + [
    f"kj::{name}(x, 0.3F)" for name in BINARY.split()
]
KERNELS = {
    "functions": inline(
        "functions",
        [X, output("n", len(CALLS) + 1)],
        f"""const float x = args.x[i];
        kj::Floats<1> y{{x}};
        kj::epilogue::add(y, y);
        kj::epilogue::activate<kj::epilogue::kGelu>(y);
        kj::epilogue::multiply(y, kj::Floats<1>::all(kj::lesser(3.0F, kj::infinity())));
        float* out = args.out + i * {len(CALLS) + 1};
        {"".join(f"*out++ = {call};" for call in CALLS)}
        *out = y[0];""",
    ),
    "casts": inline(
        "casts",
        [X, *(output(2, "n", name=f"to_{name}", dtype=name) for name in DTYPES), output(len(DTYPES), 2, "n")],
        """float* out = args.out + 4 * i;
        const auto cast = [&](auto* to) {
          for (int j = 0; j < 4; ++j) kj::store(to + j, args.x[4 * i + j]);
          kj::store(to + args.n, kj::load<4>(args.x + 4 * i));
          for (int j = 0; j < 4; ++j) out[j] = kj::load(to + j);
          kj::store(out + args.n, kj::load<4>(to + args.n));
          out += 2 * args.n;
        };"""
        + "".join(f"cast(args.to_{name} + 4 * i);" for name in DTYPES),
        {"blocks": "n / 256"},
    ),
    "atomics": inline(
        "atomics",
        [X, {"name": "cells", "shape": [9], "inout": True}],
        """const auto x = args.x[i];
        kj::atomic_add(args.cells, x);
        kj::atomic_min(args.cells + 1, x);
        kj::atomic_max(args.cells + 2, x);
        kj::atomic_and(args.cells + 3, x | 8);
        kj::atomic_or(args.cells + 4, x & 12);
        kj::atomic_xor(args.cells + 5, x);
        if (i == 0) kj::atomic_add(args.cells + 8, kj::atomic_exchange(args.cells + 6, -5));
        kj::fence();
        if (kj::atomic_compare_exchange(args.cells + 7, 1, 100) == 1) kj::atomic_add(args.cells + 8, 10);
        if (i == 3) kj::printf("thread %d has %lld\\n", i, static_cast<kj::i64>(x));""",
        dtypes=["i64", "i32"],
    ),
    "grid": inline(
        "grid",
        [{**X, "shape": ["n", 3], "strides": "any"}, output(5, 3, "n")],
        """const kj::Dim3 at = kj::block_position(args), shape = kj::grid_shape(args);
        float* own = static_cast<float*>(args.workspace) + kj::block_index();
        if (kj::thread_index() == 63) *own = *args.x.at(at.x, at.y) + 100 * at.z + 1000 * shape.z;
        kj::sync_block();
        if (kj::thread_index() == 0) args.out[(at.z * shape.y + at.y) * shape.x + at.x] = *own;""",
        {"blocks": ["n", 3, 5]},
        workspace="4 * 15 * n",
    ),
    "clusters": inline(
        "clusters",
        [X, output("n")],
        """struct Large { float at[15000]; };
        Large& own = kj::large_shared<Large, Config::kSharedBytes>();
        own.at[14000 + kj::thread_index()] = args.x[i];
        kj::cluster::sync();
        const int next = (kj::cluster::rank() + 1) % Config::blocks;
        args.out[i] = kj::cluster::shared_of(next, own).at[14000 + kj::thread_index()];
        kj::cluster::sync();""",
        {
            "shared_bytes": "15000 * element_size",
            "cluster": "blocks",
            "params": [{"name": "blocks", "values": [1, 4]}],
        },
        default={"variant": "run", "params": {"blocks": 4}},
    ),
    "product": inline(
        "product",
        [{**X, "shape": ["n", 16]}, output("n", "n", dtype="f32")],
        """auto& tile = kj::shared<kj::mma::Tile<typename Config::T, 48, 16>>();
        tile.template load_async<192>(args.x, 16, args.n, 16);
        kj::mma::commit_loads();
        kj::mma::wait_for_loads<0>();
        kj::sync_block();
        auto& halved = kj::shared<kj::mma::Tile<typename Config::T, 96, 16>>();
        for (int j = i; j < 96 * 16; j += 192)
          kj::store(halved.at(j / 16, j % 16), kj::load(tile.at(j / 16 % 48, j % 16)) / 2);
        kj::sync_block();
        kj::mma::Accumulator<typename Config::T, 48, 96, 192> sums;
        sums.multiply_add(tile, halved);
        sums.for_each([&](int row, int col, kj::Floats<4> y) {
          if (row < args.n && col < args.n) kj::store(args.out + row * args.n + col, y);
        });""",
        {"threads": 192, "blocks": 1},
        dtypes=["f32", "f16"],
    ),
}


def kernel(name):
    return kernjit.Template(*KERNELS[name])


def test_the_functions(device):
    x = torch.rand(64, device=device) * 0.9 + 0.05
    wanted = [getattr(torch, name)(x) for name in (*UNARY.split(), "round")]
    wanted += [getattr(torch, name)(x, x.new_tensor(0.3)) for name in BINARY.split()]
    wanted.append(3 * torch.nn.functional.gelu(2 * x))
    torch.testing.assert_close(kernel("functions")(x), torch.stack(wanted, 1))


def test_loads_and_stores_of_every_dtype(device):
    """On every e5m2 value and tie, and past the ends of the 8-bit types."""
    x = (torch.arange(1024, device=device) * 64).short().view(torch.float16).float().nan_to_num(0, 6e4, -6e4)
    *stored, loaded = kernel("casts")(x)
    for dtype, got, back in zip(DTYPES.values(), stored, loaded, strict=True):
        wanted = x
        if dtype.itemsize == 1 and dtype != torch.bool:
            limits = torch.finfo(dtype) if dtype.is_floating_point else torch.iinfo(dtype)
            wanted = (x if dtype.is_floating_point else x.round()).clamp(limits.min, limits.max)
        wanted = wanted.to(dtype).float().expand(2, -1)
        assert got.dtype == dtype
        assert torch.equal(got.float(), wanted), dtype
        assert torch.equal(back, wanted), dtype


@pytest.mark.parametrize("dtype", DTYPES.values(), ids=DTYPES)
def test_a_call_may_have_any_dtype(device, dtype):
    copy = inline("copy", [X, output("n")], "args.out[i] = args.x[i];", dtypes=list(DTYPES))
    copy = copy[0], copy[1][copy[1].index("template") :]
    x = torch.randint(2, (64 * dtype.itemsize,), dtype=torch.uint8, device=device)
    assert torch.equal(kernjit.Template(*copy)(x.view(dtype)).view(torch.uint8), x)


@pytest.mark.parametrize(("dtype", "scale"), [(torch.int32, 3), (torch.int64, 2**55 + 3)])
def test_atomics_and_printf(device, capfd, dtype, scale):
    values = (np.arange(128) - 63) * scale
    x, cells = torch.tensor(values, dtype=dtype, device=device), torch.ones(9, dtype=dtype, device=device)
    cells[3] = -1
    assert kernel("atomics")(x, cells) is None
    xor = np.bitwise_xor.reduce(values) ^ 1
    assert cells.tolist() == [values.sum() + 1, values[0], values[-1], 8, 13, xor, -5, 100, 12]
    ctypes.CDLL(None).fflush(None)
    assert capfd.readouterr().out == f"thread 3 has {values[3]}\n"


def test_a_grid_of_three_axes_with_a_workspace_and_a_transposed_input(device):
    x = torch.randn(3, 7, device=device).T
    wanted = x.T + 100 * torch.arange(5, device=device)[:, None, None] + 5000
    torch.testing.assert_close(kernel("grid")(x), wanted)
    assert len(kernel("grid").check(lambda _: wanted, x)) == 1


def test_a_cluster_reads_its_blocks_large_shared_memory(device):
    if device == "cuda" and torch.cuda.get_device_capability() < (9, 0):
        pytest.skip("this GPU has no clusters")
    x = torch.randn(2, 4, 64, device=device)
    assert torch.equal(kernel("clusters")(x.flatten()), x.roll(-1, 1).flatten())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_a_product_of_tiles(device, dtype):
    x = torch.randn(40, 16, device=device).to(dtype)
    torch.testing.assert_close(kernel("product")(x), x.float() @ x.float().T / 2, rtol=1e-5, atol=1e-4)


def test_they_compile_for_both_vendors(machine):
    problems = []
    for name, (description, source) in KERNELS.items():
        machine.write(f"{name}.h", source)
        machine.write(f"{name}.json", {"format": 1, "source": f"{name}.h", **description})
        problems.append({"op": name, "dtype": description["dtypes"], "n": 256})
    machine.write("workload.json", json.dumps({"format": 1, "problems": problems}))
    warm = ("warm", "workload.json", "--template", *(f"{name}.json" for name in KERNELS), "--target")
    report = machine.json(*warm, "sm_75,sm_90,gfx942,gfx1201", env={"ROCM_PATH": machine.build / "sdk/rocm"})
    assert (report["compiled"], report["failed"]) == (4 * 8, 0)


def test_an_optional_output_is_written_only_if_it_is_given(device):
    tensors = [X, output("n"), output("n", name="sign", dtype=["i8", "f32"], optional=True)]
    body = (
        "args.out[i] = -args.x[i];\nif (Config::has_sign) kj::store(args.sign + i, args.x[i] < 0 ? -1 : 1);"
    )
    negate = kernjit.torch.template(*inline("negate", tensors, body))
    x, sign = torch.randn(64, device=device), torch.zeros(64, device=device)
    for call in (negate, torch.compile(negate, fullgraph=True, backend="aot_eager")):
        out, absent = call(x)
        assert torch.equal(out, -x)
        assert absent is None
        assert torch.equal(call(x, sign=sign.zero_())[1], x.sign())


def test_the_check_names_the_choice_that_is_wrong():
    body = "if (i < args.n && !(Config::lazy && i == 5)) args.out[i] = args.factor * args.x[i];"
    keys = {"scalars": [{"name": "factor", "type": "float"}]}
    scale = kernjit.Template(
        *inline("scale", [X, output("n")], body, {"params": [{"name": "lazy", "values": [0, 1]}]}, **keys)
    )
    x = np.arange(9, dtype="f4")
    with pytest.raises(AssertionError, match="scale: run lazy=1: out: the relative L2 error is nan"):
        scale.check(lambda x, factor: factor * x, x, factor=3)
    with pytest.raises(AssertionError, match=r"run lazy=0: out: the relative L2 error is 0\.5,"):
        scale.check(lambda x, _: 2 * x, x, factor=3)
    with pytest.raises(AssertionError, match=r"out has shape \[9\], and the function gave NoneType"):
        scale.check(lambda *_: None, x, factor=3)


def test_the_check_compares_large_integers_exactly():
    description, source = inline("next", [X, output("n")], "if (i < args.n) args.out[i] = args.x[i] + 1;")
    successor = kernjit.Template({**description, "dtypes": ["i64"]}, source)
    x = np.array([2**60])
    assert successor.check(lambda x: torch.from_numpy(x) + 1, x) == {"run": 0}
    assert successor.check(lambda x: x.numpy() + 1, torch.from_numpy(x)) == {"run": 0}
    with pytest.raises(AssertionError, match="out differs from the function's integers"):
        successor.check(lambda x: x, x)


def test_the_check_says_when_the_function_left_an_inout_tensor_alone():
    double = kernjit.Template(*inline("twice", [{**X, "inout": True}], "if (i < args.n) args.x[i] *= 2;"))
    with pytest.raises(AssertionError, match="the function must update x in place"):
        double.check(lambda x: 2 * x, np.ones(3, "f4"))


def test_a_faulty_inline_description_is_refused(tmp_path):
    description, source = inline("faulty", [X, output("n")], "")
    (tmp_path / "found.h").write_text("")
    assert (
        kernjit.Template({**description, "include_dirs": [tmp_path]}, '#include "found.h"').name == "faulty"
    )
    for message, arguments in {
        'faulty.h:1: the include "found.h" is not in': (description, '#include "found.h"'),
        "the inline description: .*source": (description,),
        "source: it names a file": ({**description, "source": "a.h"}, source),
        "source: it goes only with": ("faulty.json", source),
        "needs the name .has_x., which is taken": (
            {**description, "tensors": [output("n", name="has_x"), {**X, "optional": True}]},
            source,
        ),
    }.items():
        with pytest.raises(kernjit.InvalidArgument, match=message):
            kernjit.Template(*arguments)
    with pytest.raises(TypeError, match="this list is neither"):
        kernjit.Template([description], source)
