// Attention's problems, as tables and workloads see them.
#include "ops/attention/attention.h"

#include "core/error.h"
#include "core/tensor.h"
#include "ops/registry.h"

namespace kjit::attention {
namespace {

double groups_in_batch(const Problem& problem) {
  return static_cast<double>(problem.sizes[kBatch] * problem.compiled[kKvHeads]);
}

constexpr std::array<std::string_view, 5> kMaskWords{"none", "f32", "f16", "bf16", "bool"};
constexpr std::array kFields{
    kDtypeField,
    kHeadDimField,
    kHeadsField,
    size_field("queries", kSeqlenQ, kMaxLength).aliased("seqlen_q"),
    size_field("keys", kSeqlenK, kMaxLength).aliased("seqlen_k"),
    size_field("batch", kBatch, kMaxLength),
    head_dim_field("value_width", kHeadDimV, false).aliased("head_dim_v"),
    Field{.name = "kv_heads", .slot = kKvHeads, .max = kHeadsField.max},
    dtype_field("kv_dtype", kKvDtype, kKvDtypes),
    flag_field("aligned", kAligned),
    flag_field("causal", kCausal),
    flag_field("window", kWindow),
    flag_field("soft_cap", kSoftCap),
    flag_field("alibi", kAlibi),
    flag_field("sinks", kSinks),
    word_field("mask", kMaskKind, kMaskWords),
    // A prompt's first chunk may come in another layout than the rest.
    flag_field("ragged", kVarlen).aliased("varlen").following_batch(),
    kPageSizeField.following_batch(),
    flag_field("round_to_16_bits", kRounded),
    Field{.name = "expression", .slot = kExpression, .min = 0, .max = INT32_MAX},
    flag_field("tree_mask", kTree),
    flag_field("fp8_queries", kFp8Queries),
    derived_field("rows",
                  [](const Problem& problem) {
                    return static_cast<double>(problem.sizes[kSeqlenQ] * gqa_group_of(problem));
                  }),
    derived_field("groups_in_batch", groups_in_batch),
    per_sm_field("groups_per_sm", groups_in_batch),
    derived_field("keys_in_batch",
                  [](const Problem& problem) {
                    return groups_in_batch(problem) * static_cast<double>(problem.sizes[kSeqlenK]);
                  }),
    derived_field("rows_in_batch",
                  [](const Problem& problem) {
                    return static_cast<double>(problem.sizes[kBatch] * problem.sizes[kSeqlenQ]) *
                           problem.compiled[kHeads];
                  }),
};
constexpr std::array<std::string_view, 4> kGeneralAxes{"width", "rows", "groups_per_sm", "keys"};

}  // namespace

void require_consistent(const Problem& problem) {
  const auto& has = problem.compiled;
  if (has[kHeads] % has[kKvHeads] != 0) {
    refuse("k: its {} heads do not divide q's {}", has[kKvHeads], has[kHeads]);
  }
  if (has[kFp8Queries] != 0 && !kE4m3.has(has[kKvDtype])) {
    refuse("k: dtype {} is not {}, as fp8 queries need", dtype_name(has[kKvDtype]), kE4m3.describe());
  }
  if (has[kKvDtype] != has[kDtype] && dtype_size(has[kKvDtype]) >= element_size(problem)) {
    refuse("k: dtype {} is not q's dtype {} or a narrower float", dtype_name(has[kKvDtype]),
           dtype_name(has[kDtype]));
  }
}

AttentionOp::AttentionOp()
    : Op({kSchema<kj_attention_args>, kFields, all_variants(),
          /*needs_workspace=*/true, kGeneralAxes}) {}

void AttentionOp::complete(Problem& problem) const {
  auto& has = problem.compiled;
  const kj_dtype kv_dtype = has[kFp8Queries] == 1 ? KJ_E4M3FN : has[kDtype];
  fill_unset(problem,
             {{kHeadDimV, has[kHeadDim]}, {kKvHeads, has[kHeads]}, {kKvDtype, kv_dtype}, {kAligned, 1}});
  if (has[kPageSize] != 0) has[kVarlen] = 1;
  if (has[kDtype] != KJ_F32) has[kRounded] = 0;
  share_lone_query_kernel(problem);
  require_consistent(problem);
}

std::vector<ProblemRange> AttentionOp::cover(const ProblemRange& stated) const {
  const ProblemRange whole = Op::cover(stated).front();
  if (whole.smallest.compiled == whole.largest.compiled) return {whole};
  ProblemRange several = whole;
  several.smallest.compiled = whole.largest.compiled;
  several.smallest.sizes[kSeqlenQ] = 2;
  ProblemRange lone = whole;
  lone.largest.compiled = whole.smallest.compiled;
  lone.largest.sizes[kSeqlenQ] = 1;
  return {several, lone};
}

}  // namespace kjit::attention

const kjit::Op& kjit::attention_op() { return forever<attention::AttentionOp>(); }
