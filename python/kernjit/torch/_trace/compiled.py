"""Compiled code under a trace: Dynamo and kernjit's back end run as usual, but no code is generated."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from types import MethodType
from typing import Any
from unittest import mock

import torch

from kernjit._tracing import traced_arch

_OUR_BACKEND = "kernjit.torch._compile.backend"


def rebound(value: Any, module: Any, copy: Any) -> Any:
    """A method of the module, compiled or not, as that of its copy. Anything else as it is."""
    if isinstance(value, MethodType) and value.__self__ is module:
        return MethodType(value.__func__, copy)
    inner = getattr(value, "_torchdynamo_orig_callable", None) if inspect.isfunction(value) else None
    if inner is None or (method := rebound(inner, module, copy)) is inner:
        return value
    compile_again = inspect.getclosurevars(value).nonlocals["self"]
    return compile_again(method)


@contextlib.contextmanager
def without_code_generation() -> Iterator[None]:
    """If Dynamo makes graphs meanwhile, it is then reset: they would use up its limit on recompiles."""
    graphs = []

    def in_place_of(stock: Callable[..., Any]) -> Callable[..., Any]:
        def compile_graph(wrapper: Any, graph: Any, inputs: Any, **kwargs: Any) -> Any:
            if not traced_arch():  # another thread's
                return stock(wrapper, graph, inputs, **kwargs)
            graphs.append(graph)
            backend: Any = getattr(wrapper, "compiler_fn", None)
            if getattr(backend, "__module__", None) != _OUR_BACKEND:
                return graph.forward
            options = {"target": traced_arch(), **wrapper.kwargs.get("options", {}), "codegen": False}
            return backend(graph, inputs, **{**wrapper.kwargs, "options": options})

        return compile_graph

    with contextlib.ExitStack() as stack:
        for kind in (torch._TorchCompileWrapper, torch._TorchCompileInductorWrapper):
            stack.enter_context(mock.patch.object(kind, "__call__", in_place_of(kind.__call__)))
        stack.callback(lambda: graphs and torch.compiler.reset())
        yield
