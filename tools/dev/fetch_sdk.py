"""Installs one of the compilers that ./dev needs into a directory, from conda-forge. No GPU is needed."""

import argparse
import asyncio
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import rattler

PACKAGES = {
    "cuda": ["cuda-nvrtc=13.0", "cuda-nvrtc-dev=13.0", "cuda-cudart-dev=13.0"],
    "rocm": ["hip-runtime-amd=6.3.3"],
    # For the archs that this hipRTC predates, and to disassemble them all.
    "llvm": ["clang-22", "llvm-tools-22", "lld=22"],
}
# conda-forge's HIP has no headers. Triton's wheel carries those of ROCm 7.1.
HIP_HEADERS_WHEEL = "triton==3.6.0"
HIP_HEADERS_FOLDER = "triton/backends/amd/include/"


async def install(specs: list[str], prefix: Path) -> None:
    records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, target_prefix=prefix, show_progress=False)


def add_hip_headers(prefix: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--dest", scratch]
        subprocess.run([*pip, HIP_HEADERS_WHEEL], check=True)
        with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as wheel:
            for member in wheel.infolist():
                if member.filename.startswith(HIP_HEADERS_FOLDER + "hip/"):
                    member.filename = member.filename.removeprefix(HIP_HEADERS_FOLDER)
                    wheel.extract(member, prefix / "include")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sdk", choices=PACKAGES)
    parser.add_argument("prefix", type=Path)
    options = parser.parse_args()
    asyncio.run(install(PACKAGES[options.sdk], options.prefix.resolve()))
    if options.sdk == "rocm":
        add_hip_headers(options.prefix)


if __name__ == "__main__":
    main()
