// The C++ interface: a header-only layer over kernjit.h that owns the runtime and throws on failure.
#pragma once

#include <kernjit/kernjit.h>

#include <algorithm>
#include <array>
#include <initializer_list>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>

namespace kernjit {

class Error : public std::runtime_error {
 public:
  Error(kj_status status, const char* message) : std::runtime_error(message), status_(status) {}
  [[nodiscard]] kj_status status() const noexcept { return status_; }

 private:
  kj_status status_;
};

inline void check(kj_status status) {
  if (status != KJ_OK) throw Error(status, kj_last_error());
}

// A view of memory that the caller owns. Strides count elements.
struct Tensor : kj_tensor {
  Tensor(const kj_tensor& view) : kj_tensor(view) {}

  Tensor(const void* memory, kj_dtype type, std::initializer_list<int64_t> extents)
      : kj_tensor(kj_contiguous(memory, type, static_cast<int32_t>(extents.size()), extents.begin())) {}

  Tensor(const void* memory, kj_dtype type, std::initializer_list<int64_t> extents,
         std::initializer_list<int64_t> steps)
      : Tensor(memory, type, extents) {
    if (steps.size() != extents.size() || steps.size() > KJ_MAX_RANK) {
      throw Error(KJ_ERROR_INVALID,
                  "a tensor needs one stride for each of its axes, of which it has at most 8");
    }
    std::copy(steps.begin(), steps.end(), strides);
  }
};

// Where a call runs, and the scratch memory it may use there.
struct Queue {
  kj_device device{KJ_BACKEND_DEFAULT, KJ_CURRENT_DEVICE};
  void* stream = nullptr;
  void* workspace = nullptr;
  size_t workspace_size = 0;
  bool dependent_launch = false;
};

struct Settings : kj_settings {
  Settings() : kj_settings{} { kj_settings_init(this); }
};

// The optional arguments of each op, meant for designated initializers. kernjit.h describes them.
struct RmsNormOptions {
  std::optional<Tensor> weight{};
  std::optional<Tensor> rstd{};
  double eps = KJ_DEFAULT_EPS;
  double weight_offset = 0;
  std::optional<Tensor> residual{};
  std::optional<Tensor> residual_out{};
  std::optional<Tensor> gate{};
  std::optional<Tensor> scale{};
  std::optional<Tensor> shift{};
  std::optional<Tensor> static_scale{};
  std::optional<Tensor> dynamic_scales{};
  int64_t group_size = 0;
  kj_options options = 0;
};

struct LayerNormOptions {
  std::optional<Tensor> weight{};
  std::optional<Tensor> bias{};
  std::optional<Tensor> mean{};
  std::optional<Tensor> rstd{};
  double eps = KJ_DEFAULT_EPS;
  double weight_offset = 0;
  std::optional<Tensor> residual{};
  std::optional<Tensor> residual_out{};
  std::optional<Tensor> gate{};
  std::optional<Tensor> scale{};
  std::optional<Tensor> shift{};
  std::optional<Tensor> static_scale{};
  std::optional<Tensor> dynamic_scales{};
  int64_t group_size = 0;
  kj_options options = 0;
};

struct SoftmaxOptions {
  std::optional<Tensor> mask{};
  double scale = 1;
  kj_options options = 0;
};

struct RmsNormBackwardOptions {
  std::optional<Tensor> weight{};
  std::optional<Tensor> grad_residual_out{};
  std::optional<Tensor> grad_residual{};
  std::optional<Tensor> grad_weight{};
  double weight_offset = 0;
};

struct LayerNormBackwardOptions {
  std::optional<Tensor> weight{};
  std::optional<Tensor> grad_residual_out{};
  std::optional<Tensor> grad_residual{};
  std::optional<Tensor> grad_weight{};
  std::optional<Tensor> grad_bias{};
  double weight_offset = 0;
};

struct GroupNormOptions {
  std::optional<Tensor> weight{};
  std::optional<Tensor> bias{};
  std::optional<Tensor> add{};
  std::optional<Tensor> mean{};
  std::optional<Tensor> rstd{};
  double eps = KJ_DEFAULT_EPS;
  kj_activation activation = KJ_ACTIVATION_NONE;
  kj_options options = 0;
};

// A variant of attention. Its text is compiled into the kernel: trust it as you do code.
struct ExpressionSource {
  std::string score{};
  std::string mask{};
  std::string arguments{};  // names, separated by commas
};

inline const kj_expression* make_expression(const ExpressionSource& given) {
  const kj_expression_source source{sizeof source, given.score.c_str(), given.mask.c_str(),
                                    given.arguments.c_str()};
  const kj_expression* expression = nullptr;
  check(kj_expression_create(&source, &expression));
  return expression;
}

struct AttentionOptions {
  std::optional<Tensor> lse{};
  double scale = 0;
  double soft_cap = 0;
  int64_t window = 0;
  std::optional<Tensor> mask{};
  std::optional<Tensor> alibi_slopes{};
  std::optional<Tensor> sinks{};
  std::optional<Tensor> q_starts{};
  std::optional<Tensor> kv_starts{};
  std::optional<Tensor> kv_lengths{};
  std::optional<Tensor> block_table{};
  int64_t max_queries = 0;
  int64_t max_keys = 0;
  std::optional<Tensor> k_scale{};
  std::optional<Tensor> v_scale{};
  const kj_expression* expression = nullptr;
  std::array<double, 8> expression_arguments{};
  kj_options options = 0;
};

// Weights as they are, or prepared.
class Conv2dWeights {
 public:
  Conv2dWeights(const Tensor& plain) : plain_(plain) {}
  Conv2dWeights(const kj_conv2d_weights& prepared) : prepared_(prepared) {}

 private:
  friend class Runtime;
  std::optional<Tensor> plain_;
  kj_conv2d_weights prepared_{};
};

struct Conv2dOptions {
  std::optional<Tensor> bias{};
  std::optional<Tensor> residual{};
  std::array<int64_t, 2> stride{1, 1};
  std::array<int64_t, 2> dilation{1, 1};
  std::array<int64_t, 4> padding{};
  kj_activation activation = KJ_ACTIVATION_NONE;
  kj_options options = 0;
};

// A kernel of your own. Load it before creating a runtime whose tables name it.
inline const kj_template* load_template(const std::string& description_path) {
  const kj_template* loaded = nullptr;
  check(kj_template_load(description_path.c_str(), &loaded));
  return loaded;
}

class Runtime {
 public:
  explicit Runtime(const kj_settings& settings = Settings()) {
    kj_runtime* created = nullptr;
    check(kj_runtime_create(&settings, &created));
    handle_.reset(created);
  }

  [[nodiscard]] kj_runtime* handle() const noexcept { return handle_.get(); }

  void preload(const std::string& workload_path, kj_device device = Queue().device) const {
    check(kj_runtime_preload(handle(), device, workload_path.c_str()));
  }
  void freeze() const { check(kj_runtime_freeze(handle())); }
  void wait() const { check(kj_runtime_wait(handle())); }

  [[nodiscard]] kj_counters counters() const {
    kj_counters values;
    kj_counters_init(&values);
    check(kj_runtime_counters(handle(), &values));
    return values;
  }

  void rms_norm(const Queue& queue, const Tensor& x, const Tensor& out,
                const RmsNormOptions& options = {}) const {
    run(kj_rms_norm, rms_norm_args(queue, x, out, options));
  }
  [[nodiscard]] size_t rms_norm_workspace_size(const Queue& queue, const Tensor& x, const Tensor& out,
                                               const RmsNormOptions& options = {}) const {
    return query(kj_rms_norm_workspace_size, rms_norm_args(queue, x, out, options));
  }

  void layer_norm(const Queue& queue, const Tensor& x, const Tensor& out,
                  const LayerNormOptions& options = {}) const {
    run(kj_layer_norm, layer_norm_args(queue, x, out, options));
  }
  [[nodiscard]] size_t layer_norm_workspace_size(const Queue& queue, const Tensor& x, const Tensor& out,
                                                 const LayerNormOptions& options = {}) const {
    return query(kj_layer_norm_workspace_size, layer_norm_args(queue, x, out, options));
  }

  void softmax(const Queue& queue, const Tensor& x, const Tensor& out,
               const SoftmaxOptions& options = {}) const {
    run(kj_softmax, softmax_args(queue, x, out, options));
  }
  [[nodiscard]] size_t softmax_workspace_size(const Queue& queue, const Tensor& x, const Tensor& out,
                                              const SoftmaxOptions& options = {}) const {
    return query(kj_softmax_workspace_size, softmax_args(queue, x, out, options));
  }

  void rms_norm_backward(const Queue& queue, const Tensor& grad_out, const Tensor& x, const Tensor& rstd,
                         const Tensor& grad_x, const RmsNormBackwardOptions& options = {}) const {
    run(kj_rms_norm_backward, rms_norm_backward_args(queue, grad_out, x, rstd, grad_x, options));
  }
  [[nodiscard]] size_t rms_norm_backward_workspace_size(const Queue& queue, const Tensor& grad_out,
                                                        const Tensor& x, const Tensor& rstd,
                                                        const Tensor& grad_x,
                                                        const RmsNormBackwardOptions& options = {}) const {
    return query(kj_rms_norm_backward_workspace_size,
                 rms_norm_backward_args(queue, grad_out, x, rstd, grad_x, options));
  }

  void layer_norm_backward(const Queue& queue, const Tensor& grad_out, const Tensor& x, const Tensor& mean,
                           const Tensor& rstd, const Tensor& grad_x,
                           const LayerNormBackwardOptions& options = {}) const {
    run(kj_layer_norm_backward, layer_norm_backward_args(queue, grad_out, x, mean, rstd, grad_x, options));
  }
  [[nodiscard]] size_t layer_norm_backward_workspace_size(
      const Queue& queue, const Tensor& grad_out, const Tensor& x, const Tensor& mean, const Tensor& rstd,
      const Tensor& grad_x, const LayerNormBackwardOptions& options = {}) const {
    return query(kj_layer_norm_backward_workspace_size,
                 layer_norm_backward_args(queue, grad_out, x, mean, rstd, grad_x, options));
  }

  void group_norm(const Queue& queue, const Tensor& x, int64_t groups, const Tensor& out,
                  const GroupNormOptions& options = {}) const {
    run(kj_group_norm, group_norm_args(queue, x, groups, out, options));
  }
  [[nodiscard]] size_t group_norm_workspace_size(const Queue& queue, const Tensor& x, int64_t groups,
                                                 const Tensor& out,
                                                 const GroupNormOptions& options = {}) const {
    return query(kj_group_norm_workspace_size, group_norm_args(queue, x, groups, out, options));
  }

  void attention(const Queue& queue, const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& out,
                 const AttentionOptions& options = {}) const {
    run(kj_attention, attention_args(queue, q, k, v, out, options));
  }
  [[nodiscard]] size_t attention_workspace_size(const Queue& queue, const Tensor& q, const Tensor& k,
                                                const Tensor& v, const Tensor& out,
                                                const AttentionOptions& options = {}) const {
    return query(kj_attention_workspace_size, attention_args(queue, q, k, v, out, options));
  }

  void conv2d(const Queue& queue, const Tensor& x, const Conv2dWeights& weights, const Tensor& out,
              const Conv2dOptions& options = {}) const {
    run(kj_conv2d, conv2d_args(queue, x, weights, out, options));
  }
  [[nodiscard]] size_t conv2d_workspace_size(const Queue& queue, const Tensor& x,
                                             const Conv2dWeights& weights, const Tensor& out,
                                             const Conv2dOptions& options = {}) const {
    return query(kj_conv2d_workspace_size, conv2d_args(queue, x, weights, out, options));
  }

  // For calls like this one. Point the result's `data` at `size` bytes, and then prepare it.
  [[nodiscard]] kj_conv2d_weights conv2d_describe_weights(const Queue& queue, const Tensor& x,
                                                          const Tensor& weight, const Tensor& out,
                                                          const Conv2dOptions& options = {},
                                                          kj_conv2d_form form = KJ_FORM_AUTOMATIC) const {
    const Conv2dWeights plain(weight);
    const kj_conv2d_args typical = conv2d_args(queue, x, plain, out, options);
    kj_conv2d_weights described;
    kj_conv2d_weights_init(&described);
    check(kj_conv2d_describe_weights(handle(), &typical, form, &described));
    return described;
  }
  void conv2d_prepare_weights(const Queue& queue, const Tensor& weight,
                              const kj_conv2d_weights& described) const {
    auto args = queued<kj_conv2d_args>(queue);
    args.weight = &weight;
    check(kj_conv2d_prepare_weights(handle(), &args, &described));
  }

  // Tensors and scalars are in the description's order.
  void run_template(const Queue& queue, const kj_template* kernel, std::initializer_list<kj_tensor> tensors,
                    std::initializer_list<double> scalars = {}) const {
    auto args = queued<kj_template_args>(queue);
    args.kernel = kernel;
    args.tensors = tensors.begin();
    args.tensor_count = tensors.size();
    args.scalars = scalars.begin();
    args.scalar_count = scalars.size();
    run(kj_template_run, args);
  }

 private:
  struct Destroy {
    void operator()(kj_runtime* runtime) const noexcept { kj_runtime_destroy(runtime); }
  };

  static const kj_tensor* pointer(const std::optional<Tensor>& tensor) { return tensor ? &*tensor : nullptr; }

  template <class Args>
  size_t query(kj_status (*function)(kj_runtime*, const Args*, size_t*), const Args& args) const {
    size_t size = 0;
    check(function(handle(), &args, &size));
    return size;
  }

  template <class Args>
  void run(kj_status (*function)(kj_runtime*, const Args*), const Args& args) const {
    check(function(handle(), &args));
  }

  template <class Args>
  static Args queued(const Queue& queue, kj_options options = 0) {
    Args args{};
    args.struct_size = sizeof args;
    args.device = queue.device;
    args.stream = queue.stream;
    args.workspace = queue.workspace;
    args.workspace_size = queue.workspace_size;
    args.options = queue.dependent_launch ? options | KJ_DEPENDENT_LAUNCH : options;
    return args;
  }

  template <class Args = kj_rms_norm_args, class Options>
  static Args rms_norm_args(const Queue& queue, const Tensor& x, const Tensor& out, const Options& options) {
    auto args = queued<Args>(queue, options.options);
    args.x = &x;
    args.out = &out;
    args.weight = pointer(options.weight);
    args.rstd = pointer(options.rstd);
    args.residual = pointer(options.residual);
    args.residual_out = pointer(options.residual_out);
    args.gate = pointer(options.gate);
    args.scale = pointer(options.scale);
    args.shift = pointer(options.shift);
    args.static_scale = pointer(options.static_scale);
    args.dynamic_scales = pointer(options.dynamic_scales);
    args.eps = options.eps;
    args.weight_offset = options.weight_offset;
    args.group_size = options.group_size;
    return args;
  }

  static kj_layer_norm_args layer_norm_args(const Queue& queue, const Tensor& x, const Tensor& out,
                                            const LayerNormOptions& options) {
    auto args = rms_norm_args<kj_layer_norm_args>(queue, x, out, options);
    args.bias = pointer(options.bias);
    args.mean = pointer(options.mean);
    return args;
  }

  static kj_softmax_args softmax_args(const Queue& queue, const Tensor& x, const Tensor& out,
                                      const SoftmaxOptions& options) {
    auto args = queued<kj_softmax_args>(queue, options.options);
    args.x = &x;
    args.out = &out;
    args.mask = pointer(options.mask);
    args.scale = options.scale;
    return args;
  }

  template <class Args = kj_rms_norm_backward_args, class Options>
  static Args rms_norm_backward_args(const Queue& queue, const Tensor& grad_out, const Tensor& x,
                                     const Tensor& rstd, const Tensor& grad_x, const Options& options) {
    auto args = queued<Args>(queue);
    args.grad_out = &grad_out;
    args.x = &x;
    args.rstd = &rstd;
    args.grad_x = &grad_x;
    args.weight = pointer(options.weight);
    args.grad_residual_out = pointer(options.grad_residual_out);
    args.grad_residual = pointer(options.grad_residual);
    args.grad_weight = pointer(options.grad_weight);
    args.weight_offset = options.weight_offset;
    return args;
  }

  static kj_layer_norm_backward_args layer_norm_backward_args(const Queue& queue, const Tensor& grad_out,
                                                              const Tensor& x, const Tensor& mean,
                                                              const Tensor& rstd, const Tensor& grad_x,
                                                              const LayerNormBackwardOptions& options) {
    auto args =
        rms_norm_backward_args<kj_layer_norm_backward_args>(queue, grad_out, x, rstd, grad_x, options);
    args.mean = &mean;
    args.grad_bias = pointer(options.grad_bias);
    return args;
  }

  static kj_group_norm_args group_norm_args(const Queue& queue, const Tensor& x, int64_t groups,
                                            const Tensor& out, const GroupNormOptions& options) {
    auto args = queued<kj_group_norm_args>(queue, options.options);
    args.x = &x;
    args.out = &out;
    args.weight = pointer(options.weight);
    args.bias = pointer(options.bias);
    args.add = pointer(options.add);
    args.mean = pointer(options.mean);
    args.rstd = pointer(options.rstd);
    args.groups = groups;
    args.eps = options.eps;
    args.activation = options.activation;
    return args;
  }

  static kj_attention_args attention_args(const Queue& queue, const Tensor& q, const Tensor& k,
                                          const Tensor& v, const Tensor& out,
                                          const AttentionOptions& options) {
    auto args = queued<kj_attention_args>(queue, options.options);
    args.q = &q;
    args.k = &k;
    args.v = &v;
    args.out = &out;
    args.lse = pointer(options.lse);
    args.mask = pointer(options.mask);
    args.alibi_slopes = pointer(options.alibi_slopes);
    args.sinks = pointer(options.sinks);
    args.q_starts = pointer(options.q_starts);
    args.kv_starts = pointer(options.kv_starts);
    args.kv_lengths = pointer(options.kv_lengths);
    args.block_table = pointer(options.block_table);
    args.k_scale = pointer(options.k_scale);
    args.v_scale = pointer(options.v_scale);
    args.scale = options.scale;
    args.soft_cap = options.soft_cap;
    args.window = options.window;
    args.max_queries = options.max_queries;
    args.max_keys = options.max_keys;
    args.expression = options.expression;
    args.expression_arguments = options.expression_arguments.data();
    return args;
  }

  static kj_conv2d_args conv2d_args(const Queue& queue, const Tensor& x, const Conv2dWeights& weights,
                                    const Tensor& out, const Conv2dOptions& options) {
    auto args = queued<kj_conv2d_args>(queue, options.options);
    args.x = &x;
    args.out = &out;
    args.weight = pointer(weights.plain_);
    args.prepared = weights.plain_ ? nullptr : &weights.prepared_;
    args.bias = pointer(options.bias);
    args.residual = pointer(options.residual);
    std::copy(options.stride.begin(), options.stride.end(), args.stride);
    std::copy(options.dilation.begin(), options.dilation.end(), args.dilation);
    std::copy(options.padding.begin(), options.padding.end(), args.padding);
    args.activation = options.activation;
    return args;
  }

  std::unique_ptr<kj_runtime, Destroy> handle_;
};

}  // namespace kernjit
