"""The Python half of kernjit.Template: its arguments as data, and its check against a function."""

import json
import math
import operator
import os
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

from kernjit._errors import InvalidArgument
from kernjit._frameworks import torch_of
from kernjit._native import Template

Arguments = dict[str, Any]


class Axis(NamedTuple):
    # Its formula, with operands before their operation: ("number", 2), ("dimension", place), ("*", 0).
    steps: tuple[tuple[str, int], ...]
    tells: int  # the place of the dimension that it is slope * dimension + offset of, or -1
    slope: int
    offset: int


class TensorArgument(NamedTuple):
    name: str
    role: Literal["input", "output", "inout"]
    optional: bool
    dtype: str  # as PyTorch and NumPy spell it, or empty for the call's
    folded: bool  # its first axis stands for any number of leading axes
    axes: tuple[Axis, ...]


class Interface:
    def __init__(self, template: Template) -> None:
        fields = template._interface()
        self.name = template.name
        self.digest: str = fields["digest"]
        self.tensors = tuple(
            TensorArgument._make((*facts, tuple(map(Axis._make, axes)))) for *facts, axes in fields["tensors"]
        )
        self.scalars: dict[str, str] = dict(fields["scalars"])
        self.absent_dimensions: dict[int, int] = dict(fields["absent_dimensions"])
        self.tolerances: dict[str, float] = fields["tolerances"]
        self.names = (*(tensor.name for tensor in self.tensors), *self.scalars)
        self.outputs = tuple(tensor.name for tensor in self.tensors if tensor.role == "output")
        self.needed = (
            *(tensor.name for tensor in self.tensors if tensor.role != "output" and not tensor.optional),
            *self.scalars,
        )

    def bind(self, args: tuple[Any, ...], kwargs: Arguments) -> Arguments:
        """Every argument by its name, with None for those left out."""
        if len(args) > len(self.names):
            raise InvalidArgument(
                f"{self.name}: it takes {len(self.names)} arguments ({', '.join(self.names)}), "
                f"and was given {len(args)}"
            )
        for name in kwargs:
            if name not in self.names:
                raise InvalidArgument(f'"{name}" is not an argument of {self.name} ({", ".join(self.names)})')
            if name in self.names[: len(args)]:
                raise InvalidArgument(f"{self.name}: {name} is given twice")
        bound = {name: args[i] if i < len(args) else kwargs.get(name) for i, name in enumerate(self.names)}
        for name in self.needed:
            if bound[name] is None:
                raise InvalidArgument(
                    f"{self.name}: {name} is missing; by position, it takes {', '.join(self.names)}"
                )
        return bound


def description_text(description: object) -> str:
    if not isinstance(description, Mapping):
        raise TypeError(f"this {type(description).__name__} is neither a description's path nor a dict")

    def as_json(value: Any) -> Any:
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if hasattr(value, "__index__"):
            return operator.index(value)
        raise TypeError(f"a description holds only what JSON can, and not this {type(value).__name__}")

    return json.dumps({"format": 1, **description}, default=as_json)


def _in_fp64(tensor: Any) -> Any:
    """Always a copy."""
    torch = torch_of(tensor)
    return tensor.to(torch.float64, copy=True) if torch else tensor.astype("float64")


def _like(tensor: Any, values: Any) -> Any:
    """In the tensor's framework, and on its device."""
    if torch := torch_of(tensor):
        return torch.as_tensor(values, device=tensor.device)
    if torch_of(values):
        return (_in_fp64(values) if values.is_floating_point() else values).numpy(force=True)
    return values


def _copy_of(tensor: Any) -> Any:
    return tensor.clone() if torch_of(tensor) else tensor.copy()


def _same(a: Any, b: Any) -> Any:
    return (a == b) | ((a != a) & (b != b))


def _relative_error(got: Any, wanted: Any, before: Any) -> float:
    """Over the elements that either side changed, so that a few wrong rows of a large cache show."""
    differing = got[~_same(got, wanted)] - wanted[~_same(got, wanted)]
    error = float((differing * differing).sum())
    counted = wanted if before is None else wanted[~_same(wanted, before)]
    counted = counted[abs(counted) < math.inf]
    scale = float((counted * counted).sum())
    return 0.0 if error == 0 else math.sqrt(error / scale) if scale != 0 else math.inf


def _wanted_of(interface: Interface, function: Callable[..., Any], arguments: Arguments) -> Arguments:
    """Each written tensor as the function leaves or returns it."""
    inout = {
        tensor.name: _copy_of(arguments[tensor.name])
        for tensor in interface.tensors
        if tensor.role == "inout" and arguments[tensor.name] is not None
    }
    result = function(
        *({**arguments, **inout}[name] for name in interface.names if name not in interface.outputs)
    )
    results = result if isinstance(result, tuple | list) else (result,)
    if interface.outputs and len(results) != len(interface.outputs):
        raise InvalidArgument(
            f"{interface.name}: the function must return {', '.join(interface.outputs)}, and it returned "
            f"{len(results)} values"
        )
    wanted = {**inout, **dict(zip(interface.outputs, results, strict=False))}
    return {name: value for name, value in wanted.items() if arguments[name] is not None}


def _compare(interface: Interface, choice: str, name: str, got: Any, wanted: Any, before: Any) -> float:
    if tuple(getattr(wanted, "shape", (None,))) != tuple(got.shape):
        given = list(wanted.shape) if hasattr(wanted, "shape") else type(wanted).__name__
        raise AssertionError(
            f"{interface.name}: {name} has shape {list(got.shape)}, and the function gave {given}"
        )
    wanted = _like(got, wanted)
    error = _relative_error(_in_fp64(got), _in_fp64(wanted), None if before is None else _in_fp64(before))
    dtype = str(got.dtype).removeprefix("torch.")
    allowed = interface.tolerances[dtype]
    # fp64 can't tell int64s apart above 2^53.
    if dtype == "int64" and error == 0 and allowed < 2**-53 and (got != wanted).any():
        raise AssertionError(f"{interface.name}: {choice}: {name} differs from the function's integers")
    if error == math.inf and before is not None and _same(_in_fp64(wanted), _in_fp64(before)).all():
        raise AssertionError(f"{interface.name}: the function must update {name} in place, and it did not")
    if not error <= allowed:
        raise AssertionError(
            f"{interface.name}: {choice}: {name}: the relative L2 error is {error:.3g}, above {allowed:.3g}"
        )
    return error


def check(template: Template, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> dict[str, float]:
    """It leaves the arguments as they were."""
    interface = Interface(template)
    arguments = interface.bind(args, kwargs)
    written = [tensor.name for tensor in interface.tensors if tensor.role != "input"]
    saved = {name: _copy_of(arguments[name]) for name in written if arguments[name] is not None}

    def restore() -> None:
        for name, values in saved.items():
            arguments[name][...] = values

    errors: dict[str, float] = {}
    try:
        result = template(**arguments)
        restore()
        arguments.update(
            zip(interface.outputs, result if isinstance(result, tuple) else (result,), strict=False)
        )
        wanted = _wanted_of(interface, function, arguments)
        while True:
            # The last choice's results must not pass for those of one that writes nothing.
            for name in wanted.keys() - saved.keys():
                arguments[name][...] = math.nan if "float" in str(arguments[name].dtype) else 101
            if not (choice := template._run_choice(len(errors), arguments)):
                return errors
            errors[choice] = max(
                _compare(
                    interface,
                    choice,
                    name,
                    arguments[name],
                    values,
                    None if name in interface.outputs else saved[name],
                )
                for name, values in wanted.items()
            )
            restore()
    finally:
        restore()
