"""Which swap each kind of module gets. Pickled models look the swaps' classes up here."""

import re
from typing import Any

from torch import nn

from kernjit.torch._attention_swaps import _Attention, _ProcessorOwner
from kernjit.torch._conv_swaps import _Conv2d, _Conv3d
from kernjit.torch._norm_swaps import _GroupNorm, _LayerNorm, _RmsNorm
from kernjit.torch._own_norm_swaps import _OwnLayerNorm, _OwnRmsNorm
from kernjit.torch._reroute import rerouted
from kernjit.torch._swap import NoMatch, Swap

_OTHER_CONVS = (nn.Conv1d, nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)
_NORM_NAME = re.compile(r"(?i:norm(?!al)|normaliz)|GRN")


def _is_norm(module: Any) -> bool:
    return any(_NORM_NAME.search(kind.__name__) for kind in type(module).__mro__)


def candidate(module: Any, tf32: bool, even_if_slower: bool) -> Swap | None:
    """The swap that a module of this kind would get. None for what is no norm, convolution or attention."""
    if isinstance(module, nn.LayerNorm) and type(module).forward is not nn.LayerNorm.forward:
        return _OwnLayerNorm()
    for kind, swap in (
        (nn.LayerNorm, _LayerNorm()),
        (nn.RMSNorm, _RmsNorm()),
        (nn.GroupNorm, _GroupNorm()),
        (nn.Conv2d, _Conv2d(tf32, even_if_slower)),
        (nn.Conv3d, _Conv3d(tf32, even_if_slower)),
    ):
        if isinstance(module, kind):
            return swap
    if isinstance(module, _OTHER_CONVS):
        raise NoMatch("only Conv2d and Conv3d are supported")
    if hasattr(type(module), "set_processor") and getattr(module, "processor", None) is not None:
        return _ProcessorOwner()
    if rerouted(type(module).forward):
        return _Attention("forward")
    if not _is_norm(module):
        return None
    if builtin := next(
        (kind for kind in type(module).__mro__[:-2] if kind.__module__.startswith("torch.")), None
    ):
        raise NoMatch(f"kernjit has no op for {builtin.__name__}")
    inner = list(module.modules())[1:]
    if not inner:
        return _OwnRmsNorm()
    if any(map(_is_norm, inner)):  # which the report has
        return None
    raise NoMatch("it normalizes among other steps of its own")
