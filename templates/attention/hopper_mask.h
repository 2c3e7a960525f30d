// A consumer's part of a mixed tile of the mask tensor, in shared memory.
#pragma once

#include "attention/mask_tiles.h"
#include "device/cp_async.h"
#include "device/pipeline.h"

namespace kj::attention {

// Rows come in aligned pieces of 16 bytes, so each lies as far off the start of its place as it is
// misaligned. The room for that also spreads the rows over the banks.
template <class Mask, int kRows, int kKeys>
struct alignas(16) MaskStage {
  static constexpr int kPieces = kKeys * sizeof(Mask) / 16 + 1;

  char bytes[kRows][16 * kPieces];

  // By one whole warp, each of whose lanes arrives twice. `row_start(nth)` is a row's first element.
  template <class RowStart>
  KJ_DEVICE void load(const Args& args, int keys, RowStart row_start, Mbarrier& full) {
    KJ_NO_UNROLL
    for (int row = lane_index() / kLanesPerRow; row < (has_one_row(args) ? 1 : kRows);
         row += kWaveSize / kLanesPerRow) {
      const Mask* start = row_start(row);
      const int skew = skew_of(args, start);
      const char* first_piece = reinterpret_cast<const char*>(start) - skew;
      if (args.mask_key_stride == 1 && (skew == 0 || first_piece >= args.mask.data)) {
        KJ_UNROLL
        for (int first = 0; first < kPieces; first += kLanesPerRow) {
          const int offset = 16 * (first + lane_index() % kLanesPerRow);
          const int left = skew + keys * static_cast<int>(sizeof(Mask)) - offset;
          if (left > 0) cp_async_prefix<16>(bytes[row] + offset, first_piece + offset, lesser(left, 16));
        }
      } else {
        KJ_UNROLL_BY_4
        for (int key = lane_index() % kLanesPerRow; key < keys; key += kLanesPerRow)
          reinterpret_cast<Mask*>(bytes[row] + skew)[key] = start[key * args.mask_key_stride];
      }
    }
    full.arrive_after_copies();
    full.arrive();
  }

  // Where the row that starts at `start` has come.
  KJ_DEVICE const Mask* row(const Args& args, int nth, const Mask* start) const {
    return reinterpret_cast<const Mask*>(bytes[has_one_row(args) ? 0 : nth] + skew_of(args, start));
  }

 private:
  static constexpr int kLanesPerRow = 4;

  static KJ_DEVICE bool has_one_row(const Args& args) {
    return (args.mask.head_stride | args.mask.token_stride) == 0;
  }
  static KJ_DEVICE int skew_of(const Args& args, const Mask* start) {
    return args.mask_key_stride == 1 ? reinterpret_cast<u64>(start) % 16 : 0;
  }
};

}  // namespace kj::attention
