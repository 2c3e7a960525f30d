"""What PyTorch tracks about a tensor and DLPack does not carry. Each part is honoured or refused.

The native module skips this for a tensor that it can tell has none of it.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils._python_dispatch import _disable_current_modes

from kernjit._errors import Error, InvalidArgument
from kernjit._tracing import address_in_trace, traced_arch


def _address_of(storage: Any) -> int:
    """0 for the stand-in storage of a fake tensor or a wrapper."""
    try:
        return 0 if storage.device.type == "meta" else int(storage.data_ptr())
    except RuntimeError:
        return 0


def why_no_memory(tensor: Tensor) -> str | None:
    """None if the tensor's elements lie where its strides say."""
    if tensor.is_nested:
        return "it is a nested tensor; pass its values"
    if tensor.layout != torch.strided:
        return f"its layout is {tensor.layout}; make it dense"
    if tensor.is_quantized:
        return f"its dtype is {tensor.dtype}; dequantize it"
    if tensor.is_meta:
        return "it is on the meta device, and has no memory"
    if torch._C._functorch.is_functorch_wrapped_tensor(tensor) or torch._is_functional_tensor(tensor):
        return "it is a wrapper of torch.func, and has no memory of its own; use kernjit.torch"
    if tensor.numel() == 0:
        return None
    storage = tensor.untyped_storage()
    last = sum((extent - 1) * stride for extent, stride in zip(tensor.shape, tensor.stride(), strict=True))
    needed = (tensor.storage_offset() + last + 1) * tensor.element_size()
    if storage.nbytes() < needed:
        return (
            f"its storage has {storage.nbytes()} bytes, and the view needs {needed}; it was freed or resized"
        )
    if _address_of(storage) == 0:
        return f"this {type(tensor).__name__} has no memory of its own; pass the tensor that holds its values"
    return None


def _root_of(tensor: Tensor) -> Tensor:
    return tensor if tensor._base is None else tensor._base


def _why_not_writable(tensor: Tensor) -> str | None:
    if tensor.is_neg():
        return "it is a negated view, which cannot be written"
    if tensor.is_inference() and not torch.is_inference_mode_enabled():
        return "it is an inference tensor, which can be written only in inference mode"
    if torch.is_grad_enabled() and _root_of(tensor).requires_grad and _root_of(tensor).is_leaf:
        return "it is a leaf that requires grad, or a view of one; write it under torch.no_grad()"
    return None


def _stand_in(tensor: Tensor) -> Tensor:
    """The same view of an address that leads nowhere. It is only for a trace, which reads no memory."""
    with _disable_current_modes():
        own = tensor.untyped_storage()
        address, cpu = address_in_trace(own._cdata), torch.device("cpu")
        storage = torch._C._construct_storage_from_data_pointer(address, cpu, own.nbytes())
        view = torch.empty(0, dtype=tensor.dtype, device=cpu)
        return view.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())


def admitted(label: str, tensor: Tensor, written: bool) -> Tensor:
    """The tensor whose memory a kernel may use in this one's place."""
    if traced_arch():
        return _stand_in(tensor)
    why = why_no_memory(tensor)
    if why is None and forward_ad.unpack_dual(tensor).tangent is not None:
        why = "it has a forward-mode tangent, and there is no such derivative"
    if why is None and written:
        why = _why_not_writable(tensor)
    if why is not None:
        raise InvalidArgument(f"{label}: {why}")
    return tensor.resolve_neg() if tensor.is_neg() else tensor


class _Overwritten(torch.autograd.Function):
    """Cuts a tensor off from the history of the values that it no longer holds."""

    @staticmethod
    def forward(ctx: Any, tensor: Tensor, op: str) -> Tensor:
        ctx.op = op
        ctx.mark_dirty(tensor)
        return tensor

    @staticmethod
    def backward(ctx: Any, _grad: Tensor) -> None:
        raise Error(
            f"kernjit.{ctx.op} overwrote a tensor that requires grad, and has no gradient; use kernjit.torch"
        )


def note_written(op: str, tensor: Tensor) -> None:
    """After a kernel has been launched to write the tensor."""
    if not tensor.is_inference():
        torch.autograd.graph.increment_version(tensor)
    if torch.is_grad_enabled() and _root_of(tensor).requires_grad:
        _Overwritten.apply(_root_of(tensor), op)
