// What attention must compute, and the least that it takes.
#include <cfloat>
#include <cmath>
#include <cstring>
#include <numeric>

#include "attention/probe_args.h"
#include "core/error.h"
#include "harness/attention_harness.h"
#include "ops/expression/expression.h"

namespace kjit::attention {
namespace {

class Reference {
 public:
  Reference(const Call& call, Values& values, const RunOnDevice& run)
      : call_(call), values_(values), run_on_device_(run) {}

  void run() {
    const kj_tensor& q = *call_.tensors[kQ];
    values_[kOut].assign(element_count(*call_.tensors[kOut]), 0);
    values_[kLse].assign(values_[kOut].size() / width_of(kOut), 0);
    if (kExpressionSlots.expression_in(call_) != nullptr) prepare_probe();
    const int64_t batch = has(kCuSeqlensQ) ? std::ssize(values_[kCuSeqlensQ]) - 1 : q.shape[0];
    for (batch_ = 0; batch_ < batch; ++batch_) {
      queries_ =
          has(kCuSeqlensQ) ? integer(kCuSeqlensQ, batch_ + 1) - integer(kCuSeqlensQ, batch_) : q.shape[2];
      keys_ = has(kSequsedK)     ? integer(kSequsedK, batch_)
              : has(kCuSeqlensK) ? integer(kCuSeqlensK, batch_ + 1) - integer(kCuSeqlensK, batch_)
                                 : call_.tensors[kK]->shape[2];
      for (int64_t row = 0; row < queries_ * q.shape[1]; ++row) attend(row / queries_, row % queries_);
    }
  }

 private:
  [[nodiscard]] bool has(size_t operand) const { return call_.tensors[operand] != nullptr; }
  [[nodiscard]] int64_t integer(size_t operand, int64_t i) const {
    return static_cast<int64_t>(values_[operand][i]);
  }
  [[nodiscard]] int64_t width_of(size_t operand) const { return shape_of(*call_.tensors[operand]).back(); }
  [[nodiscard]] int64_t kv_head_of(int64_t head) const {
    return head / (call_.tensors[kQ]->shape[1] / call_.tensors[kK]->shape[1]);
  }

  // Of q, or of k: which of the tensor's rows this token of the sequence is.
  [[nodiscard]] int64_t row_in(size_t operand, size_t starts, int64_t head, int64_t token) const {
    const int64_t* shape = call_.tensors[operand]->shape;
    if (has(starts)) return (integer(starts, batch_) + token) * shape[1] + head;
    const int64_t outer =
        operand == kK && has(kBlockTable)
            ? integer(kBlockTable, batch_ * call_.tensors[kBlockTable]->shape[1] + token / shape[2])
            : batch_;
    return (outer * shape[1] + head) * shape[2] + token % shape[2];
  }

  // Of a tensor that broadcasts, at these positions along its last axes.
  [[nodiscard]] double spread(size_t operand, std::initializer_list<int64_t> positions, double absent) const {
    if (!has(operand)) return absent;
    int64_t index = 0;
    const int64_t* position = positions.end() - call_.tensors[operand]->rank;
    for (const int64_t extent : shape_of(*call_.tensors[operand]))
      index = index * extent + *position++ % extent;
    return values_[operand][index];
  }

  // What ALiBi and the masks add to a score.
  [[nodiscard]] double bias_of(int64_t head, int64_t query, int64_t key) const {
    const auto ahead = static_cast<double>(key - (query + keys_ - queries_));
    const auto window = static_cast<double>(call_.scalars[kWindowSize].integer);
    if ((call_.has(KJ_CAUSAL) && ahead > 0) || (window != 0 && std::abs(ahead) >= window)) return -HUGE_VAL;
    const int64_t draft = key - (keys_ - queries_);
    if (draft >= 0 && spread(kTreeMask, {batch_, query, draft}, 1) == 0) return -HUGE_VAL;
    double added = spread(kMask, {batch_, head, query, key}, 0);
    if (has(kMask) && call_.tensors[kMask]->dtype == KJ_BOOL) added = added == 0 ? -HUGE_VAL : 0;
    return added - spread(kAlibiSlopes, {batch_, head}, 0) * std::abs(ahead);
  }

  [[nodiscard]] double score_of(int64_t head, int64_t query, int64_t key) const {
    const int64_t head_dim = width_of(kQ);
    const double* q = &values_[kQ][row_in(kQ, kCuSeqlensQ, head, query) * head_dim];
    const double* k = &values_[kK][row_in(kK, kCuSeqlensK, kv_head_of(head), key) * head_dim];
    const double scale = call_.scalars[kScale].real != 0 ? call_.scalars[kScale].real
                                                         : 1 / std::sqrt(static_cast<double>(head_dim));
    double score = std::inner_product(q, q + head_dim, k, 0.0) * scale *
                   spread(kQScale, {kv_head_of(head)}, 1) * spread(kKScale, {kv_head_of(head)}, 1);
    if (const double cap = call_.scalars[kCapValue].real; cap != 0) score = cap * std::tanh(score / cap);
    return score;
  }

  // What every row's probe shares: the expression's arguments, and dense copies of its tensors.
  void prepare_probe() {
    std::ranges::copy(kExpressionSlots.arguments_in(call_), probed_.inputs.arguments);
    probe_data_.resize(sizeof probed_);
    for (size_t i = 0; i < kExpressionSlots.expression_in(call_)->tensors.size(); ++i) {
      const kj_tensor& given = *call_.tensors[kExpressionTensors + i];
      const kj_tensor dense = kj_contiguous(nullptr, given.dtype, given.rank, given.shape);
      std::ranges::copy(shape_of(dense), probed_.inputs.tensors[i].extents);
      std::ranges::copy(strides_of(dense), probed_.inputs.tensors[i].strides);
      const std::vector<double>& values = values_[kExpressionTensors + i];
      const int64_t size = dtype_size(given.dtype);
      const size_t offset = probed_.tensor_offsets[i] = probe_data_.size();
      probe_data_.resize(offset + round_up(std::ssize(values) * size, sizeof(int64_t)));
      for (size_t j = 0; j < values.size(); ++j)
        write_element(given.dtype, &probe_data_[offset + j * size], values[j]);
    }
    probed_.scores_offset = probe_data_.size();
  }

  // An expression is defined on f32, so rounding the scores for it loses nothing that a kernel has.
  void apply_expression(int64_t head, int64_t query, std::vector<double>& scores) {
    const auto first_token = [&](size_t starts) {
      return static_cast<int>(has(starts) ? integer(starts, batch_) : 0);
    };
    probed_.batch = static_cast<int>(batch_);
    probed_.head = static_cast<int>(head);
    probed_.query = static_cast<int>(query);
    probed_.query_length = static_cast<int>(queries_);
    probed_.key_length = static_cast<int>(keys_);
    probed_.first_query = first_token(kCuSeqlensQ);
    probed_.first_key = first_token(kCuSeqlensK);
    const auto offset_of = [&](size_t key) { return probed_.scores_offset + key * sizeof(float); };
    probe_data_.resize(offset_of(scores.size()));
    std::memcpy(probe_data_.data(), &probed_, sizeof probed_);
    for (size_t key = 0; key < scores.size(); ++key)
      write_element(KJ_F32, &probe_data_[offset_of(key)], scores[key]);
    run_on_device_({.name = "attention_probe",
                    .files = {"attention/probe.h"},
                    .kernel = "kj::attention::Probe<kj::attention::user::Expression>",
                    .user_code = kExpressionSlots.expression_in(call_)->code},
                   kj::attention::kProbeThreads, probe_data_);
    for (size_t key = 0; key < scores.size(); ++key)
      scores[key] = read_element(KJ_F32, &probe_data_[offset_of(key)]);
  }

  void attend(int64_t head, int64_t query) {
    std::vector<double> scores(keys_);
    std::vector<double> biases(keys_);
    for (int64_t key = 0; key < keys_; ++key) {
      biases[key] = bias_of(head, query, key);
      scores[key] = biases[key] == -HUGE_VAL ? -HUGE_VAL : score_of(head, query, key);
    }
    if (kExpressionSlots.expression_in(call_) != nullptr) apply_expression(head, query, scores);
    for (int64_t key = 0; key < keys_; ++key) scores[key] += biases[key];
    scores.push_back(spread(kSinkScores, {head}, -HUGE_VAL));
    const double top = std::max(*std::max_element(scores.begin(), scores.end()), -DBL_MAX);
    double sum = 0;
    for (double& score : scores) sum += score = std::exp(score - top);

    const int64_t row = row_in(kQ, kCuSeqlensQ, head, query);
    const int64_t head_dim = width_of(kV);
    values_[kLse][row] = top + std::log(sum);
    for (int64_t key = 0; key < keys_; ++key) {
      if (scores[key] == 0) continue;
      const double weight = scores[key] / sum * spread(kVScale, {kv_head_of(head)}, 1);
      const double* value = &values_[kV][row_in(kK, kCuSeqlensK, kv_head_of(head), key) * head_dim];
      for (int64_t i = 0; i < head_dim; ++i) values_[kOut][row * head_dim + i] += weight * value[i];
    }
  }

  const Call& call_;
  Values& values_;
  const RunOnDevice& run_on_device_;
  int64_t batch_ = 0;
  int64_t queries_ = 0;
  int64_t keys_ = 0;
  kj::attention::ProbedRow probed_{};
  std::vector<std::byte> probe_data_;
};

}  // namespace

void AttentionHarness::reference(const Call& call, Values& values, const RunOnDevice& run) const {
  if (kExpressionSlots.expression_in(call) != nullptr && !run)
    fail(KJ_ERROR_INTERNAL, "the reference needs a device to evaluate an expression on");
  Reference(call, values, run).run();
}

Work AttentionHarness::work(const Problem& problem) const {
  const auto& has = problem.compiled;
  const auto size = [&](Size slot) { return static_cast<double>(problem.sizes[slot]); };
  const auto bytes_of = [](kj_dtype dtype) { return static_cast<double>(dtype_size(dtype)); };
  const double widths = has[kHeadDim] + has[kHeadDimV];
  const double diagonal = std::min(size(kSeqlenQ), size(kSeqlenK));
  const double scores =
      has[kCausal] != 0 ? diagonal * (size(kSeqlenK) - (diagonal - 1) / 2) : size(kSeqlenQ) * size(kSeqlenK);
  const double row_bytes =
      has[kHeadDim] * bytes_of(q_dtype_of(problem)) + has[kHeadDimV] * bytes_of(has[kDtype]);
  const double key_bytes = widths * bytes_of(has[kKvDtype]);
  return {.bytes = size(kBatch) * (size(kSeqlenQ) * has[kHeads] * row_bytes +
                                   size(kSeqlenK) * has[kKvHeads] * key_bytes) +
                   size(kSeqlenQ) * size(kSeqlenK) * bytes_of(kMaskDtypes[has[kMaskKind]]),
          .flops = 2 * size(kBatch) * has[kHeads] * scores * widths};
}

}  // namespace kjit::attention
