#include "dispatch/op.h"

#include "core/dtype.h"
#include "core/error.h"
#include "core/overlap.h"
#include "core/tensor.h"

namespace kjit {
namespace {

// A tensor of a call that has elements.
struct UsedMemory {
  const Operand* operand;
  const kj_tensor* tensor;
  Footprint bytes;

  [[nodiscard]] bool written() const { return operand->access == Operand::Access::write; }
};

void check_addresses(const UsedMemory& used) {
  const kj_tensor& tensor = *used.tensor;
  const std::string_view name = used.operand->name;
  if (tensor.data == nullptr)
    refuse("{}: data is null, but the shape is {}", name, format_extents(shape_of(tensor)));
  if ((address_of(tensor) & (dtype_size(tensor.dtype) - 1)) != 0) {
    refuse("{}: address {:#x} is not a multiple of {}, the size of one {}", name, address_of(tensor),
           dtype_size(tensor.dtype), dtype_name(tensor.dtype));
  }
  if (used.written() && may_overlap_itself(tensor)) {
    refuse("{}: with shape {} and strides {} its elements overlap; an output needs a place for each", name,
           format_extents(shape_of(tensor)), format_extents(strides_of(tensor)));
  }
}

void check_apart(std::span<const Operand> declared, const UsedMemory& output, const UsedMemory& other) {
  const int shared = output.operand->in_place_on;
  const bool may_be_same = shared >= 0 && &declared[shared] == other.operand;
  if ((may_be_same && same_view(*output.tensor, *other.tensor)) ||
      !may_overlap(*output.tensor, *other.tensor))
    return;
  refuse("{} overlaps {}; it must be {}separate memory", output.operand->name, other.operand->name,
         may_be_same ? "exactly the same view or " : "");
}

}  // namespace

Problem Op::validate(const Call& call) const {
  const std::span<const Operand> declared = operands();
  for (size_t i = 0; i < declared.size(); ++i) {
    if (call.tensors[i] != nullptr) {
      check_view(declared[i].name, *call.tensors[i]);
    } else if (declared[i].required) {
      refuse("{}: this tensor is required, but it is null", declared[i].name);
    }
  }
  return problem_of(call);
}

bool Op::check_memory(const Call& call) const {
  const std::span<const Operand> declared = operands();
  std::array<UsedMemory, kMaxOperands> used;  // NOLINT(*-member-init): only `count` of them are read
  size_t count = 0;
  bool writes = false;
  for (size_t i = 0; i < declared.size(); ++i) {
    const kj_tensor* tensor = call.tensors[i];
    if (tensor == nullptr || element_count(*tensor) == 0) continue;
    used[count] = {&declared[i], tensor, footprint(*tensor)};
    writes |= used[count++].written();
  }
  if (!writes) return false;

  for (size_t i = 0; i < count; ++i) {
    check_addresses(used[i]);
    for (size_t j = 0; j < i; ++j) {
      if (!used[i].bytes.meets(used[j].bytes)) continue;
      if (used[i].written()) {
        check_apart(declared, used[i], used[j]);
      } else if (used[j].written()) {
        check_apart(declared, used[j], used[i]);
      }
    }
  }
  return true;
}

std::vector<std::string_view> op_names(OpList ops) {
  Words names;
  for (const Op* op : ops) names.push_back(op->name());
  return names;
}

}  // namespace kjit
