// From QKᵀ to scores: every option that changes or masks one, for a lane's accumulators.
#pragma once

#include "attention/expression.h"
#include "attention/mask_tiles.h"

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

// Which of a lane's N values lie in a range of columns, in any row. ptxas tests seven bits in one
// instruction, where the two ends of a window take two for each value.
template <class Layout, int N>
class RowBits {
 public:
  KJ_DEVICE RowBits(int begin, int end) {
    KJ_UNROLL
    for (int word = 0; word < kWords; ++word)
      words_[word] = opaque(bits_before(end, word) & ~bits_before(begin, word));
  }

  KJ_DEVICE bool has(int i) const {
    return (words_[Layout::place_in_row(i) / 32] >> Layout::place_in_row(i) % 32 & 1) != 0;
  }

 private:
  static constexpr int kWords = ceil_div(N / Layout::kRowsPerLane, 32);

  static KJ_DEVICE u32 bits_before(int column, int word) {
    const int count = greater(Layout::values_before(column) - 32 * word, 0);
    return count >= 32 ? ~0U : (1U << count) - 1;
  }

  u32 words_[kWords];
};

template <class Config>
inline constexpr bool kHasKvScales = sizeof(typename Config::Kv) == 1;

template <class Config, class Expression>
struct Scores {
  using Mask = typename Config::Mask;
  static constexpr bool kAddsMask = kPresent<Mask> && !kSame<Mask, boolean>;
  static constexpr bool kFp8 = sizeof(typename Config::Operand) == 1;
  // Whether tiles are looked at and maybe skipped. A tree mask reaches too few for that to pay.
  static constexpr bool kMasked = kPresent<Mask> || Expression::kMasks;
  // Otherwise they can stay QKᵀ, and the scale joins the exponential's own factor.
  static constexpr bool kModified = kAddsMask || Config::kSoftCap || Config::kAlibi || Expression::kScores;
  // Whether a score may be as large as an f32 can be, as in a mask that stands in for -inf.
  static constexpr bool kUnbounded = kAddsMask || Expression::kScores;
  static constexpr bool kHasIntervals =
      kSame<decltype(Expression::mask_over(0, ExpressionInputs{}, 0, user::Integers{}, user::Integers{},
                                           user::Integers{}, 0, 0, user::Integers{}, user::Integers{})),
            user::Truth>;

  const Args& args;
  const Sequence<Config>& sequence;

  // What QKᵀ is multiplied by.
  static KJ_DEVICE float scale_of(const Args& args, int kv_head) {
    float scale = args.scale;
    if (sizeof(typename Config::Q) == 1 && args.q_scale.data != nullptr)
      scale *= value_for(args.q_scale, 0, kv_head);
    if (kHasKvScales<Config> && args.k_scale.data != nullptr) scale *= value_for(args.k_scale, 0, kv_head);
    return scale;
  }

  // Each step is a pass of its own, so a tile pays only for those that it needs. `unmasked` says that no
  // length or position masks any of this tile for `all`, the rows that go together. add_mask() is the
  // caller's way to apply the mask tensor. It returns what `acc` has yet to be multiplied by. The whole wave
  // must call it.
  template <class Layout, int N, class AddMask>
  KJ_DEVICE float adjust(float (&acc)[N], float scale, const LaneRows<Layout>& rows, int tile, bool unmasked,
                         const Rows& all, AddMask add_mask) const {
    const int first_key = sequence.tile_start(tile) + Layout::first_column();
    // Only a positive factor commutes with the max, and the host has not seen a cache's scales.
    const bool scales_now = kModified || (kHasKvScales<Config> && !(scale > 0x1p-100F && scale < 0x1p100F));
    if (scales_now) modify(acc, scale, rows, first_key);
    if constexpr (kPresent<Mask>) add_mask();
    if (!unmasked || !mask_mod_over(tile, all).always) mask_positions(acc, rows, first_key);
    if constexpr (Config::kTreeMask) {
      if (sequence.tile_start(tile + 1) > sequence.position_of(0)) mask_drafts(acc, rows, first_key);
    }
    return scales_now ? 1.0F : scale;
  }

  // value_of(nth row, columns past the lane's first) is the mask's. It hides even a NaN.
  template <class Layout, int N, class ValueOf>
  static KJ_DEVICE void add_mask(float (&acc)[N], ValueOf value_of) {
    KJ_UNROLL
    for (int i = 0; i < N; ++i) {
      const float value = value_of(Layout::row_of(i), Layout::column_of(i));
      const bool masks = value == masked_score();
      acc[i] = kAddsMask ? (masks ? 0.0F : acc[i]) + value : masks ? value : acc[i];
    }
  }

  template <class Layout, int N>
  KJ_DEVICE void add_mask_from_tensor(float (&acc)[N], const LaneRows<Layout>& rows, int tile) const {
    const int first_key = sequence.tile_start(tile) + Layout::first_column();
    const Mask* starts[Layout::kRowsPerLane];
    KJ_UNROLL
    for (int nth = 0; nth < Layout::kRowsPerLane; ++nth)
      starts[nth] = mask_at<Mask>(args, sequence.batch, rows.at[nth], 0);
    if (args.mask_key_stride == 1 && sequence.tile_start(tile + 1) <= args.max_seqlen_k) {
      add_mask<Layout>(acc,
                       [&](int nth, int column) { return mask_value(starts[nth] + first_key + column); });
    } else if (args.max_seqlen_k > 0) {
      add_mask<Layout>(acc, [&](int nth, int column) {
        return mask_value(starts[nth] +
                          lesser(first_key + column, args.max_seqlen_k - 1) * args.mask_key_stride);
      });
    }
  }

  // Whether the masks leave anything of a tile visible to kRows rows. One look by each thread settles most
  // tiles that have something. `any` is a vote of the kThreads that call this.
  template <int kRows, int kThreads, class RowAt, class Any>
  KJ_DEVICE bool any_visible(int tile, const MaskTileRow& classes, const Rows& all, RowAt row_at,
                             Any any) const {
    if (classes.at(tile) == TileClass::masked) return false;
    constexpr int kCount = kRows * Config::kBlockN;
    const user::Truth visible = mask_mod_over(tile, all);
    if (!visible.sometimes || (visible.always && (!kPresent<Mask> || classes.is_known())))
      return visible.sometimes;

    const auto look = [&](u32 nth_row, u32 nth_key) {
      const Row row = row_at(nth_row);
      const int key = sequence.tile_start(tile) + static_cast<int>(nth_key);
      const Range keys = sequence.keys_of(args, row.query);
      return row.query < sequence.queries && key >= keys.begin && key < keys.end && masks_leave(row, key);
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

  KJ_DEVICE bool masks_leave(const Row& row, int key) const {
    if (!expression_at(row, key).mask_mod(args.expression)) return false;
    if constexpr (kPresent<Mask>)
      return mask_value(mask_at<Mask>(args, sequence.batch, row, key)) != masked_score();
    return true;
  }

  // A row past the last is worked out as the last, and never stored.
  KJ_DEVICE Row existing(const Row& row) const { return {lesser(row.query, sequence.queries - 1), row.head}; }

  template <class Layout, int N>
  KJ_DEVICE void modify(float (&acc)[N], float scale, const LaneRows<Layout>& rows, int first_key) const {
    if constexpr (Config::kSoftCap) scale *= approximate_reciprocal(args.soft_cap);

    KJ_UNROLL
    for (int nth = 0; nth < Layout::kRowsPerLane; ++nth) {
      const Row row = existing(rows.at[nth]);
      const float slope = Config::kAlibi ? value_for(args.alibi_slopes, sequence.batch, row.head) : 0.0F;
      const auto distance = static_cast<float>(sequence.position_of(row.query) - first_key);
      KJ_UNROLL
      for (int i = 0; i < N; ++i) {
        if (Layout::row_of(i) != nth) continue;
        const int column = Layout::column_of(i);
        float score = acc[i] * scale;
        if constexpr (Config::kSoftCap)
          score = args.soft_cap * hyperbolic_tangent<Choose<kFp8, bf16, typename Config::Operand>>(score);
        score = expression_at(row, first_key + column).score_mod(score, args.expression);
        acc[i] = Config::kAlibi ? score - slope * absolute(distance - static_cast<float>(column)) : score;
      }
    }
  }

  // By the lengths, causal, the window and mask_mod.
  template <class Layout, int N>
  KJ_DEVICE void mask_positions(float (&acc)[N], const LaneRows<Layout>& rows, int first_key) const {
    KJ_UNROLL
    for (int nth = 0; nth < Layout::kRowsPerLane; ++nth) {
      const Row row = existing(rows.at[nth]);
      const Range keys = sequence.keys_of(args, row.query);
      const RowBits<Layout, N> in_window(keys.begin - first_key, keys.end - first_key);
      KJ_UNROLL
      for (int i = 0; i < N; ++i) {
        if (Layout::row_of(i) != nth) continue;
        const int column = Layout::column_of(i);
        const bool within = Config::kWindow ? in_window.has(i) : column < keys.end - first_key;
        // Asked of every key: behind `within`, it would be a divergent branch for each score.
        const bool allowed = expression_at(row, first_key + column).mask_mod(args.expression);
        acc[i] = (within & allowed) != 0 ? acc[i] : masked_score();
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
};

}  // namespace kj::attention
