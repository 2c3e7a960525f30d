"""What DLPack leaves to each framework: making a tensor, and naming the current stream."""

import sys
from typing import Any

from kernjit._errors import InvalidArgument


def _torch_of(tensor: object) -> Any:
    torch = sys.modules.get("torch")
    return torch if torch is not None and isinstance(tensor, torch.Tensor) else None


def empty(like: Any, shape: tuple[int, ...], dtype: str | None = None) -> Any:
    """A dense tensor of `like`'s framework and device, and of its dtype unless one is named."""
    if torch := _torch_of(like):
        return like.new_empty(shape, dtype=getattr(torch, dtype) if dtype else None)
    if not hasattr(like, "__array_namespace__"):
        raise InvalidArgument(f"cannot make an output like a {type(like).__name__}; pass one in")
    array_api = like.__array_namespace__()
    return array_api.empty(
        shape, dtype=getattr(array_api, dtype) if dtype else like.dtype, device=like.device
    )


def empty_channels_last(like: Any, shape: tuple[int, ...]) -> Any:
    """Of shape [batch, channels, ...], and NHWC in memory."""
    dense = empty(like, (shape[0], *shape[2:], shape[1]))
    return (_torch_of(like) or like.__array_namespace__()).moveaxis(dense, -1, 1)


def empty_heads_inside(like: Any, shape: tuple[int, ...]) -> Any:
    """Of shape [batch, heads, tokens, width], and [batch, tokens, heads, width] in memory."""
    dense = empty(like, (shape[0], shape[2], shape[1], shape[3]))
    return (_torch_of(like) or like.__array_namespace__()).moveaxis(dense, 2, 1)


def current_stream(tensor: Any) -> int:
    """For a GPU tensor. DLPack has other frameworks order their work before the default stream."""
    torch = _torch_of(tensor)
    return int(torch.cuda.current_stream(tensor.device).cuda_stream) if torch else 0
