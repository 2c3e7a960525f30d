// Where x and the weights lie, and their pieces. Past the end of K, every piece is zeros.
//
// Config has X and Weight; kForm, kXScaling and kWeightScaling; kInFeatures and kOutFeatures; kGated and
// kInterleaved; and kAligned, if every row of both starts and ends on 16 bytes.
#pragma once

#include "device/indexing.h"
#include "linear/args.h"
#include "linear/pieces.h"

namespace kj::linear {

template <class Config>
inline constexpr int kSteps = (Config::kInFeatures + kStepK - 1) / kStepK;

// The weights' rows for each column of the output: a gate and an up, or just one.
template <class Config>
inline constexpr int kHalves = Config::kGated ? 2 : 1;

// Of the kBlockM tokens from this one. Under kGrouped it comes after the PDL wait, unless the GEMM
// starts_early.
template <class Config>
KJ_DEVICE TokenTile token_tile_at(const GemmArgs& args, u32 first_token) {
  if constexpr (Config::kGrouped) {
    return args.token_tiles[first_token / Config::kBlockM];
  } else {
    return {0, lesser<int>(args.tokens - first_token, Config::kBlockM)};
  }
}

template <class Config>
KJ_DEVICE u32 weight_row_of(int expert, u32 column, int half) {
  return expert * kHalves<Config> * Config::kOutFeatures +
         (Config::kInterleaved ? 2 * column + half : column + half * Config::kOutFeatures);
}

// For row n of a tile. Of each kSpan of those, the first half are gates and the rest their ups. Past the last
// column, that one repeats.
template <class Config, int kSpan>
KJ_DEVICE u32 weight_row_in_tile(int expert, u32 first_column, u32 n) {
  constexpr u32 kColumns = kSpan / kHalves<Config>;
  const u32 column = first_column + n / kSpan * kColumns + n % kColumns;
  return weight_row_of<Config>(expert, lesser<u32>(column, Config::kOutFeatures - 1), n % kSpan / kColumns);
}

template <class T>
KJ_DEVICE T* row_in(const Rows& rows, u32 row) {
  return static_cast<T*>(rows.data) + row * rows.stride;
}

KJ_DEVICE const float* scale_address(const Scales& scales, u32 row, int step) {
  return scales.data + (row * scales.row_stride + step * scales.step_stride);
}
KJ_DEVICE float scale_at(const Scales& scales, u32 row, int step) {
  return *scale_address(scales, row, step);
}

// N elements from k on, where k is within the last step.
template <class Config, int N = kPiece, Reuse kReuse = Reuse::normal, class T>
KJ_DEVICE Vector<T, N> load_along_k(const T* row, int k) {
  if constexpr (!kPresent<T>) {
    return {};
  } else if constexpr (Config::kAligned) {
    if (Config::kInFeatures % kStepK != 0 && k >= Config::kInFeatures) return {};
    return Vector<T, N>::template load<N, kReuse>(row + k);
  } else {
    return Vector<T, N>::gather(row + k, 1, Config::kInFeatures - k);
  }
}

template <class Config>
using XPiece = FloatPiece<typename Config::X, Config::kXScaling == kGroupScales>;

template <class Config>
KJ_DEVICE XPiece<Config> load_x_piece(const GemmArgs& args, u32 token, int k) {
  return {load_along_k<Config>(row_in<const typename Config::X>(args.x, token), k),
          XPiece<Config>::kScaled ? scale_at(args.x_scales, token, k / kStepK) : 1.0F};
}

// The share of floats of any width.
template <class Config>
class FloatWeights {
  using Weight = typename Config::Weight;

 public:
  using Piece = FloatPiece<Weight, Config::kWeightScaling == kBlockScales>;
  static constexpr int kPiecesPerScale = kQuadPieces;
  static constexpr int kPiecesPerLoad = sizeof(Weight) == 1 ? 2 : 1;

  static KJ_DEVICE constexpr int k_in_step(int lane, int nth) {
    return ((nth / kPiecesPerLoad * 4 + lane) * kPiecesPerLoad + nth % kPiecesPerLoad) * kPiece;
  }

  static KJ_DEVICE Piece load_piece(const GemmArgs& args, u32 row, int k) {
    return {load_along_k<Config>(row_in<const Weight>(args.weight, row), k), scale_of(args, row, k / kStepK)};
  }

  template <Reuse kReuse>
  KJ_DEVICE void load(const GemmArgs& args, u32 row, int step, int lane) {
    KJ_UNROLL
    for (int i = 0; i < kQuadPieces / kPiecesPerLoad; ++i) {
      loads_[i] = load_along_k<Config, kPiecesPerLoad * kPiece, kReuse>(
          row_in<const Weight>(args.weight, row), step * kStepK + k_in_step(lane, i * kPiecesPerLoad));
    }
    scale_ = scale_of(args, row, step);
  }

  KJ_DEVICE Piece piece(int nth) const {
    Piece piece{{}, scale_};
    constexpr int kWords = decltype(piece.elements)::kWords;
    KJ_UNROLL
    for (int i = 0; i < kWords; ++i)
      piece.elements.words[i] = loads_[nth / kPiecesPerLoad].words[nth % kPiecesPerLoad * kWords + i];
    return piece;
  }

  static KJ_DEVICE const float* scales_at(const GemmArgs& args, u32 row, int step) {
    return scale_address(args.weight_scales, row / kStepK, step);
  }

 private:
  static KJ_DEVICE float scale_of(const GemmArgs& args, u32 row, int step) {
    return Piece::kScaled ? *scales_at(args, row, step) : 1.0F;
  }

  Vector<Weight, kPiecesPerLoad * kPiece> loads_[kQuadPieces / kPiecesPerLoad];
  float scale_;
};

// The share of a prepared form.
template <class Config>
class PreparedWeights {
  static constexpr int kGroup = PreparedRow{Config::kForm, Config::kInFeatures}.group();
  static constexpr int kCodeWords = PreparedRow{Config::kForm, Config::kInFeatures}.code_bytes() / 4;
  static constexpr int kRowWords = PreparedRow{Config::kForm, Config::kInFeatures}.bytes() / 4;
  static constexpr int kScaleWords = PreparedRow{Config::kForm, Config::kInFeatures}.scale_words_in_step();
  static constexpr bool kByteScales = Config::kForm == kMxfp4;

 public:
  using Piece = CodePiece<Choose<kByteScales, Mxfp4, Int4>>;
  static constexpr int kPiecesPerScale = kGroup / (4 * kPiece);
  static constexpr int kPiecesPerLoad = kQuadPieces;

  static KJ_DEVICE constexpr int k_in_step(int lane, int nth) { return (4 * nth + lane) * kPiece; }

  static KJ_DEVICE Piece load_piece(const GemmArgs& args, u32 row, u32 k) {
    const u32 nth = k % kStepK / (4 * kPiece);
    Piece piece;
    load_words<4, Reuse::normal>(&piece.codes, codes_at(args, row, k / kStepK, k / kPiece % 4) + nth);
    const u32* scales = scales_at(args, row, k / kStepK);
    if constexpr (kByteScales) {
      load_words<1, Reuse::normal>(&piece.entry, reinterpret_cast<const u8*>(scales) + nth);
    } else {
      load_words<4, Reuse::normal>(&piece.entry, scales + nth / kPiecesPerScale);
    }
    return piece;
  }

  template <Reuse kReuse>
  KJ_DEVICE void load(const GemmArgs& args, u32 row, int step, int lane) {
    load_words<16, kReuse>(codes_, codes_at(args, row, step, lane));
    load_words<4 * kScaleWords, Reuse::normal>(scales_, scales_at(args, row, step));
  }

  KJ_DEVICE Piece piece(int nth) const { return {codes_[nth], entry_of(scales_, nth)}; }

  // Among a step's scales, for the nth piece of each lane.
  static KJ_DEVICE u32 entry_of(const u32* scales, int nth) {
    return kByteScales ? scales[0] >> 8 * nth : scales[nth * kScaleWords / kQuadPieces];
  }

  static KJ_DEVICE const u32* scales_at(const GemmArgs& args, u32 row, int step) {
    return start_of(args, row) + kCodeWords + step * kScaleWords;
  }

 private:
  static KJ_DEVICE const u32* start_of(const GemmArgs& args, u32 row) {
    return static_cast<const u32*>(args.weight.data) + u64{row} * kRowWords;
  }
  static KJ_DEVICE const u32* codes_at(const GemmArgs& args, u32 row, int step, int lane) {
    return start_of(args, row) + (4 * step + lane) * kQuadPieces;
  }

  u32 codes_[kQuadPieces];
  u32 scales_[kScaleWords];
};

template <class Config>
using Weights = Choose<Config::kForm == kPlain, FloatWeights<Config>, PreparedWeights<Config>>;

}  // namespace kj::linear
