"""What keeps Inductor from sending a custom op's writes to the wrong part of a view. Seen in PyTorch 2.11."""

import sys
from typing import Any

import torch
from torch._subclasses.functional_tensor import FunctionalTensorMode

import kernjit


def lower_storage_offsets() -> None:
    """Inductor has no lowering for a view's symbolic offset, and its fallback answers 0.

    A custom op would then write to the wrong place, as with qkv[..., heads:, :] under dynamic shapes.
    """
    lowering = sys.modules.get("torch._inductor.lowering")  # it is there by the time that Inductor traces
    op = torch.ops.aten.sym_storage_offset.default
    if lowering is None or (op in lowering.lowerings and op not in lowering.fallbacks):
        return

    def traced_offset(_view: Any) -> Any:
        offset = lowering.V.graph.current_node.meta["val"]
        return offset.node.expr if isinstance(offset, torch.SymInt) else offset

    lowering.lowerings[op] = traced_offset
    lowering.fallbacks.discard(op)


def refuse_views_of_offset_inputs(library: Any, op: Any, written: dict[int, str]) -> None:
    """Inductor would add such an input's offset twice. `written` has those tensors' names by position."""

    def functionalize(mode: Any, function: Any, types: Any, args: tuple[Any, ...], kwargs: Any) -> Any:
        for place, name in written.items():
            view = args[place]
            base = getattr(
                view, "_inference_mode_base" if torch.is_inference_mode_enabled() else "_base", None
            )
            if base is None or base.storage_offset() == 0:
                continue
            if (view.shape, view.stride(), view.storage_offset()) != (
                base.shape,
                base.stride(),
                base.storage_offset(),
            ):
                raise kernjit.InvalidArgument(
                    f"{name}: torch.compile cannot write to a view of an input that starts inside its "
                    "storage; pass the whole tensor to the compiled function, and slice it there"
                )
        return mode.__torch_dispatch__(function, types, args, kwargs)

    torch.library.register_torch_dispatch(op, FunctionalTensorMode, functionalize, lib=library)
