// The Loader that copies K and V straight to a ring of tiles, with no thread waiting: see loader.h.
#pragma once

#include "attention/loader.h"
#include "device/cp_async.h"

namespace kj::attention {

template <class Config, int kThreads, class TileK, class TileV>
class CpAsyncLoader {
 public:
  static constexpr int kStages = Config::kStages;
  struct Storage {
    TileK k[kStages];
    TileV v[kStages];
  };

  KJ_DEVICE CpAsyncLoader(Storage& storage, const KvSource<Config>& source)
      : storage_(storage), source_(source) {}

  KJ_DEVICE void request_k(int tile) { request(storage_.k[next(k_requested_)], tile, source_.k(tile)); }
  KJ_DEVICE void request_v(int tile) { request(storage_.v[next(v_requested_)], tile, source_.v(tile)); }
  KJ_DEVICE const TileK& wait_k() { return wait(storage_.k[awaited_]); }
  KJ_DEVICE const TileV& wait_v() { return wait(storage_.v[next(awaited_)]); }

 private:
  static KJ_DEVICE u32 next(u32& stage) {
    const u32 now = stage;
    stage = now + 1 == kStages ? 0 : now + 1;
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
          [&](int nth, int row, int column) { cp_async(&to.at[row][column], addresses[nth]); });
    }
    cp_async_commit();
  }

  template <class To>
  static KJ_DEVICE const To& wait(To& tile) {
    cp_async_wait<2 * kStages - 2>();
    sync_block();
    return tile;
  }

  Storage& storage_;
  const KvSource<Config> source_;
  u32 k_requested_ = 0;
  u32 v_requested_ = 0;
  u32 awaited_ = 0;
};

}  // namespace kj::attention
