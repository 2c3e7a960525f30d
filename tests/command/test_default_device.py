"""A driver library that is found but does not load, as in an image built for machines with a GPU."""

import pytest

LIBRARIES = {"cuda": "libcuda.so.1", "hip": "libamdhip64.so.7"}


def broken_drivers(machine, node):
    for name in LIBRARIES.values():
        machine.write(name, "not a library")
    return {**machine.fault("none"), "GPU_NODE": node, "LD_LIBRARY_PATH": machine.directory}


def test_without_a_gpu_the_host_is_the_default(machine):
    report = machine.json("info", env=broken_drivers(machine, "none"))
    assert report["default_device"] == "host:0"
    for backend, name in LIBRARIES.items():
        assert f"cannot load {machine.directory / name}" in report["backends"][backend]["device_error"]


@pytest.mark.parametrize(
    ("node", "backends"), [("/dev/nvidiactl", {"cuda"}), ("/dev/kfd", {"hip"}), ("/dev/dxg", {"cuda", "hip"})]
)
def test_with_a_gpu_it_is_an_error(machine, node, backends):
    report = machine.json("info", env=broken_drivers(machine, node))
    assert report["default_device"] is None
    for backend in LIBRARIES:
        unusable = "installed, but cannot be used: cannot load" in report["backends"][backend]["device_error"]
        assert unusable == (backend in backends)
