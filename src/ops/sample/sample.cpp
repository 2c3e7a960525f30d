// Sampling. Only the dtype is compiled in, so one kernel serves every vocabulary and every mix of settings.
#include "ops/common/checks.h"
#include "ops/common/fields.h"
#include "ops/registry.h"
#include "ops/sample/schema.h"
#include "sample/args.h"

namespace kjit::sample {
namespace {

namespace device = kj::sample;

constexpr int64_t kMaxRows = 1 << 24;
constexpr int64_t kMaxVocabulary = 1 << 24;  // the kernel counts tokens in f32

enum Param : uint8_t { kThreads, kBlocks };
constexpr Field kThreadsParam{
    .name = "threads", .slot = kThreads, .min = 64, .max = kMaxBlockThreads, .power_of_two = true};
constexpr std::array kBlockParams{kThreadsParam};
constexpr std::array kClusterParams{
    kThreadsParam,
    Field{.name = "blocks", .slot = kBlocks, .min = 2, .max = kMaxClusterBlocks, .power_of_two = true}};
constexpr std::array kVariants{Variant{"looped", kBlockParams},
                               Variant{"cluster", kClusterParams, kNeedsClusters}};

constexpr Field kVocabularyField{.name = "cols",
                                 .stage = Field::Stage::size,
                                 .slot = kVocabulary,
                                 .max = kMaxVocabulary,
                                 .required = true};
constexpr std::array kFields{kDtypeField, kVocabularyField, size_field("rows", kRows, kMaxRows)};

bool is_cluster(const Choice& choice) { return choice.variant == &kVariants[1]; }

device::RealSetting real_setting(const Call& call, ScalarSlot slot, std::string_view name, double most) {
  const double number = call.scalars[slot].real;
  if (!(number >= 0 && number <= most)) refuse("{}: {} is not from 0 to {:g}", name, number, most);
  const kj_tensor* tensor = call.tensors[slot];
  return {static_cast<const float*>(data_of(call, slot)), tensor == nullptr ? 0 : tensor->strides[0],
          static_cast<float>(number)};
}

class SampleOp final : public Op {
 public:
  SampleOp() : Op({kSchema<kj_sample_args>, kFields, kVariants}) {}

  void validate(CheckedCall& checked) const override {
    const Call& call = checked.call;
    const kj_tensor& logits = *call.tensors[kLogits];
    if (logits.rank != 2 || logits.shape[0] > kMaxRows || logits.shape[1] < 1 ||
        logits.shape[1] > kMaxVocabulary)
      refuse("logits: shape {} is not [rows, vocabulary], with up to 2^24 of each",
             format_extents(shape_of(logits)));
    require_unit_last_stride(checked, kLogits);
    for_each_bit(checked.present & ~(1U << kLogits),
                 [&](int operand) { require_shape(checked, operand, "[rows]", shape_of(logits).first(1)); });
    if (call.scalars[kTopK].integer < -1)
      refuse("top_k: {} is not a count, or 0 or -1 for all", call.scalars[kTopK].integer);

    const auto integers = [&](ScalarSlot slot) {
      return device::IntegerSetting{integers_of(call, slot), call.scalars[slot].integer};
    };
    const kj_tensor* log_probs = call.tensors[kLogProbs];
    checked.start_notes<device::Args>() = {
        .logits = logits.data,
        .row_stride = logits.strides[0],
        .rows = static_cast<uint32_t>(logits.shape[0]),
        .vocabulary = static_cast<int>(logits.shape[1]),
        .out = integers_of(call, kOut),
        .log_probs = static_cast<float*>(data_of(call, kLogProbs)),
        .log_prob_stride = log_probs == nullptr ? 0 : log_probs->strides[0],
        .temperature = real_setting(call, kTemperature, "temperature", FLT_MAX),
        .top_p = real_setting(call, kTopP, "top_p", 1),
        .min_p = real_setting(call, kMinP, "min_p", 1),
        .top_k = integers(kTopK),
        .seeds = integers(kSeeds),
        .offsets = integers(kOffsets)};
    checked.problem.compiled[kDtype] = logits.dtype;
    checked.problem.sizes = {std::max<int64_t>(logits.shape[0], 1), logits.shape[1]};
  }

  void complete(Problem& /*problem*/) const override {}

  [[nodiscard]] std::string legalize(const Problem& /*problem*/, const Target& target,
                                     Choice& choice) const override {
    choice.params[kThreads] = given_or(choice.params[kThreads], 256);
    if (!is_cluster(choice)) return "";
    choice.params[kBlocks] = given_or(choice.params[kBlocks], kMaxClusterBlocks);
    return target.refuse_cluster(choice.params[kBlocks]);
  }

  [[nodiscard]] std::vector<Choice> recipes(const Problem& /*problem*/,
                                            const Target& /*target*/) const override {
    std::vector<Choice> all;
    for (const int64_t threads : {256, 512, 1024}) {
      all.push_back({kVariants.data(), {threads}});
      for (const int64_t blocks : {4, 8}) all.push_back({&kVariants[1], {threads, blocks}});
    }
    return all;
  }

  [[nodiscard]] std::vector<KernelSpec> kernels(const Solution& solution) const override {
    const auto& [problem, choice] = solution;
    KernelSpec spec{
        .name = format("sample_{}_{}", choice.variant->name, dtype_name(problem.compiled[kDtype])),
        .config = {{"X", element_type(problem, kDtype)},
                   {"kThreads", choice.params[kThreads]},
                   {"kBlocks", given_or(choice.params[kBlocks], 1)}},
        .in_clusters = is_cluster(choice)};
    spec.assemble({{"sample/sample.h", "kj::sample::Sampler"},
                   is_cluster(choice) ? Part{"sample/cluster_team.h", "kj::sample::ClusterTeam<Config>"}
                                      : Part{"sample/tally.h", "kj::sample::BlockTeam<Config>"}});
    return {spec};
  }

  void launch(CheckedCall& checked, const Choice& choice, LaunchSink& sink) const override {
    const auto& args = checked.notes<device::Args>();
    const int64_t blocks = given_or(choice.params[kBlocks], 1);
    sink.submit({.blocks = blocks_in_lines(args.rows * blocks),
                 .threads = static_cast<uint32_t>(choice.params[kThreads]),
                 .args = &args,
                 .args_size = sizeof args,
                 .cluster = static_cast<uint32_t>(blocks)});
  }

  [[nodiscard]] size_t workspace_size(const Problem& /*problem*/, const Target& /*target*/) const override {
    return 0;
  }
};

}  // namespace
}  // namespace kjit::sample

const kjit::Op& kjit::sample_op() { return forever<sample::SampleOp>(); }
