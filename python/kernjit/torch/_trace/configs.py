"""Builds the models of a transformers or diffusers folder from their configs, with no weights."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from torch import nn

import kernjit
from kernjit.torch._arguments import CHANNELS_LAST
from kernjit.torch._transformers import register_attention

DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
_SPELLINGS = DTYPES | {
    "half": torch.float16,
    "fp16": torch.float16,
    "fp32": torch.float32,
    "float": torch.float32,
}
_SPELLINGS |= {str(dtype).removeprefix("torch."): dtype for dtype in DTYPES.values()}


def parse_dtype(name: Any) -> torch.dtype:
    if (dtype := _SPELLINGS.get(str(name).lower().removeprefix("torch."))) is None:
        raise kernjit.InvalidArgument(f"the dtype {name!r} is not f32, f16 or bf16")
    return dtype


@dataclass(frozen=True)
class Config:
    path: Path
    values: dict[str, Any]

    @property
    def is_diffusers(self) -> bool:
        return "_class_name" in self.values

    def stated_dtype(self) -> torch.dtype | None:
        places = self.values, self.values.get("text_config") or {}
        name = next(
            filter(None, (place.get(key) for place in places for key in ("dtype", "torch_dtype"))), None
        )
        return None if name is None else parse_dtype(name)


def _read(path: Path) -> Config:
    try:
        values = json.loads(path.read_bytes())
    except OSError as error:
        raise kernjit.InvalidArgument(f"{path}: {error.strerror}") from None
    except ValueError as error:
        raise kernjit.InvalidArgument(f"{path}: not strict JSON, as its library needs: {error}") from None
    if not isinstance(values, dict) or not {"model_type", "_class_name"} & values.keys():
        raise kernjit.InvalidArgument(
            f"{path}: it has no model_type or _class_name, so it is no model's config"
        )
    return Config(path, values)


def configs_at(path: Path) -> list[Config]:
    """A file; or a folder's config.json, or else those of its subfolders, as a pipeline has them."""
    if not path.is_dir():
        return [_read(path)]
    files = sorted(path.glob("config.json")) or sorted(path.glob("[!.]*/config.json"))
    if not files:
        raise kernjit.InvalidArgument(f"{path}: there is no config.json in this folder or its subfolders")
    return [_read(file) for file in files]


def _library(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError as error:
        raise kernjit.Error(f"this model needs {name}, which does not import: {error}") from None


def _transformers_model(values: dict[str, Any], dtype: torch.dtype) -> nn.Module:
    transformers = _library("transformers")
    if values["model_type"] not in transformers.CONFIG_MAPPING:
        raise kernjit.InvalidArgument(
            f"transformers {transformers.__version__} has no model_type {values['model_type']!r}; "
            "build the model in Python, and call kernjit.torch.trace"
        )
    register_attention()
    kind = transformers.CONFIG_MAPPING[values["model_type"]]
    config = kind.from_dict(kind._decode_special_floats(values))
    options = {"attn_implementation": "kernjit", "dtype": dtype}
    named = (getattr(transformers, name, None) for name in config.architectures or ())
    if (model := next(filter(None, named), None)) is not None:
        return model._from_config(config, **options)
    mapping = transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    # Encoders such as BERT have a class for generating too, which is not what their configs mean.
    generates = (
        kind in mapping
        and kind not in transformers.MODEL_FOR_MASKED_LM_MAPPING
        and not config.is_encoder_decoder
    )
    for auto, fits in (
        (transformers.AutoModelForCausalLM, generates),
        (transformers.AutoModelForSeq2SeqLM, kind in transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING),
    ):
        if fits:
            return auto.from_config(config, trust_remote_code=False, **options)
    return transformers.AutoModel.from_config(config, trust_remote_code=False, **options)


def _diffusers_model(values: dict[str, Any], dtype: torch.dtype) -> nn.Module:
    diffusers = _library("diffusers")
    kind: Any = getattr(diffusers, str(values["_class_name"]), None)
    if diffusers.ModelMixin not in getattr(kind, "__mro__", ()):
        raise kernjit.InvalidArgument(
            f"diffusers {diffusers.__version__} has no model {values['_class_name']!r}"
        )
    return nn.Module.to(kind.from_config(values), dtype)


def _kept_in_f32(model: nn.Module, is_diffusers: bool, dtype: torch.dtype) -> Iterator[nn.Parameter]:
    """As `from_pretrained` keeps them."""
    kept = set(getattr(model, "_keep_in_fp32_modules_strict", None) or ())
    if is_diffusers or dtype == torch.float16:
        kept |= set(getattr(model, "_keep_in_fp32_modules", None) or ())
    return (one for name, one in model.named_parameters() if any(f".{part}." in f".{name}." for part in kept))


def build(config: Config, dtype: torch.dtype) -> nn.Module:
    """On the meta device. No code from the model's folder runs."""
    values = {key: value for key, value in config.values.items() if key != "quantization_config"}
    with torch.device("meta"):
        model = (_diffusers_model if config.is_diffusers else _transformers_model)(values, dtype)
    for parameter in _kept_in_f32(model, config.is_diffusers, dtype):
        parameter.data = parameter.data.float()
    return model.eval()


def has_images(model: nn.Module) -> bool:
    return any(isinstance(module, nn.Conv2d | nn.Conv3d) for module in model.modules())


def make_channels_last(model: nn.Module) -> None:
    """As `model.to(memory_format=...)`, which refuses a model that has both 2D and 3D convolutions."""
    for parameter in model.parameters():
        if last := CHANNELS_LAST.get(parameter.dim()):
            parameter.data = parameter.data.to(memory_format=last)
