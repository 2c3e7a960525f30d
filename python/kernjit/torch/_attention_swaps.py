"""Modules that call scaled-dot-product attention, themselves or through a diffusers processor."""

import inspect
from dataclasses import dataclass
from typing import Any

import torch

from kernjit.torch import _policy
from kernjit.torch._reroute import rerouted
from kernjit.torch._swap import Swap
from kernjit.torch._swapped_class import stock_class_of, swap_class


def _why_slower(module: Any) -> str | None:
    weight = next(module.parameters(), None)
    if weight is None or _policy.attention_wins(torch.bfloat16, arch := _policy.arch_of(weight)):
        return None
    return f"on {arch}, kernjit's attention is not known to be faster"


@dataclass(frozen=True)
class _Attention(Swap):
    op = "attention"
    method: str  # that makes the call

    def obstacle(self, module: Any, stock: Any) -> str | None:
        return (
            None if rerouted(getattr(stock, self.method)) else "it does not call scaled_dot_product_attention"
        )

    def why_slower(self, module: Any) -> str | None:
        return _why_slower(module)

    def members(self, stock: Any) -> dict[str, Any]:
        name = self.method
        original = getattr(stock, name)
        ours = rerouted(original) or original

        def call(owner: Any, /, *args: Any, **kwargs: Any) -> Any:
            now = getattr(stock, name)
            is_ours = now is original and hasattr(owner, "_kernjit_swap")  # a wrapper may outlive `unpatch`
            return (ours if is_ours else now)(owner, *args, **kwargs)

        # Diffusers passes a processor only the keywords in its signature, and looks its class up in lists.
        call.__signature__ = inspect.signature(original)  # type: ignore[attr-defined]
        return {name: call} | ({"__class__": property(lambda _: stock)} if name == "__call__" else {})


def _calls_attention(processor: Any) -> bool:
    return callable(processor) and rerouted(stock_class_of(processor).__call__) is not None


@dataclass(frozen=True)
class _ProcessorOwner(Swap):
    """Swaps the module's processor, and each one that it is given later."""

    op = "attention"

    def prepare(self, module: Any, stock: Any) -> None:
        if _calls_attention(processor := getattr(module, "processor", None)):
            swap_class(processor, _Attention("__call__"))

    def obstacle(self, module: Any, stock: Any) -> str | None:
        if _calls_attention(module.processor):
            return None
        return f"its {type(module.processor).__name__} does not call scaled_dot_product_attention"

    def why_slower(self, module: Any) -> str | None:
        return _why_slower(module)

    def members(self, stock: Any) -> dict[str, Any]:
        def set_attribute(module: Any, name: str, value: Any) -> None:
            stock.__setattr__(module, name, value)
            if name == "processor":
                self.prepare(module, stock)

        return {"__setattr__": set_attribute}
