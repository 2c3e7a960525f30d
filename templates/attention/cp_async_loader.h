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

  // All addresses come first, so that the lookups of pages overlap. Within a run of keys, each is a step from
  // the one before.
  template <class To, class From>
  KJ_DEVICE void request(To& to, int tile, const From& from) const {
    constexpr u32 kRowStep = ceil_div(kThreads, To::kPiecesInRow);
    constexpr bool kSteps = kThreads % To::kPiecesInRow == 0 && From::kRun % kRowStep == 0;
    constexpr u32 kPiecesInRun = kSteps ? From::kRun / kRowStep : 1;
    if (tile < source_.end_tile) {
      const typename Config::Kv* addresses[ceil_div(To::kPieces, kThreads)];
      To::template for_each_piece<kThreads>([&](int nth, int row, int column) {
        addresses[nth] = nth % kPiecesInRun == 0 ? from.address(row, column)
                                                 : addresses[nth - 1] + kRowStep * from.view.token_stride;
      });
      To::template for_each_piece<kThreads>([&](int nth, int row, int column) {
        cp_async<16>(&to.at[row][column], addresses[nth], from.has(row, column));
      });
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
