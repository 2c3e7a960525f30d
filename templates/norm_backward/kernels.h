// The backward kernels. A fixed number of blocks share the rows out in a fixed order, and each leaves its
// sums for the parameters in the workspace. A last kernel adds those up, so no atomic is needed.
#pragma once

#include "norm_backward/row.h"
#include "rows/resident.h"

namespace kj::norm_backward {

// `persistent` and `multi_row`: weights and sums stay in registers, and so does a row while the next loads.
template <class Config>
struct ResidentGradients {
  using GradientRow = Row<Config>;
  using Args = typename GradientRow::Args;
  using Team = BlockTeams<Config>;
  static constexpr int kThreads = Team::kSize * Team::kTeams;
  static constexpr int kVector = Config::kVector;
  static constexpr int kSlots = Config::kSlots;
  static constexpr int kStep = Team::kSize * kVector;
  static constexpr int kSums = GradientRow::kSums;
  using Slots = VectorSlots<kVector, kStep, kSlots, Config::kMaxCols / kStep>;

  struct Loaded {
    typename GradientRow::Input inputs[kSlots];
    typename GradientRow::Saved saved;

    KJ_DEVICE void load(const Args& args, u64 row_number, const Slots& slots) {
      const GradientRow row(args, lesser(row_number, args.rows - 1));
      KJ_UNROLL
      for (int slot = 0; slot < kSlots; ++slot) {
        inputs[slot] = row.template load_input<Reuse::normal>(slots.col(slot));
      }
      saved = row.load_saved();
    }
  };

  static KJ_DEVICE void run(const Args& args) {
    pdl_wait();
    const Slots slots{Team::member() * kVector, Config::kMaxCols};
    const GradientRow any_row(args, 0);
    const u64 rows_per_turn = args.blocks * Team::kTeams;
    u64 first_row = u64{block_x()} * Team::kTeams;

    Loaded next;
    next.load(args, first_row + Team::number(), slots);
    typename GradientRow::Weights weights[kSlots];
    KJ_UNROLL
    for (int slot = 0; slot < kSlots; ++slot) weights[slot] = any_row.load_weights(slots.col(slot));
    Floats<kVector> sums[kSlots][greater(kSums, 1)] = {};

    KJ_NO_UNROLL
    for (u32 turn = 0; first_row < args.rows; ++turn, first_row += rows_per_turn) {
      const u64 row_number = first_row + Team::number();
      Loaded own = next;
      if (row_number + rows_per_turn < args.rows) next.load(args, row_number + rows_per_turn, slots);
      pin_loads();

      const GradientRow row(args, row_number);
      auto partial = GradientRow::Partial::empty();
      KJ_UNROLL
      for (int slot = 0; slot < kSlots; ++slot) {
        weights[slot].drop_conversions();
        if (slots.holds(slot)) row.add(partial, own.inputs[slot], weights[slot], own.saved);
      }
      const auto scale =
          row.scale_from(team_total<Team::kSize, Team::kTeams, false>(partial, turn), own.saved);
      KJ_UNROLL
      for (int slot = 0; slot < kSlots; ++slot) {
        own.inputs[slot].grad_out.drop_conversions();
        own.inputs[slot].x.drop_conversions();
        weights[slot].drop_conversions();
        if (row_number < args.rows && slots.holds(slot)) {
          row.store(slots.col(slot), own.inputs[slot], weights[slot], scale, sums[slot]);
        }
      }
    }

    KJ_UNROLL
    for (int slot = 0; slot < kSlots; ++slot) {
      KJ_UNROLL
      for (int sum = 0; sum < kSums; ++sum) {
        const auto total = Vector<f32, kVector>::round(across_teams(sums[slot][sum]));
        if (Team::number() == 0 && slots.holds(slot)) {
          total.template store<kVector, Reuse::normal>(any_row.partial_sums(sum, slots.col(slot)));
        }
      }
    }
  }

 private:
  // The first team gets the total.
  static KJ_DEVICE Floats<kVector> across_teams(Floats<kVector> own) {
    if constexpr (Team::kTeams > 1) {
      auto& all = shared<float[kVector][kThreads]>();
      KJ_UNROLL
      for (int i = 0; i < kVector; ++i) all[i][thread_index()] = own[i];
      sync_block();
      for (int team = 1; team < Team::kTeams && Team::number() == 0; ++team) {
        KJ_UNROLL
        for (int i = 0; i < kVector; ++i) own[i] += all[i][team * Team::kSize + thread_index()];
      }
      sync_block();
    }
    return own;
  }
};

// `looped`: two sweeps over each row. The sums live in the workspace, where one thread owns each.
template <class Config>
struct LoopedGradients {
  using GradientRow = Row<Config>;
  using Args = typename GradientRow::Args;
  static constexpr int kThreads = Config::kTeamSize;
  static constexpr int kVector = Config::kVector;
  static constexpr int kSlots = Config::kSlots;
  static constexpr u32 kTile = kThreads * kVector * kSlots;
  static constexpr u32 kTiles = (Config::kMaxCols + kTile - 1) / kTile;
  static constexpr int kSums = GradientRow::kSums;
  using Sums = Vector<f32, kVector>;

  struct Loaded {
    VectorSlots<kVector, kThreads * kVector, kSlots, Config::kMaxCols % kTile == 0 ? kSlots : 0> slots;
    typename GradientRow::Input inputs[kSlots];
    typename GradientRow::Weights weights[kSlots];

    template <Reuse kReuse>
    KJ_DEVICE void load(const GradientRow& row, u32 tile) {
      slots = {tile * kTile + thread_index() * kVector, Config::kMaxCols};
      KJ_UNROLL
      for (int slot = 0; slot < kSlots; ++slot) {
        inputs[slot] = row.template load_input<kReuse>(slots.col(slot));
        weights[slot] = row.load_weights(slots.col(slot));
      }
    }
  };

  static KJ_DEVICE void run(const Args& args) {
    pdl_wait();
    u32 turn = 0;
    KJ_NO_UNROLL
    for (u64 row_number = block_x(); row_number < args.rows; row_number += args.blocks, ++turn) {
      const GradientRow row(args, row_number);
      const auto saved = row.load_saved();
      const auto scale = row.scale_from(team_total<kThreads, 1, false>(gather(row, saved), turn), saved);
      KJ_NO_UNROLL
      for (u32 tile = kTiles; tile > 0; --tile) store(row, tile - 1, scale, turn == 0);
    }
  }

 private:
  static KJ_DEVICE auto gather(const GradientRow& row, const typename GradientRow::Saved& saved) {
    auto partial = GradientRow::Partial::empty();
    KJ_NO_UNROLL
    for (u32 tile = 0; tile < kTiles; ++tile) {
      Loaded own;
      own.template load<Reuse::normal>(row, tile);
      pin_loads();
      auto of_tile = GradientRow::Partial::empty();
      KJ_UNROLL
      for (int slot = 0; slot < kSlots; ++slot) {
        if (own.slots.holds(slot)) row.add(of_tile, own.inputs[slot], own.weights[slot], saved);
      }
      partial.absorb(of_tile);
    }
    return partial;
  }

  static KJ_DEVICE void store(const GradientRow& row, u32 tile, const typename GradientRow::Scale& scale,
                              bool first_row) {
    Loaded own;
    own.template load<Reuse::last_use>(row, tile);
    KJ_UNROLL
    for (int slot = 0; slot < kSlots; ++slot) {
      if (!own.slots.holds(slot)) continue;
      const u32 col = own.slots.col(slot);
      Floats<kVector> sums[greater(kSums, 1)] = {};
      KJ_UNROLL
      for (int sum = 0; sum < kSums; ++sum) {
        if (!first_row) {
          sums[sum] = Sums::template load<kVector, Reuse::normal>(row.partial_sums(sum, col)).floats();
        }
      }
      row.store(col, own.inputs[slot], own.weights[slot], scale, sums);
      KJ_UNROLL
      for (int sum = 0; sum < kSums; ++sum) {
        Sums::round(sums[sum]).template store<kVector, Reuse::normal>(row.partial_sums(sum, col));
      }
    }
  }
};

// Adds up the blocks' partial sums of kSumColumns columns, of the gradient that block_y names.
template <class Config>
struct ColumnSums {
  using Args = RowArgs<kTensors>;
  using GradWeight = typename Config::GradWeight;
  using GradBias = typename Config::GradBias;
  static constexpr int kThreads = kSumThreads;
  static constexpr int kSums = kPresent<GradWeight> + kPresent<GradBias>;
  static constexpr int kTeams = kThreads / kSumColumns;
  static constexpr int kLoadsInFlight = 8;

  static KJ_DEVICE void run(const Args& args) {
    pdl_wait();
    const u32 team = thread_index() / kSumColumns;
    const u32 col = lesser(block_x() * kSumColumns + thread_index() % kSumColumns, args.cols - 1);
    const float* partials = static_cast<const float*>(args.workspace) + u64{block_y()} * args.cols + col;

    float total = 0.0F;
    for (u32 first = team; first < args.blocks; first += kTeams * kLoadsInFlight) {
      float loaded[kLoadsInFlight];
      KJ_UNROLL
      for (int i = 0; i < kLoadsInFlight; ++i) {
        const u32 part = first + i * kTeams;
        loaded[i] = part < args.blocks ? partials[u64{part} * kSums * args.cols] : 0.0F;
      }
      KJ_UNROLL
      for (const float value : loaded) total += value;
    }

    auto& totals = shared<float[kThreads]>();
    totals[thread_index()] = total;
    sync_block();
    if (team != 0 || col != block_x() * kSumColumns + thread_index()) return;
    KJ_UNROLL
    for (int other = 1; other < kTeams; ++other) total += totals[other * kSumColumns + thread_index()];
    if (kPresent<GradWeight> && block_y() == 0) {
      store<GradWeight>(args.tensors[kGradWeight].data, col, total);
    } else {
      store<GradBias>(args.tensors[kGradBias].data, col, total);
    }
  }

 private:
  template <class T>
  static KJ_DEVICE void store(void* tensor, u32 col, float value) {
    if constexpr (kPresent<T>) {
      Vector<T, 1>::round({value}).template store<1, Reuse::normal>(static_cast<T*>(tensor) + col);
    }
  }
};

}  // namespace kj::norm_backward
