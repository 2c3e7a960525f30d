from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any, Literal, Protocol, TypeAlias, TypeVar

class _Tensor(Protocol):
    def __dlpack__(self) -> Any: ...

_T = TypeVar("_T", bound=_Tensor)
_Result = TypeVar("_Result")
_Path: TypeAlias = str | PathLike[str]

__version__: str
schemas: list[dict[str, Any]]

def configure(
    *,
    cache_dir: _Path | None = None,
    cache_layers: _Path | Sequence[_Path] | None = (),
    cache_max_size: int | str | None = None,
    tuning: _Path | Sequence[_Path] | None = (),
    record: _Path | None = None,
    nvrtc: _Path | None = None,
    hiprtc: _Path | None = None,
    cxx: _Path | None = None,
    on_miss: Literal["compile", "background", "never"] | None = None,
    max_kernels: int | str | None = None,
    check_indices: bool | None = None,
) -> None: ...
def preload(
    workload: _Path,
    *,
    device: str = "default",
    dtype: object = None,
    max_tokens: int | None = None,
    tensor_parallel: int | None = None,
    image_size: int | tuple[int, int] | None = None,
    layout: str | None = None,
    page_size: int | None = None,
    kv_dtype: object = None,
) -> None: ...
def freeze() -> None: ...
def wait() -> None: ...
def counters() -> dict[str, int]: ...
def are_plain(arguments: dict[Any, Any], grad_enabled: bool) -> bool: ...
def plain_rows(x: _T, cols: int, weight: object, bias: object, grad_enabled: bool) -> _T | None: ...
def are_in_place(state: dict[str, Any], watched: tuple[Any, ...], absent: object) -> bool: ...
def expression_file(id: int, is_epilogue: bool) -> str: ...
def completed_workload(text: str) -> str: ...

class Trace:
    def __init__(self, target: str | None) -> None: ...
    @property
    def arch(self) -> str: ...
    def run(self, function: Callable[[], _Result]) -> _Result: ...
    def take_problems(self) -> list[str]: ...

class Expression:
    def __init__(
        self,
        *,
        score: str = "",
        mask: str = "",
        arguments: Sequence[str] = (),
        score_mod: str = "",
        mask_mod: str = "",
        tensors: Sequence[str] = (),
        epilogue: str = "",
    ) -> None: ...
    @staticmethod
    def load(path: str | PathLike[str]) -> Expression: ...
    @property
    def id(self) -> int: ...
    @property
    def score_mod(self) -> str: ...
    @property
    def mask_mod(self) -> str: ...
    @property
    def epilogue(self) -> str: ...
    @property
    def arguments(self) -> tuple[str, ...]: ...
    @property
    def tensors(self) -> tuple[str, ...]: ...

class PreparedWeights:
    def __init__(self, buffer: Any, form: str, dtype: str, shape: Sequence[int]) -> None: ...
    @property
    def buffer(self) -> Any: ...
    @property
    def form(self) -> str: ...
    @property
    def dtype(self) -> str: ...
    @property
    def shape(self) -> tuple[int, ...]: ...

def prepare_conv2d(
    weight: Any,
    *,
    like: Any = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] | Literal["same", "valid"] = 0,
    dilation: int | Sequence[int] = 1,
    form: str | None = None,
    tf32: bool = False,
    allow_winograd_4x4: bool = False,
    groups: int = 1,
    upsample: int = 1,
) -> PreparedWeights: ...
def prepare_conv3d(
    weight: Any,
    *,
    like: Any = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] | Literal["same", "valid"] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    form: str | None = None,
    tf32: bool = False,
) -> PreparedWeights: ...
def prepare_linear(
    codes: Any, scales: Any, zeros: Any = None, *, layout: Literal["gptq", "gptq_v2", "awq", "mxfp4"]
) -> PreparedWeights: ...

class Template:
    def __init__(self, path: _Path | Mapping[str, Any], source: str | None = None) -> None: ...
    @property
    def name(self) -> str: ...
    def __call__(self, *args: Any, dependent_launch: bool = False, **kwargs: Any) -> Any: ...
    def check(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> dict[str, float]: ...
    def _interface(self) -> dict[str, Any]: ...
    def _run_choice(self, nth: int, arguments: dict[str, Any], /) -> str: ...

# ./dev generate writes the rest of this file from the ops' schemas.
def rms_norm(
    x: _T,
    weight: _Tensor | None = None,
    *,
    eps: float = 1e-05,
    out: _T | None = None,
    rstd: _Tensor | None = None,
    weight_offset: float = 0.0,
    residual: _Tensor | None = None,
    residual_out: _Tensor | None = None,
    gate: _Tensor | None = None,
    scale: _Tensor | None = None,
    shift: _Tensor | None = None,
    static_scale: _Tensor | None = None,
    dynamic_scales: _Tensor | None = None,
    group_size: int = 0,
    round_before_weight: bool = False,
    round_sum: bool = False,
    gate_before_norm: bool = False,
    epilogue: Expression | None = None,
    epilogue_arguments: Mapping[str, float] | None = None,
    epilogue_tensors: Mapping[str, _Tensor] | None = None,
    batch_invariant: bool = False,
    dependent_launch: bool = False,
    fnuz_224: bool = False,
) -> _T: ...
def layer_norm(
    x: _T,
    weight: _Tensor | None = None,
    bias: _Tensor | None = None,
    *,
    eps: float = 1e-05,
    out: _T | None = None,
    mean: _Tensor | None = None,
    rstd: _Tensor | None = None,
    weight_offset: float = 0.0,
    residual: _Tensor | None = None,
    residual_out: _Tensor | None = None,
    gate: _Tensor | None = None,
    scale: _Tensor | None = None,
    shift: _Tensor | None = None,
    static_scale: _Tensor | None = None,
    dynamic_scales: _Tensor | None = None,
    group_size: int = 0,
    round_before_weight: bool = False,
    round_sum: bool = False,
    gate_before_norm: bool = False,
    epilogue: Expression | None = None,
    epilogue_arguments: Mapping[str, float] | None = None,
    epilogue_tensors: Mapping[str, _Tensor] | None = None,
    batch_invariant: bool = False,
    dependent_launch: bool = False,
    fnuz_224: bool = False,
) -> _T: ...
def softmax(
    x: _T,
    *,
    scale: float = 1.0,
    mask: _Tensor | None = None,
    out: _T | None = None,
    batch_invariant: bool = False,
    dependent_launch: bool = False,
) -> _T: ...
def log_softmax(
    x: _T,
    *,
    scale: float = 1.0,
    mask: _Tensor | None = None,
    out: _T | None = None,
    batch_invariant: bool = False,
    dependent_launch: bool = False,
) -> _T: ...
def rms_norm_backward(
    grad_out: _T,
    x: _Tensor,
    weight: _Tensor | None,
    rstd: _Tensor,
    *,
    weight_offset: float = 0.0,
    grad_residual_out: _Tensor | None = None,
    grad_x: _Tensor | None = None,
    grad_residual: _Tensor | None = None,
    grad_weight: _Tensor | None = None,
    dependent_launch: bool = False,
) -> tuple[_T, _T | None]: ...
def layer_norm_backward(
    grad_out: _T,
    x: _Tensor,
    weight: _Tensor | None,
    mean: _Tensor,
    rstd: _Tensor,
    *,
    grad_bias: _Tensor | None = None,
    weight_offset: float = 0.0,
    grad_residual_out: _Tensor | None = None,
    grad_x: _Tensor | None = None,
    grad_residual: _Tensor | None = None,
    grad_weight: _Tensor | None = None,
    dependent_launch: bool = False,
) -> tuple[_T, _T | None, _T | None]: ...
def group_norm(
    x: _T,
    groups: int,
    weight: _Tensor | None = None,
    bias: _Tensor | None = None,
    *,
    eps: float = 1e-05,
    activation: Literal["none", "silu", "relu", "gelu", "gelu_tanh"] | None = None,
    add: _Tensor | None = None,
    out: _T | None = None,
    mean: _Tensor | None = None,
    rstd: _Tensor | None = None,
    mean_only: bool = False,
    eps_outside_root: bool = False,
    statistics: _Tensor | None = None,
    dependent_launch: bool = False,
) -> _T: ...
def attention(
    q: _T,
    k: _Tensor,
    v: _Tensor,
    *,
    causal: bool = False,
    scale: float | None = None,
    window: int | None = None,
    soft_cap: float | None = None,
    mask: _Tensor | None = None,
    tree_mask: _Tensor | None = None,
    alibi_slopes: _Tensor | None = None,
    sinks: _Tensor | None = None,
    q_starts: _Tensor | None = None,
    cu_seqlens_q: _Tensor | None = None,
    kv_starts: _Tensor | None = None,
    cu_seqlens_k: _Tensor | None = None,
    kv_lengths: _Tensor | None = None,
    seqused_k: _Tensor | None = None,
    block_table: _Tensor | None = None,
    max_queries: int | None = None,
    max_seqlen_q: int | None = None,
    max_keys: int | None = None,
    max_seqlen_k: int | None = None,
    q_scale: _Tensor | None = None,
    k_scale: _Tensor | None = None,
    v_scale: _Tensor | None = None,
    expression: Expression | None = None,
    expression_arguments: Mapping[str, float] | None = None,
    expression_tensors: Mapping[str, _Tensor] | None = None,
    out: _T | None = None,
    lse: _Tensor | None = None,
    round_to_16_bits: bool = False,
    batch_invariant: bool = False,
    dependent_launch: bool = False,
) -> _T: ...
def merge_attention(
    a: _T,
    lse_a: _Tensor,
    b: _Tensor | None = None,
    lse_b: _Tensor | None = None,
    *,
    out: _T | None = None,
    lse: _Tensor | None = None,
    dependent_launch: bool = False,
) -> _T: ...
def conv2d(
    x: _T,
    weight: _Tensor | PreparedWeights,
    bias: _Tensor | None = None,
    *,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] | Literal["same", "valid"] = 0,
    dilation: int | Sequence[int] = 1,
    activation: Literal["none", "silu", "relu", "gelu", "gelu_tanh"] | None = None,
    residual: _Tensor | None = None,
    out: _T | None = None,
    tf32: bool = False,
    allow_winograd_4x4: bool = False,
    epilogue: Expression | None = None,
    epilogue_arguments: Mapping[str, float] | None = None,
    epilogue_tensors: Mapping[str, _Tensor] | None = None,
    groups: int = 1,
    upsample: int = 1,
    add: _Tensor | None = None,
    statistics: _Tensor | None = None,
    relu_after_residual: bool = False,
    dependent_launch: bool = False,
    scale: _Tensor | None = None,
) -> _T: ...
def conv3d(
    x: _T,
    weight: _Tensor | PreparedWeights,
    bias: _Tensor | None = None,
    *,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] | Literal["same", "valid"] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    activation: Literal["none", "silu", "relu", "gelu", "gelu_tanh"] | None = None,
    add: _Tensor | None = None,
    residual: _Tensor | None = None,
    out: _T | None = None,
    statistics: _Tensor | None = None,
    tf32: bool = False,
    relu_after_residual: bool = False,
    dependent_launch: bool = False,
    scale: _Tensor | None = None,
) -> _T: ...
def quantize(
    x: _T,
    *,
    group_size: int = 0,
    static_scale: _Tensor | None = None,
    out: _Tensor | None = None,
    dynamic_scales: _Tensor | None = None,
    dependent_launch: bool = False,
    fnuz_224: bool = False,
) -> tuple[_T, _T | None]: ...
def linear(
    x: _T,
    weight: _Tensor | PreparedWeights,
    bias: _Tensor | None = None,
    *,
    activation: Literal["none", "silu", "relu", "gelu", "gelu_tanh"] | None = None,
    gated: bool = False,
    residual: _Tensor | None = None,
    out: _T | None = None,
    weight_scale: _Tensor | None = None,
    x_scale: _Tensor | None = None,
    interleaved: bool = False,
    gate_limit: float = 0.0,
    gate_alpha: float = 1.0,
    up_offset: float = 0.0,
    norm_weight: _Tensor | None = None,
    norm_eps: float = 1e-05,
    norm_weight_offset: float = 0.0,
    norm_residual: _Tensor | None = None,
    norm_residual_out: _Tensor | None = None,
    static_scale: _Tensor | None = None,
    dynamic_scales: _Tensor | None = None,
    group_size: int = 0,
    tf32: bool = False,
    batch_invariant: bool = False,
    epilogue: Expression | None = None,
    epilogue_arguments: Mapping[str, float] | None = None,
    epilogue_tensors: Mapping[str, _Tensor] | None = None,
    dependent_launch: bool = False,
    fnuz_224: bool = False,
    up_first: bool = False,
) -> _T: ...
def experts(
    x: _T,
    gate_up: _Tensor | PreparedWeights,
    down: _Tensor | PreparedWeights,
    *,
    activation: Literal["none", "silu", "relu", "gelu", "gelu_tanh"] | None = None,
    router_logits: _Tensor | None = None,
    top_k: int = 0,
    scoring: Literal["softmax", "sigmoid"] | None = None,
    renormalize: bool = False,
    router_bias: _Tensor | None = None,
    groups: int = 0,
    top_groups: int = 0,
    routed_scale: float = 1.0,
    expert_ids: _Tensor | None = None,
    expert_weights: _Tensor | None = None,
    first_expert: int = 0,
    residual: _Tensor | None = None,
    out: _T | None = None,
    interleaved: bool = False,
    gate_limit: float = 0.0,
    gate_alpha: float = 1.0,
    up_offset: float = 0.0,
    gate_up_bias: _Tensor | None = None,
    down_bias: _Tensor | None = None,
    gate_up_scale: _Tensor | None = None,
    down_scale: _Tensor | None = None,
    dependent_launch: bool = False,
) -> _T: ...
def rope(
    q: _T,
    k: _Tensor | None = None,
    v: _Tensor | None = None,
    *,
    cos: _Tensor | None = None,
    sin: _Tensor | None = None,
    positions: _Tensor | None = None,
    sections: int | Sequence[int] = 0,
    q_norm_weight: _Tensor | None = None,
    k_norm_weight: _Tensor | None = None,
    norm_eps: float = 1e-05,
    norm_weight_offset: float = 0.0,
    q_out: _Tensor | None = None,
    k_out: _Tensor | None = None,
    k_cache: _Tensor | None = None,
    v_cache: _Tensor | None = None,
    slots: _Tensor | None = None,
    k_scale: _Tensor | None = None,
    v_scale: _Tensor | None = None,
    interleaved: bool = False,
    rotate_last: bool = False,
    interleaved_sections: bool = False,
    dependent_launch: bool = False,
    fnuz_224: bool = False,
) -> tuple[_T, _T | None]: ...
def sample(
    logits: _T,
    *,
    temperature: float | _Tensor = 1.0,
    row_temperature: _Tensor | None = None,
    top_k: int | _Tensor = 0,
    row_top_k: _Tensor | None = None,
    top_p: float | _Tensor = 1.0,
    row_top_p: _Tensor | None = None,
    min_p: float | _Tensor = 0.0,
    row_min_p: _Tensor | None = None,
    seeds: int | _Tensor = 0,
    row_seeds: _Tensor | None = None,
    offsets: int | _Tensor = 0,
    row_offsets: _Tensor | None = None,
    out: _T | None = None,
    log_probs: _Tensor | None = None,
    dependent_launch: bool = False,
) -> _T: ...
