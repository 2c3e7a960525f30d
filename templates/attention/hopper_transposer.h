// The producer warps that transpose an fp8 V, since an 8-bit wgmma takes only K-major operands.
#pragma once

#include "attention/hopper_storage.h"
#include "mma/sm80.h"
#include "mma/sm90.h"

namespace kj::attention {

template <class Config, class Storage>
class Transposer {
 public:
  KJ_DEVICE Transposer(Storage& storage, int warp) : storage_(storage), warp_(warp) {}

  KJ_DEVICE void convert_k() {}  // it comes as wgmma wants it

  KJ_DEVICE void convert_v() {
    Mbarrier& full = storage_.v_pipeline.wait_empty(state_);
    storage_.raw_pipeline.wait_full(raw_state_);
    KJ_NO_UNROLL
    for (u32 piece = warp_; piece < Config::kBlockDv / 16; piece += Storage::kConverterWarps)
      transpose(piece);
    fence_proxy_async();
    full.arrive();
    storage_.raw_pipeline.release(raw_state_);
    state_.advance();
  }

 private:
  static constexpr int kSteps = Config::kBlockN / kWaveSize;

  // 16 columns. ldmatrix transposes them in pairs, and gives lane 4 g + t the pair g of keys 2 t and 2 t + 1
  // in every 8. A byte permute parts the pair, which leaves the keys in the order that to_operand asks for.
  KJ_DEVICE void transpose(u32 piece) const {
    const u32 lane = lane_index();
    const auto& from = storage_.raw[raw_state_.stage][piece / 8];
    u32 words[kSteps][4];
    KJ_UNROLL
    for (int step = 0; step < kSteps; ++step)
      mma::ldmatrix<true>(words[step], &from.at[kWaveSize * step + lane][16 * ((piece ^ lane) % 8)]);

    // The last four pairs store their odd column first, so that a matrix's rows lie in different banks.
    const u32 first = lane < 16 ? 0x6420 : 0x7531;
    const u32 second = first ^ 0x1111;
    const u32 column = 16 * piece + lane % 8 * 2 + (lane / 8 ^ lane / 4) % 2;
    KJ_UNROLL
    for (int step = 0; step < kSteps; ++step) {
      const auto& [a, b, c, d] = words[step];
      auto& to = storage_.v[state_.stage][step / 4];
      mma::stmatrix(&to.at[column][16 * (((2 * step + lane / 16) ^ column) % 8)],
                    {__byte_perm(a, b, first), __byte_perm(a, b, second), __byte_perm(c, d, first),
                     __byte_perm(c, d, second)});
    }
  }

  Storage& storage_;
  const u32 warp_;
  PipelineState<Storage::kRawStages> raw_state_;
  PipelineState<Config::kStages> state_;
};

}  // namespace kj::attention
