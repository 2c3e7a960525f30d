"""Runs clang-tidy over each of the project's compiled files, on every core."""

import argparse
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clang_tidy")
    parser.add_argument("build", type=Path, help="a configured directory with compile_commands.json")
    options = parser.parse_args()

    compiled = {
        Path(entry["file"]) for entry in json.loads((options.build / "compile_commands.json").read_text())
    }
    own = [path for path in compiled if path.is_relative_to(ROOT) and not path.is_relative_to(ROOT / "build")]

    def check(path: Path) -> bool:
        result = subprocess.run(
            [options.clang_tidy, "--quiet", "-p", options.build, path], capture_output=True, text=True
        )
        if result.returncode != 0:
            print(result.stdout or result.stderr, flush=True)
        return result.returncode == 0

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        passed = list(pool.map(check, sorted(own, key=lambda path: -path.stat().st_size)))
    print(f"clang-tidy: {sum(passed)} of {len(passed)} files are clean")
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
