"""Makes a template's outputs from sizes that may be symbolic. torch.compile traces this code."""

import math
from typing import Any

import torch
from torch import Tensor

import kernjit
from kernjit._templates import Arguments, Axis, Interface, TensorArgument


def _quotient(a: Any, b: Any) -> Any:
    """Toward zero, as in C."""
    return a // b if (a >= 0) == (b >= 0) else -(-a // b)


_OPERATIONS = {
    "+": lambda a, b: a + b,
    "-": lambda a, b: a - b,
    "*": lambda a, b: a * b,
    "/": _quotient,
    "%": lambda a, b: a - _quotient(a, b) * b,
    "ceil_div": lambda a, b: _quotient(a + b - 1, b),
    "min": torch.sym_min,
    "max": torch.sym_max,
    "==": lambda a, b: 1 if a == b else 0,
    "!=": lambda a, b: 1 if a != b else 0,
    "<": lambda a, b: 1 if a < b else 0,
    "<=": lambda a, b: 1 if a <= b else 0,
    ">": lambda a, b: 1 if a > b else 0,
    ">=": lambda a, b: 1 if a >= b else 0,
    "&&": lambda a, b: 1 if a != 0 and b != 0 else 0,
    "||": lambda a, b: 1 if a != 0 or b != 0 else 0,
}


class Dimensions:
    """What the tensors of one call tell, by the rules of src/ops/user/shapes.cpp."""

    def __init__(self, interface: Interface, arguments: Arguments) -> None:
        self.op = interface.name
        self.values: dict[int, Any] = {}
        self.leading: dict[int, tuple[Any, ...]] = {}
        for tensor in interface.tensors:
            if arguments[tensor.name] is not None:
                self._learn(tensor, tuple(arguments[tensor.name].shape))
        self.values = {**interface.absent_dimensions, **self.values}

    def _learn(self, tensor: TensorArgument, shape: tuple[Any, ...]) -> None:
        leading = len(shape) - len(tensor.axes) + 1
        if leading < 0 if tensor.folded else leading != 1:
            raise kernjit.InvalidArgument(f"{self.op}: {tensor.name}: it cannot have {len(shape)} axes")
        if tensor.folded:
            self.leading.setdefault(tensor.axes[0].tells, shape[:leading])
            shape = (math.prod(shape[:leading]), *shape[leading:])
        for axis, extent in zip(tensor.axes, shape, strict=True):
            if axis.tells >= 0 and axis.tells not in self.values:
                self.values[axis.tells] = (extent - axis.offset) // axis.slope

    def _extent(self, tensor: TensorArgument, axis: Axis) -> Any:
        stack: list[Any] = []
        for kind, value in axis.steps:
            if kind == "number":
                stack.append(value)
            elif kind != "dimension":
                right = stack.pop()
                stack.append(_OPERATIONS[kind](stack.pop(), right))
            elif value in self.values:
                stack.append(self.values[value])
            else:
                raise kernjit.InvalidArgument(
                    f"{self.op}: {tensor.name}: the other tensors' shapes do not tell its own; pass it in"
                )
        return stack[0]

    def shape_of(self, tensor: TensorArgument) -> list[Any]:
        if tensor.folded and tensor.axes[0].tells in self.leading:
            return [
                *self.leading[tensor.axes[0].tells],
                *(self._extent(tensor, axis) for axis in tensor.axes[1:]),
            ]
        return [self._extent(tensor, axis) for axis in tensor.axes]


def new_outputs(interface: Interface, arguments: Arguments) -> dict[str, Tensor]:
    """Those that the call left out, unless they are optional."""
    missing = [one for one in interface.tensors if arguments[one.name] is None and not one.optional]
    if not missing:
        return {}
    dimensions = Dimensions(interface, arguments)
    given = [one for one in interface.tensors if arguments[one.name] is not None]
    made = {}
    for tensor in missing:
        likes = [arguments[one.name] for one in given if tensor.dtype or not one.dtype]
        if not likes:
            raise kernjit.InvalidArgument(
                f"{interface.name}: {tensor.name}: no other tensor tells its dtype; pass it in"
            )
        dtype = getattr(torch, tensor.dtype) if tensor.dtype else likes[0].dtype
        made[tensor.name] = likes[0].new_empty(dimensions.shape_of(tensor), dtype=dtype)
    return made
