// A user's epilogue, as every op that takes one declares, checks and compiles it.
#pragma once

#include "dispatch/op.h"
#include "epilogue/user_args.h"
#include "ops/expression/inputs.h"

namespace kjit {

// It holds the expression's id, or 0.
constexpr Field epilogue_field(int slot) {
  return {.name = "epilogue", .slot = slot, .min = 0, .max = INT32_MAX};
}

template <class Args>
constexpr std::array<Argument, 3> epilogue_rows(const ExpressionSlots& slots) {
  return {{{KJ_MEMBER(epilogue), .slot = static_cast<int>(slots.handle)},
           {KJ_MEMBER(epilogue_arguments), .slot = static_cast<int>(slots.arguments)},
           {KJ_MEMBER(epilogue_tensors), .slot = static_cast<int>(slots.first_tensor),
            .dtypes = kBroadcastDtypes}}};
}

// Whether the call has an epilogue, or anything that only goes with one.
inline bool mentions_epilogue(const CheckedCall& checked, const ExpressionSlots& slots) {
  return slots.expression_in(checked.call) != nullptr || (checked.present & slots.tensor_bits()) != 0;
}

// How a kernel finds an element of the output.
enum class OutputAxes : uint8_t {
  rows,    // by the number of its row, and its place on the last axis
  images,  // by x, y and image, and its channel
};

// Every call that mentions one. Refuses tensors that do not broadcast to `out`, and gives the field's value.
int32_t bind_epilogue(const Call& call, const ExpressionSlots& slots, const kj_tensor& out, OutputAxes axes,
                      kj::epilogue::UserInputs& inputs);

// For a kernel whose files include epilogue/user.h. `id` is the field's value.
void add_epilogue(int32_t id, KernelSpec& spec);

}  // namespace kjit
