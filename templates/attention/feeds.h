// How keys and values reach shared memory. The whole block calls a Feed, for keys and values in turn:
//   request_keys(tile), request_values(tile)   starts on a tile, unless it is past the end
//   await_keys(), await_values()               the oldest one requested, good until the next await
// Keys are requested kDepth tiles ahead, and values half a turn later.
#pragma once

#include "attention/sequence.h"
#include "device/fragment.h"
#include "device/tile.h"

namespace kj::attention {

template <class Config>
struct Shape {
  static constexpr int kThreads = Config::kWarpsM * Config::kWarpsN * kWarpSize;
  static constexpr int kRows = Config::kWarpsM * Config::kMmaM * kFragmentRows;
  static constexpr int kDepth = round_up(Config::kHeadDim, 16);  // of a dot product, with zeros at its end

  template <class T>
  using Queries = SharedTile<T, kRows, kDepth>;
  template <class T>
  using Keys = SharedTile<T, Config::kBlockN, kDepth>;
  template <class T>
  using Values = SharedTile<T, Config::kBlockN, Config::kWarpsN * Config::kWarpDv>;
};

// Where a head's keys and values lie. What is past the sequence's end is never read, and counts as zeros.
template <class Config>
struct KvSource {
  using Kv = typename Config::Kv;

  const Args& args;
  const Sequence<Config>& sequence;
  int head;
  int end_tile;

  KJ_DEVICE auto keys(int tile) const { return pieces<Config::kHeadDim>(args.k, tile); }
  KJ_DEVICE auto values(int tile) const { return pieces<Config::kHeadDimV>(args.v, tile); }

 private:
  // A stretch of a tile lies in one page. Its address depends on nothing else, so pieces share the lookup.
  template <int kHeadDim>
  KJ_DEVICE auto pieces(const View& view, int tile) const {
    return [this, &view, tile](u32 row, int column) -> const Kv* {
      const u32 first = tile * Config::kBlockN + row / Config::kPageRun * Config::kPageRun;
      const Kv* stretch =
          Config::kPageSize == 0
              ? address_in<Kv>(view, sequence.batch, head, sequence.first_key + first)
              : address_in<Kv>(view, sequence.page_of(args, lesser<u32>(first, sequence.keys - 1)), head,
                               first % greater(Config::kPageSize, 1));
      const Kv* piece = stretch + row % Config::kPageRun * view.token_stride + column;
      return static_cast<int>(row) < sequence.keys - tile * Config::kBlockN && column < kHeadDim ? piece
                                                                                                 : nullptr;
    };
  }
};

// A thread's pieces of a tile, on their way through its registers.
template <class Config, class From, class To>
class Carried {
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
  static constexpr int kThreads = Shape<Config>::kThreads;

  Piece pieces_[ceil_div(To::kPieces, kThreads)];
};

// Through registers, which works on every back end and can convert. Keys and values take turns in one place.
template <class Config, class Keys, class Values>
class RegisterLoader {
 public:
  static constexpr int kDepth = 1;
  union Storage {
    Keys keys;
    Values values;
  };

  KJ_DEVICE RegisterLoader(Storage& storage, const KvSource<Config>& source)
      : storage_(storage), source_(source) {}

  KJ_DEVICE void request_keys(int tile) {
    if (tile < source_.end_tile) keys_.load(source_.keys(tile));
  }
  KJ_DEVICE void request_values(int tile) { values_.load(source_.values(tile)); }
  KJ_DEVICE const Keys& await_keys() { return deliver(keys_, storage_.keys); }
  KJ_DEVICE const Values& await_values() { return deliver(values_, storage_.values); }

 private:
  template <class Pieces, class To>
  static KJ_DEVICE const To& deliver(const Pieces& pieces, To& tile) {
    sync_block();
    pieces.write_to(tile);
    sync_block();
    return tile;
  }

  Storage& storage_;
  const KvSource<Config> source_;
  Carried<Config, typename Config::Kv, Keys> keys_{};
  Carried<Config, typename Config::Kv, Values> values_{};
};

}  // namespace kj::attention
