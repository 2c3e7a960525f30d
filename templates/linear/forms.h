// The prepared forms of 4-bit weights. Users store them, so they never change. The library includes this too.
//
// A row is its codes, then its groups' scales, then zeros up to a multiple of 32 bytes. K is filled up to
// whole steps with codes and scales of zero.
//
// A word of codes is a piece: 8 neighbouring weights. Weight 2i is at bit 4i and weight 2i + 1 at bit 16 +
// 4i, so one mask cuts out a pair for an MMA. The piece at k = 128 step + 32 j + 8 lane is word 16 step + 4
// lane + j, so each of a quad's lanes has a step in one load, and the four stay in one group of 32 at a time.
//
// An int4 scale is an f32 whose lowest 4 bits are the zero point. An MXFP4 scale is a byte: its exponent.
#pragma once

namespace kj::linear {

// The values of kj_linear_form.
enum Form { kPlain, kInt4Group32, kInt4Group64, kInt4Group128, kMxfp4 };

inline constexpr int kPiece = 8;
inline constexpr int kStepK = 128;
// A quad of lanes shares a step of one row. Each has so many of its pieces, and loads 16 bytes at a time.
inline constexpr int kQuadPieces = 4;

struct PreparedRow {
  int form;
  int in_features;

  [[nodiscard]] constexpr int steps() const { return (in_features + kStepK - 1) / kStepK; }
  [[nodiscard]] constexpr int group() const {
    return form == kInt4Group32 || form == kMxfp4 ? 32 : form == kInt4Group64 ? 64 : kStepK;
  }
  [[nodiscard]] constexpr int code_bytes() const { return steps() * kStepK / 2; }
  [[nodiscard]] constexpr int scale_words_in_step() const { return form == kMxfp4 ? 1 : kStepK / group(); }
  [[nodiscard]] constexpr int bytes() const {
    return code_bytes() + (steps() * scale_words_in_step() + 7) / 8 * 32;
  }
};

}  // namespace kj::linear
