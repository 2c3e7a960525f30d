"""The host's time for one call from Python, on problems so small that the GPU keeps up."""

import argparse
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch

import kernjit
import kernjit.torch

CALLS = 200  # in a round: too few to fill the driver's launch queue, which would block the host
ROUNDS = 101


def microseconds(call: Callable[[], Any], wait: Callable[[], None]) -> list[float]:
    """For one call, in each round after the first, which compiles."""
    times = []
    for _ in range(1 + ROUNDS):
        start = time.perf_counter()
        for _ in range(CALLS):
            call()
        times.append((time.perf_counter() - start) / CALLS * 1e6)
        wait()
    return times[1:]


def calls_on(device: str) -> dict[str, Callable[[], Any]]:
    # The CPU would run the kernels inside the call, so it gets an empty batch.
    batch = 0 if device == "cpu" else 1

    def normal(*shape: int) -> Any:
        return torch.randn(shape, device=device, dtype=torch.bfloat16)

    x, weight = normal(batch, 4096), normal(4096)
    out = torch.empty_like(x)
    stock, patched = (torch.nn.RMSNorm(4096, 1e-5, device=device, dtype=x.dtype) for _ in range(2))
    kernjit.torch.patch(patched)
    q, few, many = normal(batch, 32, 1, 128), normal(batch, 8, 16, 128), normal(batch, 8, 1024, 128)
    calls = {
        "kernjit.rms_norm": lambda: kernjit.rms_norm(x, weight),
        "kernjit.rms_norm, out=": lambda: kernjit.rms_norm(x, weight, out=out),
        "kernjit.torch.rms_norm": lambda: kernjit.torch.rms_norm(x, weight),
        "kernjit.attention, 16 keys": lambda: kernjit.attention(q, few, few),
        "kernjit.attention, split-KV at 1024 keys": lambda: kernjit.attention(q, many, many),
        "kernjit.torch.attention, 16 keys": lambda: kernjit.torch.attention(q, few, few),
        "kernjit.torch.attention, split-KV at 1024 keys": lambda: kernjit.torch.attention(q, many, many),
    }
    if batch > 0:  # a patched module leaves an empty input to PyTorch
        calls["nn.RMSNorm, patched"] = lambda: patched(x)
        calls["nn.RMSNorm"] = lambda: stock(x)
        calls["F.rms_norm"] = lambda: torch.nn.functional.rms_norm(x, (4096,), weight, 1e-5)
    return calls


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda", help="cpu launches nothing")
    device = parser.parse_args().device
    if device == "cuda" and not torch.cuda.is_available():
        parser.error("there is no GPU; --device cpu times all but the launches")
    wait = torch.cuda.synchronize if device == "cuda" else lambda: None
    print(f"{torch.cuda.get_device_name() if device == 'cuda' else 'CPU'}, PyTorch {torch.__version__}")
    print(f"{'µs a call':48}{'median':>8}{'least':>8}")
    with torch.no_grad():
        for name, call in calls_on(device).items():
            times = microseconds(call, wait)
            print(f"{name:48}{statistics.median(times):8.2f}{min(times):8.2f}")


if __name__ == "__main__":
    main()
