"""The calls that a diffusers pipeline makes of an autoencoder or a denoiser."""

import contextlib
import functools
import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from kernjit.torch._trace.runs import (
    Inputs,
    Limits,
    NoInputs,
    floats,
    parameters_of,
    run_first_that_fits,
    setting,
)
from kernjit.torch._trace.tracer import Tracer
from kernjit.torch._trace.widths import Widths
from kernjit.torch._trace.workload import Problem

_LATENT_SIDE = 8  # in pixels
_SAMPLE_SIDE = 256
_PROMPT_TOKENS = 512
_FRAMES = 9  # 1 + a multiple of each video autoencoder's temporal compression
_LATENT_FRAMES = 4
_SDXL_TIME_IDS = 6
_MASKS = ("encoder_attention_mask", "encoder_hidden_states_mask", "text_embedding_mask", "encoder_mask")


def _round_trip(model: Any, x: Tensor) -> None:
    """The decoder's latents come from a denoiser, or from the encoder in its memory order."""
    encoded = model.encode(x)[0]
    latents = encoded if isinstance(encoded, Tensor) else encoded.mode()
    options = {"num_frames": len(x)} if "num_frames" in parameters_of(model.decode) else {}
    model.decode(latents.contiguous(), **options)
    if latents.stride(1) == 1:
        model.decode(latents.clone(), **options)


def _trace_autoencoder(tracer: Tracer, model: Any, batch: int, size: tuple[int, int]) -> Inputs:
    stated = setting(model.config, "in_channels", "input_channels", "audio_channels", otherwise=3)
    shapes = size, (_FRAMES, *size), (math.prod(size),)
    # Some count the channels of their patches, and some say nothing.
    choices = [
        {"x": floats(model.dtype, batch, count, *shape)}
        for shape in shapes
        for count in dict.fromkeys((stated, 3, 1))
    ]
    round_trip = functools.partial(_round_trip, model)
    inputs = run_first_that_fits(tracer, round_trip, choices)
    if inputs["x"].dim() == 5:
        with contextlib.suppress(NoInputs):  # not every model takes a still image
            run_first_that_fits(tracer, round_trip, [{"x": inputs["x"][:, :, :1].contiguous()}])
    return inputs


def _conditions(model: Any, batch: int, latent: tuple[int, int], frames: int, widths: Widths) -> Inputs:
    """Every argument but the latents that some denoiser needs, by its name."""
    config, dtype, takes = model.config, model.dtype, parameters_of(model.forward)
    tokens = setting(config, "max_text_seq_length", "text_len", otherwise=_PROMPT_TOKENS)
    axes = len(setting(config, "axes_dims_rope", otherwise=range(3)))
    text, pooled = floats(dtype, batch, tokens, widths["text"]), floats(dtype, batch, widths["pooled"])
    numbers, pairs = floats(dtype, batch), floats(dtype, batch, 2)
    added = {"text_embeds": pooled, "image_embeds": pooled, "time_ids": floats(dtype, batch, _SDXL_TIME_IDS)}
    conditions = {
        **dict.fromkeys(("timestep", "timestep_r", "r_timestep"), torch.ones(batch, dtype=torch.long)),
        "encoder_hidden_states": text,
        "pooled_projections": pooled,
        "added_cond_kwargs": added
        if "sample" in takes
        else {"resolution": pairs, "aspect_ratio": floats(dtype, batch, 1)},
        "added_time_ids": floats(dtype, batch, 3),
        "img_ids": floats(dtype, math.prod(latent), axes),
        "txt_ids": floats(dtype, tokens, axes),
        "img_shapes": [[(1, *latent)]] * batch,
        "num_frames": frames,
        "height": latent[0],
        "width": latent[1],
        "padding_mask": floats(dtype, 1, 1, *latent),
        **dict.fromkeys(("original_size", "target_size", "crop_coords"), pairs),
        **dict.fromkeys(_MASKS, torch.arange(tokens).lt(tokens // 2).long().repeat(batch, 1)),
    }
    if setting(config, "guidance_embeds"):
        conditions["guidance"] = numbers
    if (
        setting(config, "num_class_embeds", "class_embed_type")
        or setting(config, "norm_type") == "ada_norm_zero"
    ):
        conditions["class_labels"] = torch.zeros(batch, dtype=torch.long)
    return {name: value for name, value in conditions.items() if name in takes}


def _unmasked(inputs: Inputs) -> Inputs:
    return {name: value for name, value in inputs.items() if name not in _MASKS}


def _denoiser_choices(model: Any, batch: int, size: tuple[int, int], widths: Widths) -> Iterator[Inputs]:
    takes = parameters_of(model.forward)
    first = next((name for name in ("sample", "hidden_states", "x") if name in takes), None)
    if first is None:
        return
    channels = setting(model.config, "in_channels", otherwise=4)
    height, width = latent = size[0] // _LATENT_SIDE, size[1] // _LATENT_SIDE
    patches, frames = (height // 2, width // 2), _LATENT_FRAMES
    shapes = [
        ((channels, *latent), latent, 1),
        ((channels, frames, *latent), latent, frames),
        ((frames, channels, *latent), latent, frames),
        ((math.prod(patches), channels), patches, 1),
    ]
    for shape, sides, count in shapes[::-1] if {"img_ids", "img_shapes", "num_frames"} & takes else shapes:
        inputs = {first: floats(model.dtype, batch, *shape)} | _conditions(model, batch, sides, count, widths)
        if "controlnet_cond" in takes:
            yield inputs | {"controlnet_cond": floats(model.dtype, batch, 3, *size)}
            inputs["controlnet_cond"] = inputs[first]
        if first == "sample":  # a UNet takes a mask, but few pipelines give it one
            yield _unmasked(inputs)
        yield inputs
        if masks := {name: inputs[name].bool() for name in _MASKS if name in inputs}:
            yield inputs | masks


def _trace_denoiser(tracer: Tracer, model: Any, batch: int, size: tuple[int, int]) -> Inputs:
    widths = Widths("text", "pooled")
    inputs = widths.learn(
        model, lambda: run_first_that_fits(tracer, model, _denoiser_choices(model, batch, size, widths))
    )
    if len(unmasked := _unmasked(inputs)) < len(inputs):
        with contextlib.suppress(NoInputs):  # the model needs its mask
            run_first_that_fits(tracer, model, [unmasked])
    return inputs


def _size_of(model: Any, limits: Limits) -> tuple[int, int]:
    """Height and width. Every model halves 64 pixels often enough."""
    if limits.image_size:
        width, height = (-(-side // 64) * 64 for side in limits.image_size)
        return height, width
    own = setting(model.config, "sample_size")
    side = own * _LATENT_SIDE if isinstance(own, int) and not hasattr(model, "decode") else _SAMPLE_SIDE
    return side, side


def trace_model(tracer: Tracer, model: Any, limits: Limits) -> list[Problem]:
    trace = _trace_autoencoder if hasattr(model, "encode") and hasattr(model, "decode") else _trace_denoiser
    for batch in (limits.max_images if limits.image_size else 2, 1):
        inputs = trace(tracer, model, batch, _size_of(model, limits))
    # Nothing limits a video's frames or a sound's length.
    first = next(iter(inputs.values()))
    is_image = "num_frames" not in inputs and (
        first.dim() == 4 or bool({"img_ids", "img_shapes"} & inputs.keys())
    )
    return tracer.take_ranges("up_to" if limits.image_size and is_image else "any")
