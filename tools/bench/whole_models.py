"""The whole models that models.py times, with random weights. Each has a tiny size too, for a dry run."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import diffusers
import torch
import transformers
from torch import nn

import model_configs

Built = tuple[Any, tuple[Any, ...]]  # a module, and its inputs


@dataclass(frozen=True)
class Model:
    label: str
    dtype: Any
    gigabytes: float  # of the weights
    working_gigabytes: float  # of the inputs, caches and activations, at most
    make: Callable[[bool], Built]

    def build(self, device: str, tiny: bool) -> Built:
        """Every process gets the same weights and inputs."""
        torch.manual_seed(0)
        torch.set_default_dtype(self.dtype)
        try:
            with torch.device(device):
                module, inputs = self.make(tiny)
        finally:
            torch.set_default_dtype(torch.float32)
        return module.eval().requires_grad_(False), inputs


class Step(nn.Module):
    """Calls a model in its own way, and returns one tensor."""

    def __init__(self, model: Any, call: Callable[..., Any]) -> None:
        super().__init__()
        self.model, self.call = model, call

    def forward(self, *inputs: Any) -> Any:
        return self.call(self.model, *inputs)


class FullCache:
    """A preallocated KV cache whose last slot each step fills, so that a replay repeats the same work."""

    def __init__(self, config: Any, batch: int, keys: int) -> None:
        shape = (batch, config.num_key_value_heads, keys, config.head_dim)
        self.tensors = [torch.randn(shape) for _ in range(2 * config.num_hidden_layers)]

    def update(self, keys: Any, values: Any, layer: int, *_: Any, **__: Any) -> tuple[Any, Any]:
        pair = self.tensors[2 * layer : 2 * layer + 2]
        for tensor, new in zip(pair, (keys, values), strict=True):
            tensor[:, :, -1:] = new
        return pair[0].to(keys.dtype), pair[1].to(keys.dtype)


def llama_decode(batch: int, tiny: bool) -> Built:
    """Every key is seen, so there is no mask, and stock PyTorch takes its fastest attention."""
    config, keys = model_configs.llama_3_1_8b(2 if tiny else 32), 16 if tiny else 1024
    if tiny:
        sizes = {"hidden_size": 64, "intermediate_size": 96, "vocab_size": 64, "head_dim": 16}
        config.update(sizes | {"num_attention_heads": 4, "num_key_value_heads": 2})
    model, cache = transformers.LlamaForCausalLM(config), FullCache(config, batch, keys)

    def step(model: Any, tokens: Any, positions: Any) -> Any:
        hidden = model.model.embed_tokens(tokens)
        rotation = model.model.rotary_emb(hidden, positions)
        for layer in model.model.layers:
            hidden = layer(hidden, position_embeddings=rotation, past_key_values=cache)
        return model.lm_head(model.model.norm(hidden))

    return Step(model, step), (torch.randint(config.vocab_size, (batch, 1)), torch.full((batch, 1), keys - 1))


def _channels_last(module: Any, image: Any, *others: Any) -> Built:
    module.to(memory_format=torch.channels_last)
    return module, (image.contiguous(memory_format=torch.channels_last), *others)


def sdxl_unet(tiny: bool) -> Built:
    config = model_configs.SDXL_UNET
    if tiny:
        config = config | {"block_out_channels": (32, 32, 64), "attention_head_dim": (2, 2, 4)}
        config |= {"transformer_layers_per_block": 1, "layers_per_block": 1, "norm_num_groups": 8}

    def step(model: Any, sample: Any, time: Any, text: Any, pooled: Any, sizes: Any) -> Any:
        return model(sample, time, text, added_cond_kwargs={"text_embeds": pooled, "time_ids": sizes})[0]

    side, text = (8, 2) if tiny else (128, 77)
    shapes = (2, 4, side, side), (2,), (2, text, 2048), (2, 1280), (2, 6)
    return _channels_last(Step(diffusers.UNet2DConditionModel(**config), step), *map(torch.randn, shapes))


def flux(tiny: bool) -> Built:
    config: dict[str, Any] = {"num_layers": 4, "num_single_layers": 8}
    if tiny:
        config = {"num_layers": 1, "num_single_layers": 2, "num_attention_heads": 2, "attention_head_dim": 16}
        config |= {"axes_dims_rope": (4, 6, 6), "joint_attention_dim": 32}
    model = diffusers.FluxTransformer2DModel(**config)
    image, text = (16, 8) if tiny else (4096, 512)
    shapes = (1, image, 64), (1, text, model.config.joint_attention_dim), (1, 768), (1,)
    ids = torch.randint(64, (image, 3)).to(torch.get_default_dtype()), torch.zeros(text, 3)
    return Step(model, lambda model, *inputs: model(*inputs)[0]), (*map(torch.randn, shapes), *ids)


def resnet_50(tiny: bool) -> Built:
    sizes = {"embedding_size": 16, "hidden_sizes": [32, 64], "depths": [2, 1]} if tiny else {}
    model = transformers.ResNetForImageClassification(transformers.ResNetConfig(num_labels=1000, **sizes))
    for norm in (one for one in model.modules() if isinstance(one, nn.BatchNorm2d)):
        nn.init.uniform_(norm.weight, 0.5, 1)  # with weights of 1, the activations could overflow f16
        nn.init.uniform_(norm.running_var, 0.8, 1.2)
        nn.init.normal_(norm.running_mean, std=0.1)
    images = torch.randn((2, 3, 16, 16) if tiny else (32, 3, 224, 224))
    return _channels_last(Step(model, lambda model, images: model(images)[0]), images)


def sdxl_vae(tiny: bool) -> Built:
    sizes = {"block_out_channels": (32,) * 4, "layers_per_block": 0, "norm_num_groups": 8} if tiny else {}
    model = diffusers.AutoencoderKL(**model_configs.SDXL_VAE | sizes)
    side = 2 if tiny else 128
    return Step(model, lambda model, latents: model.decode(latents)[0]), (torch.randn(1, 4, side, side),)


def _encoder_sizes(tiny: bool) -> dict[str, Any]:
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    return sizes if tiny else {}


def vit(tiny: bool) -> Built:
    batch, side = (2, 32) if tiny else (32, 224)
    config = transformers.ViTConfig(image_size=side, **_encoder_sizes(tiny))
    model = transformers.ViTModel(config, add_pooling_layer=False)
    return Step(model, lambda model, images: model(images)[0]), (torch.randn(batch, 3, side, side),)


def padded_bert(tiny: bool) -> Built:
    """A sequence fills from half to all of the length."""
    batch, length = (2, 8) if tiny else (16, 512)
    model = transformers.BertModel(transformers.BertConfig(**_encoder_sizes(tiny)), add_pooling_layer=False)
    mask = torch.arange(length) < torch.randint(length // 2, length, (batch, 1))
    inputs = torch.randint(model.config.vocab_size, (batch, length)), mask.long()
    return Step(model, lambda model, tokens, mask: model(tokens, mask)[0]), inputs


def wan_vae(tiny: bool) -> Built:
    """All frames at once and with no upsampling in time, because Dynamo cannot trace its `decode` whole."""
    sizes = {"base_dim": 16, "dim_mult": [1, 2], "num_res_blocks": 0, "temperal_downsample": [True]}
    model = diffusers.AutoencoderKLWan(**sizes if tiny else {})
    latents = torch.randn((1, 16, 2, 2, 2) if tiny else (1, 16, 8, 32, 32))
    return Step(model.decoder, lambda decoder, latents: decoder(latents)), (latents,)


MODELS = (
    Model("Llama 3.1 8B decode step, batch 1", torch.bfloat16, 16, 1, lambda tiny: llama_decode(1, tiny)),
    Model("Llama 3.1 8B decode step, batch 32", torch.bfloat16, 16, 5, lambda tiny: llama_decode(32, tiny)),
    Model("SDXL UNet, 2 x 128 x 128", torch.float16, 5.2, 2, sdxl_unet),
    Model("Flux with 4 + 8 blocks, 4096 + 512 tokens", torch.bfloat16, 5.2, 2, flux),
    Model("SDXL VAE decoder, 1024 px", torch.float16, 0.2, 6, sdxl_vae),
    Model("Wan VAE decoder, 8 frames of 256 px", torch.bfloat16, 0.3, 3, wan_vae),
    Model("ResNet-50, batch 32", torch.float16, 0.1, 1, resnet_50),
    Model("ViT-B/16, batch 32", torch.float16, 0.2, 1, vit),
    Model("BERT base, 16 x 512 with padding", torch.float16, 0.3, 1, padded_bert),
)
