"""What programs that were built against a release rely on. Each may only be added to."""

import re
import subprocess

from manual import ROOT

PINNED = ROOT / "tests/fixtures/format-1/abi.txt"


def current_abi(machine):
    """A line for each exported function, each member of a struct, and each constant."""
    header = re.sub(r"/\*.*?\*/", "", (ROOT / "include/kernjit/kernjit.h").read_text(), flags=re.S)
    exported = subprocess.check_output(
        ["nm", "-D", "--defined-only", machine.build / "lib/libkernjit.so"], text=True
    )
    lines = re.findall(r" T (\S+)", exported)
    lines += [" ".join(function.split()) for function in re.findall(r"^KJ_API (.*?);", header, re.S | re.M)]

    statements = [
        f'printf("{name} = %lld\\n", (long long){name});' for name in re.findall(r"\b(KJ_\w+) =\s", header)
    ]
    for struct, body in re.findall(r"typedef struct (\w+) \{(.*?)\}", header, re.S):
        for declaration, member in re.findall(r"\s*([^;]*?(\w+)(?:\[\w+\])?);", body):
            place = f"offsetof({struct}, {member}), sizeof((({struct}*)0)->{member})"
            statements.append(
                f'printf("{struct}: {" ".join(declaration.split())} at %zu, of %zu\\n", {place});'
            )
        if "struct_size" not in body:
            statements.append(f'printf("{struct}: %zu in all\\n", sizeof({struct}));')
    machine.write(
        "abi.c",
        f"#include <kernjit/kernjit.h>\n#include <stdio.h>\nint main(void) {{ {''.join(statements)} }}",
    )
    machine.text(f"-I{ROOT}/include", "abi.c", "-o", "abi", program="cc")
    return lines + machine.text(program="./abi").splitlines()


def test_symbols_layouts_and_constants_are_as_released(machine):
    pinned = PINNED.read_text().splitlines()
    assert len(pinned) > 300
    assert set(pinned) - set(current_abi(machine)) == set()
