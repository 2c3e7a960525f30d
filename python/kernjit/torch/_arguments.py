"""What the custom ops do with their arguments before a kernel sees them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

import kernjit
from kernjit._torch_state import why_no_memory
from kernjit._tracing import traced_arch

Gradients = tuple[Tensor | None, ...]
CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def layout_of(*tensors: Tensor) -> torch.memory_format:
    """Channels last if any of them is clearly so, as PyTorch has it."""
    for tensor in tensors:
        last = CHANNELS_LAST.get(tensor.dim())
        if last and tensor.is_contiguous(memory_format=last) and not tensor.is_contiguous():
            return last
    return torch.contiguous_format


def _usable(tensor: Tensor, fits: bool, layout: torch.memory_format = torch.contiguous_format) -> Tensor:
    """Copies only what kernels cannot read in place. What is mapped from a file may start at any byte."""
    if traced_arch():  # its tensors have no memory
        return tensor if fits else tensor.clone(memory_format=layout)
    if fits and tensor.data_ptr() % tensor.element_size() == 0:
        return tensor
    if why := why_no_memory(tensor):  # PyTorch's copy would read it all the same
        raise kernjit.InvalidArgument(f"a tensor of shape {list(tensor.shape)}: {why}")
    return tensor.clone(memory_format=layout)


def as_rows(x: Tensor) -> Tensor:
    return _usable(x, 0 < x.dim() <= 4 and x.stride(-1) == 1)


def aligned(tensor: Tensor | None) -> Any:
    return None if tensor is None else _usable(tensor, True)


def dense(tensor: Tensor | None, layout: torch.memory_format = torch.contiguous_format) -> Any:
    return None if tensor is None else _usable(tensor, tensor.is_contiguous(memory_format=layout), layout)


def on_16_bytes(tensor: Tensor) -> Tensor:
    """Dense too."""
    start = tensor.storage_offset() * tensor.element_size() if traced_arch() else tensor.data_ptr()
    return _usable(tensor, tensor.is_contiguous() and start % 16 == 0)


def checked_dtype(op: str, out_dtype: torch.dtype | None) -> torch.dtype | None:
    if out_dtype is not None and not isinstance(out_dtype, torch.dtype):
        raise TypeError(f"{op}: out_dtype: this {type(out_dtype).__name__} is not a torch.dtype")
    return out_dtype


def checking_devices(fake: Callable[..., Any]) -> Callable[..., Any]:
    """One meta tensor makes PyTorch run the op's fake, which would leave real outputs unwritten."""

    def checked(*args: Any, **kwargs: Any) -> Any:
        devices = {one.device.type for one in (*args, *kwargs.values()) if isinstance(one, Tensor)}
        if "meta" in devices and len(devices) > 1:
            raise kernjit.InvalidArgument(
                f"one tensor is on the meta device and another is on {min(devices - {'meta'})}"
            )
        return fake(*args, **kwargs)

    return checked


def in_forward_mode() -> bool:
    return forward_ad._current_level >= 0
