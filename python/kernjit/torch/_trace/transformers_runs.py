"""The calls that serving a transformers model makes."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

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
from kernjit.torch._trace.workload import Problem

_SHORT_PROMPT = 3
_AUDIO_SAMPLES = 16000
_PATCHES_PER_SIDE = 12  # a multiple of the factors by which models merge patches


def _tokens(batch: int, length: int, padded: bool) -> Inputs:
    mask = torch.ones(batch, length, dtype=torch.long)
    mask[0, 0] = not padded
    return {"input_ids": torch.ones(batch, length, dtype=torch.long), "attention_mask": mask}


def _pictures(model: Any, limits: Limits, batch: int) -> Iterator[Inputs]:
    config = getattr(model.config, "vision_config", None) or model.config
    takes, dtype = parameters_of(model.forward), model.dtype
    channels = setting(config, "num_channels", "in_channels", otherwise=3)
    patch = setting(config, "patch_size", otherwise=16)
    if "grid_thw" in takes:
        side = _PATCHES_PER_SIDE
        width = channels * setting(config, "temporal_patch_size", otherwise=1) * patch**2
        name = "hidden_states" if "hidden_states" in takes else "pixel_values"
        yield {name: floats(dtype, 2 * side**2, width), "grid_thw": torch.tensor([[1, side, side]] * 2)}
    elif "pixel_position_ids" in takes:
        places = torch.cartesian_prod(*[torch.arange(_PATCHES_PER_SIDE)] * 2).repeat(batch, 1, 1)
        padded = torch.cat((places, torch.full_like(places, -1)), 1)
        yield {
            "pixel_values": floats(dtype, *padded.shape[:2], channels * patch**2),
            "pixel_position_ids": padded,
        }
    elif "pixel_values" in takes:
        own = setting(config, "image_size", otherwise=224)
        sizes = [limits.image_size[::-1]] if limits.image_size else []
        for size in (*sizes, (own, own) if isinstance(own, int) else own[-2:]):
            yield {"pixel_values": floats(dtype, batch, channels, *size)}
            if frames := setting(config, "num_frames"):
                yield {"pixel_values": floats(dtype, batch, frames, channels, *size)}


def _sounds(model: Any, batch: int) -> Iterator[Inputs]:
    takes, config = parameters_of(model.forward), model.config
    if "input_features" in takes:
        bins = setting(
            config, "num_mel_bins", "feature_projection_input_dim", "input_feat_size", otherwise=128
        )
        frames = 2 * setting(config, "max_source_positions", otherwise=100)
        for shape in ((bins, frames), (frames, bins)):
            yield {"input_features": floats(model.dtype, batch, *shape)}
    if "input_values" in takes:
        yield {"input_values": floats(model.dtype, batch, _AUDIO_SAMPLES)}
        yield {"input_values": floats(model.dtype, batch, 1, _AUDIO_SAMPLES)}


def _choices(model: Any, limits: Limits, batch: int, length: int, padded: bool) -> list[Inputs]:
    """Text alone comes first: the towers of a multimodal model get runs of their own."""
    takes = parameters_of(model.forward)
    tokens = _tokens(batch, length, padded)
    media = [*_pictures(model, limits, batch), *_sounds(model, batch)]
    choices = ([tokens] + [tokens | one for one in media] if "input_ids" in takes else []) + media
    if "decoder_input_ids" not in takes:
        return choices
    return [one | {"decoder_input_ids": tokens["input_ids"]} for one in choices]


def _generate(model: Any, **inputs: Any) -> None:
    """The prompt, and one step after it."""
    from transformers import GenerationConfig, GenerationMixin

    model.generation_config = GenerationConfig(pad_token_id=0, bos_token_id=1, decoder_start_token_id=1)
    GenerationMixin.generate(model, **inputs, max_new_tokens=2, do_sample=False)


def _bound_attention(problem: Problem, limits: Limits) -> None:
    """The runs have one shape, but their tokens may also be one sequence or all single ones."""
    problem["keys"] = {}
    problem["batch"] = {"max": limits.max_tokens}
    if problem["queries"] != {"min": 1, "max": 1}:
        problem["queries"] = {"max": max(limits.max_tokens or 0, problem["queries"]["max"])}


def trace_model(tracer: Tracer, model: Any, limits: Limits) -> list[Problem]:
    def call(**inputs: Any) -> None:
        model(**inputs)

    has_text = bool({"input_ids", "decoder_input_ids"} & parameters_of(model.forward))
    if not has_text:
        batch = limits.max_images if limits.image_size else 2
        inputs = run_first_that_fits(tracer, call, _choices(model, limits, batch, 1, False))
        is_bounded = limits.image_size and inputs.keys() == {"pixel_values"}
        return tracer.take_ranges("up_to" if is_bounded else "any")

    # Many short prompts have the rows of one long one, and some models loop over a prompt's length.
    batch = max(-(-(limits.max_tokens or 0) // _SHORT_PROMPT), 2)
    for padded in (False, True):
        inputs = run_first_that_fits(tracer, call, _choices(model, limits, batch, _SHORT_PROMPT, padded))
        if model.can_generate():
            run_first_that_fits(tracer, lambda **given: _generate(model, **given), [inputs])
    if limits.max_tokens is None or not inputs.keys() <= {"input_ids", "attention_mask", "decoder_input_ids"}:
        return tracer.take_ranges("any")
    ranges = tracer.take_ranges("up_to")
    for problem in ranges:
        if problem["op"] == "attention":
            _bound_attention(problem, limits)
    return ranges


def parts_of(model: Any) -> list[Any]:
    """Those that can run alone, such as a vision tower, outermost first."""
    from transformers import PreTrainedModel

    return [
        module for module in model.modules() if isinstance(module, PreTrainedModel) and module is not model
    ]


def trace_image_features(tracer: Tracer, model: Any, limits: Limits) -> None:
    """Of a multimodal model: its vision tower, and the layers between that and its language model."""
    owner = next((one for one in (model, *parts_of(model)) if hasattr(one, "get_image_features")), None)
    towers = [one for one in parts_of(model) if one.config is getattr(model.config, "vision_config", None)]
    if owner is None or not towers:
        return
    names = {
        "hidden_states": "pixel_values",
        "grid_thw": "image_grid_thw",
        "pixel_position_ids": "image_position_ids",
    }
    choices = [
        {names.get(key, key): value for key, value in one.items()} for one in _pictures(towers[0], limits, 2)
    ]
    with contextlib.suppress(NoInputs):  # the tower also gets a run of its own
        run_first_that_fits(tracer, owner.get_image_features, choices)
