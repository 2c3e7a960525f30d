// A thread's share of a row, in registers, and the steps that every variant takes with it:
// load, add to a partial, and once the row's scale is known, store.
//
// A Row gives those steps its op. norm/norm.h and softmax/softmax.h are two. For N elements from a column:
//   load_input, load_weights    what the reduction needs, and what only the epilogue does
//   values(input)               what goes into its Partial, whose total scale_from turns into a Scale
//   store_input                 the output that needs no scale, such as a fused add's sum
//   result, store_result        the epilogue
// If kMayOverflow, a total can overflow, and `shrunk` gives the Row that shrunk.h then works on.
// If kNeedsAmax, the largest magnitude of the whole row's results is put into scale.amax before any store.
#pragma once

#include "device/reduce.h"
#include "epilogue/quantize.h"
#include "rows/access.h"

namespace kj {

// Every kStep-th vector from `first`, up to `end`. The first kSure are there for every thread.
// An empty slot loads the last vector again and drops it, so that no load is behind a branch.
template <int kVector, int kStep, int kCount, int kSure>
struct VectorSlots {
  static constexpr int kWidth = kVector;
  static constexpr int kSlots = kCount;
  u32 first;
  u32 end;

  KJ_DEVICE bool holds(int slot) const { return slot < kSure || first + slot * kStep < end; }
  KJ_DEVICE u32 col(int slot) const { return holds(slot) ? first + slot * kStep : end - kVector; }
};

// One element of a peeled row's edges, for each of a team's first threads.
struct EdgeSlot {
  static constexpr int kWidth = 1;
  static constexpr int kSlots = 1;
  u32 column;
  u32 cols;

  template <class Row>
  KJ_DEVICE EdgeSlot(const Row& row, u32 member)
      : column(member < row.body_begin() ? member : member - row.body_begin() + row.body_end()),
        cols(row.cols()) {}

  KJ_DEVICE bool holds(int /*slot*/) const { return column < cols; }
  KJ_DEVICE u32 col(int /*slot*/) const { return column; }
};

template <class Row, class Slots>
class Tile {
  static constexpr int kWidth = Slots::kWidth;
  static constexpr int kSlots = Slots::kSlots;
  using Input = typename Row::template Input<kWidth>;
  using Weights = typename Row::template Weights<kWidth>;

 public:
  KJ_DEVICE Tile(const Row& row, Slots slots) : row_(row), slots_(slots) {}

  [[nodiscard]] KJ_DEVICE bool is_empty() const { return !slots_.holds(0); }

  template <Reuse kReuse>
  KJ_DEVICE void load_inputs() {
    if (!Row::kPeeled || kWidth == 1 || row_.inputs_are_aligned()) {
      load_inputs<kReuse, Phase::aligned>();
    } else {
      load_inputs<kReuse, Phase::any>();
    }
  }

  KJ_DEVICE void load_weights() {
    KJ_UNROLL
    for (int slot = 0; slot < kSlots; ++slot) load_weights(slot);
  }

  [[nodiscard]] KJ_DEVICE typename Row::Partial partial() const {
    auto own = Row::Partial::empty();
    KJ_UNROLL
    for (int slot = 0; slot < kSlots; ++slot) {
      if (slots_.holds(slot)) own.add(row_.values(inputs_[slot]), slot + 1);
    }
    return own;
  }

  KJ_DEVICE void drop_conversions() {
    KJ_UNROLL
    for (Input& input : inputs_) input.drop_conversions();
  }

  KJ_DEVICE void raise(Amax& amax, const typename Row::Scale& scale) const {
    KJ_UNROLL
    for (int slot = 0; slot < kSlots; ++slot) {
      if (slots_.holds(slot)) amax.add(row_.result(inputs_[slot], weights_[slot], scale));
    }
  }

  // `live` is false for a row that is not there.
  template <Reuse kReuse>
  KJ_DEVICE void store_inputs(bool live = true) const {
    KJ_UNROLL
    for (int slot = 0; slot < kSlots; ++slot) {
      if (live && slots_.holds(slot)) row_.template store_input<kReuse>(slots_.col(slot), inputs_[slot]);
    }
  }

  // Every lane goes through the epilogue, which may shuffle.
  template <Reuse kReuse, bool kLoadWeights = false>
  KJ_DEVICE void store(const typename Row::Scale& scale, bool live = true) {
    if constexpr (kLoadWeights) load_weights(0);
    KJ_UNROLL
    for (int slot = 0; slot < kSlots; ++slot) {
      if (kLoadWeights && slot + 1 < kSlots) load_weights(slot + 1);
      row_.template store_result<kReuse>(slots_.col(slot), live && slots_.holds(slot),
                                         row_.result(inputs_[slot], weights_[slot], scale), scale);
    }
  }

 private:
  template <Reuse kReuse, Phase kPhase>
  KJ_DEVICE void load_inputs() {
    KJ_UNROLL
    for (int slot = 0; slot < kSlots; ++slot) {
      inputs_[slot] = row_.template load_input<kWidth, kReuse, kPhase>(slots_.col(slot));
    }
  }

  KJ_DEVICE void load_weights(int slot) {
    weights_[slot] = row_.template load_weights<kWidth>(slots_.col(slot));
  }

  const Row& row_;
  Slots slots_;
  Input inputs_[kSlots];
  Weights weights_[kSlots];
};

// The same steps for a peeled row's edges. They do nothing in the threads, and the rows, that have none.
template <class Row, bool kPeeled = Row::kPeeled>
class Edges {
 public:
  KJ_DEVICE Edges(const Row& row, u32 member) : tile_(row, EdgeSlot(row, member)) {
    if (tile_.is_empty()) return;
    tile_.template load_inputs<Reuse::normal>();
    tile_.load_weights();
  }

  KJ_DEVICE void add_to(typename Row::Partial& partial) const {
    if (!tile_.is_empty()) partial.extend(tile_.partial());
  }
  KJ_DEVICE void raise(Amax& amax, const typename Row::Scale& scale) const {
    if (!tile_.is_empty()) tile_.raise(amax, scale);
  }
  KJ_DEVICE void store_inputs(bool live = true) const { tile_.template store_inputs<Reuse::normal>(live); }
  KJ_DEVICE void store(const typename Row::Scale& scale, bool live = true) {
    if (!tile_.is_empty()) tile_.template store<Reuse::normal>(scale, live);
  }

 private:
  Tile<Row, EdgeSlot> tile_;
};

template <class Row>
struct Edges<Row, false> {
  KJ_DEVICE Edges(const Row& /*row*/, u32 /*member*/) {}
  KJ_DEVICE void add_to(typename Row::Partial& /*partial*/) const {}
  KJ_DEVICE void raise(Amax& /*amax*/, const typename Row::Scale& /*scale*/) const {}
  KJ_DEVICE void store_inputs(bool /*live*/ = true) const {}
  KJ_DEVICE void store(const typename Row::Scale& /*scale*/, bool /*live*/ = true) {}
};

}  // namespace kj
