// Packs a call into the Args that device_code.cpp declares, and launches its grid.
#include <cstring>

#include "ops/common/checks.h"
#include "ops/common/fields.h"
#include "ops/user/user_op.h"
#include "user/args.h"

namespace kjit::user {
namespace {

using kj::kj_user::Grid;
using kj::kj_user::Jumps;
static_assert(Jumps::kMost == KJ_MAX_RANK - 1);

class ArgsPacker {
 public:
  template <class Value>
  void add(const Value& value) {
    words_[count_] = 0;
    std::memcpy(&words_[count_], &value, sizeof value);
    count_ += (sizeof value + 7) / 8;
  }

  void add_tensor(const TensorArgument& tensor, const kj_tensor* view) {
    const uintptr_t address = view == nullptr ? 0 : address_of(*view);
    if (tensor.strides == TensorArgument::Strides::dense) return add(address);
    const int64_t first_stride = tensor.folded     ? add_jumps(tensor, view)
                                 : view == nullptr ? 0
                                                   : view->strides[0];
    add(address);
    add(first_stride);
    for (size_t axis = 1; axis < tensor.shape.size(); ++axis)
      add(view == nullptr ? 0 : view->strides[axis + leading_rank(tensor, *view) - 1]);
  }

  [[nodiscard]] const void* data() const { return words_.data(); }
  [[nodiscard]] size_t bytes() const { return 8 * count_; }

 private:
  // Gives the stride of the innermost leading axis.
  int64_t add_jumps(const TensorArgument& tensor, const kj_tensor* view) {
    Jumps jumps{};
    int64_t first_stride = 0;
    int64_t span = 1;
    int64_t reach = 0;  // the stride that would continue the axes so far
    for (int axis = view == nullptr ? 0 : leading_rank(tensor, *view); axis-- > 0;) {
      if (view->shape[axis] <= 1) continue;
      const int64_t stride = view->strides[axis];
      if (span == 1) first_stride = stride;
      if (span != 1 && stride != reach) jumps.jumps[jumps.count++] = {kj::reciprocal32(span), stride - reach};
      span *= view->shape[axis];
      reach = view->shape[axis] * stride;
    }
    if (jumps.count != 0 && span > INT32_MAX)
      refuse("{}: leading axes with no common stride may have up to 2^31 - 1 indices, not {}", tensor.name,
             span);
    add(jumps);
    return first_stride;
  }

  static constexpr size_t kMostTensorWords = sizeof(Jumps) / 8 + 1 + KJ_MAX_RANK;

  std::array<uint64_t, kMostTensors * kMostTensorWords + kMostSizes + kMostScalars + 1 + sizeof(Grid) / 8>
      words_;
  size_t count_ = 0;
};

bool has_output_elements(const Description& description, const CheckedCall& checked) {
  for (size_t i = 0; i < description.tensors.size(); ++i) {
    const bool is_output = description.tensors[i].role == TensorArgument::Role::output;
    if (is_output && checked.call.tensors[i] != nullptr && !checked.facts[i].empty) return true;
  }
  return false;
}

[[noreturn, gnu::cold]] void refuse_grid(const UserVariant& variant, std::span<const int64_t> extents,
                                         std::string_view wanted) {
  refuse("the formula {} gives {} blocks, not {}",
         join(variant.blocks, " x ", [](const Formula& axis) { return quote(axis.text()); }),
         join(extents.first(variant.blocks.size()), " x "), wanted);
}

}  // namespace

[[gnu::hot]] void UserOp::launch(CheckedCall& checked, const Choice& choice, LaunchSink& sink) const {
  const UserVariant& variant = own_->variant_of(choice);
  auto& variables = checked.notes<Variables>();
  std::copy_n(choice.params.begin(), kMostParams, &variables[kFirstParam]);
  const BlockShape block = block_of(variant, variables);

  std::array<int64_t, 3> extents{1, 1, 1};
  int64_t blocks = 1;
  for (size_t axis = 0; axis < variant.blocks.size(); ++axis) {
    extents[axis] = variant.blocks[axis](variables);
    if (extents[axis] < 0 || __builtin_mul_overflow(blocks, extents[axis], &blocks)) blocks = INT64_MAX;
  }
  // An inout tensor may stay as it is, as a cache does in a step with no tokens.
  if (blocks == 0 && !has_output_elements(*own_, checked)) return;
  if (blocks < 1 || blocks > INT32_MAX) refuse_grid(variant, extents, "1 to 2^31 - 1");
  if (block.cluster > 1 && extents[0] % block.cluster != 0)
    refuse_grid(variant, extents, format("whole clusters of {} along x", block.cluster));

  ArgsPacker args;
  for (size_t i = 0; i < own_->tensors.size(); ++i)
    args.add_tensor(own_->tensors[i], checked.call.tensors[i]);
  for (const Field& dimension : own_->dimensions) {
    if (dimension.stage == Field::Stage::size) args.add(variables[place_of(dimension)]);
  }
  for (size_t i = 0; i < own_->scalars.size(); ++i) {
    if (own_->scalars[i].compiled) continue;
    const double value = checked.call.scalars[i].real;
    own_->scalars[i].type == ScalarArgument::Type::real ? args.add(static_cast<float>(value))
                                                        : args.add(static_cast<int64_t>(value));
  }
  if (own_->workspace) args.add(reinterpret_cast<uintptr_t>(checked.call.workspace));
  args.add(Grid{static_cast<uint32_t>(blocks), static_cast<uint32_t>(extents[0]),
                static_cast<uint32_t>(extents[1]), static_cast<uint32_t>(extents[2]),
                kj::reciprocal32(blocks == extents[0] ? 0 : extents[0]),
                kj::reciprocal32(extents[2] == 1 ? 0 : extents[1])});
  sink.submit({.blocks = blocks_in_lines(blocks),
               .threads = static_cast<uint32_t>(block.threads),
               .args = args.data(),
               .args_size = args.bytes(),
               .cluster = static_cast<uint32_t>(block.cluster),
               .shared_bytes = static_cast<uint32_t>(block.shared_bytes)});
}

}  // namespace kjit::user
