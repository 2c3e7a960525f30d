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
  static KJ_DEVICE bool agreed(bool same_in_team) { return same_in_team; }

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
  // A row that overflows skips the stores as a spare one does, so others take no extra branch before theirs.
  // But in a block of its own, LayerNorm needs up to 8 registers fewer if it branches.
  static constexpr bool kShrinksEarly = Row::kMayOverflow && Team::kTeams == 1 && kBlocks == 1 &&
                                        sizeof(typename Row::Partial) > sizeof(float);

  static KJ_DEVICE void run(const Args& args) {
    const Place place(args);
    Team::template assemble<Row>(0);
    pdl_wait();

    const Row row(args, place.row());
    // No total is below a spare team's limit, so one comparison after the reduction gives `live`.
    [[maybe_unused]] const float limit = float_from_bits(opaque(place.exists ? bits_of(kLargest<f32>) : 0));
    Tile<Row, VectorSlots<Row::kVector, kStep, kSlots, kSureSlots>> tile(
        row, {row.body_begin() + Team::member() * Row::kVector, row.body_end()});
    tile.template load_inputs<Reuse::normal>();
    Edges<Row> edges(row, Team::member());
    if constexpr (!Config::kLateWeights) tile.load_weights();
    if constexpr (kPinLoads) pin_loads();
    Team::await_members();

    auto partial = tile.partial();
    edges.add_to(partial);
    tile.template store_inputs<Reuse::normal>(place.exists);
    edges.store_inputs(place.exists);
    const auto total = Team::template total<kEven>(partial, 0);
    auto scale = row.scale_from(total);
    bool live = place.exists;
    if constexpr (kShrinksEarly) {
      if (total.overflowed()) return run_shrunk(args, true);
    } else if constexpr (Row::kMayOverflow) {
      live = Team::agreed(!total.overflowed(limit));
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

    if constexpr (Row::kMayOverflow && !kShrinksEarly) {
      const bool again = Team::kTeams == 1 ? !live : any_team_overflowed<Team::kSize, Team::kTeams>(total);
      if (again) run_shrunk(args, Team::kTeams == 1 || !live);
    }
  }

 private:
  // A spare team works on the first row and stores nothing. So the whole block reaches the reduction, and
  // no branch stands before the loads.
  struct Place {
    u64 number;
    bool exists;

    KJ_DEVICE explicit Place(const Args& args) {
      const i64 group = group_number<kBlocks>(args.lines);
      number = group * Team::kTeams + Team::number();
      exists = Team::kTeams == 1 ? group >= 0 : number < args.rows;
    }
    KJ_DEVICE u64 row() const { return exists ? number : 0; }
  };

  static KJ_COLD void run_shrunk(const Args& args, bool overflowed) {
    const Place place(args);
    if (Team::kTeams == 1 && !place.exists) return;
    Team::template assemble<Row>(1);
    const Row row = Row(args, place.row()).shrunk(/*inputs_are_stored=*/true);
    const ShrunkRow<Row, Team::kSize> shrunk(row, /*inputs_are_stored=*/true, row.body_begin(),
                                             row.body_end(), Team::member(), Team::member());
    Team::await_members();
    const auto reduce = [](const auto& own) { return Team::template total<false>(own, 1); };
    shrunk.store(reduce(shrunk.gather()), place.exists && overflowed, reduce);
  }
};

}  // namespace kj
