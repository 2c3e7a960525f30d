#include "dispatch/checked_call.h"

#include "core/error.h"
#include "core/overlap.h"
#include "dispatch/op.h"

namespace kjit {
namespace {

[[noreturn, gnu::cold, gnu::noinline]] void refuse_dtype(const Operand& operand, kj_dtype dtype) {
  refuse("{}: dtype {} is not {}", operand.name, dtype_name(dtype), operand.dtypes.describe());
}

void check_address(const Operand& operand, const kj_tensor& tensor) {
  if (tensor.data == nullptr) {
    refuse("{}: data is null, but the shape is {}", operand.name, format_extents(shape_of(tensor)));
  }
  if ((address_of(tensor) & (dtype_size(tensor.dtype) - 1)) != 0) {
    refuse("{}: address {:#x} is not a multiple of {}, the size of one {}", operand.name, address_of(tensor),
           dtype_size(tensor.dtype), dtype_name(tensor.dtype));
  }
}

[[gnu::noinline, gnu::cold]] void check_own_places(const Operand& operand, const kj_tensor& tensor) {
  if (!may_overlap_itself(tensor)) return;
  refuse("{}: with shape {} and strides {} its elements overlap; an output needs a place for each",
         operand.name, format_extents(shape_of(tensor)), format_extents(strides_of(tensor)));
}

[[gnu::noinline]] void check_apart(const CheckedCall& checked, int output, int other) {
  const auto& tensors = checked.call.tensors;
  const auto& allowed = checked.operands[output].in_place_on;
  const bool may_be_same = allowed[0] == other || allowed[1] == other;
  if ((may_be_same && same_view(*tensors[output], *tensors[other])) ||
      !may_overlap(*tensors[output], *tensors[other])) {
    return;
  }
  refuse("{} overlaps {}; it must be {}separate memory", checked.operands[output].name,
         checked.operands[other].name, may_be_same ? "exactly the same view or " : "");
}

}  // namespace

// Only the facts of present tensors are read, and the op starts its notes
[[gnu::hot]] CheckedCall::CheckedCall(const Op& op, const Call& call)
    : call(call), operands(op.operands()), problem{&op} {
  uint32_t given = 0;
#pragma GCC unroll 4
  for (size_t i = operands.size(); i-- > 0;)
    given += given + static_cast<uint32_t>(call.tensors[i] != nullptr);
  present = used_ = given;
  if (const uint32_t missing = op.required() & ~given; missing != 0) {
    refuse("{}: this tensor is required, but it is null", operands[std::countr_zero(missing)].name);
  }
  for_each_bit(given, [&](int i) {
    const kj_tensor& tensor = *call.tensors[i];
    facts[i] = check_view(operands[i].name, tensor);
    if (!operands[i].dtypes.has(tensor.dtype)) refuse_dtype(operands[i], tensor.dtype);
    if (facts[i].empty) [[unlikely]]
      used_ &= ~(1U << i);
  });
  op.set_option_flags(call.options, problem);
  op.validate(*this);
}

[[gnu::hot]] bool CheckedCall::check_memory() const {
  const uint32_t written = used_ & problem.op->written();
  if (written == 0) return false;

  for_each_bit(used_, [&](int i) { check_address(operands[i], *call.tensors[i]); });
  for_each_bit(written, [&](int output) {
    if (!facts[output].dense) check_own_places(operands[output], *call.tensors[output]);
    for_each_bit(used_ & ~(1U << output), [&](int other) {
      if (facts[output].bytes.meets(facts[other].bytes)) check_apart(*this, output, other);
    });
  });
  return true;
}

}  // namespace kjit
