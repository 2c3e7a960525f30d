"""torch.compile(model, backend="kernjit")."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._inductor.async_compile import get_compile_threads
from torch._subclasses.fake_tensor import is_fake
from torch.fx import GraphModule

from kernjit.torch._compile import capture
from kernjit.torch._compile.ahead import compiling_ahead, rehearsals_of
from kernjit.torch._compile.freeze import freeze_weights
from kernjit.torch._compile.graph import Graph
from kernjit.torch._compile.lowering import compile_rewritten
from kernjit.torch._compile.ops import OP_NAMES, without_dispatch
from kernjit.torch._compile.options import Options, split_options
from kernjit.torch._compile.policy import WINS
from kernjit.torch._compile.report import CompileReport, Left, publish
from kernjit.torch._compile.rewrite import rewrite


def _target_of(inputs: Sequence[Any]) -> str:
    gpus = [one.device for one in inputs if isinstance(one, torch.Tensor) and one.is_cuda]
    if not gpus or not torch.cuda.is_available():
        return "host"
    gpu = torch.cuda.get_device_properties(gpus[0])
    return gpu.gcnArchName.partition(":")[0] if torch.version.hip else f"sm_{gpu.major}{gpu.minor}"


def _left_whole(reason: str) -> tuple[None, CompileReport]:
    return None, CompileReport(left=(Left("", "graph", reason),))


def _rewritten(
    module: GraphModule, inputs: Sequence[Any], options: Options
) -> tuple[Graph | None, CompileReport]:
    target = options.target or _target_of(inputs)
    if reason := capture.why_not_rewritable(module, inputs):
        return _left_whole(reason)
    if not options.take and target not in WINS:
        return _left_whole(f"no pattern is known to win on {target}")
    mode = next((one.fake_mode for one in capture.examples_of(module) if isinstance(one, torch.Tensor)), None)
    if mode is None:
        return _left_whole("it has no tensor input")
    try:
        with torch._guards.tracing(torch._guards.TracingContext(mode)), mode, enable_python_dispatcher():
            traced = capture.traced(module)
            weights = filter(capture.is_weight, traced.graph.find_nodes(op="placeholder"))
            graph = Graph(traced, weights, options, target)
            report = rewrite(graph)
    except Exception as error:  # Dynamo's graph is untouched, and Inductor may well compile it
        logging.getLogger("kernjit").warning("torch.compile: a graph could not be rewritten", exc_info=True)
        first_line = str(error).partition("\n")[0]
        return _left_whole(f"rewriting it failed with {type(error).__name__}: {first_line}")
    return graph if report.taken else None, report


def _generated(
    graph: Graph, original: GraphModule, inputs: Sequence[Any], inductor: Any
) -> Callable[..., Any]:
    rehearsals = rehearsals_of(graph.fx)
    frozen = [node.meta["val"] for node in graph.fx.find_nodes(op="placeholder")[len(inputs) :]]
    capture.dress_as_dynamos(graph.module, original)
    graph.module.recompile()
    with compiling_ahead(rehearsals, 1 if any(map(is_fake, inputs)) else get_compile_threads()):
        return compile_rewritten(inductor, graph.module, original, [*inputs, *frozen], graph.options)


def _interpreted(graph: Graph) -> Callable[..., Any]:
    functions = {op: without_dispatch(op) for op in OP_NAMES}
    for node in graph.find(*functions):
        node.target = functions[node.target]
    graph.module.recompile()
    return graph.module.forward


def backend(
    module: GraphModule,
    inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: dict[str, Any] | None = None,
) -> Callable[..., Any]:
    """Rewrites an inference graph where kernjit is known to win, and gives the rest to Inductor."""
    own, others = split_options(options or {})
    inductor = torch._TorchCompileInductorWrapper(mode, others, None)
    graph, report = _rewritten(module, inputs, own)
    frozen = freeze_weights(graph, inputs) if graph and own.freeze else None
    if graph is None:
        compiled = inductor(module, inputs) if own.codegen else module.forward
    else:
        capture.run_without_grad(graph.module, module)
        compiled = _generated(graph, module, inputs, inductor) if own.codegen else _interpreted(graph)
    publish(report)  # only now, because Inductor may have Dynamo start over
    return compiled if frozen is None else lambda *given: compiled(*given, *frozen(given))


def _reset() -> None:
    torch._TorchCompileInductorWrapper("reduce-overhead", None, None).reset()


backend.reset = _reset  # type: ignore[attr-defined]  # torch.compiler.reset() calls it
