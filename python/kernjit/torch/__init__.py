"""kernjit for PyTorch: custom ops that compile and differentiate, and swapping them into a model."""

from kernjit.torch._attention import attention, merge_attention
from kernjit.torch._compile.report import CompileReport, compile_reports
from kernjit.torch._decoding import experts, rope, sample
from kernjit.torch._images import conv2d, conv3d, group_norm
from kernjit.torch._linear import linear, quantize
from kernjit.torch._patch import PatchReport, patch, unpatch
from kernjit.torch._rows import add_rms_norm, add_rms_norm_, layer_norm, log_softmax, rms_norm, softmax
from kernjit.torch._template import template
from kernjit.torch._trace.tracer import trace
from kernjit.torch._trace.workload import Workload
from kernjit.torch._transformers import register_attention

__all__ = [
    "CompileReport",
    "PatchReport",
    "Workload",
    "add_rms_norm",
    "add_rms_norm_",
    "attention",
    "compile_reports",
    "conv2d",
    "conv3d",
    "experts",
    "group_norm",
    "layer_norm",
    "linear",
    "log_softmax",
    "merge_attention",
    "patch",
    "quantize",
    "register_attention",
    "rms_norm",
    "rope",
    "sample",
    "softmax",
    "template",
    "trace",
    "unpatch",
]
