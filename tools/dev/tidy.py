"""Runs clang-tidy over each of the project's translation units, on every core."""

import argparse
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clang_tidy")
    parser.add_argument("build", type=Path, help="a configured directory with compile_commands.json")
    options = parser.parse_args()

    commands = json.loads((options.build / "compile_commands.json").read_text())
    own = {Path(entry["file"]) for entry in commands if "nanobind-static" not in entry["file"]}

    def check(path: Path) -> bool:
        result = subprocess.run(
            [options.clang_tidy, "--quiet", "-p", options.build, path], capture_output=True, text=True
        )
        if result.returncode != 0:
            print(result.stdout or result.stderr, flush=True)
        return result.returncode == 0

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        passed = list(pool.map(check, sorted(own, key=lambda path: -path.stat().st_size)))
    print(f"clang-tidy: {sum(passed)} of {len(passed)} units are clean")
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
