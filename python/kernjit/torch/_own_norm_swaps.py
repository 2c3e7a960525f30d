"""A model's own norms, which a sample has shown to be an RMSNorm or a LayerNorm."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import kernjit
from kernjit._native import plain_rows
from kernjit.torch._norm_swaps import layer_norm_directly
from kernjit.torch._probe import finding_of, form_of
from kernjit.torch._rows import layer_norm, rms_norm
from kernjit.torch._sample import MAX_SAMPLED_RANK, Form
from kernjit.torch._shortcut import ABSENT, Shortcut, fits, shortcut_for
from kernjit.torch._swap import ForwardSwap, eps_obstacle


def _over_channels(norm: Any, x: Tensor, weight: Tensor | None, eps: float) -> Tensor:
    """With x's memory order, as the stock module's result has. Channels first, that takes two copies."""
    pixels = x.movedim(1, -1).contiguous()
    out = norm(pixels.flatten(0, -2), None if weight is None else weight.flatten(), eps=eps)
    out = out.view(pixels.shape).movedim(-1, 1)
    return out if x.stride(1) == 1 else out.contiguous()


@dataclass(frozen=True)
class _OwnNorm(ForwardSwap):
    def prepare(self, module: Any, stock: Any) -> None:
        if not nn.utils.parametrize.is_parametrized(module):
            form_of(module, stock)

    def obstacle(self, module: Any, stock: Any) -> str | None:
        form = form_of(module, stock)
        return form if isinstance(form, str) else eps_obstacle(form.eps_of(module, 1))


@dataclass(frozen=True)
class _OwnLayerNorm(_OwnNorm):
    """Such as one that casts to f32 and back, which is what the kernel does anyway."""

    op = "layer_norm"

    def run(self, module: Any, stock: Any, x: Tensor) -> Tensor | None:
        if self.obstacle(module, stock) or not 2 <= x.dim() <= MAX_SAMPLED_RANK:
            return None
        if x.shape[-1:] != module.normalized_shape:
            return None
        return layer_norm(x, module.weight, module.bias, eps=module.eps)

    def shortcut(self, module: Any, stock: Any) -> Shortcut | None:
        cols, eps = module.normalized_shape[0], module.eps

        def run(x: Tensor, parameters: dict[str, Any], grad_enabled: bool) -> Tensor | None:
            return (
                layer_norm_directly(cols, eps, x, parameters, grad_enabled)
                if 2 <= x.dim() <= MAX_SAMPLED_RANK
                else None
            )

        return _shortcut_of(module, stock, run, (F, "layer_norm"), (torch, "layer_norm"))


@dataclass(frozen=True)
class _OwnRmsNorm(_OwnNorm):
    op = "rms_norm"

    def run(self, module: Any, stock: Any, x: Tensor) -> Tensor | None:
        form = form_of(module, stock)
        if not isinstance(form, Form) or (form.channel_rank and x.dim() != form.channel_rank):
            return None
        weight, cols = getattr(module, form.weight_name, None), x.shape[1 if form.channel_rank else -1]
        eps = form.eps_of(module, cols)
        if (weight is not None and cols != weight.shape[0]) or eps_obstacle(eps):
            return None
        if form.channel_rank:
            return _over_channels(rms_norm, x, weight, eps)
        return rms_norm(
            x, weight, eps=eps, weight_offset=form.weight_offset, round_before_weight=form.round_before_weight
        )

    def shortcut(self, module: Any, stock: Any) -> Shortcut | None:
        form = form_of(module, stock)
        if not isinstance(form, Form):
            return None
        name, _, offset, rounds, channel_rank = form
        shape = getattr(getattr(module, name, None), "shape", None)
        cols = shape[0] if shape else 0
        eps = form.eps_of(module, cols)

        def run(x: Tensor, parameters: dict[str, Any], grad_enabled: bool) -> Tensor | None:
            weight = parameters.get(name)
            if (weight is None) != (shape is None):
                return None
            if channel_rank:
                takes = x.dim() == channel_rank and (
                    shape is None or (x.shape[1] == cols and fits(weight, x, shape, grad_enabled))
                )
                return _over_channels(kernjit.rms_norm, x, weight, eps) if takes else None
            if (rows := plain_rows(x, cols, weight, None, grad_enabled)) is None:
                return None
            return kernjit.rms_norm(rows, weight, eps=eps, weight_offset=offset, round_before_weight=rounds)

        return _shortcut_of(module, stock, run)


def _shortcut_of(module: Any, stock: Any, run: Any, *more_code: tuple[Any, str]) -> Shortcut | None:
    finding = finding_of(module, stock)
    if isinstance(finding, str):
        return None
    names = [name for name, _ in finding.attributes]
    operands = {finding.operands.weight_name} | ({"bias"} if issubclass(stock, nn.LayerNorm) else set())
    # A parameter that is set later under another name would show in no dict that the shortcut watches.
    for name, value in finding.attributes:
        is_unset = value is ABSENT or (value is None and name not in vars(module))
        if is_unset and name not in {*operands, "eps", "variance_epsilon"}:
            return None
    code = [(owner, name) for owner, name, _ in finding.code]
    inherited = [(stock, name) for name in names if name not in vars(module)]
    return shortcut_for(module, {*names, *operands}, [*code, *inherited, *more_code], run)
