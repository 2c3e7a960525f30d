"""PyTorch's own norms."""

import functools
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import kernjit
from kernjit._native import plain_rows
from kernjit.torch._arguments import CHANNELS_LAST
from kernjit.torch._calls import exceeds
from kernjit.torch._images import group_norm
from kernjit.torch._rows import layer_norm, rms_norm
from kernjit.torch._shortcut import ABSENT, Shortcut, fits, shortcut_for
from kernjit.torch._swap import ForwardSwap, eps_obstacle, is_pytorchs, shape_obstacle

_MAX_COLS = _MAX_NORM_CHANNELS = 2**30
_MAX_GROUPS_IN_BATCH = 2**28
_MAX_GROUP_ELEMENTS = 2**31 - 1
_F32_EPS = torch.finfo(torch.float32).eps


def _is_stock_norm(stock: Any, kind: str, name: str) -> bool:
    return (
        is_pytorchs(stock.forward, "torch.nn.modules.normalization", f"{kind}.forward")
        and is_pytorchs(getattr(F, name), "torch.nn.functional", name)
        and getattr(torch, name) is getattr(torch._C._VariableFunctions, name)
    )


def _code_of(stock: Any, name: str) -> list[tuple[Any, str]]:
    return [(stock, "forward"), (F, name), (torch, name)]


def _row_obstacle(shape: Any, eps: Any, *parameters: Tensor | None) -> str | None:
    if not isinstance(shape, tuple | list):
        return "its normalized_shape is not a sequence"
    if len(shape) != 1:
        return f"it normalizes over {len(shape)} axes"
    if not 1 <= shape[0] <= _MAX_COLS:
        return f"it has {shape[0]} columns, not 1 to 2^30"
    return eps_obstacle(eps) or shape_obstacle(tuple(shape), *parameters)


def layer_norm_directly(
    cols: int, eps: float, x: Tensor, parameters: dict[str, Any], grad_enabled: bool
) -> Tensor | None:
    weight, bias = parameters.get("weight", ABSENT), parameters.get("bias", ABSENT)
    rows = plain_rows(x, cols, weight, bias, grad_enabled)
    return None if rows is None else kernjit.layer_norm(rows, weight, bias, eps=eps)


@dataclass(frozen=True)
class _LayerNorm(ForwardSwap):
    op = "layer_norm"

    def obstacle(self, module: Any, stock: Any) -> str | None:
        if not _is_stock_norm(stock, "LayerNorm", "layer_norm"):
            return "it changes what LayerNorm does"
        return _row_obstacle(module.normalized_shape, module.eps, module.weight, module.bias)

    def run(self, module: Any, stock: Any, x: Tensor) -> Tensor | None:
        if self.obstacle(module, stock) or x.shape[-1] != module.normalized_shape[0]:
            return None
        return layer_norm(x, module.weight, module.bias, eps=module.eps)

    def shortcut(self, module: Any, stock: Any) -> Shortcut | None:
        run = functools.partial(layer_norm_directly, module.normalized_shape[0], module.eps)
        return shortcut_for(module, ("normalized_shape", "eps"), _code_of(stock, "layer_norm"), run)


@dataclass(frozen=True)
class _RmsNorm(ForwardSwap):
    op = "rms_norm"

    @staticmethod
    def _eps(module: Any) -> Any:
        """PyTorch's default is the epsilon of the type that it sums in."""
        return _F32_EPS if module.eps is None else module.eps

    def obstacle(self, module: Any, stock: Any) -> str | None:
        if not _is_stock_norm(stock, "RMSNorm", "rms_norm"):
            return "it changes what RMSNorm does"
        return _row_obstacle(module.normalized_shape, self._eps(module), module.weight)

    def run(self, module: Any, stock: Any, x: Tensor) -> Tensor | None:
        if self.obstacle(module, stock) or x.shape[-1] != module.normalized_shape[0]:
            return None
        return rms_norm(x, module.weight, eps=self._eps(module))

    def shortcut(self, module: Any, stock: Any) -> Shortcut | None:
        cols, eps = module.normalized_shape[0], self._eps(module)

        def run(x: Tensor, parameters: dict[str, Any], grad_enabled: bool) -> Tensor | None:
            weight = parameters.get("weight", ABSENT)
            rows = plain_rows(x, cols, weight, None, grad_enabled)
            return None if rows is None else kernjit.rms_norm(rows, weight, eps=eps)

        return shortcut_for(module, ("normalized_shape", "eps"), _code_of(stock, "rms_norm"), run)


@dataclass(frozen=True)
class _GroupNorm(ForwardSwap):
    op = "group_norm"

    def obstacle(self, module: Any, stock: Any) -> str | None:
        if not _is_stock_norm(stock, "GroupNorm", "group_norm"):
            return "it changes what GroupNorm does"
        if not (1 <= module.num_groups <= _MAX_GROUPS_IN_BATCH and module.num_channels <= _MAX_NORM_CHANNELS):
            return "it has more than 2^28 groups or 2^30 channels"
        return eps_obstacle(module.eps)

    def run(self, module: Any, stock: Any, x: Tensor) -> Tensor | None:
        groups, weight, bias = module.num_groups, module.weight, module.bias
        if (
            self.obstacle(module, stock)
            or not 2 <= x.dim() <= 5
            or x.shape[1] % groups != 0
            or x.shape[1] > _MAX_NORM_CHANNELS
            or exceeds(x.shape[0] * groups, _MAX_GROUPS_IN_BATCH)
            or exceeds(x.numel(), _MAX_GROUP_ELEMENTS * x.shape[0] * groups)
            or shape_obstacle((x.shape[1],), weight, bias)
        ):
            return None
        return group_norm(x, groups, weight, bias, eps=module.eps)

    def shortcut(self, module: Any, stock: Any) -> Shortcut | None:
        groups, eps = module.num_groups, module.eps

        def run(x: Tensor, parameters: dict[str, Any], grad_enabled: bool) -> Tensor | None:
            weight, bias = parameters.get("weight", ABSENT), parameters.get("bias", ABSENT)
            channels = x.shape[1:2]
            if (weight is None or fits(weight, x, channels, grad_enabled)) and (
                bias is None or fits(bias, x, channels, grad_enabled)
            ):
                last = CHANNELS_LAST.get(x.dim())
                images = x if last and x.is_contiguous(memory_format=last) else x.contiguous()
                return kernjit.group_norm(images, groups, weight, bias, eps=eps)
            return None

        return shortcut_for(module, ("num_groups", "eps"), _code_of(stock, "group_norm"), run)
