"""GPU kernels specialized, compiled and cached at run time.

Ops take any DLPack tensors: PyTorch's run on its current stream, and CPU arrays on the host back end.
They record nothing for autograd.
"""

from kernjit._errors import Error, InvalidArgument, NotReady
from kernjit._native import (
    Expression,
    PreparedWeights,
    Template,
    __version__,
    attention,
    configure,
    conv2d,
    counters,
    freeze,
    group_norm,
    layer_norm,
    layer_norm_backward,
    linear,
    log_softmax,
    merge_attention,
    preload,
    prepare_conv2d,
    prepare_linear,
    quantize,
    rms_norm,
    rms_norm_backward,
    softmax,
    wait,
)

__all__ = [
    "Error",
    "Expression",
    "InvalidArgument",
    "NotReady",
    "PreparedWeights",
    "Template",
    "__version__",
    "attention",
    "configure",
    "conv2d",
    "counters",
    "freeze",
    "group_norm",
    "layer_norm",
    "layer_norm_backward",
    "linear",
    "log_softmax",
    "merge_attention",
    "preload",
    "prepare_conv2d",
    "prepare_linear",
    "quantize",
    "rms_norm",
    "rms_norm_backward",
    "softmax",
    "wait",
]
