"""Where other wheels keep what kernjit uses."""

import sys
from pathlib import Path


def nvrtc_directories() -> list[str]:
    """Those of NVIDIA's wheels, which PyTorch's depend on."""
    pattern = "nvidia/*/lib/libnvrtc.so.1[23]"
    return [str(library.parent) for root in sys.path if root for library in sorted(Path(root).glob(pattern))]
