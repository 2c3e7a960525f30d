"""torch.ops.kernjit.<op>_out: each plain function as a custom op that writes its outputs.

A graph may be saved and run by another process, so an expression enters it as text, and prepared weights as
their buffer and description.
"""

import functools
import string
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

import kernjit
from kernjit._schema import FUNCTIONS, Function, Parameter
from kernjit.torch._arguments import checking_devices, in_forward_mode
from kernjit.torch._inductor import copy_views_of_offset_inputs, lower_storage_offsets
from kernjit.torch._operands import Arguments, call

_TYPES = {"flag": "bool", "float": "float", "int": "SymInt", "word": "str", "input": "Tensor"}
# For each keyword that takes an Expression, the attributes that hold its text.
_TEXTS = {"expression": ("score_mod", "mask_mod"), "epilogue": ("epilogue",)}
_PREPARED = {"form": "str", "dtype": "str", "shape": "SymInt[]"}


def _source_keywords(keyword: str) -> tuple[str, ...]:
    return (*_TEXTS[keyword], f"{keyword}_names", f"{keyword}_declarations")


def _prepared_keywords(keyword: str) -> list[str]:
    return [f"{'prepared' if keyword == 'weight' else keyword}_{part}" for part in _PREPARED]


def _declarations(parameter: Parameter, alias_set: str) -> list[str]:
    if parameter.kind == "expression":
        return [f'str {keyword}=""' for keyword in _source_keywords(parameter.name)]
    if parameter.kind == "expression_arguments":
        # A float[] would make torch.compile specialize on an int too, such as a length.
        return [f"Scalar[]? {parameter.name}=None"]
    if parameter.kind == "expression_tensors":
        return [f"Tensor[]? {parameter.name}=None"]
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
    for parameter in (one for one in function.parameters if one.takes_prepared):
        described = zip(_PREPARED.values(), _prepared_keywords(parameter.name), strict=True)
        parts += [f"{kind}? {keyword}=None" for kind, keyword in described]
    return f"{function.name}_out({', '.join(parts)}) -> ()"


def _scalar(number: Any) -> Any:
    """An int stays one, so that it can stay symbolic."""
    return number if isinstance(number, int | torch.SymInt) else float(number)


def _input_names(keyword: str, expression: kernjit.Expression | None) -> dict[str, tuple[str, ...]]:
    """The keys of each mapping, in the order in which the op lists its values."""
    arguments, tensors = (expression.arguments, expression.tensors) if expression is not None else ((), ())
    return {
        f"{keyword}_arguments": arguments,
        f"{keyword}_tensors": tuple(declaration.split()[1].rstrip("[]") for declaration in tensors),
    }


def _flatten_expression(flat: Arguments, keyword: str) -> None:
    expression = flat.pop(keyword, None)
    if expression is not None:
        if not isinstance(expression, kernjit.Expression):
            raise TypeError(f"{keyword}: this {type(expression).__name__} is not a kernjit.Expression")
        texts = [getattr(expression, attribute) for attribute in _TEXTS[keyword]]
        if not any(texts):
            raise kernjit.InvalidArgument(f"{keyword}: this Expression has no {' or '.join(_TEXTS[keyword])}")
        source = *texts, ",".join(expression.arguments), ",".join(expression.tensors)
        flat.update(dict(zip(_source_keywords(keyword), source, strict=True)))
    for mapping, names in _input_names(keyword, expression).items():
        values = flat.pop(mapping, {})
        if sorted(names) != sorted(values):
            raise kernjit.InvalidArgument(
                f"{mapping}: they are {sorted(values)}, and the expression has {sorted(names)}"
            )
        if names:
            numbers = mapping.endswith("_arguments")
            flat[mapping] = [_scalar(values[name]) if numbers else values[name] for name in names]


def flattened(arguments: Arguments) -> Arguments:
    """A plain function's arguments as those of its op."""
    flat = {}
    for keyword, value in arguments.items():
        if isinstance(value, kernjit.PreparedWeights):
            flat[keyword] = value.buffer
            description = value.form, value.dtype, list(value.shape)
            flat.update(dict(zip(_prepared_keywords(keyword), description, strict=True)))
        else:
            flat[keyword] = value
    for keyword in _TEXTS:
        _flatten_expression(flat, keyword)
    return flat


@functools.cache
def _expression(keyword: str, *source: str) -> kernjit.Expression:
    *texts, names, declarations = source
    return kernjit.Expression(
        **dict(zip(_TEXTS[keyword], texts, strict=True)),
        arguments=names.replace(",", " ").split(),
        tensors=declarations.split(",") if declarations else (),
    )


def _restore_expression(arguments: Arguments, keyword: str) -> None:
    keywords = _source_keywords(keyword)
    source = [arguments.pop(one, "") for one in keywords]
    arguments[keyword] = expression = _expression(keyword, *source) if any(source) else None
    for (mapping, names), listed_in in zip(
        _input_names(keyword, expression).items(), keywords[-2:], strict=True
    ):
        values = arguments.get(mapping) or []
        if len(values) != len(names):
            raise kernjit.InvalidArgument(
                f"{mapping}: there are {len(values)}, and {listed_in} has {len(names)}"
            )
        arguments[mapping] = dict(zip(names, values, strict=True))


def _restore_prepared(arguments: Arguments, keyword: str) -> None:
    description = [arguments.pop(part, None) for part in _prepared_keywords(keyword)]
    if None not in description:
        arguments[keyword] = kernjit.PreparedWeights(arguments[keyword], *description)
    elif any(part is not None for part in description):
        raise kernjit.InvalidArgument(
            "prepared weights need {}, {} and {}".format(*_prepared_keywords(keyword))
        )


def _requires_grad(value: Any) -> bool:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return any(_requires_grad(item) for item in value)
    return isinstance(value, Tensor) and value.requires_grad


def needing_gradient(arguments: Arguments) -> list[str]:
    if not torch.is_grad_enabled():
        return []
    return [keyword for keyword, value in arguments.items() if _requires_grad(value)]


def _has_tangent(value: Any) -> bool:
    return isinstance(value, Tensor) and forward_ad.unpack_dual(value).tangent is not None


def _fake(*_args: Any, **_kwargs: Any) -> None:
    """The caller brings the outputs, so there is no shape to work out."""
    lower_storage_offsets()


def define_out_op(
    library: Any,
    schema: str,
    run: Callable[..., None],
    by_name: Callable[[tuple[Any, ...], Arguments], Arguments],
) -> Any:
    """An op that returns nothing and has no gradient. `by_name` names a call's arguments for messages."""
    name = schema.partition("(")[0]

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

    library.define(schema, tags=(torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides))
    op = getattr(getattr(torch.ops, library.ns), name).default
    library.impl(name, torch._disable_dynamo(run), "CompositeExplicitAutograd")
    library.impl(name, refuse_gradients, "Autograd", with_keyset=True)
    torch.library.register_fake(op, checking_devices(_fake), lib=library)
    return op


def _define(function: Function) -> None:
    name = f"{function.name}_out"
    positional = _POSITIONAL[function.name]
    expressions = [one.name for one in function.parameters if one.kind == "expression"]
    prepared = [one.name for one in function.parameters if one.takes_prepared]

    def by_name(args: tuple[Any, ...], kwargs: Arguments) -> Arguments:
        """The dispatcher leaves out trailing arguments that have their defaults."""
        if len(args) < len(positional):
            raise kernjit.InvalidArgument(f"{name}: {positional[-1]} is missing; this op makes no tensor")
        return dict(zip(positional, args, strict=True), **kwargs)

    def run(*args: Any, **kwargs: Any) -> None:
        arguments = by_name(args, kwargs)
        for keyword in expressions:
            _restore_expression(arguments, keyword)
        for keyword in prepared:
            _restore_prepared(arguments, keyword)
        call(function.name, arguments)

    _OPS[function.name] = define_out_op(_LIBRARY, _schema_of(function), run, by_name)
    copy_views_of_offset_inputs(_LIBRARY, _OPS[function.name])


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
