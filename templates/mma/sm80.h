// The atom of mma.sync and ldmatrix. NVIDIA has them from sm_80, and the host emulates them.
#pragma once

#include "mma/m16n8.h"
#include "mma/slice.h"

namespace kj::mma {

#ifdef __CUDA_ARCH__

// Four matrices of 8 rows of 16 bytes. Lane i names row i % 8 of matrix i / 8, and gets a word of each.
template <bool kTransposed>
KJ_DEVICE void ldmatrix(u32 (&words)[4], const void* row) {
#define KJ_LOAD(form)                                                                     \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" form ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])           \
               : "r"(shared_address(row))                                                 \
               : "memory")
  if constexpr (kTransposed) {
    KJ_LOAD(".trans");
  } else {
    KJ_LOAD("");
  }
#undef KJ_LOAD
}

// acc += a * b, for m16n8 and a K of 32 bytes. Of an f32 it reads the upper 19 bits.
template <class T>
KJ_DEVICE void mma_sync(float* acc, const u32* a, const u32* b) {
#define KJ_MMA(k, type)                                                      \
  asm("mma.sync.aligned.m16n8k" k ".row.col.f32." type "." type              \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(acc[0]), "+f"(acc[1]), "+f"(acc[2]), "+f"(acc[3])               \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
  if constexpr (kSame<T, f16>) {
    KJ_MMA("16", "f16");
  } else if constexpr (kSame<T, bf16>) {
    KJ_MMA("16", "bf16");
  } else {
    KJ_MMA("8", "tf32");
  }
#undef KJ_MMA
}

KJ_DEVICE u32 round_to_tf32(u32 word) {
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(word) : "f"(float_from_bits(word)));
  return word;
}

#else

template <bool kTransposed>
void ldmatrix(u32 (&words)[4], const void* row) {
  host::Offer own{};
  load_words<16, Reuse::normal>(own.words, row);
  const host::Offer* rows = host::show_wave(own);
  const int quad = M16N8::row(0);
  for (u32& word : words) {
    const auto element = [&](int i) {
      return rows[M16N8::first_column() + i].words[quad / 2] >> quad % 2 * 16 & 0xFFFF;
    };
    word = kTransposed ? element(0) | element(1) << 16 : rows[quad].words[M16N8::lane_in_row()];
    rows += 8;
  }
}

template <class T>
void mma_sync(float* acc, const u32* a, const u32* b) {
  constexpr int kPerWord = 4 / sizeof(T);
  constexpr u32 kBitsRead = kSame<T, f32> ? 0xFFFFE000 : ~0U;
  const host::Offer* lanes = host::show_wave({{a[0], a[1], a[2], a[3], b[0], b[1]}});
  const auto values = [&](int lane, int word) {
    return Vector<T, kPerWord>{{lanes[lane].words[word] & kBitsRead}}.floats();
  };
  const int row_lanes = 4 * M16N8::row(0);
  const int column_lanes = 4 * M16N8::first_column();
  for (int step = 0; step < 8; ++step) {
    const int lane = step % 4;
    const int part = step / 4;
    const Floats<kPerWord> rows[] = {values(row_lanes + lane, 2 * part),
                                     values(row_lanes + lane, 2 * part + 1)};
    const Floats<kPerWord> columns[] = {values(column_lanes + lane, 4 + part),
                                        values(column_lanes + 4 + lane, 4 + part)};
    for (int i = 0; i < 4 * kPerWord; ++i)
      acc[i % 4] += rows[M16N8::row_of(i)][i / 4] * columns[i % 2][i / 4];
  }
}

inline u32 round_to_tf32(u32 word) { return is_nan(float_from_bits(word)) ? 0x7FFFE000 : word + 0x1000; }

#endif

// Two m16n8 instructions side by side, since one ldmatrix feeds both. T is f16, bf16, or f32 for tf32.
template <class T>
struct Sm80 {
  using Layout = M16N8;
  using Output = M16N8;  // of gemm_rs
  static constexpr int kN = kSm80Shape.n;
  static constexpr int kKBytes = 32;
  static constexpr bool kHasCpAsync = true;
  // What an operand of this type is in shared memory.
  template <class From>
  using Stored = T;

  struct Fragment {
    u32 words[4];
  };

  // From K-major tiles, where `k` counts the tile's own elements.
  template <class Tile>
  static KJ_DEVICE void load_a(Fragment& a, const Tile& tile, int m, int k) {
    ldmatrix<false>(a.words, tile.address(m + Layout::lane() % 16, k + Layout::lane() / 16 * kHalfK<Tile>));
    round(a);
  }

  template <class Tile>
  static KJ_DEVICE void load_b(Fragment& b, const Tile& tile, int n, int k) {
    const int lane = Layout::lane();
    ldmatrix<false>(b.words, tile.address(n + lane % 8 + lane / 16 * 8, k + lane / 8 % 2 * kHalfK<Tile>));
    round(b);
  }

  static KJ_DEVICE void mma(float* acc, const u32* a, const Fragment& b) {
    mma_sync<T>(acc, a, b.words);
    mma_sync<T>(acc + 4, a, b.words + 2);
  }

  // acc += A Bᵀ over kK, from two K-major tiles. The warp has kMmaM tiles of A's rows, from `first_row` on.
  template <int kK, int kMmaM, int N, class A, class B>
  static KJ_DEVICE void gemm_ss(float (&acc)[kMmaM][N], const A& a_tile, const B& b_tile, int first_row) {
    KJ_UNROLL
    for (int k = 0; k < kK; k += 16) add_slice<Sm80>(acc, a_tile, b_tile, first_row, k);
  }

  // acc += A B, where A is an earlier accumulator, and B an N-major tile from `first_column` on.
  template <int kMmaM, int N, int K, class B>
  static KJ_DEVICE void gemm_rs(float (&acc)[kMmaM][N], const float (&earlier)[kMmaM][K], const B& b_tile,
                                int first_column) {
    u32 a[kMmaM][K / 2];
    KJ_UNROLL
    for (int m = 0; m < kMmaM; ++m) Layout::to_operand<T>(earlier[m], a[m]);
    KJ_UNROLL
    for (int k = 0; k < Layout::columns_in(K); k += 16) {
      KJ_UNROLL
      for (int n = 0; n < Layout::columns_in(N); n += kN) {
        Fragment b;
        ldmatrix<true>(b.words,
                       &b_tile.at[k + Layout::lane() % 16][first_column + n + Layout::lane() / 16 * 8]);
        KJ_UNROLL
        for (int m = 0; m < kMmaM; ++m) mma(acc[m] + Layout::values_in(n), a[m] + k / 4, b);
      }
    }
  }

 private:
  template <class Tile>
  static constexpr u64 kHalfK = 16 / sizeof(typename Tile::Element);

  // The tensor cores would truncate an f32, and so shrink every sum.
  static KJ_DEVICE void round(Fragment& fragment) {
    KJ_UNROLL
    for (u32& word : fragment.words) word = kSame<T, f32> ? round_to_tf32(word) : word;
  }
};

}  // namespace kj::mma
