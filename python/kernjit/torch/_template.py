"""A user's template as a custom op, torch.ops.kernjit_templates.<name>_<digest>, which writes its outputs."""

import os
import string
from collections.abc import Callable, Mapping
from typing import Any

import torch

import kernjit
from kernjit._native import are_plain
from kernjit._templates import Interface
from kernjit.torch._arguments import in_forward_mode
from kernjit.torch._inductor import refuse_views_of_offset_inputs
from kernjit.torch._out_ops import define_out_op
from kernjit.torch._route import is_watched
from kernjit.torch._template_shapes import new_outputs

_LIBRARY = torch.library.Library("kernjit_templates", "FRAGMENT")
# A Scalar can stay symbolic, where a float would make torch.compile specialize on an int.
_SCALAR_TYPES = {"float": "Scalar", "int": "SymInt", "bool": "bool"}
_FUNCTIONS: dict[str, Callable[..., Any]] = {}


def _schema_of(name: str, interface: Interface) -> str:
    """With a prefix on each argument, since a schema has keywords of its own."""
    parts = []
    for tensor, alias_set in zip(interface.tensors, string.ascii_lowercase, strict=False):
        kind = "Tensor" if tensor.role == "input" else f"Tensor({alias_set}!)"
        parts.append(f"{kind}{'?' if tensor.optional else ''} arg_{tensor.name}")
    parts += [f"{_SCALAR_TYPES[kind]} arg_{scalar}" for scalar, kind in interface.scalars.items()]
    return f"{name}({', '.join(parts)}, *, bool dependent_launch=False) -> ()"


def _function_of(kernel: kernjit.Template, interface: Interface, name: str) -> Callable[..., Any]:
    def run(*args: Any, **kwargs: Any) -> None:
        kernel(*args, **kwargs)

    op = define_out_op(
        _LIBRARY,
        _schema_of(name, interface),
        run,
        lambda args, _kwargs: dict(zip(interface.names, args, strict=True)),
    )

    written = {i: one.name for i, one in enumerate(interface.tensors) if one.role != "input"}
    refuse_views_of_offset_inputs(_LIBRARY, op, written)

    def call(*args: Any, **kwargs: Any) -> Any:
        if not (is_watched() or in_forward_mode()) and are_plain(
            {**dict(enumerate(args)), **kwargs}, torch.is_grad_enabled()
        ):
            return kernel(*args, **kwargs)
        dependent_launch = kwargs.pop("dependent_launch", False)
        arguments = interface.bind(args, kwargs)
        arguments.update(new_outputs(interface, arguments))
        op(*arguments.values(), dependent_launch=dependent_launch)
        outputs = tuple(arguments[output] for output in interface.outputs)
        return outputs if len(outputs) > 1 else outputs[0] if outputs else None

    return call


def template(
    path: str | os.PathLike[str] | Mapping[str, Any] | kernjit.Template, source: str | None = None
) -> Callable[..., Any]:
    """Called as kernjit.Template(path, source) is, and torch.compile can trace it. It has no gradient."""
    kernel = path if isinstance(path, kernjit.Template) else kernjit.Template(path, source)
    interface = Interface(kernel)
    # An edited template is another op, so no graph that was compiled or saved for the old one calls it.
    name = f"{interface.name}_{interface.digest[:12]}"
    if name not in _FUNCTIONS:
        _FUNCTIONS[name] = _function_of(kernel, interface, name)
    return _FUNCTIONS[name]
