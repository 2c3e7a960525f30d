// From QKᵀ to scores: every option that changes or masks one, for a lane's accumulators.
#pragma once

#include "attention/expression.h"
#include "attention/sequence.h"

namespace kj::attention {

// Bounds on a block's or a warpgroup's rows.
struct Rows {
  user::Integers queries;
  user::Integers heads;

  static KJ_DEVICE Rows of_head(int head, int query, int count) {
    return {{query, query + count - 1}, {head, head}};
  }
};

// Those that a lane has of one tile.
template <class Layout>
struct LaneRows {
  Row at[Layout::kRowsPerLane];
};

template <class Config>
inline constexpr bool kHasKvScales = sizeof(typename Config::Kv) == 1;

template <class Config, class Expression>
struct Scores {
  using Mask = typename Config::Mask;
  static constexpr bool kAddsMask = kPresent<Mask> && !kSame<Mask, boolean>;
  // Whether tiles are looked at and maybe skipped. A tree mask reaches too few for that to pay.
  static constexpr bool kMasked = kPresent<Mask> || Expression::kMasks;
  // Otherwise they stay QKᵀ, and the scale joins the exponential's own factor.
  static constexpr bool kScaled =
      kHasKvScales<Config> || kAddsMask || Config::kSoftCap || Config::kAlibi || Expression::kScores;
  // Whether a score may be as large as an f32 can be, as in a mask that stands in for -inf.
  static constexpr bool kUnbounded = kAddsMask || Expression::kScores;
  static constexpr bool kHasIntervals =
      kSame<decltype(Expression::mask_over(0, ExpressionInputs{}, 0, user::Integers{}, user::Integers{},
                                           user::Integers{}, 0, 0, user::Integers{}, user::Integers{})),
            user::Truth>;

  const Args& args;
  const Sequence<Config>& sequence;

  // `unmasked` says that no length or position masks any of this tile for `all`, the rows that go together.
  // The whole wave must call it.
  template <class Layout, int N>
  KJ_DEVICE void adjust(float (&acc)[N], const LaneRows<Layout>& rows, int tile, bool unmasked,
                        const Rows& all) const {
    const int first_key = sequence.tile_start(tile) + Layout::first_column();
    if (!unmasked || (kHasIntervals && !mask_mod_over(tile, all).always)) {
      adjust_where<false>(acc, rows, first_key);
    } else if constexpr (kScaled || kMasked) {
      adjust_where<true>(acc, rows, first_key);
    }
    if constexpr (Config::kTreeMask) {
      if (sequence.tile_start(tile + 1) > sequence.position_of(0)) mask_drafts(acc, rows, first_key);
    }
  }

  // Whether the masks leave anything of a tile visible to kRows rows. One look by each thread settles most
  // tiles that have something. `any` is a vote of the kThreads that call this.
  template <int kRows, int kThreads, class RowAt, class Any>
  KJ_DEVICE bool any_visible(int tile, const Rows& all, RowAt row_at, Any any) const {
    constexpr int kCount = kRows * Config::kBlockN;
    const user::Truth visible = mask_mod_over(tile, all);
    if (!visible.sometimes || (visible.always && !kPresent<Mask>)) return visible.sometimes;

    const auto look = [&](u32 nth_row, u32 nth_key) {
      const Row row = row_at(nth_row);
      const int key = sequence.tile_start(tile) + static_cast<int>(nth_key);
      const Range keys = sequence.keys_of(args, row.query);
      return row.query < sequence.queries && key >= keys.begin && key < keys.end &&
             added_to<true>(row, key) != masked_score();
    };
    const u32 thread = thread_index() % kThreads;
    if (any(look(kRows - 1 - thread % kRows, thread % Config::kBlockN))) return true;
    bool found = false;
    KJ_UNROLL_BY_4
    for (u32 i = thread; i < kCount; i += kThreads) found |= look(i / Config::kBlockN, i % Config::kBlockN);
    return any(found);
  }

 private:
  KJ_DEVICE Expression expression_at(const Row& row, int key) const {
    return {{sequence.batch, row.head, row.query, key, sequence.queries, sequence.keys,
             sequence.first_query + row.query, sequence.first_key + key}};
  }

  // The whole wave must call it, with the same tile and rows: its lanes share the reading of tensors.
  KJ_DEVICE user::Truth mask_mod_over(int tile, const Rows& rows) const {
    if constexpr (kHasIntervals) {
      const user::Integers keys{sequence.tile_start(tile), sequence.tile_start(tile + 1) - 1};
      return Expression::mask_over(0, args.expression, sequence.batch, rows.heads, rows.queries, keys,
                                   sequence.queries, sequence.keys, rows.queries + sequence.first_query,
                                   keys + sequence.first_key);
    }
    return {!Expression::kMasks, true};
  }

  // What the masks add to a score.
  template <bool kAsksMaskMod>
  KJ_DEVICE float added_to(const Row& row, int key) const {
    if (kAsksMaskMod && !expression_at(row, key).mask_mod(args.expression)) return masked_score();
    if constexpr (kPresent<Mask>) {
      const Mask* element =
          address_in<Mask>(args.mask, sequence.batch, row.head, lesser(row.query, args.max_seqlen_q - 1)) +
          key * args.mask_key_stride;
      if constexpr (kAddsMask) {
        return value_at(element);
      } else if (element->bits == 0) {
        return masked_score();
      }
    }
    return 0.0F;
  }

  template <bool kUnmasked, class Layout, int N>
  KJ_DEVICE void adjust_where(float (&acc)[N], const LaneRows<Layout>& rows, int first_key) const {
    float scale = args.scale;
    if (kHasKvScales<Config> && args.k_scale.data != nullptr)
      scale *= value_for(args.k_scale, 0, rows.at[0].head / Config::kGqaGroup);
    if constexpr (Config::kSoftCap) scale *= approximate_reciprocal(args.soft_cap);

    KJ_UNROLL
    for (int nth = 0; nth < Layout::kRowsPerLane; ++nth) {
      // A row past the last is worked out as the last, and never stored.
      const Row row{lesser(rows.at[nth].query, sequence.queries - 1), rows.at[nth].head};
      const Range keys = sequence.keys_of(args, row.query);
      const float slope = Config::kAlibi ? value_for(args.alibi_slopes, sequence.batch, row.head) : 0.0F;
      const auto distance = static_cast<float>(sequence.position_of(row.query) - first_key);
      KJ_UNROLL
      for (int i = 0; i < N; ++i) {
        if (Layout::row_of(i) != nth) continue;
        const int column = Layout::column_of(i);
        const bool within = kUnmasked || (column < keys.end - first_key &&
                                          (!Config::kWindow || column >= keys.begin - first_key));
        acc[i] = within ? score_of<!(kUnmasked && kHasIntervals)>(
                              kScaled ? acc[i] * scale : acc[i], row, first_key + column,
                              slope * absolute(distance - static_cast<float>(column)))
                        : masked_score();
      }
    }
  }

  // Draft i is the key at query i's position. A row's loads differ only by constant offsets, which keeps
  // their addresses out of registers.
  template <class Layout, int N>
  KJ_DEVICE void mask_drafts(float (&acc)[N], const LaneRows<Layout>& rows, int first_key) const {
    const TreeMask& tree = args.tree_mask;
    const int first_draft = first_key - sequence.position_of(0);
    const u32 drafts = lesser(sequence.queries, args.max_seqlen_q);
    KJ_UNROLL
    for (int nth = 0; nth < Layout::kRowsPerLane; ++nth) {
      const int query = lesser(rows.at[nth].query, args.max_seqlen_q - 1);
      const boolean* row =
          tree.data + (sequence.batch * tree.batch_stride + query * tree.query_stride + first_draft);
      KJ_UNROLL
      for (int i = 0; i < N; ++i) {
        if (Layout::row_of(i) != nth) continue;
        const int column = Layout::column_of(i);
        if (static_cast<u32>(first_draft + column) < drafts && row[column].bits == 0) acc[i] = masked_score();
      }
    }
  }

  template <bool kAsksMaskMod>
  KJ_DEVICE float score_of(float score, const Row& row, int key, float alibi) const {
    if constexpr (Config::kSoftCap)
      score = args.soft_cap * hyperbolic_tangent<typename Config::Operand>(score);
    score = expression_at(row, key).score_mod(score, args.expression);
    if constexpr (Config::kAlibi) score -= alibi;
    const float added = added_to<kAsksMaskMod>(row, key);
    return added == masked_score() ? added : kAddsMask ? score + added : score;
  }
};

}  // namespace kj::attention
