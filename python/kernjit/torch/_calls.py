"""Which calls of a swapped module may run an op in place of PyTorch's code."""

import sys
from typing import Any

import torch
from torch import Tensor, nn
from torch._C import (
    _are_functorch_transforms_active,
    _is_any_autocast_enabled,
    _is_tracing,
    _len_torch_dispatch_stack,
    _len_torch_function_stack,
)
from torch._subclasses import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.autograd import forward_ad, profiler
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils._device import DeviceContext

from kernjit._tracing import traced_arch
from kernjit.torch._arguments import in_forward_mode

DTYPES = (torch.float32, torch.float16, torch.bfloat16)
_PLAIN_TYPES = (Tensor, nn.Parameter, FakeTensor, FunctionalTensor)
# The function modes of these modules record calls or pick a default device, and change no result.
_NEUTRAL_MODES = (
    "torch.utils._device",
    "torch.fx.experimental.proxy_tensor",
    "torch._export.",
    "torch.export.",
)


def is_ordinary(tensor: Any) -> bool:
    """Not of a subclass that overrides PyTorch's functions, as quantized and sharded weights are."""
    kind = type(tensor)
    return kind in _PLAIN_TYPES or (
        issubclass(kind, nn.Parameter)
        and kind.__torch_function__ is nn.Parameter.__torch_function__
        and kind.__torch_dispatch__ is nn.Parameter.__torch_dispatch__
    )


def _functions_are_overridden() -> bool:
    modes = (torch._C._get_function_stack_at(i) for i in range(torch._C._len_torch_function_stack()))
    return any(not type(mode).__module__.startswith(_NEUTRAL_MODES) for mode in modes)


@torch.compiler.assume_constant_result
def _exports_to_onnx() -> bool:
    return "torch.onnx" in sys.modules and torch.onnx.is_in_onnx_export()


@torch.compiler.assume_constant_result
def is_traced() -> bool:
    """By kernjit.torch.trace, to which devices mean nothing."""
    return bool(traced_arch())


def exceeds(size: Any, limit: Any) -> bool:
    """An exported program keeps its dynamic sizes unbounded, and the op refuses one that is too large."""
    return statically_known_true(size > limit) if torch.compiler.is_exporting() else size > limit


def is_plain_call(x: Any, *others: Any) -> bool:
    """One whose result's dtype and device are simply its input's, and that needs no rule but backward."""
    if in_forward_mode() or torch._C._are_functorch_transforms_active() or _functions_are_overridden():
        return False
    if type(x) not in _PLAIN_TYPES or x.is_nested or x.dtype not in DTYPES or not (x.is_cuda or x.is_cpu):
        return False
    if x.dim() == 0 or exceeds(1, x.numel()) or torch.is_autocast_enabled(x.device.type):
        return False
    return not _exports_to_onnx() and all(
        is_ordinary(tensor)
        and tensor.layout == torch.strided
        and tensor.dtype == x.dtype
        and (tensor.device == x.device or is_traced())
        for tensor in (x, *others)
        if isinstance(tensor, Tensor)
    )


def needs_gradient(*tensors: Any) -> bool:
    return torch.is_grad_enabled() and any(one is not None and one.requires_grad for one in tensors)


def is_bare_eager() -> bool:
    """Whether nothing records or alters calls, autograd aside. Every swapped call asks this."""
    return not (
        torch.compiler.is_compiling()
        or _len_torch_dispatch_stack()
        or (_len_torch_function_stack() and not _only_picks_a_device())
        or _is_any_autocast_enabled()
        or _are_functorch_transforms_active()
        or _is_tracing()
        or profiler._is_profiler_enabled
        or forward_ad._current_level >= 0
    )


def _only_picks_a_device() -> bool:
    return _len_torch_function_stack() == 1 and type(torch._C._get_function_stack_at(0)) is DeviceContext
