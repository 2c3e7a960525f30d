// What RoPE must compute, and calls to try it on.
#include "core/error.h"
#include "harness/example_parts.h"
#include "harness/quantization_harness.h"
#include "harness/registry.h"
#include "ops/rope/rope.h"

namespace kjit::rope {
namespace {

// Normalizes and rotates one head of q or k.
void transform(const Call& call, const Values& values, int role, int64_t token, std::span<double> head) {
  const std::vector<double>& weights = values[kQNorm + role];
  double squares = 0;
  for (const double value : head.first(weights.size()))
    squares += value * value / static_cast<double>(weights.size());
  for (size_t i = 0; i < weights.size(); ++i)
    head[i] *= (call.scalars[kWeightOffset].real + weights[i]) / std::sqrt(squares + call.scalars[kEps].real);
  if (call.tensors[kCos] == nullptr) return;

  const int64_t rows = call.tensors[kCos]->shape[0];
  const int64_t frequencies = call.tensors[kCos]->shape[1];
  std::vector<int64_t> sections(frequencies);
  for (int64_t section = 1, first = call.scalars[kSectionCounts].integer; section < 3; ++section) {
    for (int64_t i = 0; i < call.scalars[kSectionCounts + section].integer; ++i, ++first) {
      const int64_t frequency = call.has(KJ_INTERLEAVED_SECTIONS) ? 3 * i + section : first;
      if (frequency < frequencies) sections[frequency] = section;
    }
  }
  const std::span<double> rotated = call.has(KJ_ROTATE_LAST) ? head.last(2 * frequencies) : head;
  for (int64_t i = 0; i < frequencies; ++i) {
    const int64_t position =
        values[kPositions].empty()
            ? token
            : static_cast<int64_t>(values[kPositions][sections[i] * call.tensors[kQ]->shape[0] + token]);
    const int64_t at = std::clamp<int64_t>(position, 0, rows - 1) * frequencies + i;
    double& first = rotated[call.has(KJ_INTERLEAVED) ? 2 * i : i];
    double& second = rotated[call.has(KJ_INTERLEAVED) ? 2 * i + 1 : i + frequencies];
    std::tie(first, second) = std::pair(first * values[kCos][at] - second * values[kSin][at],
                                        first * values[kSin][at] + second * values[kCos][at]);
  }
}

// `nth` is 0 for k and 1 for v. What is not written keeps a trial's poison.
void write_cache(const Call& call, int nth, const std::vector<double>& heads, Values& values) {
  const kj_tensor& cache = *call.tensors[kKCache + nth];
  const int64_t count = cache.shape[1];
  const int64_t page_size = cache.shape[2];
  const int64_t width = cache.shape[3];
  constexpr uint32_t kPoison = ~0U;
  std::vector<double>& all = values[kKCache + nth];
  all.assign(element_count(cache), read_element(cache.dtype, &kPoison));
  const std::vector<double>& scales = values[kKScale + nth];
  const double largest = kE4m3.has(cache.dtype) ? limit_of(call, cache.dtype) : HUGE_VAL;
  for (int64_t i = 0; i < std::ssize(heads); ++i) {
    const auto slot = static_cast<int64_t>(values[kSlots][i / width / count]);
    const int64_t head = i / width % count;
    if (slot < 0 || slot >= cache.shape[0] * page_size) continue;
    all[((slot / page_size * count + head) * page_size + slot % page_size) * width + i % width] =
        std::clamp(heads[i] / (scales.empty() ? 1 : scales[head % scales.size()]), -largest, largest);
  }
}

class Maker {
 public:
  Maker(const Problem& problem, uint64_t seed)
      : problem_(problem), has_(problem.compiled), tokens_(problem.sizes[kTokens]), dice_(seed) {}

  Example make() {
    example_.scalars[kEps].real = dice_.sometimes() ? 0.1 : KJ_DEFAULT_EPS;
    example_.scalars[kWeightOffset].real = static_cast<double>(dice_.below(2));
    for (const int role : {device::kQuery, device::kKey, device::kValue}) {
      if (has_[kHeadDim + role] != 0) add_stream(role);
    }
    if (has_[kRotaryDim] != 0) add_table();
    if (has_[kCacheDtype] != kNoDtype) add_caches();
    return example_;
  }

 private:
  ExampleTensor& add(size_t operand, kj_dtype dtype, std::vector<int64_t> shape, bool with_gaps = false) {
    const int64_t last = shape.back();
    shape.back() += with_gaps ? kRun * dice_.below(3) : 0;
    ExampleTensor& tensor = example_.tensors[operand].emplace(dense_example(dtype, shape));
    tensor.view.shape[shape.size() - 1] = last;
    tensor.tolerance = tolerance_of(dtype);
    return tensor;
  }

  void add_stream(int role) {
    const std::vector<int64_t> shape{tokens_, problem_.sizes[role == device::kQuery ? kHeads : kKvHeads],
                                     has_[kHeadDim + role]};
    ExampleTensor& in = add(kQ + role, has_[kDtype], shape, true);
    if (has_[kAligned] == 0) in.misalignment = element_size(problem_);
    if (role == device::kValue) return;
    if (has_[kQNormDim + role] != 0)
      add(kQNorm + role, has_[kNormDtype], {has_[kQNormDim + role]}).deviation = 0.5;
    if (role == device::kKey && has_[kCacheDtype] != kNoDtype && !dice_.sometimes()) return;
    add(kQOut + role, has_[kDtype], shape, true);
    if (dice_.sometimes()) example_.tensors[kQOut + role].emplace(in).in_place = true;
  }

  void add_table() {
    const int64_t frequencies = has_[kRotaryDim] / 2;
    for (const size_t table : {kCos, kSin})
      add(table, has_[kTableDtype], {tokens_ + 3, frequencies}, true).deviation = 0.5;
    const bool three = has_[kSections] != device::kOnePosition;
    if (!three && dice_.sometimes()) return;
    ExampleTensor& positions =
        add(kPositions, integer_dtype(), three ? std::vector<int64_t>{3, tokens_} : std::vector{tokens_});
    positions.mean = positions.deviation = static_cast<double>(tokens_) / 2 + 1;  // some are out of range
    if (!three) return;
    example_.scalars[kSectionCounts].integer = frequencies - frequencies / 3 - frequencies / 4;
    example_.scalars[kSectionCounts + 1].integer = frequencies / 3;
    example_.scalars[kSectionCounts + 2].integer = frequencies / 4;
    if (has_[kSections] == device::kSectionsInTurn) example_.options |= KJ_INTERLEAVED_SECTIONS;
  }

  // The slots run backwards. With a seed, some lie before the cache and some past it.
  void add_caches() {
    const int64_t page_size = 16 - dice_.below(14);
    const int64_t pages = std::max<int64_t>(ceil_div(tokens_, page_size) - dice_.below(2), 1);
    add(kSlots, integer_dtype(), {tokens_}).value_of = [last = tokens_ - 1 - dice_.below(3)](
                                                           int64_t token, double) { return last - token; };
    const int64_t heads = problem_.sizes[kKvHeads];
    for (const int nth : {0, 1}) {
      if (has_[kKeyDim + nth] == 0) continue;
      kj_tensor& view =
          add(kKCache + nth, has_[kCacheDtype], {pages, heads, page_size, has_[kKeyDim + nth]}).view;
      if (dice_.sometimes())
        std::tie(view.strides[1], view.strides[2]) = std::pair(view.shape[3], heads * view.shape[3]);
      if (!kE4m3.has(has_[kCacheDtype]) || dice_.sometimes()) continue;
      ExampleTensor& scales = add(kKScale + nth, KJ_F32, {dice_.sometimes() ? 1 : heads});
      scales.mean = 0.01;
      scales.deviation = 0.001;
    }
  }

  kj_dtype integer_dtype() { return dice_.sometimes() ? KJ_I32 : KJ_I64; }

  const Problem& problem_;
  const decltype(Problem::compiled)& has_;
  const int64_t tokens_;
  Dice dice_;
  Example example_;
};

class RopeHarness final : public OpHarness {
 public:
  using OpHarness::OpHarness;

  void apply_shape(std::span<const int64_t> shape, Problem& problem) const override {
    if (shape.size() != 3) refuse("{} is not tokens x heads x head_dim", format_extents(shape));
    set_field("tokens", shape[0], problem);
    for (const char* heads : {"heads", "kv_heads"}) set_field(heads, shape[1], problem);
    set_field("head_dim", shape[2], problem);
  }

  [[nodiscard]] Example example(const Problem& problem, uint64_t seed) const override {
    return Maker(problem, seed).make();
  }

  void reference(const Call& call, Values& values, const RunOnDevice& /*run*/) const override {
    for (const int role : {device::kQuery, device::kKey, device::kValue}) {
      const kj_tensor* in = call.tensors[kQ + role];
      if (in == nullptr) continue;
      std::vector<double> heads = values[kQ + role];
      for (int64_t i = 0; role != device::kValue && i < in->shape[0] * in->shape[1]; ++i)
        transform(call, values, role, i / in->shape[1],
                  std::span(heads).subspan(i * in->shape[2], in->shape[2]));
      if (role != device::kValue) values[kQOut + role] = heads;
      if (role != device::kQuery && call.tensors[kKCache] != nullptr)
        write_cache(call, role - device::kKey, heads, values);
    }
  }

  [[nodiscard]] Work work(const Problem& problem) const override {
    const auto& has = problem.compiled;
    const auto [tokens, heads, kv_heads] = first_sizes<3>(problem);
    const auto elements =
        static_cast<double>(tokens * (heads * has[kHeadDim] + kv_heads * (has[kKeyDim] + has[kValueDim])));
    return {.bytes = 2 * elements * static_cast<double>(element_size(problem)), .flops = 3 * elements};
  }
};

}  // namespace
}  // namespace kjit::rope

std::unique_ptr<kjit::OpHarness> kjit::rope_harness(const Op& op) {
  return std::make_unique<rope::RopeHarness>(op);
}
