"""Where kernjit's kernels beat PyTorch's, so that `patch` makes no model slower.

Norms win everywhere. `host` is for checking results and not for speed, so there everything runs.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from kernjit._tracing import traced_arch


class Convolution(NamedTuple):
    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    groups: int
    group_channels: int  # of the input
    out_channels: int
    has_bias: bool
    dtype: torch.dtype
    channels_last: bool
    pixels: int  # of the output, over the whole batch

    @property
    def kind(self) -> str:
        if self.groups > 1:
            return "depthwise" if self.group_channels == 1 else "grouped"
        if len(self.kernel) == 3:
            return "3D"
        return "stem" if self.group_channels <= 4 else "x".join(map(str, self.kernel))


def _wins_on_hopper(conv: Convolution) -> bool:
    """The kinds whose 16-bit kernels are well ahead of cuDNN's."""
    if conv.kind == "depthwise":
        is_plain = conv.out_channels == conv.groups and conv.stride == (1, 1)
        return is_plain and conv.kernel in ((3, 3), (7, 7))
    if conv.kind == "stem":
        return conv.group_channels >= 3 and min(conv.kernel) >= 3
    return conv.kernel == (3, 3, 3) and conv.kind == "3D" and conv.group_channels >= 16


def convolution_wins(conv: Convolution, arch: str) -> bool:
    """With plain weights, which each call repacks."""
    if arch.startswith("host"):
        return True
    if arch == "sm_90" and conv.dtype != torch.float32 and _wins_on_hopper(conv):
        return True
    if not _has_tensor_cores(arch) or conv.kind != "3x3":
        return False
    # The kernels are about level with cuDNN's. PyTorch adds a pass for the bias, and transposes NCHW.
    return conv.has_bias or not conv.channels_last


def attention_wins(dtype: torch.dtype, arch: str) -> bool:
    """No other GPU is measured, and f32 gets no tensor cores."""
    return arch.startswith("host") or (arch == "sm_90" and dtype != torch.float32)


def _has_tensor_cores(arch: str) -> bool:
    return arch.startswith("sm_") and int(arch[3:]) >= 80


def convolution_wins_at_some_size(conv: Convolution, arch: str) -> bool:
    return any(convolution_wins(conv._replace(pixels=4**power), arch) for power in range(16))


@torch.compiler.assume_constant_result
def _arch_of_device(is_cuda: bool, index: int | None) -> str:
    if traced := traced_arch():
        return traced
    if not is_cuda:
        return "host"
    gpu = torch.cuda.get_device_properties(index)
    return gpu.gcnArchName.partition(":")[0] if torch.version.hip else f"sm_{gpu.major}{gpu.minor}"


def arch_of(tensor: Tensor) -> str:
    """Or the target of the trace that is running."""
    return _arch_of_device(tensor.is_cuda, tensor.device.index)
