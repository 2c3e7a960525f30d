// The C++ calls of each op. Include kernjit.hpp, not this.
// Generated from src/ops/*/schema.h by `./dev generate`: do not edit.
#pragma once

#include <kernjit/base.hpp>

namespace kernjit {

// The optional arguments of each op, meant for designated initializers. kernjit.h describes them.
struct RmsNormOptions {
  std::optional<Tensor> weight{};
  std::optional<Tensor> rstd{};
  double eps = 1e-05;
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
  const kj_expression* epilogue = nullptr;
  std::array<double, 8> epilogue_arguments{};
  std::array<std::optional<Tensor>, 4> epilogue_tensors{};
};

struct LayerNormOptions {
  std::optional<Tensor> weight{};
  std::optional<Tensor> bias{};
  std::optional<Tensor> mean{};
  std::optional<Tensor> rstd{};
  double eps = 1e-05;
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
  const kj_expression* epilogue = nullptr;
  std::array<double, 8> epilogue_arguments{};
  std::array<std::optional<Tensor>, 4> epilogue_tensors{};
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
  double eps = 1e-05;
  kj_activation activation = KJ_ACTIVATION_NONE;
  kj_options options = 0;
  std::optional<Tensor> statistics{};
};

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
  std::optional<Tensor> tree_mask{};
  std::array<std::optional<Tensor>, 4> expression_tensors{};
  std::optional<Tensor> q_scale{};
};

struct MergeAttentionOptions {
  std::optional<Tensor> b{};
  std::optional<Tensor> lse_b{};
  std::optional<Tensor> lse{};
};

struct Conv2dOptions {
  std::optional<Tensor> bias{};
  std::optional<Tensor> residual{};
  std::array<int64_t, 2> stride{1, 1};
  std::array<int64_t, 2> dilation{1, 1};
  std::array<int64_t, 4> padding{0, 0, 0, 0};
  kj_activation activation = KJ_ACTIVATION_NONE;
  kj_options options = 0;
  const kj_expression* epilogue = nullptr;
  std::array<double, 8> epilogue_arguments{};
  std::array<std::optional<Tensor>, 4> epilogue_tensors{};
  int64_t groups = 1;
  int64_t upsample = 1;
  std::optional<Tensor> add{};
  std::optional<Tensor> statistics{};
  std::optional<Tensor> scale{};
};

struct Conv3dOptions {
  std::optional<Tensor> bias{};
  std::optional<Tensor> add{};
  std::optional<Tensor> residual{};
  std::optional<Tensor> statistics{};
  std::array<int64_t, 3> stride{1, 1, 1};
  std::array<int64_t, 3> dilation{1, 1, 1};
  std::array<int64_t, 6> padding{0, 0, 0, 0, 0, 0};
  int64_t groups = 1;
  kj_activation activation = KJ_ACTIVATION_NONE;
  kj_options options = 0;
  std::optional<Tensor> scale{};
};

struct QuantizeOptions {
  std::optional<Tensor> static_scale{};
  std::optional<Tensor> dynamic_scales{};
  int64_t group_size = 0;
  kj_options options = 0;
};

struct LinearOptions {
  std::optional<Tensor> bias{};
  std::optional<Tensor> residual{};
  std::optional<Tensor> weight_scale{};
  std::optional<Tensor> x_scale{};
  kj_activation activation = KJ_ACTIVATION_NONE;
  double gate_limit = 0;
  double gate_alpha = 1;
  double up_offset = 0;
  std::optional<Tensor> norm_weight{};
  std::optional<Tensor> norm_residual{};
  std::optional<Tensor> norm_residual_out{};
  double norm_eps = 1e-05;
  double norm_weight_offset = 0;
  std::optional<Tensor> static_scale{};
  std::optional<Tensor> dynamic_scales{};
  int64_t group_size = 0;
  const kj_expression* epilogue = nullptr;
  std::array<double, 8> epilogue_arguments{};
  std::array<std::optional<Tensor>, 4> epilogue_tensors{};
  kj_options options = 0;
};

struct ExpertsOptions {
  std::optional<Tensor> residual{};
  std::optional<Tensor> router_logits{};
  int64_t top_k = 0;
  int64_t scoring = 0;
  std::optional<Tensor> router_bias{};
  int64_t groups = 0;
  int64_t top_groups = 0;
  double routed_scale = 1;
  std::optional<Tensor> expert_ids{};
  std::optional<Tensor> expert_weights{};
  int64_t first_expert = 0;
  kj_activation activation = KJ_ACTIVATION_NONE;
  double gate_limit = 0;
  double gate_alpha = 1;
  double up_offset = 0;
  std::optional<Tensor> gate_up_bias{};
  std::optional<Tensor> down_bias{};
  std::optional<Tensor> gate_up_scale{};
  std::optional<Tensor> down_scale{};
  kj_options options = 0;
};

struct RopeOptions {
  std::optional<Tensor> k{};
  std::optional<Tensor> v{};
  std::optional<Tensor> k_out{};
  std::optional<Tensor> cos{};
  std::optional<Tensor> sin{};
  std::optional<Tensor> positions{};
  std::array<int64_t, 3> sections{0, 0, 0};
  std::optional<Tensor> q_norm_weight{};
  std::optional<Tensor> k_norm_weight{};
  double norm_eps = 1e-05;
  double norm_weight_offset = 0;
  std::optional<Tensor> k_cache{};
  std::optional<Tensor> v_cache{};
  std::optional<Tensor> slots{};
  std::optional<Tensor> k_scale{};
  std::optional<Tensor> v_scale{};
  kj_options options = 0;
};

struct SampleOptions {
  std::optional<Tensor> log_probs{};
  double temperature = 1;
  int64_t top_k = 0;
  double top_p = 1;
  double min_p = 0;
  int64_t seeds = 0;
  int64_t offsets = 0;
  std::optional<Tensor> row_temperature{};
  std::optional<Tensor> row_top_k{};
  std::optional<Tensor> row_top_p{};
  std::optional<Tensor> row_min_p{};
  std::optional<Tensor> row_seeds{};
  std::optional<Tensor> row_offsets{};
};

namespace detail {

inline kj_rms_norm_args rms_norm_args(const Queue& queue, const Tensor& x, const Tensor& out,
                                      const RmsNormOptions& options) {
  auto args = queued<kj_rms_norm_args>(queue, options.options);
  args.x = &x;
  args.out = &out;
  args.weight = pointer(options.weight);
  args.rstd = pointer(options.rstd);
  args.eps = options.eps;
  args.weight_offset = options.weight_offset;
  args.residual = pointer(options.residual);
  args.residual_out = pointer(options.residual_out);
  args.gate = pointer(options.gate);
  args.scale = pointer(options.scale);
  args.shift = pointer(options.shift);
  args.static_scale = pointer(options.static_scale);
  args.dynamic_scales = pointer(options.dynamic_scales);
  args.group_size = options.group_size;
  args.epilogue = options.epilogue;
  args.epilogue_arguments = options.epilogue_arguments.data();
  std::transform(options.epilogue_tensors.begin(), options.epilogue_tensors.end(), args.epilogue_tensors,
                 pointer);
  return args;
}

inline kj_layer_norm_args layer_norm_args(const Queue& queue, const Tensor& x, const Tensor& out,
                                          const LayerNormOptions& options) {
  auto args = queued<kj_layer_norm_args>(queue, options.options);
  args.x = &x;
  args.out = &out;
  args.weight = pointer(options.weight);
  args.bias = pointer(options.bias);
  args.mean = pointer(options.mean);
  args.rstd = pointer(options.rstd);
  args.eps = options.eps;
  args.weight_offset = options.weight_offset;
  args.residual = pointer(options.residual);
  args.residual_out = pointer(options.residual_out);
  args.gate = pointer(options.gate);
  args.scale = pointer(options.scale);
  args.shift = pointer(options.shift);
  args.static_scale = pointer(options.static_scale);
  args.dynamic_scales = pointer(options.dynamic_scales);
  args.group_size = options.group_size;
  args.epilogue = options.epilogue;
  args.epilogue_arguments = options.epilogue_arguments.data();
  std::transform(options.epilogue_tensors.begin(), options.epilogue_tensors.end(), args.epilogue_tensors,
                 pointer);
  return args;
}

inline kj_softmax_args softmax_args(const Queue& queue, const Tensor& x, const Tensor& out,
                                    const SoftmaxOptions& options) {
  auto args = queued<kj_softmax_args>(queue, options.options);
  args.x = &x;
  args.out = &out;
  args.mask = pointer(options.mask);
  args.scale = options.scale;
  return args;
}

inline kj_rms_norm_backward_args rms_norm_backward_args(const Queue& queue, const Tensor& grad_out,
                                                        const Tensor& x, const Tensor& rstd,
                                                        const Tensor& grad_x,
                                                        const RmsNormBackwardOptions& options) {
  auto args = queued<kj_rms_norm_backward_args>(queue);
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

inline kj_layer_norm_backward_args layer_norm_backward_args(const Queue& queue, const Tensor& grad_out,
                                                            const Tensor& x, const Tensor& mean,
                                                            const Tensor& rstd, const Tensor& grad_x,
                                                            const LayerNormBackwardOptions& options) {
  auto args = queued<kj_layer_norm_backward_args>(queue);
  args.grad_out = &grad_out;
  args.x = &x;
  args.mean = &mean;
  args.rstd = &rstd;
  args.grad_x = &grad_x;
  args.weight = pointer(options.weight);
  args.grad_residual_out = pointer(options.grad_residual_out);
  args.grad_residual = pointer(options.grad_residual);
  args.grad_weight = pointer(options.grad_weight);
  args.grad_bias = pointer(options.grad_bias);
  args.weight_offset = options.weight_offset;
  return args;
}

inline kj_group_norm_args group_norm_args(const Queue& queue, const Tensor& x, int64_t groups,
                                          const Tensor& out, const GroupNormOptions& options) {
  auto args = queued<kj_group_norm_args>(queue, options.options);
  args.x = &x;
  args.groups = groups;
  args.out = &out;
  args.weight = pointer(options.weight);
  args.bias = pointer(options.bias);
  args.add = pointer(options.add);
  args.mean = pointer(options.mean);
  args.rstd = pointer(options.rstd);
  args.eps = options.eps;
  args.activation = options.activation;
  args.statistics = pointer(options.statistics);
  return args;
}

inline kj_attention_args attention_args(const Queue& queue, const Tensor& q, const Tensor& k, const Tensor& v,
                                        const Tensor& out, const AttentionOptions& options) {
  auto args = queued<kj_attention_args>(queue, options.options);
  args.q = &q;
  args.k = &k;
  args.v = &v;
  args.out = &out;
  args.lse = pointer(options.lse);
  args.scale = options.scale;
  args.soft_cap = options.soft_cap;
  args.window = options.window;
  args.mask = pointer(options.mask);
  args.alibi_slopes = pointer(options.alibi_slopes);
  args.sinks = pointer(options.sinks);
  args.q_starts = pointer(options.q_starts);
  args.kv_starts = pointer(options.kv_starts);
  args.kv_lengths = pointer(options.kv_lengths);
  args.block_table = pointer(options.block_table);
  args.max_queries = options.max_queries;
  args.max_keys = options.max_keys;
  args.k_scale = pointer(options.k_scale);
  args.v_scale = pointer(options.v_scale);
  args.expression = options.expression;
  args.expression_arguments = options.expression_arguments.data();
  args.tree_mask = pointer(options.tree_mask);
  std::transform(options.expression_tensors.begin(), options.expression_tensors.end(),
                 args.expression_tensors, pointer);
  args.q_scale = pointer(options.q_scale);
  return args;
}

inline kj_merge_attention_args merge_attention_args(const Queue& queue, const Tensor& a, const Tensor& lse_a,
                                                    const Tensor& out, const MergeAttentionOptions& options) {
  auto args = queued<kj_merge_attention_args>(queue);
  args.a = &a;
  args.lse_a = &lse_a;
  args.out = &out;
  args.b = pointer(options.b);
  args.lse_b = pointer(options.lse_b);
  args.lse = pointer(options.lse);
  return args;
}

inline kj_conv2d_args conv2d_args(const Queue& queue, const Tensor& x, const Conv2dWeights& weight,
                                  const Tensor& out, const Conv2dOptions& options) {
  auto args = queued<kj_conv2d_args>(queue, options.options);
  args.x = &x;
  args.weight = weight.plain();
  args.prepared = weight.prepared();
  args.out = &out;
  args.bias = pointer(options.bias);
  args.residual = pointer(options.residual);
  std::copy(options.stride.begin(), options.stride.end(), args.stride);
  std::copy(options.dilation.begin(), options.dilation.end(), args.dilation);
  std::copy(options.padding.begin(), options.padding.end(), args.padding);
  args.activation = options.activation;
  args.epilogue = options.epilogue;
  args.epilogue_arguments = options.epilogue_arguments.data();
  std::transform(options.epilogue_tensors.begin(), options.epilogue_tensors.end(), args.epilogue_tensors,
                 pointer);
  args.groups = options.groups;
  args.upsample = options.upsample;
  args.add = pointer(options.add);
  args.statistics = pointer(options.statistics);
  args.scale = pointer(options.scale);
  return args;
}

inline kj_conv3d_args conv3d_args(const Queue& queue, const Tensor& x, const Conv2dWeights& weight,
                                  const Tensor& out, const Conv3dOptions& options) {
  auto args = queued<kj_conv3d_args>(queue, options.options);
  args.x = &x;
  args.weight = weight.plain();
  args.prepared = weight.prepared();
  args.out = &out;
  args.bias = pointer(options.bias);
  args.add = pointer(options.add);
  args.residual = pointer(options.residual);
  args.statistics = pointer(options.statistics);
  std::copy(options.stride.begin(), options.stride.end(), args.stride);
  std::copy(options.dilation.begin(), options.dilation.end(), args.dilation);
  std::copy(options.padding.begin(), options.padding.end(), args.padding);
  args.groups = options.groups;
  args.activation = options.activation;
  args.scale = pointer(options.scale);
  return args;
}

inline kj_quantize_args quantize_args(const Queue& queue, const Tensor& x, const Tensor& out,
                                      const QuantizeOptions& options) {
  auto args = queued<kj_quantize_args>(queue, options.options);
  args.x = &x;
  args.out = &out;
  args.static_scale = pointer(options.static_scale);
  args.dynamic_scales = pointer(options.dynamic_scales);
  args.group_size = options.group_size;
  return args;
}

inline kj_linear_args linear_args(const Queue& queue, const Tensor& x, const LinearWeights& weight,
                                  const Tensor& out, const LinearOptions& options) {
  auto args = queued<kj_linear_args>(queue, options.options);
  args.x = &x;
  args.weight = weight.plain();
  args.prepared = weight.prepared();
  args.out = &out;
  args.bias = pointer(options.bias);
  args.residual = pointer(options.residual);
  args.weight_scale = pointer(options.weight_scale);
  args.x_scale = pointer(options.x_scale);
  args.activation = options.activation;
  args.gate_limit = options.gate_limit;
  args.gate_alpha = options.gate_alpha;
  args.up_offset = options.up_offset;
  args.norm_weight = pointer(options.norm_weight);
  args.norm_residual = pointer(options.norm_residual);
  args.norm_residual_out = pointer(options.norm_residual_out);
  args.norm_eps = options.norm_eps;
  args.norm_weight_offset = options.norm_weight_offset;
  args.static_scale = pointer(options.static_scale);
  args.dynamic_scales = pointer(options.dynamic_scales);
  args.group_size = options.group_size;
  args.epilogue = options.epilogue;
  args.epilogue_arguments = options.epilogue_arguments.data();
  std::transform(options.epilogue_tensors.begin(), options.epilogue_tensors.end(), args.epilogue_tensors,
                 pointer);
  return args;
}

inline kj_experts_args experts_args(const Queue& queue, const Tensor& x, const LinearWeights& gate_up,
                                    const LinearWeights& down, const Tensor& out,
                                    const ExpertsOptions& options) {
  auto args = queued<kj_experts_args>(queue, options.options);
  args.x = &x;
  args.gate_up = gate_up.plain();
  args.prepared_gate_up = gate_up.prepared();
  args.down = down.plain();
  args.prepared_down = down.prepared();
  args.out = &out;
  args.residual = pointer(options.residual);
  args.router_logits = pointer(options.router_logits);
  args.top_k = options.top_k;
  args.scoring = options.scoring;
  args.router_bias = pointer(options.router_bias);
  args.groups = options.groups;
  args.top_groups = options.top_groups;
  args.routed_scale = options.routed_scale;
  args.expert_ids = pointer(options.expert_ids);
  args.expert_weights = pointer(options.expert_weights);
  args.first_expert = options.first_expert;
  args.activation = options.activation;
  args.gate_limit = options.gate_limit;
  args.gate_alpha = options.gate_alpha;
  args.up_offset = options.up_offset;
  args.gate_up_bias = pointer(options.gate_up_bias);
  args.down_bias = pointer(options.down_bias);
  args.gate_up_scale = pointer(options.gate_up_scale);
  args.down_scale = pointer(options.down_scale);
  return args;
}

inline kj_rope_args rope_args(const Queue& queue, const Tensor& q, const Tensor& q_out,
                              const RopeOptions& options) {
  auto args = queued<kj_rope_args>(queue, options.options);
  args.q = &q;
  args.q_out = &q_out;
  args.k = pointer(options.k);
  args.v = pointer(options.v);
  args.k_out = pointer(options.k_out);
  args.cos = pointer(options.cos);
  args.sin = pointer(options.sin);
  args.positions = pointer(options.positions);
  std::copy(options.sections.begin(), options.sections.end(), args.sections);
  args.q_norm_weight = pointer(options.q_norm_weight);
  args.k_norm_weight = pointer(options.k_norm_weight);
  args.norm_eps = options.norm_eps;
  args.norm_weight_offset = options.norm_weight_offset;
  args.k_cache = pointer(options.k_cache);
  args.v_cache = pointer(options.v_cache);
  args.slots = pointer(options.slots);
  args.k_scale = pointer(options.k_scale);
  args.v_scale = pointer(options.v_scale);
  return args;
}

inline kj_sample_args sample_args(const Queue& queue, const Tensor& logits, const Tensor& out,
                                  const SampleOptions& options) {
  auto args = queued<kj_sample_args>(queue);
  args.logits = &logits;
  args.out = &out;
  args.log_probs = pointer(options.log_probs);
  args.temperature = options.temperature;
  args.top_k = options.top_k;
  args.top_p = options.top_p;
  args.min_p = options.min_p;
  args.seeds = options.seeds;
  args.offsets = options.offsets;
  args.row_temperature = pointer(options.row_temperature);
  args.row_top_k = pointer(options.row_top_k);
  args.row_top_p = pointer(options.row_top_p);
  args.row_min_p = pointer(options.row_min_p);
  args.row_seeds = pointer(options.row_seeds);
  args.row_offsets = pointer(options.row_offsets);
  return args;
}

class Ops : public Handle {
 public:
  using Handle::Handle;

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

  void merge_attention(const Queue& queue, const Tensor& a, const Tensor& lse_a, const Tensor& out,
                       const MergeAttentionOptions& options = {}) const {
    run(kj_merge_attention, merge_attention_args(queue, a, lse_a, out, options));
  }
  [[nodiscard]] size_t merge_attention_workspace_size(const Queue& queue, const Tensor& a,
                                                      const Tensor& lse_a, const Tensor& out,
                                                      const MergeAttentionOptions& options = {}) const {
    return query(kj_merge_attention_workspace_size, merge_attention_args(queue, a, lse_a, out, options));
  }

  void conv2d(const Queue& queue, const Tensor& x, const Conv2dWeights& weight, const Tensor& out,
              const Conv2dOptions& options = {}) const {
    run(kj_conv2d, conv2d_args(queue, x, weight, out, options));
  }
  [[nodiscard]] size_t conv2d_workspace_size(const Queue& queue, const Tensor& x, const Conv2dWeights& weight,
                                             const Tensor& out, const Conv2dOptions& options = {}) const {
    return query(kj_conv2d_workspace_size, conv2d_args(queue, x, weight, out, options));
  }

  void conv3d(const Queue& queue, const Tensor& x, const Conv2dWeights& weight, const Tensor& out,
              const Conv3dOptions& options = {}) const {
    run(kj_conv3d, conv3d_args(queue, x, weight, out, options));
  }
  [[nodiscard]] size_t conv3d_workspace_size(const Queue& queue, const Tensor& x, const Conv2dWeights& weight,
                                             const Tensor& out, const Conv3dOptions& options = {}) const {
    return query(kj_conv3d_workspace_size, conv3d_args(queue, x, weight, out, options));
  }

  void quantize(const Queue& queue, const Tensor& x, const Tensor& out,
                const QuantizeOptions& options = {}) const {
    run(kj_quantize, quantize_args(queue, x, out, options));
  }
  [[nodiscard]] size_t quantize_workspace_size(const Queue& queue, const Tensor& x, const Tensor& out,
                                               const QuantizeOptions& options = {}) const {
    return query(kj_quantize_workspace_size, quantize_args(queue, x, out, options));
  }

  void linear(const Queue& queue, const Tensor& x, const LinearWeights& weight, const Tensor& out,
              const LinearOptions& options = {}) const {
    run(kj_linear, linear_args(queue, x, weight, out, options));
  }
  [[nodiscard]] size_t linear_workspace_size(const Queue& queue, const Tensor& x, const LinearWeights& weight,
                                             const Tensor& out, const LinearOptions& options = {}) const {
    return query(kj_linear_workspace_size, linear_args(queue, x, weight, out, options));
  }

  void experts(const Queue& queue, const Tensor& x, const LinearWeights& gate_up, const LinearWeights& down,
               const Tensor& out, const ExpertsOptions& options = {}) const {
    run(kj_experts, experts_args(queue, x, gate_up, down, out, options));
  }
  [[nodiscard]] size_t experts_workspace_size(const Queue& queue, const Tensor& x,
                                              const LinearWeights& gate_up, const LinearWeights& down,
                                              const Tensor& out, const ExpertsOptions& options = {}) const {
    return query(kj_experts_workspace_size, experts_args(queue, x, gate_up, down, out, options));
  }

  void rope(const Queue& queue, const Tensor& q, const Tensor& q_out, const RopeOptions& options = {}) const {
    run(kj_rope, rope_args(queue, q, q_out, options));
  }
  [[nodiscard]] size_t rope_workspace_size(const Queue& queue, const Tensor& q, const Tensor& q_out,
                                           const RopeOptions& options = {}) const {
    return query(kj_rope_workspace_size, rope_args(queue, q, q_out, options));
  }

  void sample(const Queue& queue, const Tensor& logits, const Tensor& out,
              const SampleOptions& options = {}) const {
    run(kj_sample, sample_args(queue, logits, out, options));
  }
  [[nodiscard]] size_t sample_workspace_size(const Queue& queue, const Tensor& logits, const Tensor& out,
                                             const SampleOptions& options = {}) const {
    return query(kj_sample_workspace_size, sample_args(queue, logits, out, options));
  }
};

}  // namespace detail
}  // namespace kernjit
