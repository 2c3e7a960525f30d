"""The three ways in which a function of kernjit.torch reaches its kernel.

- Straight to the plain function, when nothing in PyTorch is watching. The dispatcher costs several launches.
- Through a functional custom op, which may have a gradient, if that takes all the options given.
- Through <op>_out otherwise, which has no gradient.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

import kernjit
from kernjit._native import are_plain
from kernjit._schema import FUNCTIONS
from kernjit.torch._arguments import in_forward_mode
from kernjit.torch._operands import Arguments, call
from kernjit.torch._out_ops import call_out_op, needing_gradient

# They only allow a faster kernel, so a call that needs a gradient can do without them.
_PERMISSIONS = ("dependent_launch", "allow_winograd_4x4")
_OPTIONS = {
    name: {keyword: one for one in function.parameters if one.kind != "output" for keyword in one.keywords}
    for name, function in FUNCTIONS.items()
}


def is_watched() -> bool:
    """By a tracer, a mode, a transform or the profiler, each of which must see an op."""
    return (
        torch.compiler.is_compiling()
        or torch._C._is_torch_function_mode_enabled()
        or torch._C._len_torch_dispatch_stack() > 0
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
        or torch.autograd.profiler._is_profiler_enabled
    )


@dataclass(frozen=True)
class Route:
    name: str  # of the plain function
    # The functional op, if there is one. It takes the arguments by name, and gives what the function returns.
    op: Callable[..., Any] | None = None
    covers: tuple[str, ...] = ()  # the arguments that `op` takes
    # Those that it also takes, though only a call that needs a gradient should go that way.
    covers_for_gradient: tuple[str, ...] = ()
    # Whether the plain function would make the same `out` as the op does, which it does much faster.
    makes_out: Callable[[Arguments], bool] = lambda _: False

    def arguments(self, options: Arguments, **named: Any) -> Arguments:
        """By their names in the schema, and without those that are None or False by default and here."""
        if in_forward_mode():  # PyTorch would give zeros for a custom op's forward derivative
            raise kernjit.InvalidArgument(f"{self.name} has no forward-mode derivative")
        known, arguments = _OPTIONS[self.name], {}
        named.update(options)
        for keyword, value in named.items():
            if keyword not in known:
                raise TypeError(f"kernjit.torch.{self.name}() got an unexpected keyword argument {keyword!r}")
            parameter = known[keyword]
            if value is None and parameter.default is None and not parameter.required:
                continue
            if keyword != parameter.name and named.get(parameter.name) is not None:
                raise TypeError(
                    f"{self.name}: {keyword} and {parameter.name} are two names for the same thing"
                )
            if parameter.kind == "flag":
                if value:
                    if isinstance(value, str):  # "false" is true
                        raise TypeError(f"{self.name}: {keyword}: this str is not True or False")
                    arguments[parameter.name] = True
            else:
                arguments[parameter.name] = value
        return arguments

    def __call__(
        self, arguments: Arguments, outputs: Callable[[], dict[str, Tensor]], unfit: str = ""
    ) -> Any:
        """`outputs` makes them, or names those of a call in place. `unfit` is what else rules `op` out."""
        if not is_watched() and are_plain(arguments, torch.is_grad_enabled()):
            if not unfit and self.makes_out(arguments):
                return call(self.name, arguments, outputs)
            made = outputs()
            call(self.name, {**arguments, **made})
        else:
            wanting = needing_gradient(arguments)
            covered = self.covers + self.covers_for_gradient if wanting else self.covers
            kept = {key: value for key, value in arguments.items() if not (wanting and key in _PERMISSIONS)}
            others = [keyword for keyword in kept if keyword not in covered] + ([unfit] if unfit else [])
            if self.op is not None and not others:
                return self.op(**kept)
            if wanting:
                cause = "" if self.op is None else f" with {', '.join(others)}"
                raise kernjit.InvalidArgument(
                    f"{self.name} has no gradient{cause}, "
                    f"and {wanting[0]} requires one; call it under torch.no_grad()"
                )
            made = outputs()
            call_out_op(self.name, {**arguments, **made})
        return next(iter(made.values())) if len(made) == 1 else tuple(made.values())
