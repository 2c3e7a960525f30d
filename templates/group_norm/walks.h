// How the threads of a few blocks share a panel: the groups of one image that they reduce together.
//
// A thread takes the positions first, first + step, and so on, with one vector at each. A Walk has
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
      : first(place.part * Config::kThreads + thread_index()),
        step(place.parts * Config::kThreads),
        positions(args.group_channels * args.pixels / kVector),
        args_(args),
        first_channel_(place.panel * args.group_channels) {}

  KJ_DEVICE u64 offset(u32 at) const {
    if constexpr (Config::kChannelsLast) return u64{pixel(at)} * args_.channels + channel(at);
    return u64{first_channel_} * args_.pixels + u64{at} * kVector;
  }

  KJ_DEVICE u32 channel(u32 at) const {
    return first_channel_ + (Config::kChannelsLast ? at * kVector - pixel(at) * args_.group_channels
                                                   : quotient(at * kVector, args_.pixels_reciprocal));
  }

  static KJ_DEVICE u32 group_of(int /*piece*/) { return 0; }

  static KJ_DEVICE void deposit(const Moments* pieces) {
    const Moments wave = pieces->across_lanes<kWaveSize, false>();
    if (thread_index() % kWaveSize == 0) shared<Deposits>().of[thread_index() / kWaveSize] = wave;
  }
  static KJ_DEVICE Moments deposited(u32 /*group*/, u32 i) { return shared<Deposits>().of[i]; }

  const u32 first;
  const u32 step;
  const u32 positions;

 private:
  struct Deposits {
    Moments of[kDeposits];
  };

  KJ_DEVICE u32 pixel(u32 at) const { return quotient(at * kVector, args_.group_channels_reciprocal); }

  const Args& args_;
  const u32 first_channel_;
};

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
  static constexpr int kDeposits = kPixelsAtOnce * kGroupPieces;

  KJ_DEVICE ColumnWalk(const Args& args, const Place& place)
      : first(thread_index() < kPixelsAtOnce * kColumns
                  ? place.part * kPixelsAtOnce + thread_index() / kColumns
                  : args.pixels),
        step(place.parts * kPixelsAtOnce),
        positions(args.pixels),
        channels_(args.channels),
        channel_((place.panel * kColumns + column()) * kVector) {}

  KJ_DEVICE u64 offset(u32 at) const { return u64{at} * channels_ + channel_; }
  KJ_DEVICE u32 channel(u32 /*at*/) const { return channel_; }
  static KJ_DEVICE u32 group_of(int piece) { return (column() * kPieces + piece) / kGroupPieces; }

  static KJ_DEVICE void deposit(const Moments* pieces) {
    KJ_UNROLL
    for (int piece = 0; piece < kPieces; ++piece)
      shared<Deposits>().of[piece][thread_index()] = pieces[piece];
  }
  static KJ_DEVICE Moments deposited(u32 group, u32 i) {
    const u32 piece = group * kGroupPieces + i % kGroupPieces;
    return shared<Deposits>().of[piece % kPieces][i / kGroupPieces * kColumns + piece / kPieces];
  }

  const u32 first;
  const u32 step;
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
