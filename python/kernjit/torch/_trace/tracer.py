"""The Python call, and the tracer behind it and the command."""

import copy
import json
from collections.abc import Callable, Iterable
from typing import Any, get_args

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

import kernjit
from kernjit._native import Trace
from kernjit._tracing import run_traced
from kernjit.torch._trace.compiled import without_code_generation
from kernjit.torch._trace.hollow import Hollow
from kernjit.torch._trace.workload import Problem, Sizes, Workload, completed, widened


class Tracer:
    def __init__(self, target: str | None) -> None:
        self._trace = Trace(target)
        self.hollow = Hollow()
        self.problems: list[Problem] = []
        self._reached: set[nn.Module] = set()
        self._running: set[nn.Module] = set()

    def watch(self, modules: Iterable[nn.Module]) -> set[nn.Module]:
        """Gives a set, to which each is added once a run that calls it has succeeded."""
        for module in modules:
            module.register_forward_hook(lambda called, _args, _output: self._running.add(called))
        self._reached = set()
        return self._reached

    def for_target(self, function: Callable[[], Any]) -> Any:
        """Calls it as if its tensors were on the target, so that `patch` decides as it would there."""
        return run_traced(self._trace, function)

    def run(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Adds its problems, unless it fails."""
        args, kwargs = tree_map_only(Tensor, self.hollow.input, (args, kwargs))
        try:
            with torch.no_grad(), torch.random.fork_rng(devices=[]), self.hollow:
                result = self.for_target(lambda: function(*args, **kwargs))
        finally:
            seen, called, self._running = self._trace.take_problems(), self._running, set()
        self._reached |= called
        self.problems += map(json.loads, seen)
        return result

    def take_ranges(self, sizes: Sizes) -> list[Problem]:
        seen, self.problems = completed(self.problems), []
        return [widened(problem, sizes) for problem in seen]


def trace(
    model: Callable[..., Any], *examples: Any, target: str | None = None, sizes: Sizes = "any"
) -> Workload:
    """The workload of a module, a pipeline or a function, as it is patched or compiled now. No kernel runs.

    Each example is one call: a tuple of arguments, a dict of keywords, or a tensor. Weights and inputs may
    be on any device, meta included. `target` is an arch such as "sm_90", by default this machine's. Token
    counts and image sizes become ranges: `any` size, `up_to` the largest example's, or their `exact` span.
    """
    if not callable(model):
        raise TypeError(f"trace: this {type(model).__name__} is neither a module nor a function")
    if not examples:
        raise kernjit.InvalidArgument("trace: give the model's inputs, at least one example")
    if sizes not in get_args(Sizes):
        raise kernjit.InvalidArgument(f"trace: sizes: {sizes!r} is not one of {', '.join(get_args(Sizes))}")
    tracer = Tracer(target)
    function = _hollowed(model, tracer.hollow)
    with without_code_generation():
        for example in examples:
            if hasattr(example, "keys"):
                tracer.run(function, **example)
            else:
                tracer.run(function, *(example if isinstance(example, tuple) else (example,)))
    workload = Workload(completed(tracer.take_ranges(sizes)))
    if not workload.problems:
        workload.notes.append("the model calls no op of kernjit; patch or compile it first")
    return workload


def _hollowed(model: Any, hollow: Hollow) -> Any:
    if isinstance(model, nn.Module):
        return hollow.module(model)
    if isinstance(owner := getattr(model, "__self__", None), nn.Module):  # such as model.generate
        return getattr(hollow.module(owner), model.__name__)
    if not isinstance(components := getattr(model, "components", None), dict):
        return model
    pipeline = copy.copy(model)  # its scheduler too keeps tensors from step to step
    for name, part in components.items():
        vars(pipeline)[name] = hollow.module(part) if isinstance(part, nn.Module) else copy.copy(part)
    return pipeline
