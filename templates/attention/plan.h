// The plan kernel: one block that turns the real lengths into a list of work tiles of about the same cost.
//
// Each sequence's keys are cut into pieces of one to two times a length that suits the whole batch. Tiles of
// many rows come first, then the pieces of decodes, then the short decodes, which fill the last gaps.
#pragma once

#include "attention/sequence.h"
#include "device/scan.h"

namespace kj::attention {

class Planner {
 public:
  using Args = attention::Args;
  static constexpr int kThreads = kPlanThreads;

  static KJ_DEVICE void run(const Args& args) {
    pdl_wait();
    Planner(args).plan();
  }

 private:
  // Up to this many rows, a split's partials cost little beside its keys.
  static constexpr int kNarrowRows = 32;
  static constexpr int kTileCost = 64;  // in keys: of a work tile's Q and output
  static constexpr u32 kMostSwizzlePacks = 8;

  // Counts are floats, which are exact as far as any list reaches, and which bad lengths cannot wrap.
  enum Count { kWideTiles, kLongTiles, kShortTiles, kWidePartials, kNarrowPartials, kSplitTokens, kCounts };
  using Counts = Floats<kCounts>;

  // A sequence, as the present piece lengths cut it.
  struct Cut {
    Lengths lengths;
    int m_blocks;
    int splits;
    Count list;  // the part of the list that its tiles go to
  };

  // The cut sequences of one round, for all threads to list.
  struct Round {
    Cut cuts[kThreads];
    Counts before[kThreads];
  };

  explicit KJ_DEVICE Planner(const Args& args)
      : args_(args), terms_(args.schedule.terms), own_(load_lengths(thread_index())) {}

  KJ_DEVICE void plan() {
    const Floats<3> cost = sum_over_sequences<3>([&](const Lengths& lengths) -> Floats<3> {
      const auto keys = static_cast<float>(keys_of(lengths));
      const float all = static_cast<float>(m_blocks_of(lengths)) * (keys + kTileCost);
      const float reread = m_blocks_of(lengths) > 1 ? all : 0.0F;
      return {{all, reread, reread * keys}};
    });
    const auto least = static_cast<float>(args_.schedule.least_keys);
    narrow_piece_ = maximum(cost[0] / terms_.narrow_tiles, least);
    wide_piece_ = maximum(cost[0] / terms_.wide_tiles, 2 * least);

    const Counts total = fit_partials();
    // Only cu_seqlens that decrease can give more tiles than the list holds.
    const bool fits = tiles_in(total) <= static_cast<float>(terms_.most_tiles);
    if (thread_index() == 0) {
      *args_.schedule.plan = {static_cast<u32>(fits ? tiles_in(total) : 0),
                              static_cast<u32>(fits ? total[kSplitTokens] : 0),
                              swizzle_packs(cost[2] / maximum(cost[1], 1.0F)), 0};
    }
    if (!fits) return;
    Counts first{{0, total[kWideTiles], total[kWideTiles] + total[kLongTiles]}};
    for (int batch = 0; batch < args_.batch; batch += kThreads) list_round(batch, first);
  }

  // Lengthens the pieces of the kind that has more partials, until the workspace holds them all.
  KJ_DEVICE Counts fit_partials() {
    const auto room = static_cast<float>(terms_.most_partials);
    while (true) {
      const Counts total =
          sum_over_sequences<kCounts>([&](const Lengths& lengths) { return counts_of(cut(lengths)); });
      const float needed = total[kWidePartials] + total[kNarrowPartials];
      if (needed <= room) return total;
      const float factor = clamp(needed / room, 1.0625F, 2.0F);
      wide_piece_ *= total[kWidePartials] > total[kNarrowPartials] ? factor : 1.0F;
      narrow_piece_ *= total[kWidePartials] > total[kNarrowPartials] ? 1.0F : factor;
    }
  }

  // As many as leave K and V in L2 for the later M blocks of a sequence of so many keys.
  KJ_DEVICE u32 swizzle_packs(float keys) const {
    const u32 packs = args_.heads / terms_.pack;
    u32 group = kMostSwizzlePacks;
    while (group > 1 && (packs % group != 0 || static_cast<float>(group) * keys > terms_.swizzle_keys))
      group /= 2;
    return group;
  }

  // Lists kThreads sequences at the places that `first` has, and moves those on. One sequence may have
  // thousands of entries, so a thread takes an entry and looks for its sequence.
  KJ_DEVICE void list_round(int first_batch, Counts& first) {
    Round& round = shared<Round>();
    const Cut own = cut(lengths_at(first_batch + thread_index()));
    const Scan<kCounts> scan = block_scan<kThreads>(counts_of(own), turn_++);
    round.cuts[thread_index()] = own;
    round.before[thread_index()] = scan.before;
    sync_block();

    const auto first_partial = [&](int nth) {
      return static_cast<u32>(partials_in(first) + partials_in(round.before[nth]));
    };
    for_each_entry(
        round, scan.total, [](const Counts& counts) { return tiles_in(counts); },
        [&](int nth, int entry) {
          const Cut& of = round.cuts[nth];
          const float list = of.list == kWideTiles   ? first[kWideTiles]
                             : of.list == kLongTiles ? first[kLongTiles]
                                                     : first[kShortTiles];
          // The last rows see the most keys, so they start first.
          const int m_block = of.m_blocks - 1 - entry / of.splits;
          args_.schedule.tiles[static_cast<int>(list + round.before[nth][of.list]) + entry] = {
              of.lengths,
              m_block * terms_.tile_rows,
              {static_cast<u16>(entry % of.splits), static_cast<u16>(of.splits), first_partial(nth)}};
        });
    for_each_entry(
        round, scan.total, [](const Counts& counts) { return counts[kSplitTokens]; },
        [&](int nth, int query) {
          const Cut& of = round.cuts[nth];
          args_.schedule
              .split_tokens[static_cast<int>(first[kSplitTokens] + round.before[nth][kSplitTokens]) + query] =
              {of.lengths.batch, of.lengths.first_query + query, static_cast<u32>(of.splits),
               first_partial(nth) + query * args_.heads * of.splits};
        });
    first = sum(first, scan.total);
  }

  // visit(the sequence's place in the round, the entry's place in the sequence)
  template <class EntriesIn, class Visit>
  static KJ_DEVICE void for_each_entry(const Round& round, const Counts& total, EntriesIn entries_in,
                                       Visit visit) {
    for (int entry = thread_index(); entry < static_cast<int>(entries_in(total)); entry += kThreads) {
      int nth = 0;
      KJ_UNROLL
      for (int step = kThreads / 2; step > 0; step /= 2)
        nth += entries_in(round.before[nth + step]) <= static_cast<float>(entry) ? step : 0;
      visit(nth, entry - static_cast<int>(entries_in(round.before[nth])));
    }
  }

  template <int N, class Of>
  KJ_DEVICE Floats<N> sum_over_sequences(Of of) {
    Floats<N> own{};
    for (int batch = thread_index(); batch < args_.batch; batch += kThreads)
      own = sum(own, of(lengths_at(batch)));
    return block_scan<kThreads>(own, turn_++).total;
  }

  KJ_DEVICE Cut cut(const Lengths& lengths) const {
    const bool wide = lengths.queries * terms_.pack > kNarrowRows;
    const float pieces =
        static_cast<float>(keys_of(lengths) + kTileCost) / (wide ? wide_piece_ : narrow_piece_);
    return {lengths, m_blocks_of(lengths),
            static_cast<int>(clamp(pieces, 1.0F, static_cast<float>(args_.schedule.splits))),
            wide          ? kWideTiles
            : pieces >= 1 ? kLongTiles
                          : kShortTiles};
  }

  KJ_DEVICE Counts counts_of(const Cut& of) const {
    const auto splits = static_cast<float>(of.splits);
    const float tiles = static_cast<float>(of.m_blocks) * splits;
    const float tokens = of.splits > 1 ? static_cast<float>(of.lengths.queries) : 0.0F;
    const float partials = tokens * static_cast<float>(args_.heads) * splits;
    const auto in = [&](Count list, float count) { return of.list == list ? count : 0.0F; };
    return {{in(kWideTiles, tiles), in(kLongTiles, tiles), in(kShortTiles, tiles), in(kWideTiles, partials),
             in(kLongTiles, partials), tokens}};
  }

  static KJ_DEVICE float tiles_in(const Counts& counts) {
    return counts[kWideTiles] + counts[kLongTiles] + counts[kShortTiles];
  }
  static KJ_DEVICE float partials_in(const Counts& counts) {
    return counts[kWidePartials] + counts[kNarrowPartials];
  }

  KJ_DEVICE int m_blocks_of(const Lengths& lengths) const {
    return ceil_div(lengths.queries * terms_.pack, terms_.tile_rows);
  }
  KJ_DEVICE int keys_of(const Lengths& lengths) const { return lesser(lengths.keys, terms_.most_keys); }

  KJ_DEVICE Lengths load_lengths(int batch) const {
    return batch < args_.batch ? lengths_of(args_, batch) : Lengths{};
  }
  KJ_DEVICE Lengths lengths_at(int batch) const { return batch < kThreads ? own_ : load_lengths(batch); }

  const Args& args_;
  const PlanTerms& terms_;
  const Lengths own_;       // of the first round, which is mostly the only one
  float narrow_piece_ = 0;  // in keys
  float wide_piece_ = 0;
  u32 turn_ = 0;
};

}  // namespace kj::attention
