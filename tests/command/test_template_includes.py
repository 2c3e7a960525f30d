"""The headers that a user's source includes."""

import pytest

DESCRIPTION = {
    "format": 1,
    "name": "fill",
    "source": "fill.h",
    "include_dirs": ["../common"],
    "dtypes": ["f32"],
    "tensors": [{"name": "out", "shape": [1], "output": True}],
    "variants": [{"name": "fill", "threads": 64, "blocks": 1}],
    "reference": "fill",
}
KERNEL = "template <class Config> KJ_DEVICE void fill(const Args<Config>& args) { *args.out = kValue; }\n"
PROBLEM = ("fill", "--template", "kernel/fill.json", "--shape", "1")


def write_files(machine, includes, headers, root="."):
    files = {"kernel/fill.json": DESCRIPTION, "kernel/fill.h": f"{includes}\n{KERNEL}", **headers}
    for folder in ("kernel/parts", "common"):
        (machine.directory / root / folder).mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        machine.write(f"{root}/{name}", content)


def test_headers_mean_what_they_would_to_a_compiler(machine):
    includes = """
/* Not these:
#include "missing.h" */
// #include "missing.h"
#if 0
#include "once.h"
#endif
  #  include "parts/a.h" /* beside its includer,
                            or in a named folder */
#include <once.h>
#include "../common/guarded.h"
constexpr const char* kNoComment = "/*";
constexpr int kValue = kA + kOnce + kGuarded
#define TERM 1'000
#include "term.h"
#undef TERM
#define TERM 2'000
#include "term.h"
;"""
    headers = {
        "kernel/parts/a.h": '\ufeff#include "b.h"\r\n#include "guarded.h"\r\nconstexpr int kA = kB;',
        "kernel/parts/b.h": '#include "once.h"\nconstexpr int kB = 1;\n',
        "common/once.h": "#pragma once // read twice, it would not compile\nconstexpr int kOnce = 20;\n",
        "common/guarded.h": "#ifndef GUARD\n#define GUARD\nconstexpr int kGuarded = 300;\n#endif\n",
        "kernel/term.h": "+ TERM",
    }
    write_files(machine, includes, headers)
    assert machine.python('print(kernjit.Template("kernel/fill.json")(np.zeros(1, "f4"))[0])') == "3321.0"


def test_the_key_follows_the_contents_and_not_the_paths(machine):
    def key(root, value, folder="common"):
        write_files(
            machine, '#include "value.h"', {f"{folder}/value.h": f"constexpr int kValue = {value};"}, root
        )
        problem = ("fill", "--template", machine.directory / root / "kernel/fill.json", *PROBLEM[3:])
        return machine.json("explain", *problem, "--target", "sm_90")["kernels"][0]["key"]

    assert key("one", 1) == key("other place", 1, "kernel") != key("one", 2)


@pytest.mark.parametrize(
    ("include", "message"),
    [
        ('"gone.h"', 'fill.h:1: the include "gone.h" is not in'),
        ('"a.h"', 'b.h:2: the include "a.h" is circular: a.h -> b.h -> a.h'),
        ('"fill.h"', "is circular: fill.h -> fill.h"),
        ('"../outside.h"', 'the include "../outside.h" is outside'),
        ("<../outside.h>", 'the include "../outside.h" is outside'),
        ('"link.h"', 'the include "link.h" is outside'),
        ("<kernjit/maths.h>", 'did you mean "kernjit/math.h"'),
        ("HEADER", '#include takes "name" or <name>'),
        ('"twice0.h"', "is past the limit"),
    ],
)
def test_a_bad_include_is_refused_by_name(machine, include, message):
    headers = {"kernel/a.h": '#include "b.h"', "common/b.h": '\n#include "a.h"', "outside.h": ""}
    headers |= {f"kernel/twice{i}.h": f'#include "twice{i + 1}.h"\n' * 2 for i in range(40)}
    write_files(machine, f"#include {include}", {**headers, "kernel/twice40.h": "// filler\n" * 1000})
    (machine.directory / "kernel/link.h").symlink_to("../outside.h")
    assert message in machine.error("check", "kernel/fill.json")


def test_guarded_headers_that_all_include_one_another_stay_small(machine):
    headers = {
        f"common/h{i}.h": "#pragma once\n" + "".join(f'#include "h{j}.h"\n' for j in range(i))
        for i in range(40)
    }
    write_files(machine, '#include "h39.h"\nconstexpr int kValue = 1;', headers)
    assert machine.json("run", *PROBLEM, "--device", "host")["passed"]


def test_errors_give_the_lines_of_headers_and_of_what_follows_them(machine):
    includes = '#if 0\n#include "a.h"\n#endif\nint b = missing;\n#include "a.h"'
    write_files(machine, includes, {"common/a.h": "\n\nint a = missing_too;\n"})
    error = machine.error("run", *PROBLEM, "--device", "host", status=1)
    assert "fill.h:4:" in error
    assert "a.h:3:" in error


def test_a_source_that_includes_nothing_meets_none_of_the_headers_names(machine):
    words = "sin erf load store atomic_add printf fence cluster mma Dim3 Tensor user"
    source = "#define blocks 1\n#define kBlocks 1\nusing namespace kj;\n"
    source += "".join(f"constexpr int {name} = 1;\n" for name in words.split())
    write_files(machine, f"{source}constexpr int kValue = {words.replace(' ', ' + ')};", {})
    assert machine.json("run", *PROBLEM, "--device", "host")["passed"]
