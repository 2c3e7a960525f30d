// The atom of AMD's matrix cores, over an Instruction of mfma.h or wmma.h. It has the members of sm80.h's.
//
// Three freedoms give every generation one Layout, with no shuffle and with 16-byte reads of LDS:
//   The operands are swapped, so that a lane holds one row of the result, as softmax wants.
//   B's rows are dealt out to the lanes in the order that makes each lane's columns runs of 4.
//   Any order of K will do that both operands share, so each group of lanes takes adjacent bytes.
#pragma once

#include "device/indexing.h"
#include "mma/amd_instruction.h"
#include "mma/slice.h"

namespace kj::mma {

// T is f16, bf16, the generation's fp8, or for MFMA f32. A Fragment spans kSliceBytes of K: 32 or 64.
template <class Instruction, class T, int kSliceBytes>
struct Amd {
  using Layout = typename Instruction::Layout;
  using Output = Layout;
  static constexpr int kN = 16;
  static constexpr int kKBytes = kSliceBytes;
  static constexpr bool kHasCpAsync = false;
  template <class From>
  using Stored = T;

  // A lane has its group's share of K, or with kReplicatesK each group's in turn.
  static constexpr int kShares = Instruction::kReplicatesK ? Layout::kGroups : 1;
  static constexpr int kShareWords = kKBytes / 4 / Layout::kGroups;
  static constexpr int kWords = kShares * kShareWords;

  struct Fragment {
    u32 words[kWords];
  };

  template <class Tile>
  static KJ_DEVICE void load_a(Fragment& a, const Tile& tile, int m, int k) {
    load(a, tile, m + Layout::row(0), k);
  }

  template <class Tile>
  static KJ_DEVICE void load_b(Fragment& b, const Tile& tile, int n, int k) {
    load(b, tile, n + own_column(1), k);
  }

  // An instruction with a longer K than the slice's gets zeros.
  static KJ_DEVICE void mma(float* acc, const u32* a, const Fragment& b) {
    constexpr int kStep = Instruction::template words<T>(kWords);
    KJ_UNROLL
    for (int first = 0; first < kWords; first += kStep) {
      u32 of_a[kStep] = {};
      u32 of_b[kStep] = {};
      KJ_UNROLL
      for (int i = 0; i < lesser(kStep, kWords); ++i) {
        of_a[i] = a[first + i];
        of_b[i] = b.words[first + i];
      }
      issue<Instruction, T>(acc, of_b, of_a);
    }
  }

  template <int kK, int kMmaM, int N, class A, class B>
  static KJ_DEVICE void gemm_ss(float (&acc)[kMmaM][N], const A& a_tile, const B& b_tile, int first_row) {
    for_each_slice<kK>(
        [&](auto atom, int k) { add_slice<decltype(atom)>(acc, a_tile, b_tile, first_row, k); });
  }

  template <int kMmaM, int N, int K, class B>
  static KJ_DEVICE void gemm_rs(float (&acc)[kMmaM][N], const float (&earlier)[kMmaM][K], const B& b_tile,
                                int first_column) {
    for_each_slice<Layout::columns_in(K)>(
        [&](auto atom, int k) { atom.add_rs(acc, earlier, b_tile, first_column, k); });
  }

 private:
  template <class, class, int>
  friend struct Amd;
  static constexpr int kSlots = Layout::values_in(kN);

  // Of 16-bit operands, whose K is filled with zeros only up to a multiple of 16.
  template <int kK, class Visit>
  static KJ_DEVICE void for_each_slice(Visit visit) {
    constexpr int kSliceK = kKBytes / 2;
    constexpr int kWhole = round_up(kK, 16) / kSliceK * kSliceK;
    KJ_UNROLL
    for (int k = 0; k < kWhole; k += kSliceK) {
      visit(Amd{}, k);
      // Narrow waves have twice the data in each lane, and reading later slices ahead would spill it.
      if constexpr (Layout::kLanes == 32) pin_loads();
    }
    if constexpr (kWhole < kK) visit(Amd<Instruction, T, 32>{}, kWhole);
  }

  static KJ_DEVICE int group_with(int share) { return kShares == 1 ? Layout::lane_in_row() : share; }

  // The first of the `width` adjacent columns of B that this lane brings, one to each of as many tiles.
  // Slot s of tile t then is Layout's value s * width + t.
  static KJ_DEVICE int own_column(int width) {
    const int row = Layout::row(0);
    return 4 * Instruction::group_of(row) + Layout::column_of(Instruction::slot_of(row) * width);
  }

  template <class Tile>
  static KJ_DEVICE void load(Fragment& fragment, const Tile& tile, int row, int k) {
    constexpr int kShare = 4 * kShareWords / sizeof(typename Tile::Element);
    const auto read = tile.template read<kShares * kShare>(row, k + group_with(0) * kShare);
    KJ_UNROLL
    for (int i = 0; i < kWords; ++i) fragment.words[i] = read.words[i];
  }

  // For softmax's P. Where bf16 has no instruction, ties round up and NaNs get no test, which is a fifth of
  // the work. The row's sum has the NaN anyway.
  static KJ_DEVICE u32 pack_quickly(float low, float high) {
#ifndef KJ_HARDWARE_BF16
    if constexpr (kSame<T, bf16>) return zip_halves(bits_of(low) + 0x8000, bits_of(high) + 0x8000, true);
#endif
    return pack_pair<T>(low, high);
  }

  // From a lane's values of an accumulator, whose columns become K.
  static KJ_DEVICE Fragment to_operand(const float* values) {
    Fragment a;
    KJ_UNROLL
    for (int i = 0; i < kShareWords; ++i) {
      const u32 own = pack_quickly(values[2 * i], values[2 * i + 1]);
      if constexpr (Instruction::kReplicatesK) {
        const u32 other = bits_of(exchange<16>(float_from_bits(own)));
        a.words[i] = Layout::lane_in_row() == 0 ? own : other;
        a.words[kShareWords + i] = Layout::lane_in_row() == 0 ? other : own;
      } else {
        a.words[i] = own;
      }
    }
    return a;
  }

  // From an N-major tile, in to_operand's order of K. No generation before CDNA 4 can transpose as it reads,
  // so a lane reads kTiles columns of two rows at once, and zips them in its registers.
  template <int kTiles, class Tile>
  static KJ_DEVICE void load_transposed(Fragment (&b)[kTiles], const Tile& tile, int n, int k) {
    KJ_UNROLL
    for (int word = 0; word < kWords; ++word) {
      const int row = k + 4 * group_with(word / kShareWords) + Layout::column_of(word % kShareWords * 2);
      const auto low = tile.template read<greater(kTiles, 2)>(row, (n + own_column(kTiles)) & ~1);
      const auto high = tile.template read<greater(kTiles, 2)>(row + 1, (n + own_column(kTiles)) & ~1);
      KJ_UNROLL
      for (int t = 0; t < kTiles; ++t) {
        const bool odd = (kTiles == 1 ? own_column(1) : t) % 2 != 0;
        b[t].words[word] = zip_halves(low.words[t / 2], high.words[t / 2], odd);
      }
    }
  }

  template <int kMmaM, int N, int K, class B>
  static KJ_DEVICE void add_rs(float (&acc)[kMmaM][N], const float (&earlier)[kMmaM][K], const B& b_tile,
                               int first_column, int k) {
    constexpr int kTiles = N % (4 * kSlots) == 0 ? 4 : N % (2 * kSlots) == 0 ? 2 : 1;
    Fragment a[kMmaM];
    KJ_UNROLL
    for (int m = 0; m < kMmaM; ++m) a[m] = to_operand(earlier[m] + Layout::values_in(k));
    KJ_UNROLL
    for (int n = 0; n < Layout::columns_in(N); n += kTiles * kN) {
      Fragment b[kTiles];
      load_transposed(b, b_tile, first_column + n, k);
      KJ_UNROLL
      for (int i = 0; i < kMmaM * kTiles; ++i) {
        float* values = acc[i / kTiles] + Layout::values_in(n) + i % kTiles;
        float sums[kSlots];
        KJ_UNROLL
        for (int slot = 0; slot < kSlots; ++slot) sums[slot] = values[slot * kTiles];
        mma(sums, a[i / kTiles].words, b[i % kTiles]);
        KJ_UNROLL
        for (int slot = 0; slot < kSlots; ++slot) values[slot * kTiles] = sums[slot];
      }
    }
  }
};

// A kernel that keeps within the 256 registers of two waves on a SIMD. With room for more, CDNA's compiler
// puts the accumulators in AGPRs, and moves them out and back for every step that is no MFMA.
template <class Kernel>
struct TwoWavesPerSimd : Kernel {
  static constexpr int kWavesPerSimd = 2;
};

}  // namespace kj::mma
