#include "outputs.h"

#include "conv_geometry.h"
#include "core/error.h"
#include "ops/linear/linear.h"
#include "ops/rows/row_problem.h"

namespace kjit::python {
namespace {

OutputShape same_shape(const kj_tensor& like, const void* /*args*/) {
  return {std::to_array(like.shape), like.rank, AxisOrder::row_major};
}

OutputShape same_images(const kj_tensor& x, const void* args) {
  OutputShape shape = same_shape(x, args);
  if (x.rank > 2 && x.strides[1] == 1 && !check_view("x", x).dense) shape.order = AxisOrder::channels_last;
  return shape;
}

template <class Args>
OutputShape convolved_images(const kj_tensor& x, const void* args) {
  return {convolved_shape(*static_cast<const Args*>(args)), x.rank, same_images(x, args).order};
}

// q's shape and memory order, with v's head_dim. fp8 queries give bf16.
OutputShape attended_heads(const kj_tensor& q, const void* args) {
  const kj_tensor& v = *static_cast<const kj_attention_args*>(args)->v;
  OutputShape shape = same_shape(q, args);
  if (kE4m3.has(q.dtype)) shape.dtype = KJ_BF16;
  if (q.rank > 0) shape.extents[q.rank - 1] = v.rank == 0 ? 0 : v.shape[v.rank - 1];
  if (q.rank == 4 && q.strides[1] < q.strides[2]) shape.order = AxisOrder::heads_inside;
  return shape;
}

// The shape and memory order of one part.
OutputShape merged_heads(const kj_tensor& a, const void* args) {
  const int first = a.rank > 0 && static_cast<const kj_merge_attention_args*>(args)->b == nullptr ? 1 : 0;
  OutputShape shape{{}, a.rank - first, AxisOrder::row_major};
  std::copy_n(a.shape + first, shape.rank, shape.extents.begin());
  if (shape.rank == 4 && a.strides[first + 1] < a.strides[first + 2]) shape.order = AxisOrder::heads_inside;
  return shape;
}

// With scales for it, it is fp8.
OutputShape projected_tokens(const kj_tensor& x, const void* args) {
  const auto& given = *static_cast<const kj_linear_args*>(args);
  const int64_t rows = given.prepared != nullptr ? given.prepared->shape[0]
                       : given.weight->rank > 0  ? given.weight->shape[0]
                                                 : 0;
  OutputShape shape = same_shape(x, args);
  if (x.rank > 0)
    shape.extents[x.rank - 1] =
        rows < 0 || rows > 2 * linear::kMaxFeatures ? 0 : rows / ((given.options & KJ_GATED) != 0 ? 2 : 1);
  const bool quantized = given.static_scale != nullptr || given.dynamic_scales != nullptr;
  shape.dtype = quantized ? KJ_E4M3FN : linear::usual_out_dtype(x.dtype);
  return shape;
}

// Keys that go to a cache need no other place.
OutputShape rotated_keys(const kj_tensor& k, const void* args) {
  OutputShape shape = same_shape(k, args);
  shape.is_wanted = static_cast<const kj_rope_args*>(args)->k_cache == nullptr;
  return shape;
}

OutputShape token_ids(const kj_tensor& logits, const void* /*args*/) {
  return {{logits.rank > 0 ? logits.shape[0] : 0}, 1, AxisOrder::row_major, KJ_I64};
}

OutputShape quantized_rows(const kj_tensor& x, const void* args) {
  OutputShape shape = same_shape(x, args);
  shape.dtype = KJ_E4M3FN;
  return shape;
}

OutputShape scales_of_rows(const kj_tensor& x, const void* args) {
  const auto& given = *static_cast<const kj_quantize_args*>(args);
  OutputShape shape = same_shape(x, args);
  shape.dtype = KJ_F32;
  shape.is_wanted = given.static_scale == nullptr;
  if (x.rank > 0)
    shape.extents[x.rank - 1] = given.group_size > 0 ? x.shape[x.rank - 1] / given.group_size : 1;
  return shape;
}

}  // namespace

FunctionNotes notes_for(std::string_view function) {
  constexpr Returned kOut{"out", "x", same_shape};
  constexpr Returned kGradX{"grad_x", "grad_out", same_shape};
  constexpr Returned kGradWeight{"grad_weight", "weight", same_shape};
  const std::vector<FunctionNotes> all{
      {"rms_norm", "x / sqrt(mean(x^2) + eps) * weight, over the last axis.", {kOut}, rows::kMinSplitCols},
      {"layer_norm",
       "(x - mean) / sqrt(variance + eps) * weight + bias, over the last axis.",
       {kOut},
       rows::kMinSplitCols},
      {"softmax", "The softmax of x * scale + mask, over the last axis.", {kOut}, rows::kMinSplitCols},
      {"log_softmax",
       "The logarithm of the softmax of x * scale + mask, over the last axis.",
       {kOut},
       rows::kMinSplitCols},
      {"rms_norm_backward",
       "The gradients of rms_norm. After a fused add, `x` is its residual_out.",
       {kGradX, kGradWeight}},
      {"layer_norm_backward",
       "The gradients of layer_norm. After a fused add, `x` is its residual_out.",
       {kGradX, kGradWeight, {"grad_bias", "weight", same_shape}}},
      {"group_norm",
       "Normalizes x + add over each image's groups of channels, in NCHW or NHWC.",
       {{"out", "x", same_images}}},
      {"attention",
       "softmax(scale * q k') v, on views of [batch, heads, seqlen, head_dim].\n\n"
       "`causal` aligns the last query with the last key.",
       {{"out", "q", attended_heads}}},
      {"merge_attention",
       "Merges attention outputs over disjoint sets of keys, by their log-sum-exp.\n\n"
       "The parts are `a` and `b` or, without `b`, the entries of the first axis of `a`.",
       {{"out", "a", merged_heads}}},
      {"conv2d",
       "activation(convolution(x, weight) + bias + add) + residual, in NCHW or NHWC, or in 1D.\n\n"
       "`weight` is a tensor or PreparedWeights. `padding` may be (top, left, bottom, right), 'same' or "
       "'valid'.",
       {{"out", "x", convolved_images<kj_conv2d_args>}},
       0,
       read_padding<kj_conv2d_args>},
      {"conv3d",
       "conv2d with a depth axis before the height.\n\n"
       "`padding` may be (front, top, left, back, bottom, right), 'same' or 'valid'.",
       {{"out", "x", convolved_images<kj_conv3d_args>}},
       0,
       read_padding<kj_conv3d_args>},
      {"linear",
       "activation(x weight' + bias) + residual, or with `gated`, activation(gate) * up.\n\n"
       "`weight` is [out_features, in_features], or PreparedWeights. With `norm_weight`, an RMSNorm comes "
       "first.",
       {{"out", "x", projected_tokens}}},
      {"experts",
       "A mixture of gated MLPs: routing, both grouped GEMMs, and each token's weighted sum.\n\n"
       "Give `router_logits` and `top_k`, or else `expert_ids` and `expert_weights`.",
       {kOut}},
      {"rope",
       "Normalizes each head, rotates q and k, and writes k and v into a paged cache. Each step is "
       "optional.\n\n"
       "With `k_cache`, `k_out` is None unless it is given.",
       {{"q_out", "q", same_shape}, {"k_out", "k", rotated_keys}}},
      {"sample",
       "A token id for each row of logits. A temperature of 0 is greedy.\n\n"
       "Each setting is a number, or a tensor with one for each row. The same seed and offset give the same "
       "draw.",
       {{"out", "logits", token_ids}}},
      {"quantize",
       "x / scale in fp8 or int8, with a scale for each row or for each `group_size` columns.\n\n"
       "`out` is float8_e4m3fn unless it is given. With `static_scale`, `dynamic_scales` is None.",
       {{"out", "x", quantized_rows}, {"dynamic_scales", "x", scales_of_rows}}},
  };
  const auto found = std::ranges::find(all, function, &FunctionNotes::name);
  if (found == all.end()) fail(KJ_ERROR_INTERNAL, "{} has no line in python/native/outputs.cpp", function);
  return *found;
}

}  // namespace kjit::python
