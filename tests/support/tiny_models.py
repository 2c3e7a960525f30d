"""Tiny random transformers and diffusers models, with example inputs.

Rows are 32 wide, heads 16, and images have 32 channels, so the families share most of their kernels.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

WIDTH, HEADS, HEAD_DIM, VOCABULARY = 32, 2, 16, 64
Inputs = dict[str, Any]


@dataclass(frozen=True)
class Family:
    library: str
    class_name: str
    config: dict[str, Any]
    inputs: Callable[[], Inputs]


def tokens() -> Inputs:
    return {"input_ids": torch.randint(3, VOCABULARY, (2, 6))}


def padded_tokens() -> Inputs:
    return tokens() | {"attention_mask": torch.tensor([[1, 1, 1, 1, 0, 0], [1] * 6])}


def pixels() -> Inputs:
    return {"pixel_values": torch.randn(2, 3, 16, 16)}


def denoising(*shape: int, name: str = "hidden_states") -> Inputs:
    text = torch.randn(shape[0], 5, WIDTH)
    return {name: torch.randn(shape), "timestep": torch.ones(shape[0]), "encoder_hidden_states": text}


def pooled() -> Inputs:
    return {"pooled_projections": torch.randn(1, WIDTH)}


ENCODER = {
    "hidden_size": WIDTH,
    "intermediate_size": 64,
    "num_hidden_layers": 1,
    "num_attention_heads": HEADS,
}
TEXT = ENCODER | {"vocab_size": VOCABULARY, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
DECODER = TEXT | {"num_key_value_heads": 1, "head_dim": HEAD_DIM}
EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 32}
GPT = {key: value for key, value in TEXT.items() if key != "intermediate_size"}
VISION = ENCODER | {"image_size": 16, "patch_size": 4}
DIT = {"num_layers": 1, "num_attention_heads": HEADS, "attention_head_dim": HEAD_DIM}
BLOCKS = {"block_out_channels": (WIDTH, WIDTH), "layers_per_block": 1, "norm_num_groups": 8}
WHISPER = {"d_model": WIDTH, "num_mel_bins": 8, "max_source_positions": 8, "decoder_start_token_id": 1} | {
    f"{part}_{key}": value
    for part in ("encoder", "decoder")
    for key, value in (("layers", 1), ("attention_heads", HEADS), ("ffn_dim", 64))
}


def _transformers(class_name: str, config: dict[str, Any], inputs: Callable[[], Inputs] = tokens) -> Family:
    return Family("transformers", class_name, config, inputs)


def _diffusers(class_name: str, config: dict[str, Any], inputs: Callable[[], Inputs]) -> Family:
    return Family("diffusers", class_name, config, inputs)


FAMILIES = {
    "llama": _transformers("LlamaForCausalLM", DECODER),
    "mistral": _transformers("MistralForCausalLM", DECODER | {"sliding_window": 4}),
    "qwen2": _transformers("Qwen2ForCausalLM", DECODER),
    "qwen3": _transformers("Qwen3ForCausalLM", DECODER),
    "gemma": _transformers("GemmaForCausalLM", DECODER),
    "phi3": _transformers("Phi3ForCausalLM", DECODER),
    "mixtral": _transformers("MixtralForCausalLM", DECODER | {"num_local_experts": 4}),
    "qwen3_moe": _transformers("Qwen3MoeForCausalLM", DECODER | EXPERTS | {"num_experts": 4}),
    "gpt2": _transformers("GPT2LMHeadModel", GPT),
    "gptj": _transformers("GPTJForCausalLM", GPT | {"rotary_dim": 8}),
    "falcon": _transformers("FalconForCausalLM", GPT),
    "bert": _transformers("BertModel", TEXT, padded_tokens),
    "t5": _transformers(
        "T5EncoderModel",
        {"d_model": WIDTH, "d_kv": HEAD_DIM, "d_ff": 64, "num_layers": 1, "num_heads": HEADS}
        | {"vocab_size": VOCABULARY},
        padded_tokens,
    ),
    "clip_text": _transformers("CLIPTextModel", TEXT),
    "vit": _transformers("ViTModel", VISION, pixels),
    "dinov2": _transformers("Dinov2Model", VISION, pixels),
    "resnet": _transformers(
        "ResNetModel",
        {"embedding_size": WIDTH, "hidden_sizes": [4 * WIDTH], "depths": [2], "layer_type": "bottleneck"},
        pixels,
    ),
    "convnext": _transformers(
        "ConvNextModel", {"num_stages": 1, "hidden_sizes": [WIDTH], "depths": [1]}, pixels
    ),
    "whisper": _transformers(
        "WhisperModel",
        WHISPER | {"vocab_size": VOCABULARY, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2},
        lambda: {"input_features": torch.randn(2, 8, 16), "decoder_input_ids": tokens()["input_ids"]},
    ),
    "unet": _diffusers(
        "UNet2DConditionModel",
        BLOCKS
        | {"cross_attention_dim": WIDTH, "attention_head_dim": HEADS, "use_linear_projection": True}
        | {"down_block_types": ("DownBlock2D", "CrossAttnDownBlock2D"), "sample_size": 8}
        | {"up_block_types": ("CrossAttnUpBlock2D", "UpBlock2D")},
        lambda: denoising(1, 4, 8, 8, name="sample"),
    ),
    "vae": _diffusers(
        "AutoencoderKL",
        BLOCKS
        | {"down_block_types": ("DownEncoderBlock2D",) * 2, "up_block_types": ("UpDecoderBlock2D",) * 2}
        | {"sample_size": 8},
        lambda: {"sample": torch.randn(1, 3, 8, 8)},
    ),
    "flux": _diffusers(
        "FluxTransformer2DModel",
        DIT
        | {"num_single_layers": 1, "in_channels": 16, "axes_dims_rope": (4, 6, 6)}
        | {"joint_attention_dim": WIDTH, "pooled_projection_dim": WIDTH},
        lambda: (
            denoising(1, 16, 16) | pooled() | {"img_ids": torch.rand(16, 3), "txt_ids": torch.zeros(5, 3)}
        ),
    ),
    "sd3": _diffusers(
        "SD3Transformer2DModel",
        DIT
        | {"num_layers": 2, "sample_size": 8, "in_channels": 4, "out_channels": 4, "qk_norm": "rms_norm"}
        | dict.fromkeys(("joint_attention_dim", "caption_projection_dim", "pooled_projection_dim"), WIDTH),
        lambda: denoising(1, 4, 8, 8) | pooled(),
    ),
    "pixart": _diffusers(
        "PixArtTransformer2DModel",
        DIT | {"sample_size": 8, "cross_attention_dim": WIDTH, "caption_channels": WIDTH},
        lambda: denoising(1, 4, 8, 8) | {"encoder_attention_mask": torch.tensor([[1, 1, 1, 0, 0]])},
    ),
    "wan": _diffusers(
        "WanTransformer3DModel",
        DIT | {"in_channels": 4, "out_channels": 4, "text_dim": WIDTH, "freq_dim": 32, "ffn_dim": 64},
        lambda: denoising(1, 4, 2, 4, 4),
    ),
    "wan_vae": _diffusers(
        "AutoencoderKLWan",
        {"base_dim": WIDTH, "z_dim": 4, "dim_mult": [1], "num_res_blocks": 1, "temperal_downsample": []}
        | {"latents_mean": [0.0] * 4, "latents_std": [1.0] * 4},
        lambda: {"sample": torch.randn(1, 3, 1, 4, 4)},
    ),
    "cogvideox_vae": _diffusers(
        "AutoencoderKLCogVideoX",
        BLOCKS
        | {"block_out_channels": (WIDTH,), "latent_channels": 4, "temporal_compression_ratio": 1}
        | {"down_block_types": ("CogVideoXDownBlock3D",), "up_block_types": ("CogVideoXUpBlock3D",)},
        lambda: {"sample": torch.randn(1, 3, 3, 4, 4)},
    ),
}


def randomize(model: nn.Module) -> nn.Module:
    """Norms start as ones and zeros, and some layers as zeros, which would hide a wrong kernel."""
    for name, tensor in model.state_dict().items():
        if name.endswith("running_var") or name.endswith("gamma"):
            tensor.uniform_(0.5, 1.5)
        elif name.endswith(("running_mean", "bias")) and tensor.dim() == 1:
            tensor.uniform_(-0.2, 0.2)
        elif name.endswith(("weight", "lambda1", "scale_parameter")) and tensor.dim() == 1:
            tensor.uniform_(0.5, 1.5)
        elif name.endswith("weight"):
            tensor.normal_(std=tensor[0].numel() ** -0.5)
    return model


def build(name: str, dtype: torch.dtype = torch.float32, **changes: Any) -> tuple[nn.Module, Inputs]:
    """A model for inference, and keyword arguments to call it with. Each call gives the same."""
    family = FAMILIES[name]
    torch.manual_seed(0)
    kind = getattr(__import__(family.library), family.class_name)
    config = family.config | changes
    model = kind(**config) if family.library == "diffusers" else kind(kind.config_class(**config))
    model = nn.Module.to(randomize(model), dtype).eval().requires_grad_(False)
    inputs = family.inputs()
    return model, {key: one.to(dtype) if one.is_floating_point() else one for key, one in inputs.items()}


def run(model: Callable[..., Any], inputs: Inputs) -> torch.Tensor:
    """The logits, hidden states or sample."""
    with torch.no_grad():
        return model(**inputs)[0]


def save_config(name: str, folder: Path, **changes: Any) -> Path:
    """As a checkpoint's folder has it."""
    model = build(name, **changes)[0]
    if FAMILIES[name].library == "diffusers":
        model.save_config(folder)
    else:
        model.config.architectures = [type(model).__name__]
        model.config.save_pretrained(folder)
    return folder
