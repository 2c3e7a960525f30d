"""torch.ops.kernjit.<op>_out: each plain function as a custom op that writes its outputs.

A graph may be saved and run by another process, so an expression enters it as text, and prepared weights as
their buffer and description.
"""

import functools
import string
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

import kernjit
from kernjit._schema import FUNCTIONS, Function, Parameter
from kernjit.torch._arguments import checking_devices, in_forward_mode
from kernjit.torch._operands import Arguments, call

_TYPES = {"flag": "bool", "float": "float", "int": "SymInt", "word": "str", "input": "Tensor"}
_EXPRESSION = ['str score_mod=""', 'str mask_mod=""', 'str expression_names=""']
_PREPARED = ["str? prepared_form=None", "str? prepared_dtype=None", "SymInt[]? prepared_shape=None"]


def _declarations(parameter: Parameter, alias_set: str) -> list[str]:
    if parameter.kind == "expression":
        return _EXPRESSION
    if parameter.kind == "expression_arguments":
        # A float[] would make torch.compile specialize on an int too, such as a length.
        return [f"Scalar[]? {parameter.name}=None"]
    if parameter.kind == "output":
        kind = f"Tensor({alias_set}!)"
    else:
        # Unlike int[2], SymInt[2] does not take one number for both.
        kind = f"int[{parameter.length}]" if parameter.kind == "ints" else _TYPES[parameter.kind]
    if parameter.required:
        return [f"{kind} {parameter.name}"]
    kind += "?" if parameter.default is None else ""
    default = f"={parameter.default!r}" if parameter.has_default else ""
    return [f"{kind} {keyword}{default}" for keyword in parameter.keywords]


def _positional(function: Function) -> list[Parameter]:
    """Its own, and then its required output: Dynamo refuses a strided tensor for the keyword `out`."""
    own = [one for one in function.parameters if one.positional]
    return own + [one for one in function.parameters if one.kind == "output" and one.required]


def _schema_of(function: Function) -> str:
    outputs = [one.name for one in function.parameters if one.kind == "output"]
    alias_sets = dict(zip(outputs, string.ascii_lowercase, strict=False))
    positional = _positional(function)
    parts: list[str] = []
    for parameter in positional:
        # After an argument with a default, a schema allows no other kind. The op checks that it is there.
        declared = parameter._replace(required=False) if parts and "=" in parts[-1] else parameter
        parts += _declarations(declared, alias_sets.get(parameter.name, ""))
    parts.append("*")
    for parameter in function.parameters:
        if parameter not in positional:
            parts += _declarations(parameter, alias_sets.get(parameter.name, ""))
    if any(one.takes_prepared for one in function.parameters):
        parts += _PREPARED
    return f"{function.name}_out({', '.join(parts)}) -> ()"


def _scalar(number: Any) -> Any:
    """An int stays one, so that it can stay symbolic."""
    return number if isinstance(number, int | torch.SymInt) else float(number)


def flattened(arguments: Arguments) -> Arguments:
    """A plain function's arguments as those of its op."""
    flat = {}
    for keyword, value in arguments.items():
        if isinstance(value, kernjit.PreparedWeights):
            flat[keyword] = value.buffer
            flat.update(
                prepared_form=value.form, prepared_dtype=value.dtype, prepared_shape=list(value.shape)
            )
        elif isinstance(value, kernjit.Expression):
            flat.update(
                score_mod=value.score_mod, mask_mod=value.mask_mod, expression_names=",".join(value.arguments)
            )
        elif keyword != "expression_arguments":
            flat[keyword] = value
    names = arguments["expression"].arguments if "expression" in arguments else ()
    values = arguments.get("expression_arguments", {})
    if sorted(names) != sorted(values):
        raise kernjit.InvalidArgument(
            f"expression_arguments: they are {sorted(values)}, and the expression has {sorted(names)}"
        )
    if names:
        flat["expression_arguments"] = [_scalar(values[name]) for name in names]
    return flat


@functools.cache
def _expression(score_mod: str, mask_mod: str, names: str) -> kernjit.Expression:
    return kernjit.Expression(
        score_mod=score_mod, mask_mod=mask_mod, arguments=names.replace(",", " ").split()
    )


def _restore_expression(arguments: Arguments) -> None:
    text = [arguments.pop(keyword, "") for keyword in ("score_mod", "mask_mod", "expression_names")]
    values = arguments.pop("expression_arguments", None) or []
    expression = _expression(*text) if any(text) else None
    names = expression.arguments if expression else ()
    if len(values) != len(names):
        raise kernjit.InvalidArgument(
            f"expression_arguments: there are {len(values)}, and expression_names has {len(names)}"
        )
    arguments.update(expression=expression, expression_arguments=dict(zip(names, values, strict=True)))


def _restore_prepared(arguments: Arguments, keyword: str) -> None:
    description = [arguments.pop(f"prepared_{part}", None) for part in ("form", "dtype", "shape")]
    if None not in description:
        arguments[keyword] = kernjit.PreparedWeights(arguments[keyword], *description)
    elif any(part is not None for part in description):
        raise kernjit.InvalidArgument(
            "prepared weights need prepared_form, prepared_dtype and prepared_shape"
        )


def needing_gradient(arguments: Arguments) -> list[str]:
    if not torch.is_grad_enabled():
        return []
    return [
        keyword for keyword, value in arguments.items() if isinstance(value, Tensor) and value.requires_grad
    ]


def _has_tangent(value: Any) -> bool:
    return isinstance(value, Tensor) and forward_ad.unpack_dual(value).tangent is not None


def _fake(*_args: Any, **_kwargs: Any) -> None:
    """The caller brings the outputs, so there is no shape to work out."""


def _define(function: Function) -> None:
    name = f"{function.name}_out"
    positional = _POSITIONAL[function.name]
    takes_expression = any(one.kind == "expression" for one in function.parameters)
    prepared = [one.name for one in function.parameters if one.takes_prepared]

    def by_name(args: tuple[Any, ...], kwargs: Arguments) -> Arguments:
        """The dispatcher leaves out trailing arguments that have their defaults."""
        if len(args) < len(positional):
            raise kernjit.InvalidArgument(f"{name}: {positional[-1]} is missing; this op makes no tensor")
        return dict(zip(positional, args, strict=True), **kwargs)

    def run(*args: Any, **kwargs: Any) -> None:
        arguments = by_name(args, kwargs)
        if takes_expression:
            _restore_expression(arguments)
        for keyword in prepared:
            _restore_prepared(arguments, keyword)
        call(function.name, arguments)

    def refuse_gradients(keys: Any, *args: Any, **kwargs: Any) -> None:
        """As PyTorch's own out= functions do."""
        arguments = by_name(args, kwargs)
        if in_forward_mode() and any(map(_has_tangent, arguments.values())):
            raise kernjit.InvalidArgument(f"{name} has no forward-mode derivative")
        if wanting := needing_gradient(arguments):
            raise kernjit.InvalidArgument(
                f"{name} has no gradient, and {wanting[0]} requires one; call it under torch.no_grad()"
            )
        with torch._C._AutoDispatchBelowAutograd():
            op.redispatch(keys & torch._C._after_autograd_keyset, *args, **kwargs)

    _LIBRARY.define(_schema_of(function), tags=(torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides))
    op = _OPS[function.name] = getattr(torch.ops.kernjit, name).default
    _LIBRARY.impl(name, torch._disable_dynamo(run), "CompositeExplicitAutograd")
    _LIBRARY.impl(name, refuse_gradients, "Autograd", with_keyset=True)
    torch.library.register_fake(op, checking_devices(_fake), lib=_LIBRARY)


def call_out_op(name: str, arguments: Arguments) -> None:
    """With the plain function's arguments, outputs included."""
    flat = flattened(arguments)
    args = [flat.pop(keyword, None) for keyword in _POSITIONAL[name]]
    _OPS[name](*args, **flat)


_POSITIONAL = {name: [one.name for one in _positional(function)] for name, function in FUNCTIONS.items()}
_OPS: dict[str, Any] = {}
_LIBRARY = torch.library.Library("kernjit", "FRAGMENT")
for _function in FUNCTIONS.values():
    _define(_function)
