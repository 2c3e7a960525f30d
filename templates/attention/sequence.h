// Which rows a block has, and which keys they see. A row is one query of one head.
#pragma once

#include "attention/args.h"
#include "device/indexing.h"
#include "kv/paged.h"

namespace kj::attention {

struct Range {
  int begin;
  int end;
};

struct Row {
  int query;
  int head;
};

KJ_DEVICE float masked_score() { return float_from_bits(0xFF800000); }

template <class T>
KJ_DEVICE T* address_in(const View& view, int outer, int head, int token) {
  return static_cast<T*>(view.data) + outer * view.outer_stride + head * view.head_stride +
         token * view.token_stride;
}

KJ_DEVICE float value_for(const PerHead& values, int batch, int head) {
  return values.data[batch * values.batch_stride + head * values.head_stride];
}

// They come from device memory, so each is clamped to what the tensors hold.
template <bool kVarlen = true>
KJ_DEVICE Lengths lengths_of(const Args& args, int batch) {
  Lengths own{batch, args.max_seqlen_q, args.max_seqlen_k, 0, 0};
  if constexpr (kVarlen) {
    const int used = args.seqused_k != nullptr ? args.seqused_k[batch] : args.max_seqlen_k;
    if (args.cu_seqlens_q != nullptr) {
      own.first_query = clamp(args.cu_seqlens_q[batch], 0, args.q_tokens);
      own.queries = clamp(args.cu_seqlens_q[batch + 1], own.first_query, args.q_tokens) - own.first_query;
    }
    if (args.cu_seqlens_k != nullptr) {
      own.first_key = clamp(args.cu_seqlens_k[batch], 0, args.kv_extent);
      own.keys = clamp(args.cu_seqlens_k[batch + 1], own.first_key, args.kv_extent) - own.first_key;
    }
    own.keys = clamp(used, 0, lesser(own.keys, args.max_seqlen_k));
  }
  return own;
}

// Without a plan, all sequences have room for as many partials, and each uses what its real length calls for.
KJ_DEVICE Split unplanned_split(const Args& args, const Lengths& lengths, u32 index) {
  const Schedule& schedule = args.schedule;
  const u32 count = static_cast<u32>(lengths.batch) < schedule.unsplit_sequences
                        ? 1
                        : clamp(lengths.keys / schedule.least_keys, 1U, schedule.splits);
  return {static_cast<u16>(index), static_cast<u16>(count),
          (lengths.batch - schedule.unsplit_sequences) * schedule.splits * args.max_seqlen_q * args.heads};
}

template <class Config>
struct Sequence : Lengths {
  int first_row;  // of the block
  int origin;     // the key at which KV tile 0 starts

  // Bottom-right aligned: the last query is at the last key's position.
  KJ_DEVICE int position_of(int query) const { return query + keys - queries; }

  KJ_DEVICE Range keys_of(const Args& args, int query) const {
    const int reach = Config::kCausal ? 1 : args.window;
    return {Config::kWindow ? greater(position_of(query) - args.window + 1, 0) : 0,
            Config::kCausal || Config::kWindow ? clamp(position_of(query) + reach, 0, keys) : keys};
  }

  // Starts the tiles at this query's window, so that a short window lies in the fewest.
  KJ_DEVICE void move_origin_to(const Args& args, int query) {
    if constexpr (kMovesOrigin)
      origin = keys_of(args, query).begin / Config::kOriginStep * Config::kOriginStep;
  }

  KJ_DEVICE int tile_start(int tile) const { return (kMovesOrigin ? origin : 0) + tile * Config::kBlockN; }

  // The tiles that any of these queries sees.
  KJ_DEVICE Range tiles_of(const Args& args, int first, int last) const {
    return {tiles_before(keys_of(args, first).begin), tiles_up_to(keys_of(args, last).end)};
  }

  // Those that are fully unmasked for all of them.
  KJ_DEVICE Range unmasked_tiles_of(const Args& args, int first, int last) const {
    return {tiles_up_to(keys_of(args, last).begin), tiles_before(keys_of(args, first).end)};
  }

  KJ_DEVICE kv::BlockTable<Config::kPageSize> block_table(const Args& args) const {
    return {args.block_table, args.block_table_stride, args.kv_extent};
  }

 private:
  static constexpr bool kMovesOrigin = Config::kOriginStep != 0;

  KJ_DEVICE int tiles_before(int key) const { return (key - tile_start(0)) / Config::kBlockN; }
  KJ_DEVICE int tiles_up_to(int key) const { return ceil_div(key - tile_start(0), Config::kBlockN); }
};

}  // namespace kj::attention
