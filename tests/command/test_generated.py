"""The checked-in files that `./dev generate` writes from the ops' schemas are current."""

import sys


def test_ops_hpp_follows_the_schemas(machine):
    generated = machine.text(program=machine.build / "bin/kernjit-generate-cpp")
    checked_in = (machine.root / "include/kernjit/ops.hpp").read_text()
    # clang-format has moved the white space.
    assert "".join(checked_in.split()).split(";") == "".join(generated.split()).split(";"), (
        "run ./dev generate"
    )


def test_the_python_stub_follows_the_schemas(machine):
    stub = machine.root / "python/kernjit/_native.pyi"
    generated = machine.text(
        machine.root / "tools/dev/generate_stub.py",
        stub,
        program=sys.executable,
        env={"PYTHONPATH": machine.build / "python"},
    )
    assert stub.read_text().strip() == generated.strip(), "run ./dev generate"
