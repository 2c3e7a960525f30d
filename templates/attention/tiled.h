// FlashAttention's mainloop on a warp's atom: `portable`, `tensor_core`, `decode`, `mfma` and `wmma`.
//
// A block keeps its rows of Q, and takes K and V a tile at a time. With packed GQA even one query fills an
// MMA. Warps share out the rows and, for few rows or a wide V, the output's columns.
#pragma once

#include "attention/epilogue.h"
#include "attention/loader.h"
#include "attention/scheduler.h"
#include "device/reduce.h"

namespace kj::attention {

template <class Config, class Expression, class Atom, template <class, int, class, class> class LoaderOf>
class Tiled {
  using Layout = typename Atom::Layout;

 public:
  using Args = attention::Args;
  static constexpr int kThreads = Config::kWarpsM * Config::kWarpsN * Layout::kLanes;

  static KJ_DEVICE void run(const Args& args) {
    pdl_wait();
    Work work;
    if (SingleTileScheduler<Config, Work>::find(args, work)) Tiled(args, work).attend();
  }

 private:
  static constexpr int kMmaM = Config::kMmaM;
  static constexpr int kBlockM = Config::kWarpsM * kMmaM * Layout::kRows;
  static constexpr int kGqaGroup = Config::kGqaGroup;
  static constexpr int kPaddedHeadDim = round_up(Config::kHeadDim, 16);  // with zeros

  using Kv = typename Atom::template Stored<typename Config::Kv>;
  using TileQ = SharedTile<typename Atom::template Stored<typename Config::Q>, kBlockM, kPaddedHeadDim>;
  using Loader = LoaderOf<Config, kThreads, SharedTile<Kv, Config::kBlockN, kPaddedHeadDim>,
                          SharedTile<Kv, Config::kBlockN, Config::kWarpsN * Config::kWarpDv>>;
  using Work = WorkTile<Config, kBlockM, kGqaGroup>;
  using OwnScores = Scores<Config, Expression>;
  static constexpr int kStages = Loader::kStages;

  struct Storage {
    TileQ q;
    typename Loader::Storage kv;
  };

  KJ_DEVICE Tiled(const Args& args, const Work& work)
      : args_(args), work_(work), sequence_(work.sequence), mask_tiles_(work.mask_tiles(args)) {}

  KJ_DEVICE void attend() const {
    auto& storage = large_shared<Storage, Config::kSharedBytes>();
    const Range tiles = work_.tiles;
    const Range unmasked = sequence_.unmasked_tiles_of(args_, work_.row(0).query, work_.last_query());

    Loader loader(storage.kv, {args_, sequence_, work_.kv_head(), tiles.end});
    int queue[kStages + 1];  // the tile in hand, and those on their way
    KJ_UNROLL
    for (int i = 0; i < kStages; ++i) {
      queue[i] = next_visible(i == 0 ? tiles.begin : queue[i - 1] + 1, tiles.end);
      loader.request_k(queue[i]);
      if (i + 1 < kStages) loader.request_v(queue[i]);
    }
    load_q(storage.q);

    const int first_row = Layout::warp() / Config::kWarpsN * kMmaM * Layout::kRows;
    const int first_column = Layout::warp() % Config::kWarpsN * Config::kWarpDv;
    LaneRows<Layout> rows[kMmaM];
    KJ_UNROLL
    for (int i = 0; i < Layout::kRowsPerLane * kMmaM; ++i)
      rows[i / Layout::kRowsPerLane].at[i % Layout::kRowsPerLane] = work_.row(first_row + Layout::row(i));
    const float scale = OwnScores::scale_of(args_, work_.kv_head());
    OnlineSoftmax<Layout, OwnScores> softmax[kMmaM];
    float out[kMmaM][Layout::values_in(Config::kWarpDv)] = {};

    KJ_NO_UNROLL
    while (queue[0] < tiles.end) {
      const auto& k = loader.wait_k();
      loader.request_v(queue[kStages - 1]);
      float scores[kMmaM][Layout::values_in(Config::kBlockN)] = {};
      Atom::template gemm_ss<Config::kHeadDim>(scores, storage.q, k, first_row);
      KJ_UNROLL
      for (int m = 0; m < kMmaM; ++m) {
        const float rest = OwnScores{args_, sequence_}.adjust(
            scores[m], scale, rows[m], queue[0], queue[0] >= unmasked.begin && queue[0] < unmasked.end,
            all_rows(), [&]() {
              if constexpr (kPresent<typename Config::Mask>) {
                if (mask_tiles_.at(queue[0]) != TileClass::unmasked)
                  OwnScores{args_, sequence_}.add_mask_from_tensor(scores[m], rows[m], queue[0]);
              }
            });
        softmax[m].update(scores[m], rest).apply(out[m]);
      }

      const auto& v = loader.wait_v();
      queue[kStages] = next_visible(queue[kStages - 1] + 1, tiles.end);
      loader.request_k(queue[kStages]);
      Atom::gemm_rs(out, scores, v, first_column);
      KJ_UNROLL
      for (int i = 0; i < kStages; ++i) queue[i] = queue[i + 1];
    }

    KJ_UNROLL
    for (int m = 0; m < kMmaM; ++m)
      Epilogue<Config, Atom>::store(args_, sequence_, work_.split, rows[m], softmax[m], out[m], first_column);
  }

  KJ_DEVICE Rows all_rows() const {
    return {{work_.row(0).query, work_.row(kBlockM - 1).query},
            {work_.first_head, work_.first_head + kGqaGroup - 1}};
  }

  KJ_DEVICE int next_visible(int tile, int end) const {
    if constexpr (OwnScores::kMasked) {
      const OwnScores scores{args_, sequence_};
      const auto row = [&](u32 nth) { return work_.row(nth); };
      const auto any = [](bool vote) { return any_in_block<kThreads>(vote); };
      while (tile < end &&
             !scores.template any_visible<kBlockM, kThreads>(tile, mask_tiles_, all_rows(), row, any))
        ++tile;
    }
    return tile;
  }

  KJ_DEVICE void load_q(TileQ& tile) const {
    using Q = typename Config::Q;
    StagedTile<Config, kThreads, Q, TileQ> staged;
    staged.load([&](int nth, int column) -> const Q* {
      const Row row = work_.row(nth);
      if (row.query >= sequence_.queries || column >= Config::kHeadDim) return nullptr;
      return address_in<Q>(args_.q, sequence_.batch, row.head, sequence_.first_query + row.query) + column;
    });
    staged.write_to(tile);
  }

  const Args& args_;
  const Work& work_;
  const Sequence<Config>& sequence_;
  const MaskTileRow mask_tiles_;
};

}  // namespace kj::attention
