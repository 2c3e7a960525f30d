// Attention for any back end: a block keeps its rows, and takes the keys and values a tile at a time.
//
// The rows are all the query heads that share one head of keys, query by query, so even one query fills a
// fragment. Warps share out the rows and, for few rows or wide values, the output's columns. An Engine has
//   Queries, Keys, Values      its tiles
//   Feed                       how keys and values get there: see feeds.h
//   Runs                       where its output's sums lie: see softmax.h
//   dot(scores, q, k, row)     the dot products of a warp's rows
//   mix(out, weights, v, column)   adds the weighted values of a warp's columns
#pragma once

#include "attention/feeds.h"
#include "attention/softmax.h"

namespace kj::attention {

template <class Config, class Expression, template <class> class EngineOf>
class Tiled {
 public:
  using Args = attention::Args;
  static constexpr int kThreads = Shape<Config>::kThreads;

  static KJ_DEVICE void run(const Args& args) {
    pdl_wait();
    u32 item = block_index();
    if (item >= args.work_tiles) return;

    const u32 split = Config::kSplitKv ? take_axis(item, args.splits) : 0;
    // The last rows see the most keys, so they start first.
    const u32 row_block = args.m_blocks - 1 - take_axis(item, args.m_blocks);
    const u32 kv_head = take_axis(item, args.kv_heads);
    const auto sequence = Sequence<Config>::template of_block<kRows, kGqaGroup>(args, item, row_block);
    if (sequence.first_row < sequence.queries * kGqaGroup) Tiled(args, sequence, kv_head).attend(split);
  }

 private:
  using Engine = EngineOf<Config>;
  using Feed = typename Engine::Feed;
  using OwnScores = Scores<Config, Expression>;
  static constexpr int kRows = Shape<Config>::kRows;
  static constexpr int kGqaGroup = Config::kGqaGroup;
  static constexpr int kMmaM = Config::kMmaM;

  struct Storage {
    typename Engine::Queries queries;
    typename Feed::Storage feed;
  };

  KJ_DEVICE Tiled(const Args& args, const Sequence<Config>& sequence, int kv_head)
      : args_(args), sequence_(sequence), kv_head_(kv_head) {}

  KJ_DEVICE void attend(u32 split) const {
    auto& storage = large_shared<Storage, Config::kSharedBytes>();
    const int first_query = row_at(0).query;
    const int last_query = lesser(row_at(kRows - 1).query, sequence_.queries - 1);
    const Range tiles = share_of(sequence_.tiles_of(args_, first_query, last_query), split);
    const Range whole = sequence_.whole_tiles_of(args_, first_query, last_query);

    Feed feed(storage.feed, {args_, sequence_, kv_head_, tiles.end});
    int queue[Feed::kDepth + 1];  // the tile in hand, and those on their way
    KJ_UNROLL
    for (int i = 0; i < Feed::kDepth; ++i) {
      queue[i] = next_shown(i == 0 ? tiles.begin : queue[i - 1] + 1, tiles.end);
      feed.request_keys(queue[i]);
      if (i + 1 < Feed::kDepth) feed.request_values(queue[i]);
    }
    load_queries(storage.queries);

    const int first_row = warp_index() / Config::kWarpsN * kMmaM * kFragmentRows;
    const int first_column = warp_index() % Config::kWarpsN * Config::kWarpDv;
    Row rows[kMmaM][2];
    KJ_UNROLL
    for (int i = 0; i < 2 * kMmaM; ++i) rows[i / 2][i % 2] = row_at(first_row + fragment_row(i));
    OnlineSoftmax<Config, OwnScores> softmax[kMmaM];
    float out[kMmaM][Config::kWarpDv / 2] = {};

    KJ_NO_UNROLL
    while (queue[0] < tiles.end) {
      const auto& keys = feed.await_keys();
      feed.request_values(queue[Feed::kDepth - 1]);
      float scores[kMmaM][Config::kBlockN / 2] = {};
      Engine::dot(scores, storage.queries, keys, first_row);
      KJ_UNROLL
      for (int i = 0; i < kMmaM; ++i) {
        OwnScores{args_, sequence_}.adjust(scores[i], rows[i], queue[0],
                                           queue[0] >= whole.begin && queue[0] < whole.end, all_rows());
        softmax[i].weigh(args_, scores[i]).apply(out[i]);
      }

      const auto& values = feed.await_values();
      queue[Feed::kDepth] = next_shown(queue[Feed::kDepth - 1] + 1, tiles.end);
      feed.request_keys(queue[Feed::kDepth]);
      Engine::mix(out, scores, values, first_column);
      KJ_UNROLL
      for (int i = 0; i < Feed::kDepth; ++i) queue[i] = queue[i + 1];
    }

    KJ_UNROLL
    for (int i = 0; i < kMmaM; ++i) {
      softmax[i].template store<typename Engine::Runs>(args_, sequence_, rows[i], out[i], first_column,
                                                       split);
    }
  }

  KJ_DEVICE Row row_at(u32 nth) const {
    const u32 row = sequence_.first_row + nth;
    return {static_cast<int>(row / kGqaGroup), static_cast<int>(kv_head_ * kGqaGroup + row % kGqaGroup)};
  }

  KJ_DEVICE Rows all_rows() const {
    return {{row_at(0).query, row_at(kRows - 1).query},
            {kv_head_ * kGqaGroup, (kv_head_ + 1) * kGqaGroup - 1}};
  }

  KJ_DEVICE Range share_of(const Range& tiles, u32 split) const {
    if constexpr (!Config::kSplitKv) return tiles;
    const u32 count = greater(tiles.end - tiles.begin, 0);
    const auto border = [&](u32 nth) {
      return tiles.begin + static_cast<int>(nth * (count / args_.splits) + lesser(nth, count % args_.splits));
    };
    return {border(split), border(split + 1)};
  }

  KJ_DEVICE int next_shown(int tile, int end) const {
    if constexpr (OwnScores::kMasked) {
      const OwnScores scores{args_, sequence_};
      const auto row = [&](u32 nth) { return row_at(nth); };
      const auto any = [](bool vote) { return any_in_block<kThreads>(vote); };
      while (tile < end && !scores.template shows_any<kRows, kThreads>(tile, all_rows(), row, any)) ++tile;
    }
    return tile;
  }

  KJ_DEVICE void load_queries(typename Engine::Queries& tile) const {
    using Q = typename Config::Q;
    Carried<Config, Q, typename Engine::Queries> carried;
    carried.load([&](int nth, int column) -> const Q* {
      const Row row = row_at(nth);
      if (row.query >= sequence_.queries || column >= Config::kHeadDim) return nullptr;
      return address_in<Q>(args_.q, sequence_.batch, row.head, sequence_.first_query + row.query) + column;
    });
    carried.write_to(tile);
  }

  const Args& args_;
  const Sequence<Config>& sequence_;
  const int kv_head_;
};

}  // namespace kj::attention
