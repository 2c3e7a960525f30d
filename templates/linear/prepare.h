// From a checkpoint's 4-bit weights to a prepared form. A thread writes one word, and its neighbours have the
// neighbouring rows, which is how GPTQ and AWQ store them.
//
// It has no pdl_wait, which would let a linear layer start early, and that reads its weights before its own
// wait.
//
// Config has kLayout, kForm and Scale.
#pragma once

#include "device/indexing.h"
#include "device/vector.h"
#include "linear/args.h"

namespace kj::linear {

template <class Config>
class Prepare {
 public:
  using Args = PrepareArgs;
  static constexpr int kThreads = kHelperThreads;

  static KJ_DEVICE void run(const Args& args) {
    const PreparedRow shape{Config::kForm, args.in_features};
    const u64 index = u64{block_index()} * kThreads + thread_index();
    const u64 row = index % args.out_features;
    const u64 word = index / args.out_features;
    const u64 row_words = shape.bytes() / 4;
    if (word >= row_words) return;
    const int scale_word = static_cast<int>(word) - shape.code_bytes() / 4;
    args.prepared[row * row_words + word] = scale_word < 0 ? piece_of(args, row, static_cast<int>(word))
                                                           : scales_of(args, row, scale_word, shape.group());
  }

 private:
  // Of 8 neighbouring rows in one word. AWQ has the even ones first.
  static KJ_DEVICE u32 nibble_for_row(const u32* words, u64 row) {
    const u32 place = Config::kLayout == kAwq ? row % 2 * 4 + row % 8 / 2 : row % 8;
    return words[row / 8] >> 4 * place & 0xF;
  }

  static KJ_DEVICE u32 code_of(const Args& args, u64 row, u64 k) {
    const auto* words = static_cast<const u32*>(args.codes);
    if (Config::kLayout == kMxfp4Blocks)
      return static_cast<const u8*>(args.codes)[(row * args.in_features + k) / 2] >> k % 2 * 4 & 0xF;
    if (Config::kLayout == kAwq) return nibble_for_row(words + k * (args.out_features / 8), row);
    return words[k / 8 * args.out_features + row] >> k % 8 * 4 & 0xF;
  }

  static KJ_DEVICE u32 piece_of(const Args& args, u64 row, int word) {
    const int first = word / 16 * kStepK + word % 4 * 32 + word / 4 % 4 * kPiece;
    u32 codes = 0;
    for (int i = 0; i < kPiece && first + i < args.in_features; ++i)
      codes |= code_of(args, row, first + i) << (i / 2 * 4 + i % 2 * 16);
    return codes;
  }

  static KJ_DEVICE u32 scales_of(const Args& args, u64 row, int word, int form_group) {
    if constexpr (Config::kLayout == kMxfp4Blocks) {
      const int groups = args.in_features / form_group;
      u32 exponents = 0;
      for (int i = 0; i < 4 && 4 * word + i < groups; ++i)
        exponents |= u32{static_cast<const u8*>(args.scales)[row * groups + 4 * word + i]} << 8 * i;
      return exponents;
    } else {
      if (word * form_group >= args.in_features) return 0;
      const u64 group = word * form_group / args.group;
      const float scale =
          value_at(static_cast<const typename Config::Scale*>(args.scales) + group * args.out_features + row);
      // GPTQ's first format stores each zero point less one.
      const u32 zero = args.zeros == nullptr
                           ? 8
                           : nibble_for_row(args.zeros + group * (args.out_features / 8), row) +
                                 (Config::kLayout == kGptq ? 1 : 0);
      return (bits_of(scale) & ~0xFU) | (zero & 0xF);
    }
  }
};

}  // namespace kj::linear
