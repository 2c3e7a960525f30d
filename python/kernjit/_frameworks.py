"""What DLPack leaves to each framework: making a tensor, and naming the current stream."""

import sys
from typing import Any

from kernjit._errors import InvalidArgument

_LEGACY_STREAM = 1  # the array interface's name for the default stream


def torch_of(tensor: object) -> Any:
    torch = sys.modules.get("torch")
    return torch if torch is not None and isinstance(tensor, torch.Tensor) else None


def _library_of(like: Any) -> Any:
    if torch := torch_of(like):
        return torch
    if (cupy := sys.modules.get("cupy")) and isinstance(like, cupy.ndarray):
        return cupy
    if not hasattr(like, "__array_namespace__"):
        raise InvalidArgument(f"cannot make an output like a {type(like).__name__}; pass one in")
    return like.__array_namespace__()


def empty(like: Any, shape: tuple[int, ...], dtype: str) -> Any:
    """A dense tensor of `like`'s framework and device."""
    if torch := torch_of(like):
        return like.new_empty(shape, dtype=getattr(torch, dtype))
    library = _library_of(like)
    # A library may have arrays of a dtype that it has no name for, as NumPy has of bfloat16.
    own_dtype = getattr(library, dtype, like.dtype)
    if getattr(library, "__name__", None) == "cupy":
        with like.device:
            return library.empty(shape, dtype=own_dtype)
    return library.empty(shape, dtype=own_dtype, device=like.device)


def empty_channels_last(like: Any, shape: tuple[int, ...], dtype: str) -> Any:
    """Of shape [batch, channels, ...], and NHWC in memory."""
    dense = empty(like, (shape[0], *shape[2:], shape[1]), dtype)
    return _library_of(like).moveaxis(dense, -1, 1)


def empty_heads_inside(like: Any, shape: tuple[int, ...], dtype: str) -> Any:
    """Of shape [batch, heads, tokens, head_dim], and [batch, tokens, heads, head_dim] in memory."""
    dense = empty(like, (shape[0], shape[2], shape[1], shape[3]), dtype)
    return _library_of(like).moveaxis(dense, 2, 1)


def current_stream(tensor: Any) -> int | None:
    """The stream that a GPU tensor's framework queues its work on, or None if it does not say."""
    if torch := torch_of(tensor):
        return int(torch.cuda.current_stream(tensor.device).cuda_stream)
    stream: int | None = getattr(tensor, "__cuda_array_interface__", {}).get("stream")
    return 0 if stream == _LEGACY_STREAM else stream
