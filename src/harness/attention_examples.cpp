// Calls to try attention on.
#include <numeric>

#include "core/error.h"
#include "core/tensor.h"
#include "harness/attention_harness.h"
#include "harness/example_parts.h"
#include "harness/registry.h"
#include "ops/expression/expression.h"

namespace kjit::attention {
namespace {

using Lengths = std::vector<int64_t>;

ExampleTensor listed(const Lengths& values, std::span<const int64_t> shape) {
  ExampleTensor tensor = dense_example(KJ_I32, shape);
  tensor.value_of = [values](int64_t position, double) { return static_cast<double>(values[position]); };
  return tensor;
}
ExampleTensor listed(const Lengths& values) { return listed(values, std::array{std::ssize(values)}); }

Lengths starts_of(const Lengths& lengths) {
  Lengths starts{0};
  std::partial_sum(lengths.begin(), lengths.end(), std::back_inserter(starts));
  return starts;
}

class Maker {
 public:
  Maker(const Problem& problem, uint64_t seed)
      : problem_(problem), has_(problem.compiled), dice_(seed), varied_(seed != 0) {}

  Example make() {
    const bool varlen = has_[kVarlen] != 0 && !dice_.sometimes();
    add_queries(varlen);
    add_keys(varlen);
    add_score_options();
    return example_;
  }

 private:
  // The first sequence has the most, and the others anything down to none.
  Lengths any_lengths(int64_t most) {
    Lengths lengths(problem_.sizes[kBatch], most);
    for (size_t i = 1; i < lengths.size(); ++i)
      lengths[i] = std::array<int64_t, 5>{most, 0, 1, dice_.below(most), dice_.below(most)}[dice_.below(5)];
    return lengths;
  }

  // A varlen one for an `outer` of 0. Heads lie outside the tokens or inside them, as in a fused buffer.
  ExampleTensor heads(kj_dtype dtype, int64_t outer, int64_t count, int64_t tokens, int64_t head_dim) {
    const int64_t step = has_[kFp8Queries] != 0 ? 16 : 8;
    const int64_t row = round_up(head_dim, step) + step * dice_.below(3);
    ExampleTensor tensor = outer == 0 ? dense_example(dtype, std::array{tokens, count, row})
                                      : dense_example(dtype, std::array{outer, count, tokens, row});
    kj_tensor& view = tensor.view;
    view.shape[view.rank - 1] = head_dim;
    if (outer != 0 && dice_.sometimes()) {
      view.strides[1] = row;
      view.strides[2] = row * count;
    }
    tensor.misalignment = has_[kAligned] != 0 ? 0 : dtype_size(dtype);
    return tensor;
  }

  void add_queries(bool varlen) {
    auto& tensors = example_.tensors;
    const Lengths starts =
        starts_of(varlen ? any_lengths(problem_.sizes[kSeqlenQ]) : Lengths{problem_.sizes[kSeqlenQ]});
    const int64_t outer = varlen ? 0 : problem_.sizes[kBatch];
    if (varlen) tensors[kCuSeqlensQ] = listed(starts);
    tensors[kQ]
        .emplace(heads(q_dtype_of(problem_), outer, has_[kHeads], starts.back(), has_[kHeadDim]))
        .deviation = dice_.sometimes() ? 4 : 1;
    ExampleTensor& out =
        tensors[kOut].emplace(heads(has_[kDtype], outer, has_[kHeads], starts.back(), has_[kHeadDimV]));

    // P is rounded as q or the output is. Rounded operands move each score by as much times its size.
    const kj_dtype p_dtype = has_[kFp8Queries] != 0 ? q_dtype_of(problem_) : operand_dtype(problem_);
    const double step = p_dtype == KJ_F32 ? 1e-5 : unit_in_last_place(p_dtype, 1);
    const double error = has_[kRounded] != 0 && has_[kFp8Queries] == 0 ? 4 * step : step;
    out.tolerance = {.ulps = 1, .relative_l2 = error / 2, .exceptions = 1, .exceptional = 4 * error};
    if (!dice_.sometimes()) return;
    const bool coarse = has_[kRounded] != 0 || (has_[kSoftCap] != 0 && has_[kDtype] == KJ_BF16);
    tensors[kLse].emplace(dense_example(KJ_F32, shape_of(out.view).first(out.view.rank - 1))).tolerance = {
        .ulps = 16,
        .absolute = has_[kFp8Queries] != 0 ? error
                    : coarse               ? 8 * error
                                           : 1e-4};
  }

  void add_keys(bool varlen_queries) {
    enum Way : uint8_t { kLengths, kStarts, kBoth, kNeither };
    auto& tensors = example_.tensors;
    const int64_t most = problem_.sizes[kSeqlenK];
    const int64_t page = has_[kPageSize];
    const auto way = has_[kVarlen] == 0 ? kNeither
                     : page != 0        ? kLengths
                                        : static_cast<Way>(dice_.below(varlen_queries ? 4 : 3));
    const Lengths lengths = way == kNeither ? Lengths(problem_.sizes[kBatch], most) : any_lengths(most);
    if (way == kLengths || way == kBoth) tensors[kSequsedK] = listed(lengths);

    // Every layout is some stretches of slots, of which each has a number in use.
    Lengths used = lengths;
    int64_t stretch = most;
    if (page != 0) {
      used = add_block_table(lengths);
      stretch = page;
    } else if (way == kStarts) {
      stretch = starts_of(lengths).back();
      used = {stretch};
    }
    const bool varlen = way == kStarts || way == kBoth;
    if (varlen)
      tensors[kCuSeqlensK] = listed(starts_of(way == kStarts ? lengths : Lengths(lengths.size(), most)));
    for (const auto& [operand, slot] : {std::pair(kK, kHeadDim), std::pair(kV, kHeadDimV)}) {
      const int64_t head_dim = has_[slot];
      const int64_t count = has_[kKvHeads];
      ExampleTensor& tensor =
          tensors[operand].emplace(heads(has_[kKvDtype], varlen ? 0 : std::ssize(used), count,
                                         varlen ? std::ssize(used) * stretch : stretch, head_dim));
      if (!varied_) continue;
      tensor.value_of = [=](int64_t position, double drawn) {
        const int64_t token = position / head_dim / (varlen ? count : 1) % stretch;
        return token < used[position / head_dim / count / stretch] ? drawn : std::nan("");
      };
    }
    example_.scalars[kMaxSeqlenQ].integer = problem_.sizes[kSeqlenQ];
    example_.scalars[kMaxSeqlenK].integer = most;
  }

  // The pages are shuffled, and an entry past a sequence's end leads to one of NaNs. Gives each page's keys.
  Lengths add_block_table(const Lengths& lengths) {
    const int64_t page = has_[kPageSize];
    const int64_t each = ceil_div(problem_.sizes[kSeqlenK], page);
    Lengths table(lengths.size() * each);
    std::iota(table.begin(), table.end(), 1);
    std::shuffle(table.begin(), table.end(), std::mt19937_64(table.size()));
    Lengths used(table.size() + 1);
    for (int64_t i = 0; i < std::ssize(table); ++i) {
      used[table[i]] = std::clamp<int64_t>(lengths[i / each] - i % each * page, 0, page);
      if (used[table[i]] == 0) table[i] = 0;
    }
    example_.tensors[kBlockTable] = listed(table, std::array{std::ssize(lengths), each});
    return used;
  }

  void add_per_head(size_t operand, std::span<const int64_t> shape, double mean, double deviation) {
    ExampleTensor& tensor = example_.tensors[operand].emplace(dense_example(KJ_F32, shape));
    tensor.mean = mean;
    tensor.deviation = deviation;
  }

  // Indices are clamped, so any shape will do. Ints are ids that step up four times in a sequence's length.
  void attach_expression(const kj_expression& expression) {
    static constexpr std::array<double, kj::kMaxExpressionArguments> kOnes{1, 1, 1, 1, 1, 1, 1, 1};
    example_.scalars[kExpressionHandle].pointer = &expression;
    example_.scalars[kExpressionArguments].pointer = kOnes.data();
    const int64_t length = std::max(problem_.sizes[kSeqlenQ], problem_.sizes[kSeqlenK]);
    for (size_t i = 0; i < expression.tensors.size(); ++i) {
      const TensorDeclaration& declared = expression.tensors[i];
      Lengths shape(declared.rank, 3);
      shape.back() = declared.rank == 1 && has_[kVarlen] != 0 ? problem_.sizes[kBatch] * length : length;
      ExampleTensor& tensor =
          example_.tensors[kExpressionTensors + i].emplace(dense_example(declared.dtype, shape));
      tensor.mean = 1;
      if (declared.dtype != KJ_I32 && declared.dtype != KJ_I64) continue;
      tensor.value_of = [run = ceil_div(length, 4)](int64_t position, double) {
        const int64_t id = position / run;
        return static_cast<double>(id);
      };
    }
  }

  void add_score_options() {
    const int64_t batch = problem_.sizes[kBatch];
    const int64_t keys = problem_.sizes[kSeqlenK];
    const int64_t count = has_[kHeads];
    auto& scalars = example_.scalars;
    scalars[kScale].real = dice_.sometimes() ? 0.05 : 0;
    scalars[kCapValue].real = has_[kSoftCap] == 0 ? 0 : dice_.sometimes() ? 2 : 30;
    scalars[kWindowSize].integer = has_[kWindow] == 0 ? 0 : 1 + (varied_ ? dice_.below(keys) : keys / 2);
    if (has_[kExpression] != 0) attach_expression(find_expression(has_[kExpression]));
    if (has_[kAlibi] != 0)
      add_per_head(kAlibiSlopes, std::array{dice_.sometimes() ? batch : 1, count}, 0.05, 0.02);
    if (has_[kSinks] != 0) add_per_head(kSinkScores, std::array{count}, 1, 2);
    for (const size_t scale : {kQScale, kKScale, kVScale}) {
      if (is_quantized(scale == kQScale ? q_dtype_of(problem_) : has_[kKvDtype]) && dice_.below(3) < 2)
        add_per_head(scale, std::array<int64_t, 1>{dice_.sometimes() ? has_[kKvHeads] : 1}, 0.7, 0.1);
    }
    if (has_[kTree] != 0) {
      const int64_t drafts = problem_.sizes[kSeqlenQ];
      example_.tensors[kTreeMask] =
          dense_example(KJ_BOOL, std::array{dice_.sometimes() ? 1 : batch, drafts, drafts});
    }
    if (has_[kMaskKind] == 0) return;

    const std::array shape{dice_.sometimes() ? batch : 1, dice_.sometimes() ? count : 1,
                           dice_.below(4) == 3 ? 1 : problem_.sizes[kSeqlenQ], keys};
    ExampleTensor& mask = example_.tensors[kMask].emplace(dense_example(kMaskDtypes[has_[kMaskKind]], shape));
    mask.mean = 1;
    if (!varied_ && mask.view.dtype == KJ_BOOL) {
      // What is timed is causal, as most bool masks are.
      mask.value_of = [keys, queries = shape[2]](int64_t position, double /*drawn*/) {
        return position % keys <= position / keys % queries + keys - queries ? 1.0 : 0.0;
      };
    }
    if (!varied_) return;
    // With every other tile masked, but never the only one, and some where just one score is left.
    mask.value_of = [keys, first = std::max<int64_t>(dice_.below(2), keys <= 128 ? 1 : 0)](int64_t position,
                                                                                           double drawn) {
      return drawn < -0.5 || (position % keys / 128 % 2 == first && position % 9973 != 77) ? -HUGE_VAL
                                                                                           : drawn;
    };
  }

  const Problem& problem_;
  const decltype(Problem::compiled)& has_;
  Dice dice_;
  bool varied_;
  Example example_;
};

}  // namespace

void AttentionHarness::apply_shape(std::span<const int64_t> shape, Problem& problem) const {
  if (shape.size() != 4) refuse("{} is not batch x heads x seqlen x head_dim", format_extents(shape));
  set_field("batch", shape[0], problem);
  set_field("heads", shape[1], problem);
  set_field("queries", shape[2], problem);
  set_field("keys", shape[2], problem);
  set_field("width", shape[3], problem);
}

Example AttentionHarness::example(const Problem& problem, uint64_t seed) const {
  return Maker(problem, seed).make();
}

Problem AttentionHarness::stand_in(const Problem& problem) const {
  Problem small = problem;
  small.compiled[kHeads] = static_cast<int32_t>(gqa_group_of(problem));
  small.compiled[kKvHeads] = 1;
  small.sizes = {
      1, std::min(problem.sizes[kSeqlenQ], std::max<int64_t>(ceil_div(200, gqa_group_of(problem)), 2)),
      std::min<int64_t>(problem.sizes[kSeqlenK], 500)};
  return small;
}

}  // namespace kjit::attention

std::unique_ptr<kjit::OpHarness> kjit::attention_harness(const Op& op) {
  return std::make_unique<attention::AttentionHarness>(op);
}
