"""Model libraries write their own norms, so what one computes is told by running it on a sample."""

import copy
import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from kernjit.torch._shortcut import ABSENT

# F.normalize divides by max(norm, 1e-12). Under the root, that is this much for each column.
NORMALIZE_EPS = 1e-24
_UNKNOWN = "it does not compute an RMSNorm over the last axis in a known rounding order"
_FREE_WIDTHS = (64, 200)  # for a norm with no weight to tell its own
_OUTER_AXES = ((64,), (2, 32), (2, 5, 7), (2, 3, 2, 5))  # a norm may pick its axis by the input's rank
MAX_SAMPLED_RANK = len(_OUTER_AXES[-1]) + 1
# A norm's arithmetic, casts and views. No sample is sure to show what a clamp or a comparison does.
_SMOOTH = re.compile(
    r"[ri]?(add|sub|mul|div|truediv|pow)|neg|square|r?sqrt|reciprocal|mean|sum|var"
    r"|((linalg_vector|rms|layer)_)?norm|normalize"
    r"|to|type(_as)?|float|half|bfloat16|double|clone|contiguous|detach"
    r"|(view|reshape|expand)(_as)?|(un)?flatten|(un)?squeeze|permute|transpose|movedim|getitem"
    r"|get|size|dim|len|is_\w+"
)


class Operands(NamedTuple):
    """A norm's tensors, as far as they decide what it is given."""

    weight_name: str
    shape: tuple[int, ...] | None  # of the weight
    has_bias: bool  # only a LayerNorm's counts


class Form(NamedTuple):
    weight_name: str
    eps_name: str  # empty for a norm that is written with F.normalize
    weight_offset: float = 0.0
    round_before_weight: bool = False
    channel_rank: int = 0  # if it normalizes axis 1 and not the last, the rank of its inputs

    def eps_of(self, module: Any, cols: int) -> Any:
        return getattr(module, self.eps_name) if self.eps_name else NORMALIZE_EPS / cols


class _Failed(Exception):
    pass


class _OnlySmooth(TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not _SMOOTH.fullmatch(name := function.__name__.strip("_")):
            raise _Failed(f"it calls {name}, which is no part of a norm")
        return function(*args, **kwargs or {})


class _Sampler:
    def __init__(self, module: Any, stock: Any, operands: Operands, eps_name: str, read: set[str]) -> None:
        self.module, self.stock, self.operands, self.read = module, stock, operands, read
        self.plain = Form(operands.weight_name, eps_name)
        self.dice = torch.Generator().manual_seed(0)

    def _random(self, shape: tuple[int, ...]) -> Tensor:
        return torch.randn(shape, generator=self.dice, device="cpu", dtype=torch.float32)

    def _forward(self, x: Tensor, tensors: dict[str, Tensor]) -> Any:
        def watch(sample: Any, name: str) -> Any:
            self.read.add(name)
            return tensors[name] if name in tensors else self.stock.__getattribute__(sample, name)

        # A shallow copy keeps the sample from the module's own parameters and hooks.
        module = self.module
        sample: Any = object.__new__(type(self.stock.__name__, (type(module),), {"__getattribute__": watch}))
        state = vars(sample)
        state.update(vars(module), _parameters={**module._parameters, **tensors})
        state["_buffers"] = {name: copy.deepcopy(one) for name, one in module._buffers.items()}
        before = dict(state)
        try:
            with torch.no_grad(), torch.autocast("cpu", enabled=False), _OnlySmooth():
                out = self.stock.forward(sample, x.clone())
        except _Failed:
            raise
        except Exception as error:
            why = str(error).partition("\n")[0]
            raise _Failed(f"it does not run on a sample of rows: {why}") from None
        if any(before.get(name, ABSENT) is not value for name, value in state.items()):
            raise _Failed("it changes its own attributes when it runs")
        return out

    def run(self, shape: tuple[int, ...], axis: int, dtype: torch.dtype) -> Callable[[Form, bool], bool]:
        """Gives a test of whether a form, centred or not, gives what the module did."""
        eps = self.plain.eps_of(self.module, shape[axis])
        x = self._random(shape) + 1
        x[0] *= math.sqrt(abs(eps) or 1) if self.plain.eps_name else 1e-9  # where any eps shows
        x, own = x.to(dtype), self.operands
        names = [own.weight_name] * (own.shape is not None) + ["bias"] * own.has_bias
        tensors = {name: self._random(own.shape or shape[-1:]).to(dtype) for name in names}
        wanted = self._forward(x, tensors)

        def matches(form: Form, centred: bool) -> bool:
            if type(wanted) is not Tensor or (wanted.shape, wanted.dtype) != (x.shape, x.dtype):
                return False
            y = x.float() - x.float().mean(axis, keepdim=True) if centred else x.float()
            y = y * (y.square().mean(axis, keepdim=True) + eps).rsqrt()
            y = y.to(dtype) if form.round_before_weight else y
            y = y * (form.weight_offset + tensors[own.weight_name].float()) if own.shape else y
            y = y + tensors["bias"].float() if own.has_bias else y
            if dtype == torch.float32:
                return torch.allclose(y, wanted, rtol=1e-4, atol=1e-4)
            if form.channel_rank:  # these round after every step, which no form copies
                return torch.allclose(y, wanted.float(), rtol=0.05, atol=0.01)
            return bool((y.to(dtype) == wanted).float().mean() > 0.98)

        return matches

    def layer_norm(self) -> Form | str:
        shapes = [(*outer, *self.module.normalized_shape) for outer in _OUTER_AXES]
        try:
            tests = [
                self.run(shape, -1, dtype) for shape in shapes for dtype in (torch.float32, torch.bfloat16)
            ]
        except _Failed:  # as one over another axis does
            return "it changes what LayerNorm does"
        return (
            self.plain if all(test(self.plain, True) for test in tests) else "it changes what LayerNorm does"
        )

    def over_rows(self) -> Form | None:
        shape = self.operands.shape
        tests = [
            self.run((*outer, cols), -1, torch.bfloat16)
            for outer in _OUTER_AXES
            for cols in shape or _FREE_WIDTHS
        ]
        orders = [(0.0, True), (0.0, False), (1.0, True), (1.0, False)] if shape else [(0.0, False)]
        forms = [self.plain._replace(weight_offset=one, round_before_weight=rounds) for one, rounds in orders]
        return next((form for form in forms if all(test(form, False) for test in tests)), None)

    def over_channels(self) -> Form | None:
        """As video autoencoders have it, with a weight of [channels, 1, ...]."""
        weight = self.operands.shape
        shape = (2, weight[0], *(3, 4, 5)[: len(weight) - 1]) if weight else (2, _FREE_WIDTHS[0], 3, 4, 5)
        form = self.plain._replace(channel_rank=len(shape))
        tests = [self.run(shape, 1, dtype) for dtype in (torch.float32, torch.bfloat16)]
        return form if all(test(form, False) for test in tests) else None


def form_by_sample(module: Any, stock: Any, operands: Operands, eps_name: str, read: set[str]) -> Form | str:
    """Or why it has none. Adds the names of the attributes that `forward` asks for to `read`."""
    sampler = _Sampler(module, stock, operands, eps_name, read)
    rank = len(operands.shape or ())
    try:
        if issubclass(stock, nn.LayerNorm):
            return sampler.layer_norm()
        form = sampler.over_rows() if rank <= 1 and eps_name else None
        return form or (sampler.over_channels() if rank != 1 else None) or _UNKNOWN
    except _Failed as why:
        return str(why)
