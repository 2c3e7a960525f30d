"""Runs PyTorch code with no weights, no GPU and almost no arithmetic.

Weights and activations are fake tensors. Small tensors that depend on neither, such as masks and positions,
stay real, so a model's branches on them go as they do in production. Integers that come from fake values,
such as sampled tokens and routed experts, become real zeros, so `generate` and MoE layers run too.
"""

import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch._subclasses.fake_tensor import (
    DataDependentOutputException,
    DynamicOutputShapeException,
    FakeTensor,
    FakeTensorMode,
)
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from kernjit.torch._trace.compiled import rebound

_MAX_REAL_ELEMENTS = 2**20
_OUR_NAMESPACES = ("kernjit", "kernjit_templates", "kernjit_graph")
_CPU = torch.device("cpu")
_BACKEND_KEYS = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
_ACCELERATE_ATTRIBUTES = ("_hf_hook", "_old_forward", "forward")


def _is_small(tensor: Tensor) -> bool:
    return tensor.numel() <= _MAX_REAL_ELEMENTS


def _real_zeros(like: Tensor) -> Tensor:
    if _is_small(like):
        return torch.zeros(like.shape, dtype=like.dtype, device=_CPU)
    return torch.zeros((), dtype=like.dtype, device=_CPU).expand(like.shape)


def _has_values(tensor: Tensor) -> bool:
    return not (isinstance(tensor, FakeTensor) or tensor.is_meta)


class Hollow(TorchDispatchMode):
    """Everything in it is on the CPU, wherever it came from."""

    def __init__(self) -> None:
        super().__init__()
        self.fake_mode = FakeTensorMode(allow_non_fake_inputs=True)
        self.ops_run = 0

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Otherwise torch.compile would run a model eagerly under this mode."""
        return True

    def fake(self, tensor: Tensor) -> Tensor:
        """With the same strides and offset, which decide the kernel."""
        if isinstance(tensor, FakeTensor) and tensor.fake_mode is self.fake_mode:
            return tensor
        with _disable_current_modes():
            span = sum(
                max(size - 1, 0) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True)
            )
            memory = torch.empty(tensor.storage_offset() + span + 1, dtype=tensor.dtype, device="meta")
            view = memory.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
            return FakeTensor(self.fake_mode, view, _CPU)

    def input(self, tensor: Tensor) -> Tensor:
        """For one from outside the trace, which is then never written."""
        if tensor.is_floating_point() or tensor.is_complex() or not _is_small(tensor):
            return self.fake(tensor)
        with _disable_current_modes():
            return tensor.detach().to(_CPU, copy=True) if _has_values(tensor) else _real_zeros(tensor)

    def _weight(self, tensor: Tensor) -> Tensor:
        own = self.input(tensor)
        with _disable_current_modes():
            return nn.Parameter(own, requires_grad=False) if isinstance(tensor, nn.Parameter) else own

    def module(self, module: nn.Module, copies: dict[int, Any] | None = None) -> Any:
        """A copy with fake weights, so that what a run caches or changes never reaches the original."""
        copies = {} if copies is None else copies
        if id(module) in copies:
            return copies[id(module)]
        hollow = copies[id(module)] = object.__new__(type(module))

        def copied(value: Any) -> Any:
            if isinstance(value, nn.Module):
                return self.module(value, copies)
            if isinstance(value, Tensor):
                return copies.setdefault(id(value), self._weight(value))  # tied weights stay tied
            return (
                copy.copy(value) if isinstance(value, list | dict | set) else rebound(value, module, hollow)
            )

        placed = _ACCELERATE_ATTRIBUTES if "_hf_hook" in vars(module) else ()
        state = {name: copied(value) for name, value in vars(module).items() if name not in placed}
        for table in ("_parameters", "_buffers", "_modules"):
            state[table] = {name: copied(value) for name, value in vars(module)[table].items()}
        vars(hollow).update(state)
        if "dynamo_ctx" in state:  # torch.compile's wrapper, whose `forward` is made from the module inside
            hollow._initialize()
        return hollow

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op is torch.ops.prim.device.default:
            return _CPU
        self.ops_run += 1
        kwargs = {**(kwargs or {})}
        if "device" in kwargs:
            kwargs.update(device=_CPU, **({"pin_memory": False} if "pin_memory" in kwargs else {}))
        if op.namespace in _OUR_NAMESPACES:
            # Its real implementation, down to the call that the trace takes in place of a launch.
            args, kwargs = tree_map_only(Tensor, self.fake, (args, kwargs))
            with self.fake_mode:
                return op.redispatch(_BACKEND_KEYS, *args, **kwargs)
        tensors = [one for one in tree_leaves((args, kwargs)) if isinstance(one, Tensor)]
        is_real = all(map(_has_values, tensors))
        if is_real and op.is_view:
            return op(*args, **kwargs)
        try:
            result = self._on_fakes(op, args, kwargs)
        except (DataDependentOutputException, DynamicOutputShapeException):
            return self._on_values(op, args, kwargs)
        outputs = [one for one in tree_leaves(result) if isinstance(one, Tensor)]
        if is_real and all(map(_is_small, tensors + outputs)):
            return self._on_values(op, args, kwargs)
        if op._schema.is_mutable and tensors and _has_values(tensors[0]) and len(outputs) == 1:
            return tensors[0]
        return tree_map_only(Tensor, self._decided, result)

    def _on_fakes(self, op: Any, args: Any, kwargs: Any) -> Any:
        args, kwargs = tree_map_only(Tensor, self.fake, (args, kwargs))
        with self.fake_mode:
            if op is torch.ops.aten._grouped_mm.default:  # whose fake takes only bf16
                operands = [one.bfloat16() for one in args[:2]]
                return op(*operands, *args[2:], **kwargs).to(args[0].dtype)
            return op(*args, **kwargs)

    @staticmethod
    def _on_values(op: Any, args: Any, kwargs: Any) -> Any:
        def real(tensor: Tensor) -> Tensor:
            return tensor.to(_CPU) if _has_values(tensor) else _real_zeros(tensor)

        args, kwargs = tree_map_only(Tensor, real, (args, kwargs))
        return op(*args, **kwargs)

    @staticmethod
    def _decided(tensor: Tensor) -> Tensor:
        is_discrete = tensor.dtype in (torch.bool, torch.int32, torch.int64)
        return _real_zeros(tensor) if is_discrete and _is_small(tensor) else tensor
