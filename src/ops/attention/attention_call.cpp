// From a call to a problem, and to the kernels' arguments.
#include "ops/attention/attention.h"
#include "ops/attention/expression_tensors.h"
#include "ops/common/checks.h"

namespace kjit::attention {
namespace {

// A tensor's first axes as [outer, heads, tokens], whether it is varlen or not.
struct Heads {
  int64_t outer, heads, tokens, head_dim;
  kj::attention::View view;
};

int64_t stride_of(const kj_tensor& tensor, int axis) {
  return tensor.shape[axis] > 1 ? tensor.strides[axis] : 0;
}

Heads heads_of(const kj_tensor& tensor, bool varlen) {
  const int token_axis = varlen ? 0 : 2;
  return {
      varlen ? 1 : tensor.shape[0],
      tensor.shape[1],
      tensor.shape[token_axis],
      tensor.shape[tensor.rank - 1],
      {tensor.data, varlen ? 0 : stride_of(tensor, 0), stride_of(tensor, 1), stride_of(tensor, token_axis)}};
}

Heads checked_heads(const CheckedCall& checked, size_t operand, bool varlen, std::string_view axes) {
  const kj_tensor& tensor = *checked.call.tensors[operand];
  const std::string_view name = checked.operands[operand].name;
  if (tensor.rank != (varlen ? 3 : 4))
    refuse("{}: shape {} is not {}", name, format_extents(shape_of(tensor)), axes);
  const Heads heads = heads_of(tensor, varlen);
  if (heads.head_dim % kHeadDimField.step != 0 || heads.head_dim < kHeadDimField.min ||
      heads.head_dim > kHeadDimField.max) {
    refuse("{}: its head_dim {} is not a multiple of 8 from 8 to {}", name, heads.head_dim,
           kHeadDimField.max);
  }
  if (heads.heads < 1 || heads.heads > kHeadsField.max)
    refuse("{}: it has {} heads, not 1 to {}", name, heads.heads, kHeadsField.max);
  if (std::max(heads.outer, heads.tokens) > kMaxLength) {
    refuse("{}: shape {} has an axis above the limit of 2^29", name, format_extents(shape_of(tensor)));
  }
  if (!checked.facts[operand].empty && tensor.strides[tensor.rank - 1] != 1) {
    refuse("{}: its last axis has stride {}, not 1", name, tensor.strides[tensor.rank - 1]);
  }
  return heads;
}

// Whether its rows are 16-byte aligned, and TMA can describe it. A cache narrower than q needs 8 elements.
bool is_aligned(const Heads& heads, kj_dtype dtype, kj_dtype q_dtype) {
  if (heads.outer * heads.tokens == 0) return true;
  return (heads.view.token_stride != 0 || heads.tokens == 1) &&
         row_alignment(heads.view, dtype_size(dtype)) >=
             (dtype == q_dtype ? kWidestAccess : std::min(kWidestAccess, 8 * dtype_size(dtype)));
}

// `like`'s shape, with this head_dim or with none.
void require_shape_like(const CheckedCall& checked, size_t operand, std::string_view axes, size_t like,
                        int64_t head_dim) {
  const kj_tensor& model = *checked.call.tensors[like];
  std::array<int64_t, 4> shape{model.shape[0], model.shape[1], model.shape[2]};
  shape[model.rank - 1] = head_dim;
  require_shape(checked, operand, axes, std::span(shape).first(model.rank - (head_dim == 0 ? 1 : 0)));
}

const int* checked_list(const CheckedCall& checked, size_t operand, std::string_view axes, int64_t count) {
  require_shape(checked, operand, axes, std::array{count});
  require_dense(checked, operand);
  return static_cast<const int*>(data_of(checked.call, operand));
}

// The strides that spread it over `shape`. Where `may_be_longer` has an axis's bit, more than that will do.
template <size_t kRank>
std::array<int64_t, kRank> broadcast(const CheckedCall& checked, size_t operand, std::string_view axes,
                                     const std::array<int64_t, kRank>& shape, uint32_t may_be_longer = 0) {
  std::array<int64_t, kRank> strides{};
  const kj_tensor* tensor = checked.call.tensors[operand];
  for (int own = 0; tensor != nullptr && own < tensor->rank; ++own) {
    const int axis = own + static_cast<int>(kRank) - tensor->rank;
    const int64_t extent = tensor->shape[own];
    if (extent == 1) continue;
    if (axis < 0 || extent < shape[axis] || (extent > shape[axis] && (may_be_longer >> axis & 1) == 0)) {
      refuse("{}: shape {} does not broadcast to {}, which is {}", checked.operands[operand].name,
             format_extents(shape_of(*tensor)), axes, format_extents(shape));
    }
    strides[axis] = tensor->strides[own];
  }
  return strides;
}

kj::attention::PerHead checked_per_head(const CheckedCall& checked, size_t operand, std::string_view axes,
                                        int64_t heads) {
  return {static_cast<const float*>(data_of(checked.call, operand)), 0,
          broadcast(checked, operand, axes, std::array{heads})[0]};
}

int checked_most(std::string_view name, int64_t given, int64_t held, bool varies) {
  if (given < 0) refuse("{}: {} is negative", name, given);
  if (given == 0 || given >= held) return static_cast<int>(std::min(held, kMaxLength));
  if (!varies) refuse("{}: {} is below the {} that each sequence has", name, given, held);
  return static_cast<int>(std::min(given, kMaxLength));
}

void check_lengths(const CheckedCall& checked, const Heads& q, const Heads& k, kj::attention::Args& args) {
  const auto& tensors = checked.call.tensors;
  const kj_tensor* table = tensors[kBlockTable];
  const int64_t batch = tensors[kCuSeqlensQ] == nullptr
                            ? q.outer
                            : std::max<int64_t>(element_count(*tensors[kCuSeqlensQ]) - 1, 0);
  const int64_t tokens = q.outer * q.tokens;
  if (batch + tokens > kMaxRows / q.heads) {
    refuse("q: {} sequences and {} tokens of {} heads are above the limit of 2^30 rows", batch, tokens,
           q.heads);
  }
  args.cu_seqlens_q = checked_list(checked, kCuSeqlensQ, "[batch + 1]", batch + 1);
  args.cu_seqlens_k = checked_list(checked, kCuSeqlensK, "[batch + 1]", batch + 1);
  args.seqused_k = checked_list(checked, kSequsedK, "[batch]", batch);

  int64_t keys_held = k.tokens;
  if (table != nullptr) {
    if (tensors[kSequsedK] == nullptr) refuse("block_table: it needs seqused_k (kv_lengths)");
    if (table->rank != 2 || table->shape[0] != batch ||
        (batch > 0 && table->shape[1] > 1 && table->strides[1] != 1)) {
      refuse("block_table: with shape {} and strides {} it is not {} dense rows, one for each sequence",
             format_extents(shape_of(*table)), format_extents(strides_of(*table)), batch);
    }
    if (k.tokens < 1 || k.tokens > kPageSizeField.max)
      refuse("k: its pages have {} tokens, not 1 to 2^20", k.tokens);
    args.block_table = static_cast<const int*>(table->data);
    args.block_table_stride = table->strides[0];
    keys_held = k.outer == 0 ? 0 : std::min(table->shape[1], kMaxLength) * k.tokens;
  } else if (tensors[kCuSeqlensK] == nullptr && k.outer != batch) {
    refuse("k: it has {} sequences, and q has {}", k.outer, batch);
  }
  args.batch = static_cast<int>(batch);
  args.q_tokens = static_cast<int>(tokens);
  args.kv_extent = static_cast<int>(table != nullptr ? k.outer : k.tokens);
  args.max_seqlen_q = checked_most("max_seqlen_q (max_queries)", checked.call.scalars[kMaxSeqlenQ].integer,
                                   q.tokens, tensors[kCuSeqlensQ] != nullptr);
  args.max_seqlen_k =
      checked_most("max_seqlen_k (max_keys)", checked.call.scalars[kMaxSeqlenK].integer, keys_held,
                   tensors[kCuSeqlensK] != nullptr || tensors[kSequsedK] != nullptr);
}

float checked_amount(std::string_view name, double value) {
  if (value != 0 && !(value >= FLT_MIN && value <= FLT_MAX / 2))
    refuse("{}: {} is not a finite f32 value of 0 or more", name, value);
  return static_cast<float>(value);
}

kj::attention::TreeMask checked_tree_mask(const CheckedCall& checked, const kj::attention::Args& args) {
  const kj_tensor* tree = checked.call.tensors[kTreeMask];
  if (tree == nullptr) return {};
  const auto strides = broadcast<3>(
      checked, kTreeMask,
      args.cu_seqlens_q != nullptr ? "[batch, max_seqlen_q, max_seqlen_q]" : "[batch, seqlen_q, seqlen_q]",
      {args.batch, args.max_seqlen_q, args.max_seqlen_q}, args.cu_seqlens_q != nullptr ? 0b110 : 0);
  if (args.max_seqlen_q > 1 && strides[2] != 1 && !checked.facts[kTreeMask].empty) {
    refuse("tree_mask: with shape {} and strides {} its last axis is not {} drafts with stride 1",
           format_extents(shape_of(*tree)), format_extents(strides_of(*tree)), args.max_seqlen_q);
  }
  return {static_cast<const kj::boolean*>(tree->data), strides[0], strides[1]};
}

void check_score_options(const CheckedCall& checked, int64_t head_dim, bool varlen,
                         kj::attention::Args& args) {
  const Call& call = checked.call;
  args.scale = checked_amount("scale", call.scalars[kScale].real);
  if (args.scale == 0) args.scale = 1 / std::sqrt(static_cast<float>(head_dim));
  args.soft_cap = checked_amount("soft_cap", call.scalars[kCapValue].real);
  // Kernels take scale / soft_cap. Past these it would leave f32's range, and caps act alike.
  if (args.soft_cap != 0) args.soft_cap = std::clamp(args.soft_cap, 0x1p-60F, 0x1p100F);
  const int64_t window = call.scalars[kWindowSize].integer;
  if (window < 0) refuse("window: {} is negative", window);
  args.window = static_cast<int>(std::min(window, kMaxLength));

  const auto mask = broadcast<4>(
      checked, kMask,
      varlen ? "[batch, heads, max_seqlen_q, max_seqlen_k]" : "[batch, heads, seqlen_q, seqlen_k]",
      {args.batch, args.heads, args.max_seqlen_q, args.max_seqlen_k}, varlen ? 0b1100 : 0);
  args.mask = {data_of(call, kMask), mask[0], mask[1], mask[2]};
  args.mask_key_stride = mask[3];
  args.tree_mask = checked_tree_mask(checked, args);
  const auto slopes = broadcast<2>(checked, kAlibiSlopes, "[batch, heads]", {args.batch, args.heads});
  args.alibi_slopes = {static_cast<const float*>(data_of(call, kAlibiSlopes)), slopes[0], slopes[1]};
  args.sinks = checked_per_head(checked, kSinkScores, "[heads]", args.heads);
  args.q_scale = checked_per_head(checked, kQScale, "[kv_heads]", args.kv_heads);
  args.k_scale = checked_per_head(checked, kKScale, "[kv_heads]", args.kv_heads);
  args.v_scale = checked_per_head(checked, kVScale, "[kv_heads]", args.kv_heads);
  for (const auto& [scale, scaled] : {std::pair(kQScale, kQ), {kKScale, kK}, {kVScale, kK}}) {
    if (call.tensors[scale] == nullptr || is_quantized(dtype_of(call, scaled))) continue;
    refuse("{}: it is for {}, and {} has dtype {}", checked.operands[scale].name,
           scaled == kQ ? "fp8 queries" : "an fp8 cache", checked.operands[scaled].name,
           dtype_name(dtype_of(call, scaled)));
  }
}

}  // namespace

void AttentionOp::validate(CheckedCall& checked) const {
  const Call& call = checked.call;
  const auto has = [&](size_t operand) { return call.tensors[operand] != nullptr; };
  if (has(kCuSeqlensK) && has(kBlockTable))
    refuse("cu_seqlens_k (kv_starts): it does not combine with block_table");
  const std::string_view q_axes = has(kCuSeqlensQ)
                                      ? "[tokens, heads, head_dim], as cu_seqlens_q (q_starts) asks"
                                      : "[batch, heads, seqlen_q, head_dim]";
  const std::string_view kv_axes = has(kCuSeqlensK)
                                       ? "[tokens, kv_heads, head_dim], as cu_seqlens_k (kv_starts) asks"
                                   : has(kBlockTable) ? "[pages, kv_heads, page_size, head_dim]"
                                                      : "[batch, kv_heads, seqlen_k, head_dim]";
  const Heads q = checked_heads(checked, kQ, has(kCuSeqlensQ), q_axes);
  const Heads k = checked_heads(checked, kK, has(kCuSeqlensK), kv_axes);
  const Heads v = checked_heads(checked, kV, has(kCuSeqlensK), kv_axes);
  if (k.head_dim != q.head_dim) refuse("k: its head_dim {} is not q's head_dim {}", k.head_dim, q.head_dim);
  require_shape_like(checked, kV, "k's with its own head_dim", kK, v.head_dim);
  require_shape_like(checked, kOut, "q's with v's head_dim", kQ, v.head_dim);
  require_shape_like(checked, kLse, "q's without the head_dim", kQ, 0);
  const Heads out = checked_heads(checked, kOut, has(kCuSeqlensQ), q_axes);
  const kj_dtype dtype = dtype_of(call, kOut);
  const kj_dtype q_dtype = dtype_of(call, kQ);
  const kj_dtype kv_dtype = call.tensors[kK]->dtype;
  require_dtype_of(checked, kV, kK);
  require_dtype_of(checked, is_quantized(q_dtype) ? kK : kOut, kQ);

  auto& args =
      checked.start_notes<kj::attention::Args>() = {.q = q.view, .k = k.view, .v = v.view, .out = out.view};
  if (has(kLse)) args.lse = heads_of(*call.tensors[kLse], has(kCuSeqlensQ)).view;
  args.heads = static_cast<int>(q.heads);
  args.kv_heads = static_cast<int>(k.heads);
  const bool varlen = has(kCuSeqlensQ) || has(kCuSeqlensK) || has(kSequsedK);
  check_lengths(checked, q, k, args);
  check_score_options(checked, q.head_dim, varlen, args);

  const bool aligned = is_aligned(q, q_dtype, q_dtype) && is_aligned(out, dtype, q_dtype) &&
                       is_aligned(k, kv_dtype, q_dtype) && is_aligned(v, kv_dtype, q_dtype);
  Problem& problem = checked.problem;
  problem.sizes = {std::max(args.batch, 1), std::max(args.max_seqlen_q, 1), std::max(args.max_seqlen_k, 1)};
  const auto set = [&](Compiled slot, auto value) { problem.compiled[slot] = static_cast<int32_t>(value); };
  set(kDtype, dtype);
  set(kHeadDim, q.head_dim);
  set(kHeadDimV, v.head_dim);
  set(kHeads, q.heads);
  set(kKvHeads, k.heads);
  set(kKvDtype, kv_dtype);
  set(kFp8Queries, is_quantized(q_dtype));
  set(kAligned, aligned);
  set(kWindow, args.window != 0);
  set(kSoftCap, args.soft_cap != 0);
  set(kAlibi, has(kAlibiSlopes));
  set(kSinks, has(kSinkScores));
  set(kMaskKind, std::ranges::find(kMaskDtypes, dtype_of(call, kMask)) - kMaskDtypes.begin());
  set(kVarlen, varlen);
  set(kTree, has(kTreeMask));
  set(kPageSize, has(kBlockTable) ? k.tokens : 0);
  if (dtype != KJ_F32) set(kRounded, false);
  set(kExpression, bind_expression(checked, args.expression));
  share_lone_query_kernel(problem);
  require_consistent(problem);
}

}  // namespace kjit::attention
