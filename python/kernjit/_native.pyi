from collections.abc import Sequence
from os import PathLike
from typing import Any, Literal, Protocol, TypeAlias, TypeVar

class _Tensor(Protocol):
    def __dlpack__(self) -> Any: ...

_T = TypeVar("_T", bound=_Tensor)
_Path: TypeAlias = str | PathLike[str]

__version__: str

def configure(
    *,
    cache_dir: _Path | None = None,
    cache_layers: Sequence[_Path] = (),
    cache_max_size: int | None = None,
    tuning: Sequence[_Path] = (),
    record: _Path | None = None,
    nvrtc: _Path | None = None,
    hiprtc: _Path | None = None,
    cxx: _Path | None = None,
    on_miss: Literal["compile", "background", "never"] | None = None,
    max_kernels: int | None = None,
) -> None: ...
def preload(workload: _Path, *, device: str = "default") -> None: ...
def freeze() -> None: ...
def wait() -> None: ...
def counters() -> dict[str, int]: ...
def rms_norm(
    x: _T,
    weight: _Tensor | None = None,
    *,
    eps: float = 1e-5,
    out: _T | None = None,
    rstd: _Tensor | None = None,
    stream: int | None = None,
) -> _T: ...
def layer_norm(
    x: _T,
    weight: _Tensor | None = None,
    bias: _Tensor | None = None,
    *,
    eps: float = 1e-5,
    out: _T | None = None,
    mean: _Tensor | None = None,
    rstd: _Tensor | None = None,
    stream: int | None = None,
) -> _T: ...
