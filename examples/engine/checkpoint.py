"""Reads a Hugging Face checkpoint into the tensors that kernjit takes, for one tensor-parallel rank."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import snapshot_download
from safetensors import safe_open
from torch import Tensor
from transformers import AutoConfig

import kernjit

FAMILIES = ("llama", "qwen3", "qwen3_moe")
BLOCK = 128  # of fp8 scales
ROWS, FEATURES = 0, 1  # the axes that a layer can be sharded along

Readers = dict[str, Callable[[str], Tensor]]  # for each tensor's key, what reads it by that key


class Unsupported(Exception):
    """The checkpoint is of a kind that this engine does not run."""


@dataclass(frozen=True)
class Shard:
    rank: int = 0
    count: int = 1

    def of(self, tensor: Tensor, axis: int | None) -> Tensor:
        """An axis of one element is a scale that all ranks share."""
        if axis is None or tensor.shape[axis] == 1:
            return tensor
        if tensor.shape[axis] % self.count != 0:
            raise Unsupported(f"a tensor of {list(tensor.shape)} does not divide among {self.count} ranks")
        return tensor.chunk(self.count, axis)[self.rank]


@dataclass(frozen=True)
class Matrix:
    weight: Tensor | kernjit.PreparedWeights
    scale: Tensor | None = None
    bias: Tensor | None = None


def stacked(parts: list[Matrix]) -> Matrix:
    """One matrix with the rows of all. A prepared row holds its own scales, so buffers can be joined."""

    def joined(tensors: list[Any]) -> Any:
        return None if tensors[0] is None else torch.cat(tensors)

    weights: list[Any] = [part.weight for part in parts]
    first, biases = weights[0], joined([part.bias for part in parts])
    if isinstance(first, kernjit.PreparedWeights):
        shape = (sum(weight.shape[0] for weight in weights), first.shape[1])
        buffer = joined([weight.buffer for weight in weights])
        return Matrix(kernjit.PreparedWeights(buffer, first.form, first.dtype, shape), None, biases)
    return Matrix(joined(weights), joined([part.scale for part in parts]), biases)


def open_files(name: str) -> tuple[Any, Readers]:
    """The config and the tensors of a model on the Hub or in a folder."""
    wanted = ["*.json", "*.safetensors"]
    folder = Path(name if Path(name).is_dir() else snapshot_download(name, allow_patterns=wanted))
    config = AutoConfig.from_pretrained(folder)
    if config.model_type not in FAMILIES or getattr(config, "use_sliding_window", False):
        raise Unsupported(f"{name} is not one of {', '.join(FAMILIES)}, with full attention")
    files: list[Any] = [safe_open(path, "pt") for path in sorted(folder.glob("*.safetensors"))]
    if not files:
        raise Unsupported(f"{name} has no .safetensors files")
    return config, {key: file.get_tensor for file in files for key in file.keys()}  # noqa: SIM118


class Checkpoint:
    def __init__(
        self, config: Any, readers: Readers, dtype: torch.dtype | None, device: torch.device, shard: Shard
    ) -> None:
        self.config, self._readers = config, readers
        self.dtype = dtype or config.dtype or torch.float32
        self.device, self.shard = device, shard
        self._quantization = getattr(config, "quantization_config", None) or {}

    def __contains__(self, key: str) -> bool:
        return key in self._readers

    def _read(self, key: str, axis: int | None = None) -> Tensor:
        return self.shard.of(self._readers[key](key), axis).contiguous().to(self.device)

    def floats(self, key: str, axis: int | None = None) -> Tensor:
        # A copy, since what is mapped from the file need not be aligned.
        return self._read(key, axis).to(self.dtype, copy=True)

    def matrix(self, name: str, axis: int | None = None) -> Matrix:
        """Sharded along FEATURES, its results are summed over the ranks, so only the first has the bias."""
        bias = None
        if f"{name}.bias" in self and (axis != FEATURES or self.shard.rank == 0):
            bias = self.floats(f"{name}.bias", ROWS if axis == ROWS else None)
        if f"{name}.qweight" in self:
            return Matrix(self._int4(name, axis), None, bias)
        if f"{name}.weight" not in self:
            raise Unsupported(f"{name} has neither a weight nor a qweight")
        for key in (f"{name}.weight_scale_inv", f"{name}.weight_scale"):
            if key in self:
                weight = self._read(f"{name}.weight", axis).clone()
                return Matrix(weight, self._fp8_scale(key, weight, axis), bias)
        return Matrix(self.floats(f"{name}.weight", axis), None, bias)

    def _fp8_scale(self, key: str, weight: Tensor, axis: int | None) -> Tensor:
        """For each row or for each block, either of which can be stacked."""
        if weight.dtype != torch.float8_e4m3fn:
            raise Unsupported(f"{key} scales a weight in {weight.dtype}, and only float8_e4m3fn is read")
        scale = self._read(key).float()
        by_block = (scale.dim() == 2 and scale.shape[1] > 1) or "weight_block_size" in self._quantization
        if by_block and weight.shape[0] % BLOCK != 0:
            raise Unsupported(f"{key}: a rank's {weight.shape[0]} rows are not whole blocks of {BLOCK}")
        scale = self.shard.of(scale if by_block else scale.reshape(-1, 1), axis)
        return (scale if by_block else scale.expand(weight.shape[0], 1)).contiguous()

    def _int4(self, name: str, axis: int | None) -> kernjit.PreparedWeights:
        settings = self._quantization
        layout: Any = settings.get("quant_method")
        if (
            layout not in ("gptq", "awq")
            or settings.get("bits", 4) != 4
            or "gemv" in str(settings.get("version")).lower()
        ):
            raise Unsupported(f"{name} is not in 4-bit GPTQ, or in AWQ's GEMM layout")
        if f"{name}.g_idx" in self and (self._read(f"{name}.g_idx").diff() < 0).any():
            raise Unsupported(
                f"{name} is quantized in act-order (desc_act), which this engine does not reorder"
            )
        if settings.get("checkpoint_format") == "gptq_v2":
            layout = "gptq_v2"
        transposed = None if axis is None else 1 - axis
        parts = (self._read(f"{name}.{part}", transposed).clone() for part in ("qweight", "scales", "qzeros"))
        return kernjit.prepare_linear(*parts, layout=layout)
