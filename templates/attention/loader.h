// How K and V reach shared memory. The whole block calls a Loader, for K and V in turn:
//   request_k(tile), request_v(tile)   starts on a KV tile, unless it is past the end
//   wait_k(), wait_v()                 the oldest one requested, good until the next wait
// K is requested kStages tiles ahead, and V half a turn later.
#pragma once

#include "attention/sequence.h"
#include "device/tile.h"

namespace kj::attention {

// Where a KV head lies. What is past the sequence's end is never read, and counts as zeros.
template <class Config>
struct KvSource {
  using Kv = typename Config::Kv;

  const Args& args;
  const Sequence<Config>& sequence;
  int head;
  int end_tile;

  // A tile of K or V.
  template <int kColumns>
  struct Tile {
    // So many of its keys are a token stride apart, and share the lookup of their page.
    static constexpr u32 kRun = Config::kPageSize == 0 ? Config::kBlockN : Config::kPageRun;

    const KvSource& source;
    const View& view;
    int first_key;

    KJ_DEVICE bool has(int row, int column) const {
      return row < source.sequence.keys - first_key && column < kColumns;
    }
    KJ_DEVICE const Kv* address(u32 row, int column) const {
      return source.address_of(view, first_key + row / kRun * kRun) + row % kRun * view.token_stride + column;
    }
    KJ_DEVICE const Kv* operator()(u32 row, int column) const {
      const Kv* piece = address(row, column);
      return has(row, column) ? piece : nullptr;
    }
  };

  KJ_DEVICE Tile<Config::kHeadDim> k(int tile) const { return {*this, args.k, tile * Config::kBlockN}; }
  KJ_DEVICE Tile<Config::kHeadDimV> v(int tile) const { return {*this, args.v, tile * Config::kBlockN}; }

 private:
  KJ_DEVICE const Kv* address_of(const View& view, u32 key) const {
    if constexpr (Config::kPageSize == 0) {
      return address_in<Kv>(view, sequence.batch, head, sequence.first_key + key);
    } else {
      const auto table = sequence.block_table(args);
      return address_in<Kv>(view, table.page_of(sequence.batch, lesser<u32>(key, sequence.keys - 1)), head,
                            table.slot_in_page(key));
    }
  }
};

// A thread's pieces of a tile, on their way through its registers.
template <class Config, int kThreads, class From, class To>
class StagedTile {
 public:
  // `source(row, column)` is null for zeros.
  template <class Source>
  KJ_DEVICE void load(Source source) {
    To::template for_each_piece<kThreads>([&](int nth, int row, int column) {
      const From* address = source(row, column);
      pieces_[nth] = address == nullptr
                         ? Piece{}
                         : Piece::template load<Config::kAligned ? To::kPiece : 1, Reuse::normal>(address);
    });
  }

  KJ_DEVICE void write_to(To& tile) const {
    To::template for_each_piece<kThreads>([&](int nth, int row, int column) {
      tile.write(row, column, pieces_[nth].template as<typename To::Element>());
    });
  }

 private:
  using Piece = Vector<From, To::kPiece>;

  Piece pieces_[ceil_div(To::kPieces, kThreads)];
};

// Staged through registers, which works on every back end and can convert. K and V take turns in one place.
template <class Config, int kThreads, class TileK, class TileV>
class RegisterLoader {
 public:
  static constexpr int kStages = 1;
  union Storage {
    TileK k;
    TileV v;
  };

  KJ_DEVICE RegisterLoader(Storage& storage, const KvSource<Config>& source)
      : storage_(storage), source_(source) {}

  KJ_DEVICE void request_k(int tile) {
    if (tile < source_.end_tile) k_.load(source_.k(tile));
  }
  KJ_DEVICE void request_v(int tile) { v_.load(source_.v(tile)); }
  KJ_DEVICE const TileK& wait_k() { return deliver(k_, storage_.k); }
  KJ_DEVICE const TileV& wait_v() { return deliver(v_, storage_.v); }

 private:
  template <class Staged, class To>
  static KJ_DEVICE const To& deliver(const Staged& staged, To& tile) {
    sync_block();
    staged.write_to(tile);
    sync_block();
    return tile;
  }

  Storage& storage_;
  const KvSource<Config> source_;
  StagedTile<Config, kThreads, typename Config::Kv, TileK> k_{};
  StagedTile<Config, kThreads, typename Config::Kv, TileV> v_{};
};

}  // namespace kj::attention
