// The problems of merge_attention, and its one variant.
#include "ops/merge_attention/merge_attention.h"

#include "ops/registry.h"

namespace kjit::merge_attention {
namespace {

constexpr std::array kFields{
    kDtypeField,
    kHeadDimField,
    kRowsField,
    kPartsField,
    flag_field("stacked", kStacked),
    dtype_field("b_dtype", kBDtype, kFloats),
    dtype_field("out_dtype", kOutDtype, kFloats),
    flag_field("aligned", kAligned),
};

enum Param : uint8_t { kThreads };
constexpr std::array kParams{
    Field{.name = "threads", .slot = kThreads, .min = 64, .max = kMaxBlockThreads, .step = 64}};
constexpr std::array kVariants{Variant{"portable", kParams}};

// A thread's share of a row: 16 bytes of the narrowest tensor.
int64_t columns_of(const Problem& problem) {
  const auto& has = problem.compiled;
  return kWidestAccess /
         std::min({dtype_size(has[kDtype]), dtype_size(has[kBDtype]), dtype_size(has[kOutDtype])});
}

int64_t threads_per_row(const Problem& problem) { return problem.compiled[kHeadDim] / columns_of(problem); }

}  // namespace

MergeAttentionOp::MergeAttentionOp() : Op({kSchema<kj_merge_attention_args>, kFields, kVariants}) {}

void MergeAttentionOp::complete(Problem& problem) const {
  auto& has = problem.compiled;
  fill_unset(problem, {{kBDtype, has[kDtype]}, {kOutDtype, has[kDtype]}, {kAligned, 1}});
  if (has[kStacked] != 0) {
    has[kBDtype] = has[kDtype];
  } else {
    problem.sizes[kParts] = 2;
  }
}

std::string MergeAttentionOp::legalize(const Problem& problem, const Target& /*target*/,
                                       Choice& choice) const {
  const int64_t threads = choice.params[kThreads] = given_or(choice.params[kThreads], 256);
  if (threads >= threads_per_row(problem)) return "";
  return format("a row takes {} threads, and a block has {}", threads_per_row(problem), threads);
}

std::vector<Choice> MergeAttentionOp::recipes(const Problem& /*problem*/, const Target& /*target*/) const {
  return {{kVariants.data(), {256}}, {kVariants.data(), {128}}, {kVariants.data(), {512}}};
}

std::vector<KernelSpec> MergeAttentionOp::kernels(const Solution& solution) const {
  const auto& [problem, choice] = solution;
  const auto& has = problem.compiled;
  return {{format("merge_attention_{}_{}_{}", choice.variant->name, dtype_name(has[kDtype]), has[kHeadDim]),
           {"merge_attention/merge.h"},
           "kj::merge_attention::Merge<Config>",
           {{"A", element_type(problem, kDtype)},
            {"B", element_type(problem, kBDtype)},
            {"Out", element_type(problem, kOutDtype)},
            {"kHeadDim", has[kHeadDim]},
            {"kColumns", columns_of(problem)},
            {"kStacked", has[kStacked] != 0},
            {"kAligned", has[kAligned] != 0},
            {"kThreads", choice.params[kThreads]}}}};
}

void MergeAttentionOp::launch(CheckedCall& checked, const Choice& choice, LaunchSink& sink) const {
  const auto& args = checked.notes<kj::merge_attention::Args>();
  const int64_t threads = choice.params[kThreads];
  sink.submit({.blocks = blocks_in_lines(ceil_div(args.rows, threads / threads_per_row(checked.problem))),
               .threads = static_cast<uint32_t>(threads),
               .args = &args,
               .args_size = sizeof args});
}

}  // namespace kjit::merge_attention

const kjit::Op& kjit::merge_attention_op() { return forever<merge_attention::MergeAttentionOp>(); }
