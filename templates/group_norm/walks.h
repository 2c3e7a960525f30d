// How the threads of a few blocks share a panel: the groups of one image that they reduce together.
//
// A panel has `positions`, with one vector at each for a thread. A Walk has
//   spread                   which of them this thread takes
//   kGroups                  in a panel
//   kVector, kPiece          the elements of a vector, and of each piece of it that lies in one group
//   kChannels                how many channels a vector has
//   kKeepsChannels           whether all of a thread's vectors have the same ones
//   offset(at), channel(at)  a position's first element within its image, and that element's channel
//   group_of(piece)          in the panel
//   deposit(pieces)          hands a thread's partials to the block; the whole block must call it
//   deposited(group, i)      after a barrier, one of the group's kDeposits partials; empty ones come last
#pragma once

#include "device/indexing.h"
#include "device/statistics.h"
#include "group_norm/args.h"

namespace kj::group_norm {

// Where a block stands in the grid.
struct Place {
  u32 image;
  u32 panel;  // in the image
  u32 part;   // of the panel
  u32 parts;
};

// A chunk is a position for each of a thread's slots. The blocks take turns slot by slot, which shares a
// small panel out evenly.
struct Spread {
  u32 first;
  u32 slot_step;

  // For a block that takes `at_once` positions at once, of which this thread has the nth.
  KJ_DEVICE Spread(const Place& place, u32 at_once, u32 nth)
      : first(place.part * at_once + nth), slot_step(place.parts * at_once) {}
};

// One group to a panel, in the order of memory. It serves NCHW, and NHWC groups too wide for a block.
template <class Config>
struct GroupWalk {
  static constexpr int kGroups = 1;
  static constexpr int kVector = Config::kVector;
  static constexpr int kPiece = kVector;
  static constexpr int kChannels = Config::kChannelsLast ? kVector : 1;
  static constexpr bool kKeepsChannels = false;
  static constexpr int kDeposits = Config::kThreads / kWaveSize;

  KJ_DEVICE GroupWalk(const Args& args, const Place& place)
      : spread(place, Config::kThreads, thread_index()),
        positions(args.group_channels * args.pixels / kVector),
        args_(args),
        first_channel_(place.panel * args.group_channels) {}

  KJ_DEVICE u64 offset(u32 at) const {
    if constexpr (Config::kChannelsLast) return static_cast<u64>(pixel(at)) * args_.channels + channel(at);
    return u64{first_channel_} * args_.pixels + u64{at} * kVector;
  }

  KJ_DEVICE u32 channel(u32 at) const {
    return first_channel_ + (Config::kChannelsLast ? at * kVector - pixel(at) * args_.group_channels
                                                   : quotient(at * kVector, args_.pixels.reciprocal()));
  }

  static KJ_DEVICE u32 group_of(int /*piece*/) { return 0; }

  static KJ_DEVICE void deposit(const Moments* pieces) {
    const Moments wave = pieces->across_lanes<kWaveSize, false>();
    if (thread_index() % kWaveSize == 0) shared<Deposits>().of[thread_index() / kWaveSize] = wave;
  }
  static KJ_DEVICE Moments deposited(u32 /*group*/, u32 i) { return shared<Deposits>().of[i]; }

  const Spread spread;
  const u32 positions;

 private:
  struct Deposits {
    Moments of[kDeposits];
  };

  KJ_DEVICE u32 pixel(u32 at) const { return quotient(at * kVector, args_.group_channels.reciprocal()); }

  const Args& args_;
  const u32 first_channel_;
};

constexpr KJ_DEVICE int most_columns_of_group(int group_pieces, int pieces) {
  int most = 0;
  for (int group = 0; group < pieces; ++group)
    most = greater(most, ceil_div(group * group_pieces % pieces + group_pieces, pieces));
  return most;
}

// NHWC, where a panel is a few neighbouring groups that together are whole vectors: four groups of 10
// channels are five vectors of 8. A thread keeps to one column of vectors and walks down the pixels.
template <class Config>
struct ColumnWalk {
  static constexpr int kGroups = Config::kPanelGroups;
  static constexpr int kVector = Config::kVector;
  static constexpr int kPiece = Config::kPiece;
  static constexpr int kChannels = kVector;
  static constexpr bool kKeepsChannels = true;

  static constexpr int kPieces = kVector / kPiece;
  static constexpr int kGroupPieces = Config::kGroupChannels / kPiece;
  static constexpr int kColumns = kGroups * kGroupPieces / kPieces;
  static constexpr int kPixelsAtOnce = Config::kThreads / kColumns;  // the threads left over stand by
  static constexpr int kGroupColumns = most_columns_of_group(kGroupPieces, kPieces);
  static constexpr int kDeposits = kPixelsAtOnce * kGroupColumns;

  KJ_DEVICE ColumnWalk(const Args& args, const Place& place)
      : spread(place, kPixelsAtOnce,
               thread_index() < kPixelsAtOnce * kColumns ? thread_index() / kColumns : u32{args.pixels}),
        positions(args.pixels),
        channels_(args.channels),
        channel_((place.panel * kColumns + column()) * kVector) {}

  KJ_DEVICE u64 offset(u32 at) const { return u64{at} * channels_ + channel_; }
  KJ_DEVICE u32 channel(u32 /*at*/) const { return channel_; }
  static KJ_DEVICE u32 group_of(int piece) { return (column() * kPieces + piece) / kGroupPieces; }

  // A vector's pieces of one group are added up first, in the place of the last of them.
  static KJ_DEVICE void deposit(const Moments* pieces) {
    Moments total = pieces[0];
    KJ_UNROLL
    for (int piece = 0; piece < kPieces; ++piece) {
      shared<Deposits>().of[piece][thread_index()] = total;
      if (piece + 1 == kPieces) break;
      total.absorb(pieces[piece + 1]);
      if (group_of(piece + 1) != group_of(piece)) total = pieces[piece + 1];
    }
  }

  // A group that reaches fewer columns than the most gets nothing from the last, but a pivot that is near.
  static KJ_DEVICE Moments deposited(u32 group, u32 i) {
    const u32 last_piece = (group + 1) * kGroupPieces - 1;
    const u32 column = group * kGroupPieces / kPieces + i % kGroupColumns;
    const u32 piece = lesser(last_piece, (column + 1) * kPieces - 1);
    const Moments found =
        shared<Deposits>().of[piece % kPieces][i / kGroupColumns * kColumns + piece / kPieces];
    return column == piece / kPieces ? found : Moments{0, found.pivot, 0, 0};
  }

  const Spread spread;
  const u32 positions;

 private:
  struct Deposits {
    Moments of[kPieces][Config::kThreads + 2];  // padded, so that a vector's pieces lie in different banks
  };

  static KJ_DEVICE u32 column() { return thread_index() % kColumns; }

  const u32 channels_;
  const u32 channel_;
};

}  // namespace kj::group_norm
