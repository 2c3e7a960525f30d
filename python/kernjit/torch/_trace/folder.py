"""The workload of every model in a folder, patched and with kernjit's attention."""

from pathlib import Path

import torch
from torch import nn

import kernjit
from kernjit.torch._patch import patch
from kernjit.torch._trace import diffusers_runs, transformers_runs
from kernjit.torch._trace.configs import DTYPES, Config, build, configs_at, has_images, make_channels_last
from kernjit.torch._trace.layers import trace_layer
from kernjit.torch._trace.runs import Limits, NoInputs
from kernjit.torch._trace.tracer import Tracer
from kernjit.torch._trace.workload import Workload, completed

_NAMES_IN_A_NOTE = 3
_ADVICE = "kernjit.torch.trace takes the model's own inputs"


def _note_on(names: list[str], what: str) -> list[str]:
    listed = ", ".join(names[:_NAMES_IN_A_NOTE])
    return [f"{len(names)} swapped layers {what}, such as {listed}; {_ADVICE}"] if names else []


def _trace_model(
    tracer: Tracer, config: Config, built: nn.Module, dtype: torch.dtype, limits: Limits
) -> Workload:
    model = tracer.hollow.module(built)
    report = tracer.for_target(lambda: patch(model))
    idle = {model.get_submodule(name): name for name in report.swapped}
    reached = tracer.watch(idle)

    library = diffusers_runs if config.is_diffusers else transformers_runs
    problems, notes = [], []
    for part in [model] if config.is_diffusers else [model, *transformers_runs.parts_of(model)]:
        swapped = idle.keys() & set(part.modules())
        if part is model or (swapped and swapped.isdisjoint(reached)):
            try:
                problems += library.trace_model(tracer, part, limits)
            except NoInputs as why:
                notes.append(f"{type(part).__name__} takes none of the usual inputs ({why})")
    if not config.is_diffusers and idle.keys() - set(reached):
        transformers_runs.trace_image_features(tracer, model, limits)

    for module in reached:
        idle.pop(module, None)
    alone = [name for layer, name in idle.items() if trace_layer(tracer, layer, report.swapped[name], dtype)]
    notes += _note_on(alone, "were traced on their own")
    notes += _note_on([name for name in idle.values() if name not in alone], "are left out")
    return Workload(completed(problems + tracer.take_ranges("any")), notes)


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
            workload += _trace_model(tracer, config, model, one, limits)
        if layout != "nchw" and has_images(model):
            make_channels_last(model)
            workload += _trace_model(tracer, config, model, one, limits)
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
        except kernjit.Error as error:
            raise type(error)(f"{config.path}: {error}") from error
        except Exception as error:
            raise kernjit.InvalidArgument(f"{config.path}: the model cannot be built: {error}") from error
    return workload
