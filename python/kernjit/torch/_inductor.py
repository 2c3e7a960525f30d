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


def _is_view_of_offset_input(view: Any) -> bool:
    """Inductor would add such an input's offset twice."""
    base = getattr(view, "_inference_mode_base" if torch.is_inference_mode_enabled() else "_base", None)
    if base is None or base.storage_offset() == 0:
        return False
    return (view.shape, view.stride(), view.storage_offset()) != (
        base.shape,
        base.stride(),
        base.storage_offset(),
    )


def refuse_views_of_offset_inputs(library: Any, op: Any, written: dict[int, str]) -> None:
    """`written` has those tensors' names by position."""

    def functionalize(mode: Any, function: Any, types: Any, args: tuple[Any, ...], kwargs: Any) -> Any:
        for place, name in written.items():
            if _is_view_of_offset_input(args[place]):
                raise kernjit.InvalidArgument(
                    f"{name}: torch.compile cannot write to a view of an input that starts inside its "
                    "storage; pass the whole tensor to the compiled function, and slice it there"
                )
        return mode.__torch_dispatch__(function, types, args, kwargs)

    torch.library.register_torch_dispatch(op, FunctionalTensorMode, functionalize, lib=library)


def copy_views_of_offset_inputs(library: Any, op: Any) -> None:
    """The op then writes a copy of such a view, and PyTorch's own copy_ puts that in its place."""
    declared = op._schema.arguments
    written = {one.name for one in declared if one.alias_info is not None and one.alias_info.is_write}

    def functionalize(mode: Any, function: Any, types: Any, args: tuple[Any, ...], kwargs: Any) -> Any:
        given = {one.name: arg for one, arg in zip(declared, args, strict=False)} | kwargs
        views = {
            name: one for name, one in given.items() if name in written and _is_view_of_offset_input(one)
        }
        with mode:
            # Inductor would drop a clone, and then copy from the wrong place by itself.
            copies = {name: view.flip(0).flip(0) for name, view in views.items()}
        given.update(copies)
        args = tuple(given[one.name] for one in declared[: len(args)])
        result = mode.__torch_dispatch__(function, types, args, {name: given[name] for name in kwargs})
        with mode:
            for name, view in views.items():
                view.copy_(copies[name])
        return result

    torch.library.register_torch_dispatch(op, FunctionalTensorMode, functionalize, lib=library)
