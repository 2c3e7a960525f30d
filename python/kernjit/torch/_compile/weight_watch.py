"""Tells whether weights have changed, with no GPU sync.

Most writes raise a tensor's version. A fused optimizer's step and BatchNorm's training pass do not.
"""

import functools
import gc
import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm
from torch.optim.optimizer import register_optimizer_step_post_hook


def _batch_counters(running_means: Sequence[Tensor]) -> list[Tensor]:
    """Training does raise `num_batches_tracked`'s version. It is no input of an eval graph, and a tensor does
    not know its module, so this searches the heap."""
    wanted = set(map(id, running_means))
    modules = [one for one in gc.get_objects() if issubclass(type(one), _BatchNorm)] if wanted else []
    buffers = [vars(module).get("_buffers", {}) for module in modules]
    counters = [one.get("num_batches_tracked") for one in buffers if id(one.get("running_mean")) in wanted]
    return [counter for counter in counters if counter is not None]


class WeightWatch:
    """Of one set of weights, which it does not keep alive."""

    def __init__(self, weights: Sequence[Tensor], running_means: Sequence[Tensor]) -> None:
        self.ids, self.steps = set(map(id, weights)), 0
        self._counters = _batch_counters(running_means)
        _WATCHES[id(self)] = self
        _hook_optimizers()

    def stamp(self, weights: Sequence[Tensor]) -> object:
        """Equal to an earlier one if no change was seen."""
        tensors = *weights, *self._counters
        return self.steps, [(one.data_ptr(), one.is_inference() or one._version) for one in tensors]


_WATCHES: weakref.WeakValueDictionary[int, WeightWatch] = weakref.WeakValueDictionary()


def _count_step(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    """Only for the optimizer's own weights, so that training one model does not refreeze another."""
    if not _WATCHES:
        return
    stepped = {id(weight) for group in optimizer.param_groups for weight in group["params"]}
    for reference in _WATCHES.valuerefs():  # a copy, since another thread may add one
        if (watch := reference()) is not None and not stepped.isdisjoint(watch.ids):
            watch.steps += 1


@functools.cache
def _hook_optimizers() -> None:
    register_optimizer_step_post_hook(torch.compiler.disable(_count_step))
