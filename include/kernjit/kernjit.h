/* kernjit: GPU kernels specialized, compiled and cached at run time. This is the C ABI.
 *
 * Every function is thread-safe, and none prints, exits or throws. Each struct that starts with
 * `struct_size` must be set up by its initializer: later releases append fields, and zero in an appended
 * field always means the earlier behaviour.
 */
#ifndef KERNJIT_KERNJIT_H
#define KERNJIT_KERNJIT_H

/* NOLINTBEGIN(modernize-*): this header is C */
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define KJ_VERSION_MAJOR 0
#define KJ_VERSION_MINOR 1
#define KJ_VERSION_PATCH 0

#define KJ_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

/* The loaded library's version, as "major.minor.patch". */
KJ_API const char* kj_version(void);

/* ---- Errors ---- */

/* Later releases may add codes: treat any but KJ_OK as a failure. */
typedef int32_t kj_status;
enum {
  KJ_OK = 0,
  KJ_ERROR_INVALID = 1,     /* a bad argument, setting or file; nothing was launched or written */
  KJ_ERROR_UNAVAILABLE = 2, /* no such driver, device or compiler */
  KJ_ERROR_COMPILE = 3,     /* the message carries the compiler's log */
  KJ_ERROR_DEVICE = 4,      /* the driver refused a load or a launch */
  KJ_ERROR_NOT_READY = 5, /* the kernel is not at hand, and the miss policy or a freeze forbids getting it */
  KJ_ERROR_SYSTEM = 6,    /* out of memory, or the operating system refused */
  KJ_ERROR_INTERNAL = 7
};

/* Why this thread's last failed call failed. Valid until its next one fails. */
KJ_API const char* kj_last_error(void);

/* ---- Tensors and devices ---- */

typedef int32_t kj_dtype;
enum {
  KJ_F32 = 1,
  KJ_F16 = 2,
  KJ_BF16 = 3,
  /* For quantized outputs, and the first two for a KV cache. */
  KJ_E4M3FN = 4,
  KJ_E4M3FNUZ = 5,
  KJ_I8 = 6,
  KJ_I32 = 7,  /* for lengths and block tables */
  KJ_BOOL = 8, /* for masks: a byte that is 0 or not */
  /* No op takes these two yet. */
  KJ_I64 = 9,
  KJ_U8 = 10,
  KJ_E5M2 = 11 /* for a KV cache */
};

#define KJ_MAX_RANK 8

/* A strided view of memory on the call's device. Strides count elements. */
typedef struct kj_tensor {
  void* data;
  kj_dtype dtype;
  int32_t rank;
  int64_t shape[KJ_MAX_RANK];
  int64_t strides[KJ_MAX_RANK];
} kj_tensor;

/* A view of a dense row-major tensor. */
static inline kj_tensor kj_contiguous(const void* data, kj_dtype dtype, int32_t rank, const int64_t* shape) {
  kj_tensor tensor;
  uint64_t stride = 1;
  memset(&tensor, 0, sizeof tensor);
  tensor.data = (void*)data;
  tensor.dtype = dtype;
  tensor.rank = rank;
  for (int32_t axis = rank > KJ_MAX_RANK ? 0 : rank; axis-- > 0;) {
    tensor.shape[axis] = shape[axis];
    tensor.strides[axis] = (int64_t)stride;
    stride *= (uint64_t)shape[axis];
  }
  return tensor;
}

typedef int32_t kj_backend;
enum {
  KJ_BACKEND_DEFAULT =
      0, /* the first of cuda, hip and host that has a device; an unusable driver is an error */
  KJ_BACKEND_CUDA = 1,
  KJ_BACKEND_HIP = 2,
  KJ_BACKEND_HOST = 3 /* the CPU: device 0 emulates waves of 32 lanes, device 1 of 64 */
};

#define KJ_CURRENT_DEVICE (-1) /* the calling thread's current device, or device 0 if it has none */

typedef struct kj_device {
  kj_backend backend;
  int32_t index;
} kj_device;

/* ---- The runtime ---- */

typedef int32_t kj_log_level;
enum { KJ_LOG_DEFAULT = 0, KJ_LOG_OFF = 1, KJ_LOG_WARN = 2, KJ_LOG_INFO = 3, KJ_LOG_DEBUG = 4 };

/* Called from any thread, the runtime's own included. It must not call kernjit. */
typedef void (*kj_log_callback)(void* context, kj_log_level level, const char* message);

/* What a call does when its kernel is not loaded yet. */
typedef int32_t kj_miss_policy;
enum {
  KJ_ON_MISS_DEFAULT = 0,
  KJ_ON_MISS_COMPILE = 1,    /* wait for it */
  KJ_ON_MISS_BACKGROUND = 2, /* run the generic kernel while a worker compiles and loads it */
  KJ_ON_MISS_NEVER = 3       /* take it from the cache, else the generic kernel from there, else fail */
};

typedef int32_t kj_switch;
enum { KJ_SWITCH_DEFAULT = 0, KJ_SWITCH_OFF = 1, KJ_SWITCH_ON = 2 };

/* A setting left null or zero is taken from the variable named beside it. Strings are copied. */
typedef struct kj_settings {
  size_t struct_size;
  const char* cache_dir;    /* KERNJIT_CACHE_DIR; "none" for no writable cache */
  const char* cache_layers; /* KERNJIT_CACHE_LAYERS: read-only directories, separated by ':' */
  uint64_t cache_max_size;  /* KERNJIT_CACHE_MAX_SIZE, in bytes; UINT64_MAX for no cap */
  const char* tuning;       /* KERNJIT_TUNING: table files, separated by ':' */
  const char* record;       /* KERNJIT_RECORD: the workload file to record into */
  const char* nvrtc;        /* KERNJIT_NVRTC: the library's path, or "none" */
  const char* hiprtc;       /* KERNJIT_HIPRTC: likewise */
  const char* cxx;          /* KERNJIT_CXX: the host back end's C++ compiler, or "none" */
  kj_miss_policy on_miss;   /* KERNJIT_ON_MISS */
  kj_log_level log_level;   /* KERNJIT_LOG */
  kj_log_callback log;      /* without one, messages go to stderr, and only if a level is set */
  void* log_context;
  uint64_t max_kernels; /* KERNJIT_MAX_KERNELS: past this many loaded kernels the generic ones serve */
  /* KERNJIT_CHECK_INDICES, for debugging: each call waits for its stream, reads its lengths and indices back
   * from the device, and refuses one that is out of range. A call that is being captured is not checked. */
  kj_switch check_indices;
} kj_settings;

static inline void kj_settings_init(kj_settings* settings) {
  memset(settings, 0, sizeof *settings);
  settings->struct_size = sizeof *settings;
}

/* One runtime serves every thread, stream and device of a process. */
typedef struct kj_runtime kj_runtime;

/* Reads the tuning tables, and touches no driver or compiler. `settings` may be null. */
KJ_API kj_status kj_runtime_create(const kj_settings* settings, kj_runtime** runtime);

/* No call on `runtime` may be running. Kernels stay loaded, so queued work and graphs remain valid. */
KJ_API void kj_runtime_destroy(kj_runtime* runtime);

/* Loads onto `device` every kernel that the workload file's problems can reach, and the generic ones.
 * A model's config.json, or a folder of them, is taken as by kj_runtime_preload_model with no `serving`. */
KJ_API kj_status kj_runtime_preload(kj_runtime* runtime, kj_device device, const char* workload_path);

/* How a model is served: the flags of `kernjit warm --model`. Null or zero is a flag left out. */
typedef struct kj_serving {
  size_t struct_size;
  const char* dtype;    /* such as "bf16" */
  const char* kv_dtype; /* of the paged KV cache */
  const char* layout;   /* of images: "nchw" or "nhwc" */
  int64_t max_tokens;   /* in one forward pass */
  int64_t tensor_parallel;
  int64_t page_size;
  int64_t image_width;  /* of the largest image */
  int64_t image_height; /* zero for a square */
} kj_serving;

static inline void kj_serving_init(kj_serving* serving) {
  memset(serving, 0, sizeof *serving);
  serving->struct_size = sizeof *serving;
}

/* Preloads what `kernjit warm --model` derives from a config or a folder of them, and logs that command's
 * notes as warnings. `serving` may be null. */
KJ_API kj_status kj_runtime_preload_model(kj_runtime* runtime, kj_device device, const char* config_path,
                                          const kj_serving* serving);

/* From now on no op compiles or loads on its caller's thread. A load waits for the kernels in flight,
 * which can deadlock ranks that are inside a collective. */
KJ_API kj_status kj_runtime_freeze(kj_runtime* runtime);

/* Returns once the background worker has nothing left to compile or load. */
KJ_API kj_status kj_runtime_wait(kj_runtime* runtime);

typedef struct kj_counters {
  size_t struct_size;
  uint64_t launches;         /* calls that reached a device */
  uint64_t generic_launches; /* those of them that a generic kernel served */
  uint64_t compiles;
  uint64_t compile_failures;
  uint64_t compile_nanoseconds;
  uint64_t memory_hits;    /* binaries found in memory, such as for a second device */
  uint64_t directory_hits; /* binaries found in the writable directory */
  uint64_t layer_hits;     /* binaries found in a read-only layer */
  uint64_t loaded_kernels;
} kj_counters;

static inline void kj_counters_init(kj_counters* counters) {
  memset(counters, 0, sizeof *counters);
  counters->struct_size = sizeof *counters;
}

KJ_API kj_status kj_runtime_counters(const kj_runtime* runtime, kj_counters* counters);

/* ---- Ops ----
 *
 * An op is queued on `stream` (a cudaStream_t or hipStream_t) and returns; on the host it runs at once.
 * Its workspace query takes the same arguments, with data pointers that may be null. The answer covers any
 * call up to those sizes, however aligned. The memory must be aligned to 16 bytes, and may hold anything on
 * entry. Forward norms and softmax also work with none.
 */

/* Switches, or-ed together. An op refuses one that is not its own. */
typedef uint64_t kj_options;
enum {
  /* Every op: programmatic dependent launch, on sm_90 and later. Elsewhere it changes nothing.
   * kj_linear_args has the one case in which it is not safe. */
  KJ_DEPENDENT_LAUNCH = 1 << 0,
  /* Forward norms, softmax and linear: a row's bits do not depend on the other rows, their count or their
   * layout. Attention: a sequence's bits depend neither on the rest of the batch, nor on how its prompt was
   * chunked.
   */
  KJ_BATCH_INVARIANT = 1 << 1,
  /* Forward norms: round the normalized value to x's dtype before the weight. */
  KJ_ROUND_BEFORE_WEIGHT = 1 << 2,
  /* Forward norms: normalize x + residual as rounded to the residual's dtype, not as an f32. */
  KJ_ROUND_SUM = 1 << 3,
  /* Forward norms: normalize x * silu(gate), in place of gating the result. */
  KJ_GATE_BEFORE_NORM = 1 << 4,
  /* Softmax: give its logarithm. */
  KJ_LOG_SOFTMAX = 1 << 5,
  /* GroupNorm: subtract the mean, and leave the variance as it is. */
  KJ_MEAN_ONLY = 1 << 6,
  /* GroupNorm: divide by sqrt(variance) + eps. */
  KJ_EPS_OUTSIDE_ROOT = 1 << 7,
  /* Attention: the causal mask, aligned bottom-right, so that the last query sees every key. */
  KJ_CAUSAL = 1 << 8,
  /* Attention: f32 operands may be rounded for the tensor cores, to f16 if k is f16 and else to bf16. */
  KJ_ROUND_TO_16_BITS = 1 << 9,
  /* Convolution and linear: f32 operands may be rounded to tf32. */
  KJ_TF32 = 1 << 10,
  /* Convolution: Winograd's F(4x4) may run in tf32 or 16 bits, with up to five times the usual error. */
  KJ_ALLOW_WINOGRAD_4X4 = 1 << 11,
  /* Every op: a workspace query answers for this call alone, with its real data pointers. It may be less. */
  KJ_EXACT_WORKSPACE = 1 << 12,
  /* Linear: the first half of the weight's rows are gates, and the rest are their ups. */
  KJ_GATED = 1 << 13,
  /* Experts, and linear with KJ_GATED: the rows alternate instead, a gate and then its up.
   * RoPE: neighbouring columns are paired, as in GPT-J, and not the two halves. */
  KJ_INTERLEAVED = 1 << 14,
  /* RoPE: the rotated columns are the last of a head, as in MLA, and not the first. */
  KJ_ROTATE_LAST = 1 << 15,
  /* RoPE: the three positions take the frequencies in turn, as in Qwen3-VL, and not in runs. */
  KJ_INTERLEAVED_SECTIONS = 1 << 16,
  /* Experts: a token's weights are divided by their sum. */
  KJ_RENORMALIZE = 1 << 17,
  /* Convolution: a ReLU after the residual, as in a ResNet block. */
  KJ_RELU_AFTER_RESIDUAL = 1 << 18,
  /* Forward norms, quantize, linear and RoPE: an e4m3fnuz output saturates at 224 in place of 240, and its
   * dynamic scales are amax / 224, as in vLLM. With another dtype it changes nothing. */
  KJ_FNUZ_224 = 1 << 19,
  /* Linear with KJ_GATED: the ups come before their gates, as in diffusers' GEGLU. */
  KJ_UP_FIRST = 1 << 20
};

#define KJ_DEFAULT_EPS 1e-5

#define KJ_MAX_EXPRESSION_TENSORS 4

/* A variant of attention, as C++ expressions over the ints batch, head, query, key, query_length, key_length,
 * query_token and key_token, and the named float arguments and tensors. Or an epilogue, as one over the float
 * `value`, the arguments, and an element of each tensor. They are compiled into the kernel: trust them as you
 * do code. */
typedef struct kj_expression_source {
  size_t struct_size;
  const char* score;     /* optional: the new score, which may also use the float `score` */
  const char* mask;      /* optional mask_mod: true to attend to the key */
  const char* arguments; /* optional: up to 8 names, separated by commas */
  const char* tensors;   /* optional: declarations, separated by commas, as in "i32 doc[], f32 bias[][]" */
  const char* epilogue;  /* in place of score and mask. Its tensors are declared as in "bf16 gate". */
} kj_expression_source;

static inline void kj_expression_source_init(kj_expression_source* source) {
  memset(source, 0, sizeof *source);
  source->struct_size = sizeof *source;
}

/* It lasts as long as the process, and the same source gives the same one. The first call compiles it. */
typedef struct kj_expression kj_expression;
KJ_API kj_status kj_expression_create(const kj_expression_source* source, const kj_expression** expression);

/* Over the last axis, leaving out the steps whose tensors are null:
 *
 *   residual_out = s = x + residual
 *   y = s / sqrt(mean(s^2) + eps) * (weight_offset + weight) * silu(gate)
 *   out = y * (1 + scale) + shift, divided by its static or dynamic scale if it is quantized
 */
typedef struct kj_rms_norm_args {
  size_t struct_size;
  kj_device device;
  void* stream;
  void* workspace;
  size_t workspace_size;
  kj_options options;
  const kj_tensor* x;
  const kj_tensor* weight; /* [cols], or a shape that broadcasts to x's; any float dtype */
  const kj_tensor* out;    /* x's shape, and its dtype or a quantized one; may be x itself */
  const kj_tensor* rstd;   /* output: f32, dense, one value a row */
  double eps;
  double weight_offset;
  const kj_tensor* residual;        /* x's shape, and its dtype or f32 */
  const kj_tensor* residual_out;    /* like residual; may be residual itself */
  const kj_tensor* gate;            /* like x; does not combine with residual */
  const kj_tensor* scale;           /* broadcasts to x's shape; any float dtype */
  const kj_tensor* shift;           /* likewise */
  const kj_tensor* static_scale;    /* one f32 */
  const kj_tensor* dynamic_scales;  /* output: f32, any strides, x's shape with a value for each group */
  int64_t group_size;               /* 64, 128, or 0 for the whole row */
  const kj_expression* epilogue;    /* your own step, before the quantization */
  const double* epilogue_arguments; /* in the order of its names */
  const kj_tensor* epilogue_tensors[KJ_MAX_EXPRESSION_TENSORS]; /* likewise; each broadcasts to out's shape */
} kj_rms_norm_args;

static inline void kj_rms_norm_args_init(kj_rms_norm_args* args) {
  memset(args, 0, sizeof *args);
  args->struct_size = sizeof *args;
  args->device.index = KJ_CURRENT_DEVICE;
  args->eps = KJ_DEFAULT_EPS;
}

KJ_API kj_status kj_rms_norm(kj_runtime* runtime, const kj_rms_norm_args* args);
KJ_API kj_status kj_rms_norm_workspace_size(kj_runtime* runtime, const kj_rms_norm_args* args, size_t* size);

/* The same, with y = ((s - mean(s)) / sqrt(variance(s) + eps) * (weight_offset + weight) + bias) *
 * silu(gate). */
typedef struct kj_layer_norm_args {
  size_t struct_size;
  kj_device device;
  void* stream;
  void* workspace;
  size_t workspace_size;
  kj_options options;
  const kj_tensor* x;
  const kj_tensor* weight;
  const kj_tensor* bias; /* like weight */
  const kj_tensor* out;
  const kj_tensor* mean; /* like rstd */
  const kj_tensor* rstd;
  double eps;
  double weight_offset;
  const kj_tensor* residual;
  const kj_tensor* residual_out;
  const kj_tensor* gate;
  const kj_tensor* scale;
  const kj_tensor* shift;
  const kj_tensor* static_scale;
  const kj_tensor* dynamic_scales;
  int64_t group_size;
  const kj_expression* epilogue;
  const double* epilogue_arguments;
  const kj_tensor* epilogue_tensors[KJ_MAX_EXPRESSION_TENSORS];
} kj_layer_norm_args;

static inline void kj_layer_norm_args_init(kj_layer_norm_args* args) {
  memset(args, 0, sizeof *args);
  args->struct_size = sizeof *args;
  args->device.index = KJ_CURRENT_DEVICE;
  args->eps = KJ_DEFAULT_EPS;
}

KJ_API kj_status kj_layer_norm(kj_runtime* runtime, const kj_layer_norm_args* args);
KJ_API kj_status kj_layer_norm_workspace_size(kj_runtime* runtime, const kj_layer_norm_args* args,
                                              size_t* size);

/* out = softmax(x * scale + mask), over the last axis. */
typedef struct kj_softmax_args {
  size_t struct_size;
  kj_device device;
  void* stream;
  void* workspace;
  size_t workspace_size;
  kj_options options;
  const kj_tensor* x;
  const kj_tensor* mask; /* optional: broadcasts to x's shape; any float dtype */
  const kj_tensor* out;  /* x's shape and dtype; may be x itself */
  double scale;
} kj_softmax_args;

static inline void kj_softmax_args_init(kj_softmax_args* args) {
  memset(args, 0, sizeof *args);
  args->struct_size = sizeof *args;
  args->device.index = KJ_CURRENT_DEVICE;
  args->scale = 1;
}

KJ_API kj_status kj_softmax(kj_runtime* runtime, const kj_softmax_args* args);
KJ_API kj_status kj_softmax_workspace_size(kj_runtime* runtime, const kj_softmax_args* args, size_t* size);

/* The gradients of kj_rms_norm with a weight and a residual, the same bits on every run.
 * grad_weight needs the workspace. */
typedef struct kj_rms_norm_backward_args {
  size_t struct_size;
  kj_device device;
  void* stream;
  void* workspace;
  size_t workspace_size;
  kj_options options;
  const kj_tensor* grad_out;
  const kj_tensor* x;      /* what was normalized: after a fused add, residual_out; grad_out's dtype or f32 */
  const kj_tensor* weight; /* optional: [cols] */
  const kj_tensor* rstd;   /* from the forward call */
  const kj_tensor* grad_residual_out; /* optional: like x; added to grad_x */
  const kj_tensor* grad_x;            /* like grad_out; may be grad_out itself */
  const kj_tensor* grad_residual;     /* optional: grad_x again, in x's dtype */
  const kj_tensor* grad_weight;       /* optional: [cols], any float dtype */
  double weight_offset;
} kj_rms_norm_backward_args;

static inline void kj_rms_norm_backward_args_init(kj_rms_norm_backward_args* args) {
  memset(args, 0, sizeof *args);
  args->struct_size = sizeof *args;
  args->device.index = KJ_CURRENT_DEVICE;
}

KJ_API kj_status kj_rms_norm_backward(kj_runtime* runtime, const kj_rms_norm_backward_args* args);
KJ_API kj_status kj_rms_norm_backward_workspace_size(kj_runtime* runtime,
                                                     const kj_rms_norm_backward_args* args, size_t* size);

/* The same for kj_layer_norm. */
typedef struct kj_layer_norm_backward_args {
  size_t struct_size;
  kj_device device;
  void* stream;
  void* workspace;
  size_t workspace_size;
  kj_options options;
  const kj_tensor* grad_out;
  const kj_tensor* x;
  const kj_tensor* weight;
  const kj_tensor* mean; /* from the forward call */
  const kj_tensor* rstd;
  const kj_tensor* grad_residual_out;
  const kj_tensor* grad_x;
  const kj_tensor* grad_residual;
  const kj_tensor* grad_weight;
  const kj_tensor* grad_bias; /* like grad_weight */
  double weight_offset;
} kj_layer_norm_backward_args;

static inline void kj_layer_norm_backward_args_init(kj_layer_norm_backward_args* args) {
  memset(args, 0, sizeof *args);
  args->struct_size = sizeof *args;
  args->device.index = KJ_CURRENT_DEVICE;
}

KJ_API kj_status kj_layer_norm_backward(kj_runtime* runtime, const kj_layer_norm_backward_args* args);
KJ_API kj_status kj_layer_norm_backward_workspace_size(kj_runtime* runtime,
                                                       const kj_layer_norm_backward_args* args, size_t* size);

typedef int64_t kj_activation;
enum {
  KJ_ACTIVATION_NONE = 0,
  KJ_ACTIVATION_SILU = 1,
  KJ_ACTIVATION_RELU = 2,
  KJ_ACTIVATION_GELU = 3,     /* x times the normal distribution function */
  KJ_ACTIVATION_GELU_TANH = 4 /* GELU's approximation by tanh */
};

/* Over each image's groups of channels, leaving out the steps whose tensors are null:
 *
 *   s = x + add
 *   out = activation((s - mean(s)) / sqrt(variance(s) + eps) * weight + bias)
 *
 * It needs the workspace.
 */
typedef struct kj_group_norm_args {
  size_t struct_size;
  kj_device device;
  void* stream;
  void* workspace;
  size_t workspace_size;
  kj_options options;
  const kj_tensor* x; /* [batch, channels] and up to three spatial axes; the strides tell NCHW from NHWC */
  const kj_tensor* weight; /* [channels]; any float dtype */
  const kj_tensor* bias;   /* likewise */
  const kj_tensor* add;    /* [batch, channels] or [1, channels]; any float dtype */
  const kj_tensor* out;    /* x's shape, dtype and layout; may be x itself */
  const kj_tensor* mean;   /* output: f32, dense, [batch, groups] */
  const kj_tensor* rstd;   /* likewise */
  int64_t groups;
  double eps;
  kj_activation activation;
  /* x's, from a convolution, so that x is read once. The slices must be a multiple of the groups, and with
   * `add` one for each channel. */
  const kj_tensor* statistics;
} kj_group_norm_args;

static inline void kj_group_norm_args_init(kj_group_norm_args* args) {
  memset(args, 0, sizeof *args);
  args->struct_size = sizeof *args;
  args->device.index = KJ_CURRENT_DEVICE;
  args->eps = KJ_DEFAULT_EPS;
}

KJ_API kj_status kj_group_norm(kj_runtime* runtime, const kj_group_norm_args* args);
KJ_API kj_status kj_group_norm_workspace_size(kj_runtime* runtime, const kj_group_norm_args* args,
                                              size_t* size);

/* out = softmax(s) v, leaving out the steps that are null or 0:
 *
 *   s = expression(soft_cap * tanh(scale * q . k / soft_cap)) - alibi_slope * distance + mask
 *
 * A head_dim is a multiple of 8 up to 576, with stride 1. It needs the workspace.
 */
typedef struct kj_attention_args {
  size_t struct_size;
  kj_device device;
  void* stream;
  void* workspace;
  size_t workspace_size;
  kj_options options;
  const kj_tensor* q; /* [batch, heads, seqlen_q, head_dim]; with q_starts, [tokens, heads, head_dim] */
  const kj_tensor* k; /* [batch, kv_heads, seqlen_k, head_dim]; with kv_starts, [tokens, kv_heads, head_dim];
                         with block_table, [pages, kv_heads, page_size, head_dim]. q's dtype, or narrower */
  const kj_tensor* v; /* like k, with a head_dim of its own; may overlap k */
  const kj_tensor* out; /* like q, with v's head_dim; any float dtype if q is e4m3 */
  const kj_tensor* lse; /* output: f32, q's shape without the head_dim; each row's log-sum-exp */
  double scale;         /* 0 for 1 / sqrt(head_dim) */
  double soft_cap;
  int64_t window;        /* sliding window: position i attends to key j if |i - j| < window */
  const kj_tensor* mask; /* broadcasts to [batch, heads, seqlen_q, seqlen_k]; float, or bool: true attends */
  const kj_tensor* alibi_slopes; /* f32, [heads] or [batch, heads] */
  const kj_tensor* sinks;        /* f32, [heads]: an extra logit in the softmax denominator */
  const kj_tensor* q_starts;     /* cu_seqlens_q: i32, [batch + 1], the cumulative lengths */
  const kj_tensor* kv_starts;    /* cu_seqlens_k: likewise */
  const kj_tensor* kv_lengths;   /* seqused_k: i32, [batch]; block_table needs it */
  const kj_tensor* block_table;  /* i32, [batch, pages of a sequence] */
  int64_t max_queries;           /* max_seqlen_q; 0 for as many as the tensors hold */
  int64_t max_keys;              /* max_seqlen_k: likewise */
  const kj_tensor* k_scale;      /* for fp8: f32, one value or [kv_heads], that k is multiplied by */
  const kj_tensor* v_scale;      /* likewise */
  const kj_expression* expression;
  const double* expression_arguments; /* in host memory, one for each name */
  /* bool, [seqlen_q, seqlen_q] or [batch, seqlen_q, seqlen_q], with a last stride of 1: true attends. It
   * masks the last seqlen_q keys of each sequence, which are the draft tokens of speculative decoding, and
   * leaves the earlier keys visible. */
  const kj_tensor* tree_mask;
  const kj_tensor* expression_tensors[KJ_MAX_EXPRESSION_TENSORS]; /* as declared, in that order */
  const kj_tensor* q_scale;                                       /* for an e4m3 q: like k_scale */
} kj_attention_args;

static inline void kj_attention_args_init(kj_attention_args* args) {
  memset(args, 0, sizeof *args);
  args->struct_size = sizeof *args;
  args->device.index = KJ_CURRENT_DEVICE;
}

KJ_API kj_status kj_attention(kj_runtime* runtime, const kj_attention_args* args);
KJ_API kj_status kj_attention_workspace_size(kj_runtime* runtime, const kj_attention_args* args,
                                             size_t* size);

/* Merges attention outputs over disjoint sets of keys into the output over all of them:
 *
 *   lse = log(sum of exp(lse_i))    out = sum of exp(lse_i - lse) * out_i
 *
 * The parts are a and b or, without b, the entries of a's first axis. A part whose lse is infinite had no
 * keys, and adds nothing. head_dim is a multiple of 8 up to 576, with stride 1. All other strides are free.
 */
typedef struct kj_merge_attention_args {
  size_t struct_size;
  kj_device device;
  void* stream;
  void* workspace;
  size_t workspace_size;
  kj_options options;
  const kj_tensor* a; /* [..., head_dim], with 1 to 3 axes for the dots; without b, [parts, ..., head_dim] */
  const kj_tensor* lse_a; /* f32, a's shape without head_dim; in base e */
  const kj_tensor* b;     /* optional: a's shape; any float dtype */
  const kj_tensor* lse_b; /* likewise for b */
  const kj_tensor* out;   /* [..., head_dim]; any float dtype; may be a or b itself */
  const kj_tensor* lse;   /* optional output: f32, [...]; may be lse_a or lse_b itself */
} kj_merge_attention_args;

static inline void kj_merge_attention_args_init(kj_merge_attention_args* args) {
  memset(args, 0, sizeof *args);
  args->struct_size = sizeof *args;
  args->device.index = KJ_CURRENT_DEVICE;
}

KJ_API kj_status kj_merge_attention(kj_runtime* runtime, const kj_merge_attention_args* args);
KJ_API kj_status kj_merge_attention_workspace_size(kj_runtime* runtime, const kj_merge_attention_args* args,
                                                   size_t* size);

/* Later releases may add forms, and never change one. */
typedef int32_t kj_conv2d_form;
enum {
  KJ_FORM_AUTOMATIC = 0, /* when preparing: the tuning table's pick */
  KJ_FORM_DIRECT = 1,
  KJ_FORM_WINOGRAD_2X2 = 2,
  KJ_FORM_WINOGRAD_4X4 = 3,
  /* For f32 on tensor cores: each weight is the sum of two bf16 values. */
  KJ_FORM_DIRECT_SPLIT = 4,
  KJ_FORM_WINOGRAD_2X2_SPLIT = 5,
  /* For a 3x3 kernel after `upsample`: four 2x2 kernels of summed weights. */
  KJ_FORM_UPSAMPLED = 6,
  KJ_FORM_UPSAMPLED_SPLIT = 7
};

/* Describes prepared weights, in host memory. They serve every batch, image size, layout and device. */
typedef struct kj_conv2d_weights {
  size_t struct_size;
  void* data; /* the caller's to set: `size` bytes on the device, at a multiple of 16 */
  size_t size;
  kj_conv2d_form form;
  kj_dtype dtype;
  int64_t shape[4]; /* of the plain weights, without the depth */
  int64_t depth;    /* of a 3D kernel, and 0 for any other */
} kj_conv2d_weights;

static inline void kj_conv2d_weights_init(kj_conv2d_weights* weights) {
  memset(weights, 0, sizeof *weights);
  weights->struct_size = sizeof *weights;
}

/* Leaving out the steps whose tensors are null:
 *
 *   out = activation(convolution(upsample(x), weight) * scale + bias + add) + residual
 *
 * If x has no height axis, it is a 1D convolution: no other tensor has one, and the vertical settings are
 * ignored. It needs the workspace.
 */
typedef struct kj_conv2d_args {
  size_t struct_size;
  kj_device device;
  void* stream;
  void* workspace;
  size_t workspace_size;
  kj_options options;
  const kj_tensor* x;      /* [batch, in_channels, height, width]; the strides tell NCHW from NHWC */
  const kj_tensor* weight; /* [out, in / groups, height, width]; x's dtype, or any float for f32 */
  const kj_conv2d_weights* prepared; /* in place of weight */
  const kj_tensor* bias;             /* [out_channels]; any float dtype */
  const kj_tensor* residual;         /* like out */
  const kj_tensor* out;              /* x's dtype and layout; may be residual itself */
  int64_t stride[2];                 /* down, across */
  int64_t dilation[2];               /* likewise */
  int64_t padding[4];                /* top, left, bottom, right */
  kj_activation activation;
  const kj_expression* epilogue; /* your own last step. These three are as for kj_rms_norm. */
  const double* epilogue_arguments;
  const kj_tensor* epilogue_tensors[KJ_MAX_EXPRESSION_TENSORS];
  int64_t groups;       /* 0 means 1 */
  int64_t upsample;     /* 2 repeats each pixel of x both ways, before the padding. 0 means 1. */
  const kj_tensor* add; /* [batch, out_channels] or [1, out_channels]; any float dtype */
  /* Output, for kj_group_norm: f32, dense, [batch, slices, 4], at a multiple of 16. A slice is an equal share
   * of out's channels, and has its count, a pivot, and the sums of out - pivot and of its square. */
  const kj_tensor* statistics;
  const kj_tensor* scale; /* [out_channels]; any float dtype. With bias, it is a BatchNorm. */
} kj_conv2d_args;

static inline void kj_conv2d_args_init(kj_conv2d_args* args) {
  memset(args, 0, sizeof *args);
  args->struct_size = sizeof *args;
  args->device.index = KJ_CURRENT_DEVICE;
  args->stride[0] = args->stride[1] = args->dilation[0] = args->dilation[1] = 1;
  args->groups = args->upsample = 1;
}

KJ_API kj_status kj_conv2d(kj_runtime* runtime, const kj_conv2d_args* args);
KJ_API kj_status kj_conv2d_workspace_size(kj_runtime* runtime, const kj_conv2d_args* args, size_t* size);

/* Fills in `weights`, all but its data, for calls like `typical`. Only that call's shapes count, so its data
 * pointers may be null. Without x and out it is taken to be one image of 64 x 64 in the weight's dtype. */
KJ_API kj_status kj_conv2d_describe_weights(kj_runtime* runtime, const kj_conv2d_args* typical,
                                            kj_conv2d_form form, kj_conv2d_weights* weights);

/* Writes typical->weight to weights->data, on that call's device and stream. Once the stream has passed this,
 * the plain weights may be freed. */
KJ_API kj_status kj_conv2d_prepare_weights(kj_runtime* runtime, const kj_conv2d_args* typical,
                                           const kj_conv2d_weights* weights);

/* kj_conv2d with a depth axis before the height. What has no comment here is as it is there. */
typedef struct kj_conv3d_args {
  size_t struct_size;
  kj_device device;
  void* stream;
  void* workspace;
  size_t workspace_size;
  kj_options options;
  const kj_tensor* x;                /* [batch, in_channels, depth, height, width]; NCDHW or NDHWC */
  const kj_tensor* weight;           /* [out_channels, in_channels / groups, depth, height, width] */
  const kj_conv2d_weights* prepared; /* one descriptor serves both ops */
  const kj_tensor* bias;
  const kj_tensor* add;
  const kj_tensor* residual;
  const kj_tensor* out;
  const kj_tensor* statistics;
  int64_t stride[3];   /* along the depth, down, across */
  int64_t dilation[3]; /* likewise */
  int64_t padding[6];  /* front, top, left, back, bottom, right */
  int64_t groups;
  kj_activation activation;
  const kj_tensor* scale;
} kj_conv3d_args;

static inline void kj_conv3d_args_init(kj_conv3d_args* args) {
  memset(args, 0, sizeof *args);
  args->struct_size = sizeof *args;
  args->device.index = KJ_CURRENT_DEVICE;
  for (int32_t axis = 0; axis < 3; ++axis) args->stride[axis] = args->dilation[axis] = 1;
  args->groups = 1;
}

KJ_API kj_status kj_conv3d(kj_runtime* runtime, const kj_conv3d_args* args);
KJ_API kj_status kj_conv3d_workspace_size(kj_runtime* runtime, const kj_conv3d_args* args, size_t* size);
KJ_API kj_status kj_conv3d_describe_weights(kj_runtime* runtime, const kj_conv3d_args* typical,
                                            kj_conv2d_form form, kj_conv2d_weights* weights);
KJ_API kj_status kj_conv3d_prepare_weights(kj_runtime* runtime, const kj_conv3d_args* typical,
                                           const kj_conv2d_weights* weights);

/* out = x / scale, rounded with saturation. The scale is static_scale, or else it takes the largest magnitude
 * of each row, or of each group of its columns, to the largest of out's dtype, and is written to
 * dynamic_scales. */
typedef struct kj_quantize_args {
  size_t struct_size;
  kj_device device;
  void* stream;
  void* workspace;
  size_t workspace_size;
  kj_options options;
  const kj_tensor* x;
  const kj_tensor* out;          /* x's shape; e4m3fn, e4m3fnuz or i8 */
  const kj_tensor* static_scale; /* these three are as for kj_rms_norm */
  const kj_tensor* dynamic_scales;
  int64_t group_size;
} kj_quantize_args;

static inline void kj_quantize_args_init(kj_quantize_args* args) {
  memset(args, 0, sizeof *args);
  args->struct_size = sizeof *args;
  args->device.index = KJ_CURRENT_DEVICE;
}

KJ_API kj_status kj_quantize(kj_runtime* runtime, const kj_quantize_args* args);
KJ_API kj_status kj_quantize_workspace_size(kj_runtime* runtime, const kj_quantize_args* args, size_t* size);

/* The prepared forms of 4-bit weights. They are stored data: a form's bytes never change. */
typedef int32_t kj_linear_form;
enum {
  KJ_LINEAR_INT4_G32 = 1, /* with a scale and a zero point for each 32 input features */
  KJ_LINEAR_INT4_G64 = 2,
  KJ_LINEAR_INT4_G128 = 3,
  KJ_LINEAR_MXFP4 = 4
};

/* Describes prepared weights, in host memory. They serve every dtype of x, token count and device. */
typedef struct kj_linear_weights {
  size_t struct_size;
  void* data; /* the caller's to set: `size` bytes on the device, at a multiple of 16 */
  size_t size;
  kj_linear_form form;
  int64_t shape[2]; /* of the plain weights: rows, in_features */
} kj_linear_weights;

static inline void kj_linear_weights_init(kj_linear_weights* weights) {
  memset(weights, 0, sizeof *weights);
  weights->struct_size = sizeof *weights;
}

/* Leaving out the steps whose tensors are null:
 *
 *   x = rms_norm(x + norm_residual) * (norm_weight_offset + norm_weight)
 *   y = (x * x_scale) (weight * weight_scale)' + bias
 *   y = activation(y), or with KJ_GATED, activation(gate) * up
 *   out = quantize(epilogue(y + residual))
 *
 * It needs the workspace. Under KJ_DEPENDENT_LAUNCH it reads the weights and their scales before it
 * waits. Leave that option out of the first call after a kernel has written them, as preparing does.
 */
typedef struct kj_linear_args {
  size_t struct_size;
  kj_device device;
  void* stream;
  void* workspace;
  size_t workspace_size;
  kj_options options;
  const kj_tensor* x;      /* [..., in_features], with one stride between tokens; a float dtype or e4m3 */
  const kj_tensor* weight; /* [rows, in_features]; x's dtype, e4m3, or any float for f32 */
  const kj_linear_weights* prepared; /* in place of weight */
  const kj_tensor* bias;             /* [rows]; any float dtype */
  const kj_tensor* residual;         /* out's shape; any float dtype */
  const kj_tensor* out; /* [..., out_features]; x's dtype, f32 or a quantized one; may be residual itself */
  const kj_tensor* weight_scale; /* for e4m3: f32; one, one a row, or one a block of 128 x 128 */
  const kj_tensor* x_scale;      /* for e4m3: f32; one, one a token, or one for each 128 of its features */
  kj_activation activation;
  /* The clamped gate, where g = min(gate, gate_limit) and a gate_limit of 0 is none:
   * activation(gate_alpha * g) / gate_alpha * (clamp(up, -gate_limit, gate_limit) + up_offset) */
  double gate_limit;
  double gate_alpha;
  double up_offset;
  const kj_tensor* norm_weight;       /* [in_features]; any float dtype */
  const kj_tensor* norm_residual;     /* x's shape, and its dtype or f32 */
  const kj_tensor* norm_residual_out; /* output: like norm_residual, and separate memory */
  double norm_eps;
  double norm_weight_offset;
  const kj_tensor* static_scale; /* these six are as for kj_rms_norm */
  const kj_tensor* dynamic_scales;
  int64_t group_size;
  const kj_expression* epilogue;
  const double* epilogue_arguments;
  const kj_tensor* epilogue_tensors[KJ_MAX_EXPRESSION_TENSORS];
} kj_linear_args;

static inline void kj_linear_args_init(kj_linear_args* args) {
  memset(args, 0, sizeof *args);
  args->struct_size = sizeof *args;
  args->device.index = KJ_CURRENT_DEVICE;
  args->gate_alpha = 1;
  args->norm_eps = KJ_DEFAULT_EPS;
}

KJ_API kj_status kj_linear(kj_runtime* runtime, const kj_linear_args* args);
KJ_API kj_status kj_linear_workspace_size(kj_runtime* runtime, const kj_linear_args* args, size_t* size);

/* How a checkpoint stores 4-bit weights of `rows` by `in_features`. */
typedef int64_t kj_linear_layout;
enum {
  KJ_LAYOUT_GPTQ = 1,    /* codes: i32 [in_features / 8, rows]; each zero point is stored less one */
  KJ_LAYOUT_GPTQ_V2 = 2, /* the same, with zero points as they are */
  KJ_LAYOUT_AWQ = 3,     /* codes: i32 [in_features, rows / 8] */
  KJ_LAYOUT_MXFP4 = 4    /* codes: u8 [rows, in_features / 32, 16] or [rows, in_features / 2] */
};

/* A checkpoint's tensors for one layer. All are dense. */
typedef struct kj_linear_checkpoint {
  size_t struct_size;
  kj_device device;
  void* stream;
  void* workspace; /* unused */
  size_t workspace_size;
  kj_options options; /* none */
  kj_linear_layout layout;
  const kj_tensor* codes;
  const kj_tensor* scales; /* int4: any float dtype, [groups, rows]. MXFP4: u8, [rows, in_features / 32]. */
  const kj_tensor* zeros;  /* int4: i32 [groups, rows / 8], or null where every zero point is 8 */
} kj_linear_checkpoint;

static inline void kj_linear_checkpoint_init(kj_linear_checkpoint* checkpoint) {
  memset(checkpoint, 0, sizeof *checkpoint);
  checkpoint->struct_size = sizeof *checkpoint;
  checkpoint->device.index = KJ_CURRENT_DEVICE;
}

/* Fills in `weights`, all but its data. Only shapes count, so the checkpoint's data pointers may be null. */
KJ_API kj_status kj_linear_describe_weights(kj_runtime* runtime, const kj_linear_checkpoint* checkpoint,
                                            kj_linear_weights* weights);

/* Writes weights->data, on the checkpoint's device and stream. Once the stream has passed this, the
 * checkpoint's tensors may be freed. */
KJ_API kj_status kj_linear_prepare_weights(kj_runtime* runtime, const kj_linear_checkpoint* checkpoint,
                                           const kj_linear_weights* weights);

typedef int64_t kj_scoring;
enum { KJ_SCORING_SOFTMAX = 0, KJ_SCORING_SIGMOID = 1 };

/* A mixture of gated MLPs, over the experts that each token is routed to and that this call holds:
 *
 *   out = residual + sum of weight * down(activation(gate(x)) * up(x))
 *
 * Give router_logits and top_k, or else expert_ids and expert_weights. It needs the workspace.
 */
typedef struct kj_experts_args {
  size_t struct_size;
  kj_device device;
  void* stream;
  void* workspace;
  size_t workspace_size;
  kj_options options;
  const kj_tensor* x;                        /* [tokens, hidden]; a float dtype */
  const kj_tensor* gate_up;                  /* [held experts, 2 * inner, hidden], dense; x's dtype or e4m3 */
  const kj_linear_weights* prepared_gate_up; /* in its place: the rows of all held experts */
  const kj_tensor* down;                     /* [held experts, hidden, inner], in the same format */
  const kj_linear_weights* prepared_down;
  const kj_tensor* out;           /* like x; may be x or residual itself */
  const kj_tensor* residual;      /* like x */
  const kj_tensor* router_logits; /* [tokens, experts]; any float dtype */
  int64_t top_k;
  kj_scoring scoring;
  const kj_tensor* router_bias; /* f32, [experts]: added to the scores for the choice alone */
  int64_t groups; /* if not 0, only the best top_groups of so many runs of experts are chosen from */
  int64_t top_groups;
  double routed_scale;             /* multiplies each weight */
  const kj_tensor* expert_ids;     /* i32 or i64, [tokens, top_k]; one that is not held is skipped */
  const kj_tensor* expert_weights; /* f32, likewise */
  int64_t first_expert;            /* the id of the first that is held */
  kj_activation activation;        /* these four are as for kj_linear */
  double gate_limit;
  double gate_alpha;
  double up_offset;
  const kj_tensor* gate_up_bias;  /* [held experts, 2 * inner], dense; any float dtype */
  const kj_tensor* down_bias;     /* [held experts, hidden], likewise */
  const kj_tensor* gate_up_scale; /* for e4m3: dense f32; a weight_scale of kj_linear for each held expert */
  const kj_tensor* down_scale;
} kj_experts_args;

static inline void kj_experts_args_init(kj_experts_args* args) {
  memset(args, 0, sizeof *args);
  args->struct_size = sizeof *args;
  args->device.index = KJ_CURRENT_DEVICE;
  args->routed_scale = args->gate_alpha = 1;
}

KJ_API kj_status kj_experts(kj_runtime* runtime, const kj_experts_args* args);
KJ_API kj_status kj_experts_workspace_size(kj_runtime* runtime, const kj_experts_args* args, size_t* size);

/* What lies between the QKV projection and attention, leaving out the steps whose tensors are null: an
 * RMSNorm of each head, the rotation of q and k, and the write of k and v into a paged cache. */
typedef struct kj_rope_args {
  size_t struct_size;
  kj_device device;
  void* stream;
  void* workspace;
  size_t workspace_size;
  kj_options options;
  const kj_tensor* q;             /* [tokens, heads, head_dim]; only the last stride must be 1 */
  const kj_tensor* k;             /* [tokens, kv_heads, its own head_dim]; q's dtype */
  const kj_tensor* v;             /* likewise, for v_cache */
  const kj_tensor* q_out;         /* like q; may be q itself */
  const kj_tensor* k_out;         /* like k; may be k itself */
  const kj_tensor* cos;           /* [table rows, rotary width / 2]; any float dtype */
  const kj_tensor* sin;           /* like cos */
  const kj_tensor* positions;     /* i32 or i64, [tokens] or [3, tokens]; null for 0, 1, 2 and so on */
  int64_t sections[3];            /* with three positions: the frequencies that each has */
  const kj_tensor* q_norm_weight; /* any float dtype. It normalizes as many of the first columns as it has. */
  const kj_tensor* k_norm_weight; /* likewise */
  double norm_eps;
  double norm_weight_offset;
  const kj_tensor* k_cache; /* output: [pages, kv_heads, page_size, k's head_dim]; a float dtype or e4m3 */
  const kj_tensor* v_cache; /* output: likewise */
  const kj_tensor* slots;   /* i32 or i64, [tokens]: page * page_size + place. One out of range is skipped. */
  const kj_tensor* k_scale; /* for e4m3: f32, one or [kv_heads], which the values are divided by */
  const kj_tensor* v_scale;
} kj_rope_args;

static inline void kj_rope_args_init(kj_rope_args* args) {
  memset(args, 0, sizeof *args);
  args->struct_size = sizeof *args;
  args->device.index = KJ_CURRENT_DEVICE;
  args->norm_eps = KJ_DEFAULT_EPS;
}

KJ_API kj_status kj_rope(kj_runtime* runtime, const kj_rope_args* args);
KJ_API kj_status kj_rope_workspace_size(kj_runtime* runtime, const kj_rope_args* args, size_t* size);

/* Draws a token for each row from softmax(logits / temperature), cut to top_k, then to top_p, then to min_p.
 * The same seed and offset give the same draw. A row that holds NaN, or only -inf, gives token 0. */
typedef struct kj_sample_args {
  size_t struct_size;
  kj_device device;
  void* stream;
  void* workspace;
  size_t workspace_size;
  kj_options options;
  const kj_tensor* logits;    /* [rows, vocabulary]; any float dtype */
  const kj_tensor* out;       /* i32 or i64, [rows] */
  const kj_tensor* log_probs; /* output: f32, [rows]: the token's, under softmax(logits) */
  double temperature;         /* 0 for greedy */
  int64_t top_k;              /* 0 for all */
  double top_p;
  double min_p;
  int64_t seeds; /* row r has this plus r */
  int64_t offsets;
  /* Each of these is [rows], and takes the place of that number: f32 for a double, else i32 or i64. */
  const kj_tensor* row_temperature;
  const kj_tensor* row_top_k;
  const kj_tensor* row_top_p;
  const kj_tensor* row_min_p;
  const kj_tensor* row_seeds;
  const kj_tensor* row_offsets;
} kj_sample_args;

static inline void kj_sample_args_init(kj_sample_args* args) {
  memset(args, 0, sizeof *args);
  args->struct_size = sizeof *args;
  args->device.index = KJ_CURRENT_DEVICE;
  args->temperature = args->top_p = 1;
}

KJ_API kj_status kj_sample(kj_runtime* runtime, const kj_sample_args* args);
KJ_API kj_status kj_sample_workspace_size(kj_runtime* runtime, const kj_sample_args* args, size_t* size);

/* ---- Your own kernels ---- */

/* A source file and its JSON description. The source is compiled and run: trust it as you do code.
 *
 * It lasts as long as the process. Load it before creating a runtime whose tables name it. */
typedef struct kj_template kj_template;
KJ_API kj_status kj_template_load(const char* description_path, const kj_template** loaded);

typedef struct kj_template_args {
  size_t struct_size;
  kj_device device;
  void* stream;
  void* workspace;
  size_t workspace_size;
  kj_options options;
  const kj_template* kernel;
  const kj_tensor* tensors; /* in the description's order; all zeros for an optional one left out */
  size_t tensor_count;
  const double* scalars; /* likewise, whatever their type */
  size_t scalar_count;
} kj_template_args;

static inline void kj_template_args_init(kj_template_args* args) {
  memset(args, 0, sizeof *args);
  args->struct_size = sizeof *args;
  args->device.index = KJ_CURRENT_DEVICE;
}

KJ_API kj_status kj_template_run(kj_runtime* runtime, const kj_template_args* args);
KJ_API kj_status kj_template_workspace_size(kj_runtime* runtime, const kj_template_args* args, size_t* size);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif
