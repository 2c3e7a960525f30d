// A call that its op has accepted, with what was learned on the way, so that nothing is worked out twice.
#pragma once

#include <bit>
#include <new>

#include "core/tensor.h"
#include "dispatch/call.h"
#include "dispatch/problem.h"

namespace kjit {

template <class Bits, class Visit>
[[gnu::always_inline]] inline void for_each_bit(Bits bits, Visit visit) {
  for (; bits != 0; bits &= bits - 1) visit(std::countr_zero(bits));
}

class CheckedCall {
 public:
  // Every call. Refuses wrong shapes, dtypes, strides and scalars, and does not look at the memory.
  CheckedCall(const Op& op, const Call& call);
  CheckedCall(const CheckedCall&) = delete;
  CheckedCall& operator=(const CheckedCall&) = delete;

  // Every call. Refuses null, misaligned and overlapping memory. False if there is nothing to write.
  [[nodiscard]] bool check_memory() const;

  // What the op keeps for its launch, such as its kernel's arguments. It starts uninitialized.
  template <class Notes>
  Notes& start_notes() {
    static_assert(sizeof(Notes) <= sizeof notes_ && std::is_trivial_v<Notes>);
    return *new (notes_.data()) Notes;
  }
  template <class Notes>
  Notes& notes() {
    return *std::launder(reinterpret_cast<Notes*>(notes_.data()));
  }

  const Call& call;
  const std::span<const Operand> operands;
  uint32_t present = 0;                       // a bit for each tensor that the call has
  std::array<ViewFacts, kMaxOperands> facts;  // of those
  Problem problem;

 private:
  static_assert(kMaxOperands <= 32);
  uint32_t used_ = 0;  // a bit for each tensor that has elements
  alignas(16) std::array<std::byte, 1024> notes_;
};

}  // namespace kjit
