"""GPU kernels specialized, compiled and cached at run time.

Ops take any DLPack tensors: PyTorch's run on its current stream, and CPU arrays on the host back end.
They record nothing for autograd.
"""

from kernjit._errors import Error, InvalidArgument, NotReady
from kernjit._native import (
    __version__,
    configure,
    counters,
    freeze,
    group_norm,
    layer_norm,
    layer_norm_backward,
    log_softmax,
    preload,
    rms_norm,
    rms_norm_backward,
    softmax,
    wait,
)

__all__ = [
    "Error",
    "InvalidArgument",
    "NotReady",
    "__version__",
    "configure",
    "counters",
    "freeze",
    "group_norm",
    "layer_norm",
    "layer_norm_backward",
    "log_softmax",
    "preload",
    "rms_norm",
    "rms_norm_backward",
    "softmax",
    "wait",
]
