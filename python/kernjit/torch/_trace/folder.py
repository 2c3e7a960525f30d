"""The workload of every model in a folder, patched and with kernjit's attention."""

from pathlib import Path
from typing import Any

import torch
from torch import nn

import kernjit
from kernjit.torch._patch import patch
from kernjit.torch._trace import diffusers_runs, transformers_runs
from kernjit.torch._trace.configs import DTYPES, Config, build, configs_at, has_images, make_channels_last
from kernjit.torch._trace.runs import Limits, NoInputs, floats
from kernjit.torch._trace.tracer import Tracer
from kernjit.torch._trace.workload import Workload, completed

_NAMES_IN_A_NOTE = 3


def _trace_model(tracer: Tracer, config: Config, built: nn.Module, limits: Limits) -> Workload:
    model = tracer.hollow.module(built)
    report = tracer.for_target(lambda: patch(model))
    idle = {model.get_submodule(name): name for name in report.swapped}

    def note_run(module: Any, _args: Any, _output: Any) -> None:
        idle.pop(module, None)

    for module in idle:
        module.register_forward_hook(note_run)
    problems = (diffusers_runs if config.is_diffusers else transformers_runs).trace_model(
        tracer, model, limits
    )
    notes = []
    for part in [] if config.is_diffusers else transformers_runs.parts_of(model):
        if idle.keys() >= {one for one in part.modules() if hasattr(one, "_kernjit_swap")} > set():
            try:
                problems += transformers_runs.trace_model(tracer, part, limits)
            except NoInputs as why:
                notes.append(f"no inputs are known for its {type(part).__name__} ({why})")
    if idle and not config.is_diffusers:
        transformers_runs.trace_image_features(tracer, model, limits)
    # A norm's width is all that its kernel depends on, as between a vision tower and its language model.
    for module, name in list(idle.items()):
        weight = getattr(module, "weight", None)
        if report.swapped[name] in ("layer_norm", "rms_norm") and weight is not None and weight.dim() == 1:
            tracer.run(module, floats(weight.dtype, 2, *weight.shape))
    problems += tracer.take_ranges("any")
    if idle:
        names = ", ".join(list(idle.values())[:_NAMES_IN_A_NOTE])
        notes.append(
            f"{len(idle)} swapped modules never ran, such as {names}; give kernjit.torch.trace your inputs"
        )
    return Workload(completed(problems), notes)


def _dtypes_of(config: Config, given: torch.dtype | None, notes: list[str]) -> list[torch.dtype]:
    if (dtype := given or config.stated_dtype()) is None:
        notes.append("it names no dtype, so f32, f16 and bf16 are all taken; --dtype picks one")
        return list(DTYPES.values())
    # Pipelines run such an autoencoder in f32, since it overflows f16.
    return [dtype, torch.float32] if dtype == torch.float16 and config.values.get("force_upcast") else [dtype]


def _trace_config(
    tracer: Tracer, config: Config, limits: Limits, dtype: torch.dtype | None, layout: str | None
) -> Workload:
    workload = Workload()
    if config.values.get("quantization_config"):
        workload.notes.append(
            "its linear layers are taken unquantized, which changes no kernel that `patch` runs"
        )
    for one in _dtypes_of(config, dtype, workload.notes):
        model = build(config, one)
        if layout != "nhwc" or not has_images(model):
            workload += _trace_model(tracer, config, model, limits)
        if layout != "nchw" and has_images(model):
            make_channels_last(model)
            workload += _trace_model(tracer, config, model, limits)
    return Workload(workload.problems, [f"{config.path}: {note}" for note in workload.notes])


def trace_folder(
    tracer: Tracer,
    path: Path,
    limits: Limits,
    dtype: torch.dtype | None = None,
    layout: str | None = None,
) -> Workload:
    workload = Workload()
    for config in configs_at(path):
        try:
            workload += _trace_config(tracer, config, limits, dtype, layout)
        except NoInputs as why:
            raise kernjit.Error(
                f"{config.path}: the model takes none of the usual inputs ({why}); "
                "call kernjit.torch.trace with your own"
            ) from why
        except kernjit.Error as error:
            raise type(error)(f"{config.path}: {error}") from error
        except Exception as error:
            raise kernjit.InvalidArgument(f"{config.path}: the model cannot be built: {error}") from error
    return workload
