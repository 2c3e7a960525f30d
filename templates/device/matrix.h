// A warp's tensor-core instructions, and the copies that feed them. NVIDIA has them from sm_80, and the
// host emulates them.
#pragma once

#include "device/fragment.h"

namespace kj {

#ifdef __CUDA_ARCH__

KJ_DEVICE u32 shared_address(const void* address) {
  return static_cast<u32>(__cvta_generic_to_shared(address));
}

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

// sums += a * b, for 16 rows, 8 columns and a depth of 32 bytes. Of an f32 it reads the upper 19 bits.
template <class T>
KJ_DEVICE void multiply_add(float* sums, const u32* a, const u32* b) {
#define KJ_MULTIPLY(depth, type)                                             \
  asm("mma.sync.aligned.m16n8k" depth ".row.col.f32." type "." type          \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])           \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
  if constexpr (kSame<T, f16>) {
    KJ_MULTIPLY("16", "f16");
  } else if constexpr (kSame<T, bf16>) {
    KJ_MULTIPLY("16", "bf16");
  } else {
    KJ_MULTIPLY("8", "tf32");
  }
#undef KJ_MULTIPLY
}

KJ_DEVICE u32 round_to_tf32(u32 word) {
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(word) : "f"(float_from_bits(word)));
  return word;
}

// Starts to copy 16 bytes to shared memory, or to zero them if `source` is null.
template <Reuse kReuse = Reuse::normal>
KJ_DEVICE void cp_async(void* destination, const void* source) {
  const u32 to = shared_address(destination);
  const u32 bytes = source == nullptr ? 0 : 16;
  if constexpr (kReuse == Reuse::last_use) {
    u64 policy;
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
    asm volatile("cp.async.cg.shared.global.L2::cache_hint.L2::128B [%0], [%1], 16, %2, %3;" ::"r"(to),
                 "l"(source), "r"(bytes), "l"(policy)
                 : "memory");
  } else {
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(to), "l"(source), "r"(bytes)
                 : "memory");
  }
}
KJ_DEVICE void cp_async_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// For all of this thread's groups but the last kPending.
template <int kPending>
KJ_DEVICE void cp_async_wait() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

#else

template <bool kTransposed>
void ldmatrix(u32 (&words)[4], const void* row) {
  host::Offer own{};
  load_words<16, Reuse::normal>(own.words, row);
  const host::Offer* rows = host::show_wave(own);
  const int quad = fragment_row(0);
  for (u32& word : words) {
    const auto element = [&](int i) {
      return rows[fragment_column() + i].words[quad / 2] >> quad % 2 * 16 & 0xFFFF;
    };
    word = kTransposed ? element(0) | element(1) << 16 : rows[quad].words[quad_lane()];
    rows += 8;
  }
}

template <class T>
void multiply_add(float* sums, const u32* a, const u32* b) {
  constexpr int kPerWord = 4 / sizeof(T);
  constexpr u32 kBitsRead = kSame<T, f32> ? 0xFFFFE000 : ~0U;
  const host::Offer* lanes = host::show_wave({{a[0], a[1], a[2], a[3], b[0], b[1]}});
  const auto values = [&](int lane, int word) {
    return Vector<T, kPerWord>{{lanes[lane].words[word] & kBitsRead}}.floats();
  };
  const int row_lanes = 4 * fragment_row(0);
  const int column_lanes = 4 * fragment_column();
  for (int step = 0; step < 8; ++step) {
    const int lane = step % 4;
    const int part = step / 4;
    const Floats<kPerWord> rows[] = {values(row_lanes + lane, 2 * part),
                                     values(row_lanes + lane, 2 * part + 1)};
    const Floats<kPerWord> columns[] = {values(column_lanes + lane, 4 + part),
                                        values(column_lanes + 4 + lane, 4 + part)};
    for (int i = 0; i < 4 * kPerWord; ++i) sums[i % 4] += rows[half_of(i)][i / 4] * columns[i % 2][i / 4];
  }
}

inline u32 round_to_tf32(u32 word) { return is_nan(float_from_bits(word)) ? 0x7FFFE000 : word + 0x1000; }

template <Reuse = Reuse::normal>
void cp_async(void* destination, const void* source) {
  u32 words[4] = {};
  if (source != nullptr) load_words<16, Reuse::normal>(words, source);
  store_words<16, Reuse::normal>(destination, words);
}

inline void cp_async_commit() {}

template <int kPending>
void cp_async_wait() {}

#endif

// Left to themselves, the tensor cores would cut an f32 short, and so shrink every sum.
template <class T>
KJ_DEVICE void round_for_product(u32 (&words)[4]) {
  KJ_UNROLL
  for (u32& word : words) word = kSame<T, f32> ? round_to_tf32(word) : word;
}

// The two operands from tiles whose rows run along the depth: 16 rows of a, or two times 8 columns of b.
template <class T, int kRows, int kStride>
KJ_DEVICE void load_left(u32 (&words)[4], const T (&tile)[kRows][kStride], int row, int depth) {
  ldmatrix<false>(words, &tile[row + warp_lane() % 16][depth + warp_lane() / 16 * (16 / sizeof(T))]);
}

template <class T, int kRows, int kStride>
KJ_DEVICE void load_right(u32 (&words)[4], const T (&tile)[kRows][kStride], int column, int depth) {
  ldmatrix<false>(
      words,
      &tile[column + warp_lane() % 8 + warp_lane() / 16 * 8][depth + warp_lane() / 8 % 2 * (16 / sizeof(T))]);
}

// The same b from a 16-bit tile whose rows run along the columns.
template <class T, int kRows, int kStride>
KJ_DEVICE void load_right_across(u32 (&words)[4], const T (&tile)[kRows][kStride], int column, int depth) {
  ldmatrix<true>(words, &tile[depth + warp_lane() % 16][column + warp_lane() / 16 * 8]);
}

}  // namespace kj
