// The Loader of gemm/multistage.h and gemm/simt.h. Config has kGateSpan: the rows of B that one of the
// Epilogue's calls covers.
#pragma once

#include "linear/work_tile.h"

namespace kj::linear {

template <class Config, int kBlockK, int kOwnRows>
class TileLoader : public WorkTile<Config> {
 public:
  using Args = GemmArgs;

  static KJ_DEVICE bool exists(const Args& args) {
    if constexpr (Config::kGrouped) pdl_wait();
    return block_index() < args.work_tiles && WorkTile<Config>::at(args, block_index()).expert >= 0;
  }

  explicit KJ_DEVICE TileLoader(const Args& args)
      : WorkTile<Config>(WorkTile<Config>::at(args, block_index())),
        steps(this->template steps_of<kBlockK>(args)),
        args_(args) {
    steps.end = lesser(steps.end, ceil_div(Config::kInFeatures, kBlockK));
  }

  KJ_DEVICE void adopt(int nth, int row) { tokens_[nth] = this->token(args_, row); }

  KJ_DEVICE auto a(int step, int nth, int k) const {
    if constexpr (kLiesReady<typename Config::X>) {
      return address_in(args_.x, tokens_[nth], step * kBlockK + k);
    } else {
      return load_x_piece<Config>(args_, tokens_[nth], step * kBlockK + k);
    }
  }

  KJ_DEVICE auto b(int step, int n, int k) const {
    const u32 row = weight_row_in_tile<Config, Config::kGateSpan>(this->expert, this->first_column, n);
    if constexpr (kLiesReady<typename Config::Weight>) {
      return address_in(args_.weight, row, step * kBlockK + k);
    } else {
      return Weights<Config>::load_piece(args_, row, step * kBlockK + k);
    }
  }

  gemm::Steps steps;

 private:
  using T = typename Config::Operand;
  template <class Element>
  static constexpr bool kLiesReady = Config::kAligned && kSame<Element, T>;

  static KJ_DEVICE const T* address_in(const Rows& rows, u32 row, int k) {
    // In bytes and unsigned, or the compiler adds k to the row's index, and scales that at every step.
    const char* element = reinterpret_cast<const char*>(row_in<const T>(rows, row)) + k * u32{sizeof(T)};
    return Config::kInFeatures % kBlockK == 0 || k < Config::kInFeatures ? reinterpret_cast<const T*>(element)
                                                                         : nullptr;
  }

  const Args& args_;
  u32 tokens_[kOwnRows];
};

}  // namespace kj::linear
