// The `persistent` and `multi_row` variants: a team of threads holds a row in registers, so it is read once.
#pragma once

#include "rows/shrunk.h"

namespace kj {

// The threads of one block, as Config::kRowsPerBlock teams.
template <class Config>
struct BlockTeams {
  static constexpr int kBlocks = 1;
  static constexpr int kSize = Config::kTeamSize;
  static constexpr int kTeams = Config::kRowsPerBlock;

  static KJ_DEVICE u32 member() { return kTeams == 1 ? thread_index() : thread_index() % kSize; }
  static KJ_DEVICE u32 number() { return kTeams == 1 ? 0 : thread_index() / kSize; }

  template <class Row>
  static KJ_DEVICE void assemble(u32 /*turn*/) {}
  static KJ_DEVICE void await_members() {}

  template <bool kEven, class Partial>
  static KJ_DEVICE Partial total(const Partial& own, u32 turn) {
    return team_total<kSize, kTeams, kEven>(own, turn);
  }
};

template <class Row, class Config, class Team = BlockTeams<Config>>
struct ResidentRows {
  using Args = typename Row::Args;
  static constexpr int kBlocks = Team::kBlocks;
  static constexpr int kThreads = Team::kSize * Team::kTeams / kBlocks;

  // A thread holds every Team::kSize-th vector of the row, one to a slot.
  static constexpr int kStep = Team::kSize * Row::kVector;
  static constexpr int kSlots = Config::kSlots;
  static constexpr int kSureSlots = Row::kMinBody / kStep;
  static constexpr bool kEven = kSureSlots == kSlots && !Row::kPeeled;

  // With few loads a lane, other teams hide the wait better than a scheduling barrier does.
  static constexpr bool kPinLoads = Team::kTeams == 1 || kSlots > 3;
  // Converting twice costs time, so it is worth it only where registers would keep a second block out.
  static constexpr int kWordsAsFloats = kSlots * (Row::kVector + Row::template Weights<Row::kVector>::kWords);
  static constexpr bool kConvertTwice = kWordsAsFloats > (kThreads > 512 ? 16 : 48);

  static KJ_DEVICE void run(const Args& args) {
    const i64 group = group_number<kBlocks>(args.lines);
    const u64 row_number = group * Team::kTeams + Team::number();
    Team::template assemble<Row>(0);
    pdl_wait();

    // A spare team works on the first row and stores nothing. So the whole block reaches the reduction, and
    // no branch stands before the loads.
    const bool exists = Team::kTeams == 1 ? group >= 0 : row_number < args.rows;
    const Row row(args, exists ? row_number : 0);
    Tile<Row, VectorSlots<Row::kVector, kStep, kSlots, kSureSlots>> tile(
        row, {row.body_begin() + Team::member() * Row::kVector, row.body_end()});
    tile.template load_inputs<Reuse::normal>();
    Edges<Row> edges(row, Team::member());
    if constexpr (!Config::kLateWeights) tile.load_weights();
    if constexpr (kPinLoads) pin_loads();
    Team::await_members();

    auto partial = tile.partial();
    edges.add_to(partial);
    tile.template store_inputs<Reuse::normal>(exists);
    edges.store_inputs(exists);
    const auto total = Team::template total<kEven>(partial, 0);
    auto scale = row.scale_from(total);
    const bool live = exists && !has_overflowed(total);
    // One branch for a team that has its blocks to itself leaves its epilogue straight-line code.
    if constexpr (Team::kTeams == 1) {
      if (!live) return exists ? run_shrunk(row, true) : void();
    }
    if constexpr (kConvertTwice) tile.drop_conversions();

    if constexpr (Row::kNeedsAmax) {
      Amax amax{};
      tile.raise(amax, scale);
      edges.raise(amax, scale);
      scale.amax = Team::template total<kEven>(amax, 0).magnitude;
    }
    tile.template store<Reuse::normal, Config::kLateWeights>(scale, live);
    edges.store(scale, live);
    if (live && Team::member() == 0) row.store_statistics(scale);

    if constexpr (Team::kTeams > 1 && Row::kMayOverflow) {
      if (any_team_overflowed<Team::kSize, Team::kTeams>(total)) run_shrunk(row, exists && !live);
    }
  }

 private:
  static KJ_DEVICE bool has_overflowed(const typename Row::Partial& total) {
    if constexpr (Row::kMayOverflow) return total.overflowed();
    return false;
  }

  static KJ_DEVICE void run_shrunk(const Row& given, bool live) {
    if constexpr (Row::kMayOverflow) {
      Team::template assemble<Row>(1);
      const Row row = given.shrunk(/*inputs_are_stored=*/true);
      ShrunkRow<Row, Team::kSize> shrunk(row, /*inputs_are_stored=*/true, row.body_begin(), row.body_end(),
                                         Team::member(), Team::member());
      Team::await_members();
      shrunk.store(Team::template total<false>(shrunk.gather(), 1), live, [](const Amax& own) {
        return Team::template total<false>(own, Team::kTeams == 1 ? 0 : 1);
      });
    }
  }
};

}  // namespace kj
