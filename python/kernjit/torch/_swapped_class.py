"""Swapping an object means changing its class to a subclass that runs kernjit's op."""

import functools
from types import MethodType
from typing import Any

from kernjit.torch._shortcut import ATTRIBUTE
from kernjit.torch._swap import Swap

# Where accelerate keeps a module's bound `forward` while its hook is on, and after it comes off.
_BOUND_FORWARDS = ("_old_forward", "forward")
_set_class = vars(object)["__class__"].__set__  # a subclass may hide the attribute


@functools.cache
def _swapped_class(stock: Any, swap: Swap) -> Any:
    """A subclass of the same name, so that hooks, state dicts and isinstance go on working."""

    def reduce(self: Any, protocol: int) -> Any:
        if type(self) is not swapped:
            return stock.__reduce_ex__(self, protocol)
        state = self.__getstate__() if hasattr(self, "__getstate__") else vars(self)
        return _new_swapped, (stock, swap), state and {key: state[key] for key in state if key != ATTRIBUTE}

    def set_state(self: Any, state: Any) -> None:
        if hasattr(stock, "__setstate__"):
            stock.__setstate__(self, state)
        else:
            vars(self).update(state)
        swap.prepare(self, stock)

    members = swap.members(stock) | {"__setstate__": set_state, "__reduce_ex__": reduce}
    members |= {"_kernjit_swap": swap, "_kernjit_stock": stock}
    if final := getattr(stock, "cls_to_become", None):  # a lazy module changes its class in its first call
        members["cls_to_become"] = _swapped_class(final, swap)
    swapped: Any = type(stock.__name__, (stock,), members)
    return swapped


def _new_swapped(stock: Any, swap: Swap) -> Any:
    """Pickled models name this function."""
    return object.__new__(_swapped_class(stock, swap))


def stock_class_of(thing: Any) -> Any:
    return getattr(type(thing), "_kernjit_stock", type(thing))


def _is_bound_forward(thing: Any, name: str) -> bool:
    method = vars(thing).get(name)
    return (
        isinstance(method, MethodType)
        and method.__self__ is thing
        and method.__func__ is getattr(type(thing), "forward", None)
    )


def is_wrapped(module: Any) -> bool:
    """Whether its own `forward` would hide a change of class. That of accelerate's hooks does not."""
    return "forward" in vars(module) and not any(_is_bound_forward(module, name) for name in _BOUND_FORWARDS)


def _change_class(thing: Any, kind: Any) -> None:
    bound = [name for name in _BOUND_FORWARDS if _is_bound_forward(thing, name)]
    _set_class(thing, kind)
    vars(thing).update({name: MethodType(kind.forward, thing) for name in bound})


def swap_class(thing: Any, swap: Swap) -> None:
    """Unless that is done already."""
    if not hasattr(thing, "_kernjit_swap"):
        _change_class(thing, _swapped_class(stock_class_of(thing), swap))
    swap.prepare(thing, stock_class_of(thing))


def restore_class(thing: Any) -> bool:
    """False if it was not swapped."""
    kind, stock = type(thing), stock_class_of(thing)
    if kind is stock:
        return False
    if "_kernjit_stock" not in vars(kind):  # a parametrization has since put its own subclass on top
        stock = type(kind.__name__, (stock,), dict(vars(kind)))
    _change_class(thing, stock)
    vars(thing).pop(ATTRIBUTE, None)
    return True
