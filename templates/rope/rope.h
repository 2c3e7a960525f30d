// Each head's norm, its rotation, and its write into a paged cache. A block has heads of one of q, k and v,
// and kHeadLanes lanes hold a head in registers, so it may be written in place.
//
// Config has X, Table, NormWeight and Cache; a width for each role and a normalized one for q and k, 0 where
// there is none; kRotary, kRotatesLast, kInterleaved and kSections; and kRun, the elements in an access.
#pragma once

#include "device/indexing.h"
#include "device/reduce.h"
#include "epilogue/steps.h"
#include "rope/args.h"

namespace kj::rope {

template <class Config, int kWidth, int kNormalized, int kRotary>
class Head {
  using X = typename Config::X;
  static constexpr int kRun = Config::kRun;
  using Run = Floats<kRun>;

 public:
  // Spare lanes repeat the last head and store nothing.
  KJ_DEVICE Head(const Args& args, const Stream& stream, u32 block) : args_(args), stream_(stream) {
    const u32 index = block * kHeadsPerBlock + thread_index() / kHeadLanes;
    exists_ = index < args.tokens * stream.heads;
    token_ = lesser(index, args.tokens * stream.heads - 1);
    head_ = take_axis(token_, stream.heads);
  }

  KJ_DEVICE void run() {
    const X* in = row_in<const X>(stream_.in, token_);
    const i64 slot = stream_.cache.data == nullptr ? -1 : args_.slots.at(token_ * args_.slots.stride);
    for_each_run([&](Run& values, int column) { values = load(in + column); });
    if constexpr (kNormalized != 0) normalize();
    if constexpr (kRotary != 0) rotate();
    if (!exists_) return;
    if (stream_.out.data != nullptr) store(row_in<X>(stream_.out, token_), 1.0F);
    if constexpr (kPresent<typename Config::Cache>) {
      if (slot < 0 || slot >= args_.slot_count) return;
      const u32 place = static_cast<u32>(slot) % args_.page_size;
      const u32 page = static_cast<u32>(slot) / args_.page_size;
      const float scale = stream_.scales == nullptr ? 1.0F : stream_.scales[head_ * stream_.scale_stride];
      store(row_in<typename Config::Cache>(stream_.cache, place) + page * stream_.page_stride, 1.0F / scale);
    }
  }

 private:
  // A lane has pairs of runs. The first kRotatedPairs of a head rotate, and the rest lie beside those.
  static constexpr int kPairs = kWidth / (2 * kRun);
  static constexpr int kRotatedPairs = kRotary / (2 * kRun);
  static constexpr int kOwnPairs = ceil_div(kPairs, kHeadLanes);

  static KJ_DEVICE int pair_of(int nth) { return nth * kHeadLanes + thread_index() % kHeadLanes; }

  static KJ_DEVICE int column_of(int pair, int side) {
    if (pair >= kRotatedPairs) return (2 * pair + side) * kRun - (Config::kRotatesLast ? kRotary : 0);
    const int first = Config::kRotatesLast ? kWidth - kRotary : 0;
    return first + (Config::kInterleaved ? 2 * pair + side : pair + side * kRotatedPairs) * kRun;
  }

  template <class Visit>
  KJ_DEVICE void for_each_run(Visit visit) {
    KJ_UNROLL
    for (int i = 0; i < 2 * kOwnPairs; ++i) {
      if (pair_of(i / 2) < kPairs) visit(runs_[i / 2][i % 2], column_of(pair_of(i / 2), i % 2));
    }
  }

  template <class T>
  KJ_DEVICE T* row_in(const Heads& heads, u32 token) const {
    return static_cast<T*>(heads.data) + token * heads.token_stride + head_ * heads.head_stride;
  }

  template <class T>
  static KJ_DEVICE Run load(const T* first) {
    return Vector<T, kRun>::template load<kRun, Reuse::normal>(first).floats();
  }

  template <class T>
  KJ_DEVICE void store(T* row, float factor) {
    for_each_run([&](const Run& values, int column) {
      Vector<T, kRun>::round(values.times(factor)).template store<kRun, Reuse::normal>(row + column);
    });
  }

  // The unit keeps the squares finite: a head is short, so finding its largest value first costs little.
  KJ_DEVICE void normalize() {
    float largest = 0;
    for_each_run([&](const Run& values, int column) {
      KJ_UNROLL
      for (const float value : values.at)
        largest = maximum(largest, column < kNormalized ? absolute(value) : 0.0F);
    });
    const float unit = !kSame<X, f16> && lane_max<kHeadLanes>(largest) > 0x1p50F ? kShrink : 1.0F;
    float squares = 0;
    for_each_run([&](Run& values, int column) {
      if (column >= kNormalized) return;
      values = values.times(unit);
      KJ_UNROLL
      for (const float value : values.at) squares = fma(value, value, squares);
    });
    const float rstd = rsqrt(fma(lane_sum<kHeadLanes>(squares), 1.0F / kNormalized, args_.eps * unit * unit));
    for_each_run([&](Run& values, int column) {
      if (column >= kNormalized) return;
      const Run weights = load(static_cast<const typename Config::NormWeight*>(stream_.norm_weight) + column);
      values = values.times(rstd);
      epilogue::affine<true>(values, Vector<f32, kRun>::round(weights), args_.weight_offset,
                             Vector<none, kRun>{});
    });
  }

  KJ_DEVICE int section_of(int frequency) const {
    const auto& counts = args_.sections;
    if (Config::kSections == kSectionsInRuns)
      return frequency < counts[0] ? 0 : frequency < counts[0] + counts[1] ? 1 : 2;
    const int turn = frequency % 3;
    return frequency / 3 < (turn == 1 ? counts[1] : counts[2]) ? turn : 0;
  }

  // It comes from device memory, so it is clamped to the table.
  KJ_DEVICE i64 position_in(int section) const {
    const IntegerTensor& all = args_.positions;
    const i64 position =
        all.data == nullptr ? token_ : all.at(token_ * all.stride + section * args_.section_stride);
    return clamp<i64>(position, 0, args_.table_rows - 1);
  }

  KJ_DEVICE Run angles_from(const void* table, i64 stride, int first_frequency) const {
    const auto* first = static_cast<const typename Config::Table*>(table) + first_frequency;
    if constexpr (Config::kSections == kOnePosition) {
      return load(first + position_in(0) * stride);
    } else {
      Run values;
      KJ_UNROLL
      for (int i = 0; i < kRun; ++i)
        values[i] = value_at(first + position_in(section_of(first_frequency + i)) * stride + i);
      return values;
    }
  }

  KJ_DEVICE void rotate() {
    KJ_UNROLL
    for (int nth = 0; nth < ceil_div(kRotatedPairs, kHeadLanes); ++nth) {
      if (pair_of(nth) >= kRotatedPairs) break;
      const Run cos = angles_from(args_.cos, args_.cos_stride, pair_of(nth) * kRun);
      const Run sin = angles_from(args_.sin, args_.sin_stride, pair_of(nth) * kRun);
      KJ_UNROLL
      for (int i = 0; i < kRun; ++i) {
        const auto member = [&](int side) -> float& {
          return Config::kInterleaved ? runs_[nth][(2 * i + side) / kRun][(2 * i + side) % kRun]
                                      : runs_[nth][side][i];
        };
        const float first = member(0);
        member(0) = fma(first, cos[i], -member(1) * sin[i]);
        member(1) = fma(first, sin[i], member(1) * cos[i]);
      }
    }
  }

  const Args& args_;
  const Stream& stream_;
  u32 token_;
  u32 head_;
  bool exists_;
  Run runs_[kOwnPairs][2] = {};
};

template <class Config>
struct Rope {
  using Args = rope::Args;
  static constexpr int kThreads = rope::kThreads;

  static KJ_DEVICE void run(const Args& args) {
    u32 block = block_index();
    pdl_wait();
    take<Config::kQueryWidth, Config::kQueryNorm, Config::kRotary>(args, args.streams[kQuery], block);
    take<Config::kKeyWidth, Config::kKeyNorm, Config::kRotary>(args, args.streams[kKey], block);
    take<Config::kValueWidth, 0, 0>(args, args.streams[kValue], block);
  }

 private:
  // The streams' blocks follow one another. A block that has been taken wraps round to a number past them
  // all.
  template <int kWidth, int kNormalized, int kRotary>
  static KJ_DEVICE void take(const Args& args, const Stream& stream, u32& block) {
    if constexpr (kWidth != 0) {
      if (block < stream.blocks) Head<Config, kWidth, kNormalized, kRotary>(args, stream, block).run();
      block -= stream.blocks;
    }
  }
};

}  // namespace kj::rope
