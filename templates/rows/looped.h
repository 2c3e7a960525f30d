// The `looped` variant: a block sweeps a row of any length twice, a tile at a time.
// With a run-time width, and peeled, it is also the generic kernel.
#pragma once

#include "rows/shrunk.h"

namespace kj {

// One block's sweeps over the columns from `begin` to `end` of a row's body.
// The last tile, the only one that is masked, stays in registers between them, and so do the edges.
template <class Row, class Config>
class Sweeps {
  static constexpr u32 kStep = Config::kTeamSize * Row::kVector;
  static constexpr u32 kTile = kStep * Config::kSlots;
  // Thousands of like terms added in turn would drift, so a very long row is added up in runs.
  static constexpr u32 kTilesPerRun = 128;
  static constexpr bool kHasRuns = Config::kMaxCols / kTile >= kTilesPerRun;
  template <int kSureSlots>
  using TileWith = Tile<Row, VectorSlots<Row::kVector, kStep, Config::kSlots, kSureSlots>>;
  using Scale = typename Row::Scale;

 public:
  // `member` counts this thread among all that work on the row.
  KJ_DEVICE Sweeps(const Row& row, u32 begin, u32 end, u32 member)
      : row_(row),
        has_body_(begin < end),
        first_col_(begin + thread_index() * Row::kVector),
        whole_tiles_(has_body_ ? (end - begin - 1) / kTile : 0),
        last_(row, {first_col_ + whole_tiles_ * kTile, end}),
        edges_(row, member) {}

  // Reads the columns, and gives this thread's partial.
  KJ_DEVICE typename Row::Partial gather() {
    auto partial = Row::Partial::empty();
    auto earlier_runs = Row::Partial::empty();
    KJ_NO_UNROLL
    for (u32 number = 0; number < whole_tiles_; ++number) {
      if (kHasRuns && number % kTilesPerRun == kTilesPerRun - 1) {
        earlier_runs.extend(partial);
        partial = Row::Partial::empty();
      }
      auto tile = whole_tile<Reuse::normal>(number);
      pin_loads();
      partial.extend(tile.partial());
    }
    if (kHasRuns && whole_tiles_ >= kTilesPerRun) partial.extend(earlier_runs);
    load_last<Reuse::normal>();
    if (!last_.is_empty()) partial.extend(last_.partial());
    edges_.add_to(partial);
    return partial;
  }

  // For a kernel that has not gathered.
  template <Reuse kReuse>
  KJ_DEVICE void load_last() {
    if (has_body_) last_.template load_inputs<kReuse>();
    pin_loads();
  }

  KJ_DEVICE Amax amax(const Scale& scale) {
    Amax amax{};
    edges_.raise(amax, scale);
    backwards<Reuse::normal>([&](auto& tile) { tile.raise(amax, scale); });
    return amax;
  }

  // Marking each tile as used up leaves L2 to those that are still to come.
  KJ_DEVICE void store(const Scale& scale) {
    edges_.store_inputs();
    edges_.store(scale);
    backwards<Reuse::last_use>([&](auto& tile) {
      tile.template store_inputs<Reuse::last_use>();
      tile.template store<Reuse::last_use>(scale);
    });
  }

 private:
  template <Reuse kReuse>
  KJ_DEVICE TileWith<Config::kSlots> whole_tile(u32 number) const {
    TileWith<Config::kSlots> tile(row_, {first_col_ + number * kTile, 0});
    tile.template load_inputs<kReuse>();
    return tile;
  }

  // The tiles that were read last come first, while L2 still has them.
  template <Reuse kReuse, class Visit>
  KJ_DEVICE void backwards(Visit visit) {
    if (has_body_) {
      last_.load_weights();
      visit(last_);
    }
    KJ_NO_UNROLL
    for (u32 number = whole_tiles_; number > 0; --number) {
      auto tile = whole_tile<kReuse>(number - 1);
      tile.load_weights();
      pin_loads();
      visit(tile);
    }
  }

  const Row& row_;
  bool has_body_;
  u32 first_col_;
  u32 whole_tiles_;
  TileWith<0> last_;
  Edges<Row> edges_;
};

template <class Row, class Config>
struct LoopedRow {
  using Args = typename Row::Args;
  static constexpr int kThreads = Config::kTeamSize;

  static KJ_DEVICE void run(const Args& args) {
    const i64 row_number = group_number<1>(args.lines);
    if (row_number < 0) return;
    pdl_wait();
    const Row row(args, row_number);
    Sweeps<Row, Config> sweeps(row, row.body_begin(), row.body_end(), thread_index());

    const auto total = team_total<kThreads, 1, false>(sweeps.gather());
    if constexpr (Row::kMayOverflow) {
      if (total.overflowed()) return run_shrunk(args);
    }
    auto scale = row.scale_from(total);
    if constexpr (Row::kNeedsAmax) scale.amax = team_total<kThreads, 1, false>(sweeps.amax(scale)).magnitude;
    sweeps.store(scale);
    if (thread_index() == 0) row.store_statistics(scale);
  }

 private:
  static KJ_COLD void run_shrunk(const Args& args) {
    const Row row = Row(args, group_number<1>(args.lines)).shrunk(/*inputs_are_stored=*/false);
    const ShrunkRow<Row, kThreads> shrunk(row, /*inputs_are_stored=*/false, row.body_begin(), row.body_end(),
                                          thread_index(), thread_index());
    const auto reduce = [](const auto& own) { return team_total<kThreads, 1, false>(own, 1); };
    shrunk.store(reduce(shrunk.gather()), true, reduce);
  }
};

}  // namespace kj
