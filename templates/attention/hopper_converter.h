// The producer warps that turn raw fp8 stages into the 16-bit, swizzled K and V that wgmma reads.
#pragma once

#include "attention/hopper_storage.h"
#include "device/vector.h"

namespace kj::attention {

template <class Config, class Storage>
class Converter {
 public:
  KJ_DEVICE Converter(Storage& storage, int warp) : storage_(storage), first_group_(warp) {}

  KJ_DEVICE void convert_k() {
    convert<typename Storage::T>(storage_.k[state_.stage], storage_.k_pipeline.wait_empty(state_));
  }

  KJ_DEVICE void convert_v() {
    convert<typename Storage::V>(storage_.v[state_.stage], storage_.v_pipeline.wait_empty(state_));
    state_.advance();
  }

 private:
  using Raw = Vector<typename Config::Kv, 8>;
  static constexpr int kGroups = Config::kBlockN / 8;  // of rows, after which the swizzle repeats

  template <class To, int kTiles>
  KJ_DEVICE void convert(typename Storage::KvTile (&stage)[kTiles], Mbarrier& full) {
    const auto& raw = storage_.raw[raw_state_.stage];
    const u32 piece = lane_index() % 8;
    // Half a warp reads two rows that are 4 apart, which the swizzle puts in different banks.
    const auto row_of = [lane = static_cast<u32>(lane_index())](int i) {
      return lane / 8 % 2 * 4 + lane / 16 + i % 2 * 2;
    };
    storage_.raw_pipeline.wait_full(raw_state_);
    const auto read = [&](uint2(&pieces)[2 * kTiles], int group) {
      KJ_UNROLL
      for (int i = 0; i < 2 * kTiles; ++i) {
        const u32 column = (i / 2 % 2 * 64 + 8 * piece) ^ 16 * row_of(i);
        pieces[i] = *reinterpret_cast<const uint2*>(
            &raw[i / 4].at[8 * lesser(group, kGroups - 1) + row_of(i)][column]);
      }
    };
    int group = first_group_;
    uint2 next[2 * kTiles];  // read a turn ahead, since no other warp would fill the wait
    read(next, group);
    KJ_UNROLL_BY_2
    for (; group < kGroups; group += Storage::kConverterWarps) {
      uint2 pieces[2 * kTiles];
      KJ_UNROLL
      for (int i = 0; i < 2 * kTiles; ++i) pieces[i] = next[i];
      read(next, group + Storage::kConverterWarps);
      KJ_UNROLL
      for (int i = 0; i < 2 * kTiles; ++i) {
        const Vector<To, 8> wide = widened<To>({{pieces[i].x, pieces[i].y}});
        *reinterpret_cast<uint4*>(&stage[i / 2].at[8 * group + row_of(i)][8 * (piece ^ row_of(i))]) = {
            wide.words[0], wide.words[1], wide.words[2], wide.words[3]};
      }
    }
    first_group_ = group - kGroups;  // the warps take turns at the odd groups
    fence_proxy_async();
    full.arrive();
    storage_.raw_pipeline.release(raw_state_);
  }

  template <class To>
  static KJ_DEVICE Vector<To, 8> widened(const Raw& raw) {
    if constexpr (kSame<typename Config::Kv, e4m3fn> && kSame<To, f16>) {
      const auto pair = [&](int i) { return e4m3fn_pair_to_f16(raw.words[i / 2] >> i % 2 * 16); };
      return {{pair(0), pair(1), pair(2), pair(3)}};
    } else if constexpr (kSame<typename Config::Kv, e5m2> && kSame<To, f16>) {
      const auto pair = [&](int i) { return __byte_perm(raw.words[i / 2], 0, i % 2 == 0 ? 0x1404 : 0x3424); };
      return {{pair(0), pair(1), pair(2), pair(3)}};
    } else {
      return raw.template as<To>();
    }
  }

  Storage& storage_;
  int first_group_;
  PipelineState<Storage::kRawStages> raw_state_;
  PipelineState<Config::kStages> state_;
};

}  // namespace kj::attention
