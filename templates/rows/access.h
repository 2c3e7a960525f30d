// One row's place in each tensor, and loads and stores there. Every op's Row is built on this.
//
// Config has kMinCols and kMaxCols, equal where the width is compiled in; kOuterDims; kVector, the elements
// in an access; and either kAlign, the elements that every row is aligned to, or kPeeled.
//
// A peeled row may start anywhere. Its body is whole vectors that are aligned in the output, and the edges
// around it go element by element. Each edge is at least a vector wide, so that a tensor aligned otherwise
// can be read with Vector::load_straddling.
#pragma once

#include "device/indexing.h"
#include "device/vector.h"
#include "rows/layout.h"

namespace kj {

// Whether a peeled row's vectors in a tensor are known to be aligned.
enum class Phase { aligned, any };

template <class Config, int kTensors>
class RowAccess {
 public:
  using Args = RowArgs<kTensors>;
  static constexpr int kVector = Config::kVector;
  static constexpr bool kPeeled = Config::kPeeled;
  static constexpr int kMostEdges = kPeeled ? 4 * kVector - 2 : 0;
  static constexpr int kMinBody = greater(Config::kMinCols - kMostEdges, 0);
  static constexpr int kMaxBody = (Config::kMaxCols / kVector - (kPeeled ? 2 : 0)) * kVector;

  KJ_DEVICE u32 cols() const { return Config::kMinCols == Config::kMaxCols ? Config::kMaxCols : args_.cols; }
  KJ_DEVICE u32 body_begin() const { return kPeeled ? begin_ : 0; }
  KJ_DEVICE u32 body_end() const { return kPeeled ? end_ : cols(); }

 protected:
  KJ_DEVICE RowAccess(const Args& args, u64 row) : args_(args), row_(row) {
    KJ_UNROLL
    for (int dim = 0; dim + 1 < Config::kOuterDims; ++dim) {
      const Divisor& extent = args.extents[dim];
      const u64 slower = quotient(row, extent);
      index_[dim] = static_cast<i64>(row - slower * extent.value);
      row = slower;
    }
    index_[Config::kOuterDims - 1] = static_cast<i64>(row);
  }

  template <class Out>
  KJ_DEVICE void peel_for(const Out* out) {
    begin_ = lesser<u32>(kVector + -phase_of(out) % kVector, cols());
    end_ = begin_ + (greater<u32>((cols() - begin_) / kVector, 1) - 1) * kVector;
  }

  template <class T>
  KJ_DEVICE T* data(int tensor) const {
    return static_cast<T*>(args_.tensors[tensor].data);
  }

  template <class T>
  KJ_DEVICE T* row_in(int tensor) const {
    if (!kPresent<T>) return nullptr;  // and its strides are not set
    i64 offset = index_[0] * args_.tensors[tensor].stride;
    KJ_UNROLL
    for (int dim = 1; dim < Config::kOuterDims; ++dim) {
      offset += index_[dim] * args_.slower_strides[tensor][dim - 1];
    }
    return data<T>(tensor) + offset;
  }

  template <class T>
  KJ_DEVICE bool is_aligned(const T* row) const {
    return !kPresent<T> || (phase_of(row) + body_begin()) % kVector == 0;
  }

  template <int N, Reuse kReuse, Phase kPhase, class T>
  static KJ_DEVICE Vector<T, N> load(const T* row, u32 col) {
    if constexpr (!kPresent<T>) {
      return {};
    } else if constexpr (kPeeled && N > 1 && kPhase == Phase::any) {
      return Vector<T, N>::template load_straddling<Reuse::normal>(row + col);
    } else {
      return Vector<T, N>::template load<kPeeled ? N : Config::kAlign, kReuse>(row + col);
    }
  }

  template <Reuse kReuse, Phase kPhase, int N, class T>
  KJ_DEVICE void store(T* row, u32 col, const Floats<N>& values) const {
    const Vector<T, N> rounded = Vector<T, N>::round(values);
    if (kPeeled && N > 1 && kPhase == Phase::any && !is_aligned(row)) {
      rounded.template store<1, kReuse>(row + col);
    } else {
      rounded.template store<kPeeled ? N : Config::kAlign, kReuse>(row + col);
    }
  }

  const Args& args_;
  u64 row_;

 private:
  template <class T>
  static KJ_DEVICE u32 phase_of(const T* row) {
    return static_cast<u32>(reinterpret_cast<u64>(row) / sizeof(T));
  }

  i64 index_[Config::kOuterDims];
  u32 begin_ = 0;
  u32 end_ = 0;
};

// The group of rows that this block works on, alone or as one of kBlocks. Negative for a spare block.
template <int kBlocks>
KJ_DEVICE i64 group_number(Lines lines) {
  return static_cast<i64>(u64{block_x() / kBlocks} * lines.count + block_y() - lines.spare);
}

}  // namespace kj
