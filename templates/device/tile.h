// Tiles in shared memory, and how a block fills them.
#pragma once

#include "device/indexing.h"
#include "device/vector.h"

namespace kj {

// One column of eight rows lies in eight different groups of banks: either 16 bytes pad each row, or its
// 16-byte chunks are permuted by XOR. A swizzled tile has rows of 32 or 64 16-bit elements.
template <class T, int kRows, int kColumns, bool kSwizzled = false>
struct alignas(kSwizzled ? 128 : 16) SharedTile {
  using Element = T;
  static constexpr int kPiece = 8;  // the elements that a thread moves at once
  static constexpr int kPiecesInRow = kColumns / kPiece;
  static constexpr int kPieces = kRows * kPiecesInRow;

  T at[kRows][kColumns + (kSwizzled ? 0 : 16 / sizeof(T))];

  KJ_DEVICE T* address(int row, int column) { return &at[row][place_of(row, column)]; }
  KJ_DEVICE const T* address(int row, int column) const { return &at[row][place_of(row, column)]; }

  template <int N>
  KJ_DEVICE Vector<T, N> read(int row, int column) const {
    return reinterpret_cast<const Aligned<N>*>(address(row, column))->vector;
  }

  template <int N>
  KJ_DEVICE void write(int row, int column, const Vector<T, N>& vector) {
    *reinterpret_cast<Aligned<N>*>(address(row, column)) = {vector};
  }

  // Calls visit(nth, row, column) for this thread's pieces.
  template <int kThreads, class Visit>
  static KJ_DEVICE void for_each_piece(Visit visit) {
    constexpr u32 kInRow = kPiecesInRow;
    const u32 thread = thread_index() % kThreads;  // tells the compiler which rows a piece can be in
    KJ_UNROLL
    for (int nth = 0; nth < ceil_div(kPieces, kThreads); ++nth) {
      const u32 piece = nth * kThreads + thread;
      if (kPieces % kThreads != 0 && piece >= kPieces) break;
      if constexpr (kThreads % kInRow == 0) {
        visit(nth, nth * (kThreads / kInRow) + thread / kInRow, thread % kInRow * kPiece);
      } else {
        visit(nth, piece / kInRow, piece % kInRow * kPiece);
      }
    }
  }

 private:
  static KJ_DEVICE int place_of(u32 row, int column) {
    if constexpr (kSwizzled) return column ^ static_cast<int>(row % 8 * kPiecesInRow / 8 * kPiece);
    return column;
  }

  template <int N>
  struct alignas(N * sizeof(T) < 16 ? N * sizeof(T) : 16) Aligned {
    Vector<T, N> vector;
  };
};

}  // namespace kj
