// Stable: tiles in shared memory, their asynchronous loads, and a block's product of two. Which thread holds
// which sum is not promised, so that a back end can change its atom.
#pragma once

#include "device/indexing.h"
#include "mma/simt.h"

// An include expands in place, so these two bring nothing that is not included above.
#if defined(__CUDA_ARCH__) ? __CUDA_ARCH__ >= 800 : !defined(__HIP__) && KJ_WAVE_SIZE == 32
#define KJ_HAS_MMA_SYNC
#include "device/cp_async.h"
#include "mma/sm80.h"
#endif

namespace kj::mma {

// Ends a group of this thread's load_async calls.
KJ_DEVICE void commit_loads() {
#ifdef KJ_HAS_MMA_SYNC
  cp_async_commit();
#endif
}

// Until all of this thread's groups but the last kPending have arrived. A sync_block() then shows them to
// all.
template <int kPending>
KJ_DEVICE void wait_for_loads() {
#ifdef KJ_HAS_MMA_SYNC
  cp_async_wait<kPending>();
#endif
}

template <class T, int kM, int kN, int kThreads>
class Accumulator;

// kRows rows of kK elements, with no padding. Pieces of 8 elements are swizzled within their row, so that one
// column of 8 rows lies in 8 different groups of banks.
template <class T, int kRows, int kK>
class alignas(16) Tile {
 public:
  static_assert(kSame<T, f16> || kSame<T, bf16> || kSame<T, f32>, "a tile holds f16, bf16 or f32");
  static_assert(kRows % 16 == 0, "a tile's rows must be a multiple of 16");
  static_assert(kK >= 16 && (kK & (kK - 1)) == 0, "a tile's K must be a power of two from 16 up");

  KJ_DEVICE T* at(int row, int column) { return elements_ + offset_of(row, column); }

  // The whole block starts to copy rows that are `stride` elements apart, each aligned to 16 bytes. What lies
  // past `rows`, or past `columns`, which is a multiple of 8, is not read and becomes zero.
  template <int kThreads>
  KJ_DEVICE void load_async(const T* source, i64 stride, i64 rows, i64 columns) {
    static_assert(kThreads % (8 * kPiecesInRow) == 0,
                  "the block's threads must be a multiple of the tile's K");
    constexpr int kRowsAtOnce = kThreads / kPiecesInRow;
    const int row = thread_index() % kThreads / kPiecesInRow;
    const int column = thread_index() % kPiecesInRow * kPiece;
    const int rows_left = column < columns ? static_cast<int>(clamp<i64>(rows, 0, kRows)) - row : 0;
    T* to = at(row, column);
    const T* from = source + row * stride + column;
    KJ_UNROLL
    for (int below = 0; below < kRows; below += kRowsAtOnce) {
      if (kRows % kRowsAtOnce != 0 && row + below >= kRows) break;
      KJ_UNROLL
      for (int i = 0; i < kPiece; i += kChunk)
        copy_chunk(to + below * kK + i, from + below * stride + i, below < rows_left);
    }
  }

 private:
  template <class, int, int, int>
  friend class Accumulator;

  static constexpr int kPiece = 8;
  static constexpr int kPiecesInRow = kK / kPiece;
  static constexpr int kChunk = 16 / sizeof(T);

  template <int N>
  struct alignas(16) Aligned {
    Vector<T, N> vector;
  };

  // The rows from a multiple of 8 on, which are swizzled as the first ones are.
  struct Rows {
    const T* first;

    template <int N>
    KJ_DEVICE Vector<T, N> read(int row, int column) const {
      return reinterpret_cast<const Aligned<N>*>(first + offset_of(row, column))->vector;
    }
  };

  static KJ_DEVICE u32 offset_of(u32 row, u32 column) {
    constexpr u32 kPatterns = kPiecesInRow < 8 ? kPiecesInRow : 8;
    return row * kK + (column ^ row % 8 / (8 / kPatterns) * kPiece);
  }

  static KJ_DEVICE void copy_chunk(T* to, const T* from, bool present) {
#if defined(KJ_HAS_MMA_SYNC) && defined(__CUDA_ARCH__)
    cp_async<16>(to, from, present);
#else
    using Chunk = Vector<T, kChunk>;
    *reinterpret_cast<Aligned<kChunk>*>(to) = {present ? Chunk::template load<kChunk, Reuse::normal>(from)
                                                       : Chunk{}};
#endif
  }

  KJ_DEVICE Rows rows_from(int row) const { return {elements_ + row * kK}; }

  T elements_[kRows * kK];
};

// kM by kN sums in f32, spread over the registers of a block of kThreads. They start at zero.
template <class T, int kM, int kN, int kThreads>
class Accumulator {
 public:
  // The sums += A Bᵀ. The whole block must call this, and for_each.
  template <int kK>
  KJ_DEVICE void multiply_add(const Tile<T, kM, kK>& a_tile, const Tile<T, kN, kK>& b_tile) {
#ifdef KJ_HAS_MMA_SYNC
    if constexpr (sizeof(T) == 2) {
      // The swizzle is an XOR, so a step along K is one too, and rows further down are constant offsets.
      const u32 lane = Layout::lane();
      const u32 a_first = a_tile.offset_of(first_row() + lane % 16, lane / 16 * 8);
      const u32 b_first = b_tile.offset_of(first_column() + lane % 8 + lane / 16 * 8, lane / 8 % 2 * 8);
      KJ_UNROLL
      for (u32 k = 0; k < kK; k += 16) {
        const T* a_rows = a_tile.elements_ + (a_first ^ k);
        const T* b_rows = b_tile.elements_ + (b_first ^ k);
        u32 a[kMmaM][4];
        KJ_UNROLL
        for (int m = 0; m < kMmaM; ++m) ldmatrix<false>(a[m], a_rows + 16 * m * kK);
        KJ_UNROLL
        for (int n = 0; n < kWarpN; n += 16) {
          typename Sm80<T>::Fragment b;
          ldmatrix<false>(b.words, b_rows + n * kK);
          KJ_UNROLL
          for (int m = 0; m < kMmaM; ++m) Sm80<T>::mma(sums_[m] + Layout::values_in(n), a[m], b);
        }
      }
    } else
#endif
    {
      Simt::gemm_ss<kK>(sums_, a_tile.rows_from(first_row()), b_tile.rows_from(first_column()), 0);
    }
  }

  // Calls visit(row, column, Floats<4>) with each run of 4 adjacent sums, in the one thread that has it.
  template <class Visit>
  KJ_DEVICE void for_each(Visit visit) const {
    KJ_UNROLL
    for (int row = 0; row < 2 * kMmaM; ++row) {
      KJ_UNROLL
      for (int n = 0; n < kWarpN; n += Layout::kRunSpan) {
        visit(first_row() + Layout::row(row), first_column() + n + Layout::run_column(),
              Layout::run(sums_[row / 2] + Layout::values_in(n), row % 2));
      }
    }
  }

 private:
  using Layout = M16N8;
  static constexpr int kWarps = kThreads / Layout::kLanes;

  // The split whose warps read the least shared memory, or 0 if none gives each whole 16 by 16 tiles.
  static constexpr int kWarpsM = [] {
    int best = 0;
    for (int m = 1; m <= kWarps; ++m) {
      if (kWarps % m != 0 || kM % (16 * m) != 0 || kN % (16 * kWarps / m) != 0) continue;
      if (best == 0 || kM / m + kN * m / kWarps < kM / best + kN * best / kWarps) best = m;
    }
    return best;
  }();
  static_assert(kWarpsM != 0, "each 32 threads need an equal share of the accumulator, in tiles of 16 by 16");
  static constexpr int kMmaM = kM / kWarpsM / Layout::kRows;
  static constexpr int kWarpN = kN * kWarpsM / kWarps;

  static KJ_DEVICE int first_row() { return Layout::warp() % kWarpsM * (kM / kWarpsM); }
  static KJ_DEVICE int first_column() { return Layout::warp() / kWarpsM * kWarpN; }

  float sums_[kMmaM][Layout::values_in(kWarpN)] = {};
};

}  // namespace kj::mma

#undef KJ_HAS_MMA_SYNC
