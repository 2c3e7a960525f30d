// RoPE's problems and its kernel.
#include "ops/rope/rope.h"

#include "core/error.h"
#include "ops/registry.h"

namespace kjit::rope {
namespace {

constexpr std::array<std::string_view, 3> kSectionWords{"none", "runs", "interleaved"};

constexpr Field width_field(std::string_view name, int slot, int64_t min = 0) {
  return {.name = name, .slot = slot, .min = min, .max = kMaxHeadDim, .step = 2, .required = min != 0};
}

constexpr std::array kFields{
    kDtypeField,
    width_field("head_dim", kHeadDim, 2),
    size_field("tokens", kTokens, kMaxTokens),
    size_field("heads", kHeads, kMaxHeads),
    size_field("kv_heads", kKvHeads, kMaxHeads),
    width_field("head_dim_k", kKeyDim),
    width_field("head_dim_v", kValueDim),
    width_field("rotary_dim", kRotaryDim),
    dtype_field("table_dtype", kTableDtype),
    word_field("sections", kSections, kSectionWords),
    width_field("q_norm_dim", kQNormDim),
    width_field("k_norm_dim", kKNormDim),
    dtype_field("norm_dtype", kNormDtype),
    dtype_field("cache_dtype", kCacheDtype, kCacheDtypes | DtypeSet{kNoDtype}),
    flag_field("aligned", kAligned),
};

}  // namespace

void require_consistent(const Problem& problem) {
  const auto& has = problem.compiled;
  const int32_t narrowest = has[kKeyDim] == 0 ? has[kHeadDim] : std::min(has[kHeadDim], has[kKeyDim]);
  if (has[kRotaryDim] > narrowest) {
    refuse("cos: its {} frequencies rotate {} columns, and a head has {}; give each frequency once",
           has[kRotaryDim] / 2, has[kRotaryDim], narrowest);
  }
  if (has[kRotaryDim] == 0 && (has[kSections] != 0 || has[kInterleaved] != 0 || has[kRotatesLast] != 0))
    refuse("cos: the options of a rotation are set, and there is no table");
  for (const auto& [name, norm, width] :
       {std::tuple("q", has[kQNormDim], has[kHeadDim]), {"k", has[kKNormDim], has[kKeyDim]}}) {
    if (norm > width)
      refuse("{0}_norm_weight: it has {1} elements, and {0} has {2} columns", name, norm, width);
  }
  if (has[kValueDim] != 0 && has[kCacheDtype] == kNoDtype)
    refuse("v: it is only for v_cache, and there is none");
  if (has[kKeyDim] == 0 && (has[kValueDim] != 0 || has[kCacheDtype] != kNoDtype))
    refuse("k: v and the caches need it");
}

bool may_be_aligned(const Problem& problem) {
  const auto& has = problem.compiled;
  return (has[kHeadDim] | has[kKeyDim] | has[kValueDim] | has[kRotaryDim] | has[kQNormDim] | has[kKNormDim]) %
             (2 * kRun) ==
         0;
}

RopeOp::RopeOp() : SingleChoiceOp(kSchema<kj_rope_args>, kFields) {}

void RopeOp::complete(Problem& problem) const {
  auto& has = problem.compiled;
  const auto key_dim = static_cast<int32_t>(given_or(has[kKeyDim], has[kHeadDim]));
  fill_unset(problem, {{kKeyDim, key_dim},
                       {kValueDim, has[kCacheDtype] > kNoDtype ? key_dim : 0},
                       {kRotaryDim, has[kHeadDim]},
                       {kAligned, 1}});
  settle_fnuz_224(problem, kCacheDtype, kFnuz224);
  const auto settle = [&](Compiled dtype, bool used, kj_dtype usual) {
    has[dtype] = !used ? kNoDtype : has[dtype] == kNoDtype ? usual : has[dtype];
  };
  settle(kTableDtype, has[kRotaryDim] != 0, KJ_F32);
  settle(kNormDtype, has[kQNormDim] + has[kKNormDim] != 0, has[kDtype]);
  if (!may_be_aligned(problem)) has[kAligned] = 0;
  require_consistent(problem);
}

std::vector<KernelSpec> RopeOp::kernels(const Solution& solution) const {
  const Problem& problem = solution.problem;
  const auto& has = problem.compiled;
  KernelSpec spec{format("rope_{}_{}", dtype_name(has[kDtype]), has[kHeadDim]),
                  {"rope/rope.h"},
                  "kj::rope::Rope<Config>",
                  {{"X", element_type(problem, kDtype)},
                   {"Table", element_type(problem, kTableDtype)},
                   {"NormWeight", element_type(problem, kNormDtype)},
                   {"Cache", output_type(has[kCacheDtype], has[kFnuz224])},
                   {"kQueryWidth", has[kHeadDim]},
                   {"kKeyWidth", has[kKeyDim]},
                   {"kValueWidth", has[kValueDim]},
                   {"kQueryNorm", has[kQNormDim]},
                   {"kKeyNorm", has[kKNormDim]},
                   {"kRotary", has[kRotaryDim]},
                   {"kSections", has[kSections]},
                   {"kRun", has[kAligned] != 0 ? kRun : 1}}};
  add_option_constants(problem, spec.config);
  return {spec};
}

void RopeOp::launch(CheckedCall& checked, const Choice& /*choice*/, LaunchSink& sink) const {
  const auto& args = checked.notes<device::Args>();
  int64_t blocks = 0;
  for (const device::Stream& stream : args.streams) blocks += stream.blocks;
  if (blocks == 0) return;  // a cache has elements even where there is no token
  sink.submit({.blocks = blocks_in_lines(blocks),
               .threads = device::kThreads,
               .args = &args,
               .args_size = sizeof args});
}

}  // namespace kjit::rope

const kjit::Op& kjit::rope_op() { return forever<rope::RopeOp>(); }
