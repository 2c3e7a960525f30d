"""Other frameworks' work is ordered round a kernel, whichever stream it is on."""

import pytest
import torch

import kernjit

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")

# NumPy's memory, said to be on a ROCm device, for the HIP runtime's test double.
FOREIGN = """
    import ctypes
    hip = ctypes.CDLL("libamdhip64.so.6")
    hip.hip_double_take_stream_log.restype = ctypes.c_char_p
    pointer_in = ctypes.pythonapi.PyCapsule_GetPointer
    pointer_in.restype, pointer_in.argtypes = ctypes.c_void_p, [ctypes.py_object, ctypes.c_char_p]

    class Foreign:
        def __init__(self, stream):
            self.__cuda_array_interface__ = {"stream": stream}

        def __dlpack__(self, **_):
            capsule = self.memory.__dlpack__()
            ctypes.c_int32.from_address(pointer_in(capsule, b"dltensor") + 8).value = 10  # kDLROCM
            return capsule

    def on(stream):
        array = Foreign(stream)
        array.memory = np.ones((2, 64), "f4")
        return array
"""


def test_the_kernel_runs_on_the_frameworks_stream_or_the_host_waits(machine):
    double = machine.build / "tests/hip-double"
    code = """
    for x, out in [(64, 64), (1, 1), (None, None), (64, 128), (64, None)]:
        kernjit.rms_norm(on(x), out=on(out))
        print(hip.hip_double_take_stream_log().decode())
    """
    env = {"LD_LIBRARY_PATH": double, "KERNJIT_HIPRTC": double / "libamdhip64.so.6"}
    assert machine.python(FOREIGN + code, env=env).splitlines() == [
        "launch 64;",
        "launch 0;",
        "launch 0;wait 0;",
        "wait 128;launch 64;wait 64;",
        "wait 0;launch 64;wait 64;",
    ]


def stall_the_default_stream():
    """A kernel that is queued there then runs well after the call has returned."""
    torch.cuda._sleep(200_000_000)


@needs_gpu
def test_cupy_on_a_non_blocking_stream():
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True):
        for value in (1, -1, 1):
            x = cupy.full((8, 4, 4096), value, "f4")
            stall_the_default_stream()
            assert float(kernjit.rms_norm(x, eps=0).mean()) == pytest.approx(value)
            # This one has a workspace.
            assert float(kernjit.group_norm(x, 2, None, cupy.full(4, value, "f4")).mean()) == value


@needs_gpu
def test_a_cupy_output_of_a_pytorch_input():
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True), torch.cuda.stream(torch.cuda.Stream()):
        out = cupy.zeros((8, 4096), "f4")
        for value in (1.0, -1.0, 1.0):
            x = torch.full(out.shape, value, device="cuda")
            torch.cuda._sleep(200_000_000)
            kernjit.rms_norm(x, eps=0, out=out)
            assert float(out.mean()) == pytest.approx(value)


@needs_gpu
def test_jax_which_names_no_stream(monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jnp = pytest.importorskip("jax.numpy")
    if jnp.zeros(1).device.platform != "gpu":
        pytest.skip("this JAX has no GPU")
    for value in (1, -1, 1):
        x = jnp.full((8, 4096), value, "float32")
        stall_the_default_stream()
        assert float(kernjit.rms_norm(x, eps=0).mean()) == pytest.approx(value)
