#include "core/overlap.h"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "core/dtype.h"
#include "core/tensor.h"

namespace kjit {
namespace {

// Slices of one buffer take a handful of steps. This bounds the time that any other pair can cost.
constexpr int kOverlapSearchSteps = 4096;

// The sums of step * k, for 0 <= k <= last, over a few terms kept in order of falling step.
class Lattice {
 public:
  void add_axes(const kj_tensor& tensor) {
    for (int axis = 0; axis < tensor.rank; ++axis) {
      if (tensor.shape[axis] == 1 || tensor.strides[axis] == 0) continue;
      add({std::abs(tensor.strides[axis]) * dtype_size(tensor.dtype), tensor.shape[axis] - 1});
    }
  }

  // Whether some sum of the terms from `first` on lies in [low, high].
  bool reaches(int64_t low, int64_t high, int first = 0) {
    if (first == size_) return low <= 0 && 0 <= high;
    if (high < 0) return false;
    int64_t rest = 0;
    for (int i = first + 1; i < size_; ++i) rest += terms_[i].step * terms_[i].last;
    const Term term = terms_[first];
    const int64_t least = low <= rest ? 0 : (low - rest + term.step - 1) / term.step;
    for (int64_t k = least; k <= std::min(term.last, high / term.step); ++k) {
      if (++steps_ > kOverlapSearchSteps || reaches(low - k * term.step, high - k * term.step, first + 1)) {
        return true;
      }
    }
    return false;
  }

 private:
  struct Term {
    int64_t step;
    int64_t last;
  };

  void add(Term term) {
    int at = 0;
    while (at < size_ && terms_[at].step > term.step) ++at;
    if (at < size_ && terms_[at].step == term.step) {
      terms_[at].last += term.last;
      return;
    }
    for (int i = size_++; i > at; --i) terms_[i] = terms_[i - 1];
    terms_[at] = term;
  }

  std::array<Term, size_t{2} * KJ_MAX_RANK> terms_{};
  int size_ = 0;
  int steps_ = 0;
};

}  // namespace

bool same_view(const kj_tensor& a, const kj_tensor& b) {
  if (a.data != b.data || a.dtype != b.dtype || !same_shape(a, b)) return false;
  for (int axis = 0; axis < a.rank; ++axis) {
    if (a.shape[axis] > 1 && a.strides[axis] != b.strides[axis]) return false;
  }
  return true;
}

// Counting a's elements up from its first byte and b's down from its last turns a shared byte into a sum
// of strides that covers the distance between those two.
bool may_overlap(const kj_tensor& a, const kj_tensor& b) {
  const Footprint of_a = check_view("a", a).bytes;
  const Footprint of_b = check_view("b", b).bytes;
  if (!of_a.meets(of_b)) return false;
  Lattice lattice;
  lattice.add_axes(a);
  lattice.add_axes(b);
  const auto distance = static_cast<int64_t>(of_b.end - 1 - of_a.begin);
  return lattice.reaches(distance - (dtype_size(a.dtype) - 1) - (dtype_size(b.dtype) - 1), distance);
}

// Elements are distinct if each axis steps over everything that the axes with smaller strides span.
bool may_overlap_itself(const kj_tensor& tensor) {
  for (int axis = 0; axis < tensor.rank; ++axis) {
    if (tensor.shape[axis] == 1) continue;
    const int64_t stride = std::abs(tensor.strides[axis]);
    int64_t spanned = 0;
    for (int inner = 0; inner < tensor.rank; ++inner) {
      if (inner == axis || tensor.shape[inner] == 1 || std::abs(tensor.strides[inner]) > stride) continue;
      spanned += (tensor.shape[inner] - 1) * std::abs(tensor.strides[inner]);
    }
    if (stride <= spanned) return true;
  }
  return false;
}

}  // namespace kjit
