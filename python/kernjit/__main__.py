"""The `kernjit` command, which is the program in the wheel with the wheels' NVRTC in reach."""

import os
import sys
from pathlib import Path

from kernjit._wheels import nvrtc_directories


def main() -> None:
    program = Path(__file__).parent / "bin/kernjit"
    directories = filter(None, [os.environ.get("LD_LIBRARY_PATH"), *nvrtc_directories()])
    os.execve(program, ["kernjit", *sys.argv[1:]], {**os.environ, "LD_LIBRARY_PATH": ":".join(directories)})


if __name__ == "__main__":
    main()
