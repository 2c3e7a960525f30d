// What a linear layer must compute.
#include <bit>
#include <numeric>

#include "harness/epilogue_harness.h"
#include "harness/linear_harness.h"
#include "harness/quantization_harness.h"

namespace kjit::linear {
namespace {

class Reference {
 public:
  Reference(const Call& call, const Problem& problem, Values& values)
      : call_(call),
        problem_(problem),
        has_(problem.compiled),
        values_(values),
        features_(has_[kInFeatures]) {}

  void run() {
    const int64_t tokens = problem_.sizes[kTokens];
    const int64_t columns = has_[kOutFeatures];
    std::vector<std::vector<double>> x;
    x.reserve(tokens);
    for (int64_t token = 0; token < tokens; ++token) x.push_back(input(token));
    values_[kOut].resize(tokens * columns);
    for (int64_t column = 0; column < columns; ++column) {
      int64_t first = has_[kInterleaved] != 0 ? 2 * column : column;
      int64_t second = has_[kGated] == 0 ? first : first + (has_[kInterleaved] != 0 ? 1 : columns);
      if (has_[kUpFirst] != 0) std::swap(first, second);
      const std::array rows{weights_of(first), weights_of(second)};
      for (int64_t token = 0; token < tokens; ++token) {
        const auto sum = [&](int half, int64_t row) {
          return std::inner_product(rows[half].begin(), rows[half].end(), x[token].begin(),
                                    at(kBias, row, 0));
        };
        const int64_t position = token * columns + column;
        values_[kOut][position] = at(kResidual, position, 0) +
                                  (has_[kGated] != 0 ? gated(has_[kActivation], &call_.scalars[kGateLimit],
                                                             sum(0, first), sum(1, second))
                                                     : activated(has_[kActivation], sum(0, first)));
      }
    }
  }

 private:
  [[nodiscard]] double at(size_t operand, int64_t position, double otherwise) const {
    return call_.tensors[operand] == nullptr ? otherwise : values_[operand][position];
  }

  std::vector<double> input(int64_t token) {
    std::vector<double> x(features_);
    double squares = 0;
    for (int64_t k = 0; k < features_; ++k) {
      const int64_t scale = has_[kXScaling] == device::kGroupScales ? token * steps_of(problem_) + k / kStepK
                            : values_[kXScale].size() > 1           ? token
                                                                    : 0;
      const int64_t position = token * features_ + k;
      x[k] = values_[kX][position] * at(kXScale, scale, 1) + at(kNormResidual, position, 0);
      if (has_norm(problem_)) x[k] = rounded(KJ_F32, x[k]);  // the sum is an f32 one by contract
      if (call_.tensors[kNormResidualOut] != nullptr) values_[kNormResidualOut].push_back(x[k]);
      squares += x[k] * x[k];
    }
    const double rms = std::sqrt(squares / static_cast<double>(features_) + call_.scalars[kNormEps].real);
    for (int64_t k = 0; has_norm(problem_) && k < features_; ++k)
      x[k] = x[k] / rms * (call_.scalars[kNormWeightOffset].real + values_[kNormWeight][k]);
    return x;
  }

  [[nodiscard]] std::vector<double> weights_of(int64_t row) const {
    const double* stored = &values_[kWeight][row * call_.tensors[kWeight]->shape[1]];
    std::vector<double> weights(features_);
    for (int64_t k = 0; k < features_; ++k) {
      const int64_t scale = has_[kWeightScaling] == device::kBlockScales
                                ? row / kStepK * steps_of(problem_) + k / kStepK
                            : has_[kWeightScaling] == device::kChannelScales ? row
                                                                             : 0;
      weights[k] = is_prepared(problem_) ? prepared_weight({has_[kForm], has_[kInFeatures]}, stored, k)
                                         : stored[k] * at(kWeightScale, scale, 1);
    }
    return weights;
  }

  const Call& call_;
  const Problem& problem_;
  const decltype(Problem::compiled)& has_;
  Values& values_;
  const int64_t features_;
};

}  // namespace

double prepared_weight(const device::PreparedRow& row, const double* bytes, int64_t k) {
  const auto byte_at = [&](int64_t at) { return static_cast<uint32_t>(bytes[at]); };
  const uint32_t code = byte_at(nibble_of(k) / 2) >> nibble_of(k) % 2 * 4 & 0xF;
  const int64_t group = k / row.group();
  if (row.form == device::kMxfp4) {
    constexpr std::array kMagnitudes{0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0};
    const auto exponent = static_cast<int>(byte_at(row.code_bytes() + group));
    return exponent == 255
               ? NAN
               : std::ldexp(code < 8 ? kMagnitudes[code] : -kMagnitudes[code - 8], exponent - 127);
  }
  uint32_t entry = 0;
  for (int i = 0; i < 4; ++i) entry |= byte_at(row.code_bytes() + 4 * group + i) << 8 * i;
  return (static_cast<double>(code) - (entry & 0xF)) * std::bit_cast<float>(entry & ~0xFU);
}

double gated(kj_activation activation, const Scalar* terms, double gate, double up) {
  const double limit = terms[0].real == 0 ? HUGE_VAL : terms[0].real;
  const double alpha = terms[1].real;
  return activated(activation, alpha * std::min(gate, limit)) / alpha *
         (std::clamp(up, -limit, limit) + terms[2].real);
}

void LinearHarness::reference(const Call& call, Values& values, const RunOnDevice& run) const {
  Reference(call, CheckedCall(op_, call).problem, values).run();
  apply_epilogue(call, kEpilogueSlots, kOut, values, run);
  apply_quantization(call, kQuantizationSlots, values);
}

}  // namespace kjit::linear
