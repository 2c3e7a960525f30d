// From a call to a problem and to the kernel's arguments.
#include "ops/common/checks.h"
#include "ops/rope/rope.h"

namespace kjit::rope {
namespace {

class CallReader {
 public:
  explicit CallReader(CheckedCall& checked)
      : checked_(checked),
        call_(checked.call),
        has_(checked.problem.compiled),
        args_(checked.start_notes<device::Args>() = {}) {}

  void read() {
    has_[kDtype] = dtype_of(call_, kQ);
    for (const auto& [operand, needed] : {std::pair(kKOut, kK),
                                          {kKNorm, kK},
                                          {kKCache, kK},
                                          {kV, kVCache},
                                          {kVCache, kV},
                                          {kVCache, kKCache},
                                          {kKCache, kSlots},
                                          {kSlots, kKCache},
                                          {kKScale, kKCache},
                                          {kVScale, kVCache},
                                          {kCos, kSin},
                                          {kSin, kCos},
                                          {kPositions, kCos}}) {
      if (has(operand) && !has(needed)) refuse("{}: it needs {}", name_of(operand), name_of(needed));
    }
    if (has(kK) && !has(kKOut) && !has(kKCache)) refuse("k: it needs k_out or k_cache");
    for (const int role : {device::kQuery, device::kKey, device::kValue}) {
      if (has(kQ + role)) read_stream(role);
    }
    read_norms();
    if (has(kCos)) read_table();
    read_positions();
    if (has(kKCache)) read_caches();
    require_consistent(checked_.problem);
    has_[kAligned] = static_cast<int32_t>(may_be_aligned(checked_.problem) && element_bits_ % kRun == 0);
    checked_.problem.sizes = {std::max<int64_t>(args_.tokens, 1),
                              std::max<int64_t>(args_.streams[device::kQuery].heads, 1),
                              std::max<int64_t>(args_.streams[device::kKey].heads, 1)};
  }

 private:
  [[nodiscard]] bool has(size_t operand) const { return call_.tensors[operand] != nullptr; }
  [[nodiscard]] std::string_view name_of(size_t operand) const { return checked_.operands[operand].name; }
  [[nodiscard]] std::string shape_text(size_t operand) const {
    return kjit::shape_text(*call_.tensors[operand]);
  }

  // Refuses a last stride that is not 1, and notes how its rows are aligned.
  const kj_tensor& rows_of(size_t operand) {
    const kj_tensor& tensor = *call_.tensors[operand];
    require_unit_last_stride(checked_, operand);
    element_bits_ |= address_of(tensor) / dtype_size(tensor.dtype);
    for (int axis = 0; axis + 1 < tensor.rank; ++axis)
      element_bits_ |= tensor.shape[axis] > 1 ? tensor.strides[axis] : 0;
    return tensor;
  }

  device::Heads heads_of(size_t operand) {
    const kj_tensor& tensor = rows_of(operand);
    return {tensor.data, tensor.strides[0], tensor.strides[1]};
  }

  void read_stream(int role) {
    const kj_tensor& in = *call_.tensors[kQ + role];
    if (in.rank != 3 || in.shape[0] > kMaxTokens || in.shape[1] > kMaxHeads || in.shape[2] < 2 ||
        in.shape[2] > kMaxHeadDim || in.shape[2] % 2 != 0) {
      refuse(
          "{}: shape {} is not [tokens, heads, head_dim], with up to 2^21 tokens, {} heads and an even "
          "head_dim up to {}",
          name_of(kQ + role), shape_text(kQ + role), kMaxHeads, kMaxHeadDim);
    }
    const kj_tensor& like = *call_.tensors[role == device::kValue ? kK : kQ + role];
    require_shape(checked_, kQ + role, "q's tokens and k's heads",
                  std::array{call_.tensors[kQ]->shape[0], like.shape[1], in.shape[2]});
    require_dtype_of(checked_, kQ + role, kQ);
    has_[kHeadDim + role] = static_cast<int32_t>(in.shape[2]);
    args_.tokens = in.shape[0];
    device::Stream& stream = args_.streams[role];
    stream.in = heads_of(kQ + role);
    stream.heads = in.shape[1];
    stream.blocks = ceil_div(in.shape[0] * in.shape[1], device::kHeadsPerBlock);
    if (role == device::kValue || !has(kQOut + role)) return;
    require_shape(checked_, kQOut + role, "its input's", shape_of(in));
    require_dtype_of(checked_, kQOut + role, kQ);
    stream.out = heads_of(kQOut + role);
  }

  void read_norms() {
    require_eps(call_.scalars[kEps].real, "norm_eps");
    require_finite("norm_weight_offset", call_.scalars[kWeightOffset].real);
    args_.eps = static_cast<float>(call_.scalars[kEps].real);
    args_.weight_offset = static_cast<float>(call_.scalars[kWeightOffset].real);
    if (has(kQNorm)) require_dtype_of(checked_, kKNorm, kQNorm);
    for (const int role : {device::kQuery, device::kKey}) {
      if (!has(kQNorm + role)) continue;
      const kj_tensor& weight = *call_.tensors[kQNorm + role];
      if (weight.rank != 1 || weight.shape[0] < 2 || weight.shape[0] > kMaxHeadDim ||
          weight.shape[0] % 2 != 0)
        refuse("{}: shape {} is not [head_dim], or a shorter even length", name_of(kQNorm + role),
               shape_text(kQNorm + role));
      args_.streams[role].norm_weight = rows_of(kQNorm + role).data;
      has_[kQNormDim + role] = static_cast<int32_t>(weight.shape[0]);
      has_[kNormDtype] = weight.dtype;
    }
  }

  void read_table() {
    const kj_tensor& cos = *call_.tensors[kCos];
    if (cos.rank != 2 || std::min(cos.shape[0], cos.shape[1]) < 1 || cos.shape[1] > kMaxHeadDim)
      refuse("cos: shape {} is not [positions, rotary width / 2]", shape_text(kCos));
    require_shape(checked_, kSin, "cos's", shape_of(cos));
    require_dtype_of(checked_, kSin, kCos);
    if (!has(kPositions) && cos.shape[0] < args_.tokens)
      refuse("cos: it has {} rows, and without positions each of the {} tokens needs its own", cos.shape[0],
             args_.tokens);
    has_[kTableDtype] = cos.dtype;
    has_[kRotaryDim] = static_cast<int32_t>(2 * cos.shape[1]);
    args_.cos = cos.data;
    args_.sin = data_of(call_, kSin);
    args_.cos_stride = rows_of(kCos).strides[0];
    args_.sin_stride = rows_of(kSin).strides[0];
    args_.table_rows = cos.shape[0];
  }

  void read_positions() {
    const int64_t tokens = args_.tokens;
    const bool three =
        has(kPositions) && call_.tensors[kPositions]->rank == 2 && call_.tensors[kPositions]->shape[0] == 3;
    const std::array counts{call_.scalars[kSectionCounts].integer, call_.scalars[kSectionCounts + 1].integer,
                            call_.scalars[kSectionCounts + 2].integer};
    require_shape(checked_, kPositions, "[tokens] or [3, tokens]",
                  std::span<const int64_t>(std::array<int64_t, 2>{3, tokens}).last(three ? 2 : 1));
    args_.positions = integers_of(call_, kPositions);
    if (!three) {
      if (counts != std::array<int64_t, 3>{} || call_.has(KJ_INTERLEAVED_SECTIONS))
        refuse("sections: they are for positions of [3, tokens]");
      return;
    }
    if (std::ranges::min(counts) < 0 || std::ranges::max(counts) > kMaxHeadDim ||
        counts[0] + counts[1] + counts[2] != has_[kRotaryDim] / 2)
      refuse("sections: {} do not add up to the table's {} frequencies", format_extents(counts),
             has_[kRotaryDim] / 2);
    std::ranges::copy(counts, args_.sections);
    args_.section_stride = call_.tensors[kPositions]->strides[0];
    has_[kSections] = call_.has(KJ_INTERLEAVED_SECTIONS) ? device::kSectionsInTurn : device::kSectionsInRuns;
  }

  void read_caches() {
    const kj_tensor& keys = *call_.tensors[kKCache];
    if (keys.rank != 4 || keys.shape[2] > kMaxSlots ||
        keys.shape[0] > kMaxSlots / std::max<int64_t>(keys.shape[2], 1))
      refuse("k_cache: shape {} is not [pages, kv_heads, page_size, head_dim], with under 2^31 slots",
             shape_text(kKCache));
    require_shape(checked_, kSlots, "[tokens]", shape_of(*call_.tensors[kQ]).first(1));
    require_dtype_of(checked_, kVCache, kKCache);
    has_[kCacheDtype] = keys.dtype;
    args_.slots = integers_of(call_, kSlots);
    args_.page_size = keys.shape[2];
    args_.slot_count = keys.shape[0] * keys.shape[2];
    for (const int nth : {0, 1}) {
      if (!has(kKCache + nth)) continue;
      device::Stream& stream = args_.streams[device::kKey + nth];
      require_shape(checked_, kKCache + nth, "[pages, kv_heads, page_size, head_dim]",
                    std::array<int64_t, 4>{keys.shape[0], stream.heads, keys.shape[2], has_[kKeyDim + nth]});
      const kj_tensor& cache = rows_of(kKCache + nth);
      stream.cache = {cache.data, cache.strides[2], cache.strides[1]};
      stream.page_stride = cache.strides[0];
      if (has(kKScale + nth)) read_scales(kKScale + nth, stream);
    }
  }

  void read_scales(size_t operand, device::Stream& stream) const {
    if (!kE4m3.has(has_[kCacheDtype]))
      refuse("{}: it is only for a cache in e4m3fn or e4m3fnuz", name_of(operand));
    const kj_tensor& scales = *call_.tensors[operand];
    stream.scales = static_cast<const float*>(scales.data);
    if (element_count(scales) == 1) return;
    require_shape(checked_, operand, "one element or [kv_heads]", std::array<int64_t, 1>{stream.heads});
    stream.scale_stride = scales.strides[0];
  }

  CheckedCall& checked_;
  const Call& call_;
  decltype(Problem::compiled)& has_;
  device::Args& args_;
  uint64_t element_bits_ = 0;  // or-ed from where each row starts
};

}  // namespace

void RopeOp::validate(CheckedCall& checked) const {
  CallReader(checked).read();
  settle_fnuz_224(checked.problem, kCacheDtype, kFnuz224);
}

}  // namespace kjit::rope
