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

// Lengths come from device memory, so each is clamped to what the tensors hold.
template <class Config>
struct Sequence {
  int batch;
  int queries;
  int keys;
  int first_query;  // in a varlen tensor
  int first_key;
  int first_row;  // of the block

  // For a block of kRows rows, where each query has kGqaGroup of them.
  template <int kRows, int kGqaGroup>
  static KJ_DEVICE Sequence of_block(const Args& args, int batch, int m_block) {
    Sequence own{batch, args.max_seqlen_q, args.max_seqlen_k, 0, 0, m_block * kRows};
    if constexpr (Config::kVarlen) {
      if (args.cu_seqlens_q != nullptr) own.find_in_varlen<kRows, kGqaGroup>(args, m_block);
      if (args.cu_seqlens_k != nullptr) {
        own.first_key = clamp(args.cu_seqlens_k[own.batch], 0, args.kv_extent);
        own.keys = clamp(args.cu_seqlens_k[own.batch + 1], own.first_key, args.kv_extent) - own.first_key;
      }
      own.keys = clamp(args.seqused_k != nullptr ? args.seqused_k[own.batch] : own.keys, 0,
                       lesser(own.keys, args.max_seqlen_k));
    }
    return own;
  }

  // Bottom-right aligned: the last query is at the last key's position.
  KJ_DEVICE int position_of(int query) const { return query + keys - queries; }

  KJ_DEVICE Range keys_of(const Args& args, int query) const {
    const int reach = Config::kCausal ? 1 : args.window;
    return {Config::kWindow ? greater(position_of(query) - args.window + 1, 0) : 0,
            Config::kCausal || Config::kWindow ? clamp(position_of(query) + reach, 0, keys) : keys};
  }

  KJ_DEVICE int tile_start(int tile) const { return tile * Config::kBlockN; }

  // The tiles that any of these queries sees.
  KJ_DEVICE Range tiles_of(const Args& args, int first, int last) const {
    return {keys_of(args, first).begin / Config::kBlockN, ceil_div(keys_of(args, last).end, Config::kBlockN)};
  }

  // Those that are fully unmasked for all of them.
  KJ_DEVICE Range unmasked_tiles_of(const Args& args, int first, int last) const {
    return {ceil_div(keys_of(args, last).begin, Config::kBlockN), keys_of(args, first).end / Config::kBlockN};
  }

  KJ_DEVICE kv::BlockTable<Config::kPageSize> block_table(const Args& args) const {
    return {args.block_table, args.block_table_stride, args.kv_extent};
  }

 private:
  // Sequence b gets the blocks from rows before it / kRows + b on. That is enough for each, and leaves few
  // blocks idle however the lengths differ.
  template <int kRows, int kGqaGroup>
  KJ_DEVICE void find_in_varlen(const Args& args, int m_block) {
    const auto start = [&](int sequence) { return clamp(args.cu_seqlens_q[sequence], 0, args.q_tokens); };
    const auto first_block = [&](int sequence) { return start(sequence) * kGqaGroup / kRows + sequence; };
    batch = 0;
    for (int above = args.batch; above - batch > 1;) {
      const int middle = (batch + above) / 2;
      const bool reached = first_block(middle) <= m_block;
      batch = reached ? middle : batch;
      above = reached ? above : middle;
    }
    const int own_block = m_block - first_block(batch);
    first_query = start(batch);
    queries = greater(start(batch + 1) - first_query, 0);
    first_row =
        own_block < 0 || own_block > queries * kGqaGroup / kRows ? queries * kGqaGroup : own_block * kRows;
  }
};

}  // namespace kj::attention
