// `tensor_core` and `decode`: the products on a warp's tensor cores.
#pragma once

#include "attention/tiled.h"
#include "device/matrix.h"

namespace kj::attention {

// Straight from memory to a ring of tiles, with no thread waiting.
template <class Config, class Keys, class Values>
class CpAsyncLoader {
 public:
  static constexpr int kDepth = Config::kStages;
  struct Storage {
    Keys keys[kDepth];
    Values values[kDepth];
  };

  KJ_DEVICE CpAsyncLoader(Storage& storage, const KvSource<Config>& source)
      : storage_(storage), source_(source) {}

  KJ_DEVICE void request_keys(int tile) {
    request(storage_.keys[next(keys_requested_)], tile, source_.keys(tile));
  }
  KJ_DEVICE void request_values(int tile) {
    request(storage_.values[next(values_requested_)], tile, source_.values(tile));
  }
  KJ_DEVICE const Keys& await_keys() { return await(storage_.keys[awaited_]); }
  KJ_DEVICE const Values& await_values() { return await(storage_.values[next(awaited_)]); }

 private:
  static constexpr int kThreads = Shape<Config>::kThreads;
  // In decoding, no other block wants the same keys.
  static constexpr Reuse kReuse = Config::kSplitKv ? Reuse::last_use : Reuse::normal;

  static KJ_DEVICE u32 next(u32& stage) {
    const u32 now = stage;
    stage = now + 1 == kDepth ? 0 : now + 1;
    return now;
  }

  // All addresses come first, so that the lookups of pages overlap.
  template <class To, class Source>
  KJ_DEVICE void request(To& to, int tile, Source source) const {
    if (tile < source_.end_tile) {
      const void* addresses[ceil_div(To::kPieces, kThreads)];
      To::template for_each_piece<kThreads>(
          [&](int nth, int row, int column) { addresses[nth] = source(row, column); });
      To::template for_each_piece<kThreads>(
          [&](int nth, int row, int column) { cp_async<kReuse>(&to.at[row][column], addresses[nth]); });
    }
    cp_async_commit();
  }

  template <class To>
  static KJ_DEVICE const To& await(To& tile) {
    cp_async_wait<2 * kDepth - 2>();
    sync_block();
    return tile;
  }

  Storage& storage_;
  const KvSource<Config> source_;
  u32 keys_requested_ = 0;
  u32 values_requested_ = 0;
  u32 awaited_ = 0;
};

template <class Config>
struct TensorCoreEngine {
  using T = typename Config::Operand;
  using Queries = typename Shape<Config>::template Queries<T>;
  using Keys = typename Shape<Config>::template Keys<T>;
  using Values = typename Shape<Config>::template Values<T>;
  using Feed =
      Choose<Config::kStages == 0, RegisterLoader<Config, Keys, Values>, CpAsyncLoader<Config, Keys, Values>>;
  using Runs = FragmentRuns;
  static constexpr int kMmaM = Config::kMmaM;

  template <int N>
  static KJ_DEVICE void dot(float (&scores)[kMmaM][N], const Queries& queries, const Keys& keys,
                            int first_row) {
    KJ_UNROLL
    for (int depth = 0; depth < Config::kHeadDim; depth += 16) {
      u32 left[kMmaM][4];
      KJ_UNROLL
      for (int i = 0; i < kMmaM; ++i) load_left(left[i], queries.at, first_row + i * kFragmentRows, depth);
      KJ_UNROLL
      for (int sum = 0; sum < N; sum += 8) {
        u32 right[4];
        load_right(right, keys.at, 2 * sum, depth);
        KJ_UNROLL
        for (int i = 0; i < 2 * kMmaM; ++i)
          multiply_add<T>(scores[i / 2] + sum + i % 2 * 4, left[i / 2], right + i % 2 * 2);
      }
    }
  }

  template <int M, int N>
  static KJ_DEVICE void mix(float (&out)[kMmaM][M], const float (&weights)[kMmaM][N], const Values& values,
                            int first_column) {
    u32 left[kMmaM][N / 2];
    KJ_UNROLL
    for (int i = 0; i < kMmaM; ++i) round_to_operand<T>(weights[i], left[i]);
    KJ_UNROLL
    for (int key = 0; key < Config::kBlockN; key += 16) {
      KJ_UNROLL
      for (int sum = 0; sum < M; sum += 8) {
        u32 right[4];
        load_right_across(right, values.at, first_column + 2 * sum, key);
        KJ_UNROLL
        for (int i = 0; i < 2 * kMmaM; ++i)
          multiply_add<T>(out[i / 2] + sum + i % 2 * 4, left[i / 2] + key / 4, right + i % 2 * 2);
      }
    }
  }
};

}  // namespace kj::attention
