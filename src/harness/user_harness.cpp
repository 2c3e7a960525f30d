// Calls to try a user's template on. Its reference is one of its own variants.
#include "harness/example_parts.h"
#include "harness/registry.h"
#include "ops/user/user_op.h"

namespace kjit::user {
namespace {

class UserHarness final : public OpHarness {
 public:
  using OpHarness::OpHarness;

  void apply_shape(std::span<const int64_t> shape, Problem& problem) const override;
  [[nodiscard]] Example example(const Problem& problem, uint64_t seed) const override;
  [[nodiscard]] std::optional<Choice> reference_choice() const override { return own_.reference; }
  void reference(const Call& call, Values& values, const RunOnDevice& run) const override;
  [[nodiscard]] Work work(const Problem& problem) const override;

 private:
  const Description& own_ = dynamic_cast<const UserOp&>(op_).description();
};

void UserHarness::apply_shape(std::span<const int64_t> shape, Problem& problem) const {
  const kj_tensor first = dense_example(KJ_F32, shape).view;
  const TensorArgument& tensor = own_.tensors.front();
  Variables variables{};
  const uint32_t found = own_.deduce(decltype(Call::tensors){&first}, variables);
  const auto fits = [&](const Formula& axis, int64_t extent) {
    return (axis.uses() & ~found) != 0 || axis(variables) == extent;
  };
  if (!std::ranges::equal(tensor.shape, shape, fits))
    refuse("{} is not {}'s {}", format_extents(shape), tensor.name, axes_of(tensor));
  for (const Field& dimension : own_.dimensions) {
    if ((found >> place_of(dimension) & 1) != 0)
      set_checked(dimension, variables[place_of(dimension)], problem);
  }
}

Example UserHarness::example(const Problem& problem, uint64_t /*seed*/) const {
  const auto range_of = [&](const ValueRange& range, std::string_view list, size_t i) {
    if (!range)
      refuse("{}: {}[{}]: it needs a \"range\" for its random values, to be run, timed or tuned", own_.origin,
             list, i);
    return *range;
  };
  if (!own_.reference)
    refuse("{}: it needs a \"reference\" variant to check the others against, to be run, timed or tuned",
           own_.origin);
  Example example;
  for (size_t i = 0; i < own_.tensors.size(); ++i) {
    ExampleTensor& tensor = example.tensors[i].emplace(
        ExampleTensor{view_of(own_.tensors[i], problem.compiled[0], variables_of(problem))});
    const kj_dtype dtype = tensor.view.dtype;
    tensor.misalignment = problem.compiled[kAligned] != 0 ? 0 : dtype_size(dtype);
    if (op_.operands()[i].access == Operand::Access::write) {
      const double usual = dtype == KJ_F32   ? 1e-5
                           : is_float(dtype) ? unit_in_last_place(dtype, 1) / 2
                                             : DBL_MIN;
      tensor.tolerance = {.relative_l2 = own_.tolerance != 0 ? own_.tolerance : usual};
    } else {
      std::tie(tensor.least, tensor.most) = range_of(own_.tensors[i].range, "tensors", i);
      tensor.mean = tensor.least / 2 + tensor.most / 2;
      tensor.deviation = std::max(tensor.most / 4 - tensor.least / 4, DBL_MIN);
    }
  }
  for (size_t i = 0; i < own_.scalars.size(); ++i) {
    const ScalarArgument& scalar = own_.scalars[i];
    const auto [least, most] = scalar.compiled ? std::pair<double, double>(scalar.compiled->get(problem),
                                                                           scalar.compiled->get(problem))
                                               : range_of(scalar.range, "scalars", i);
    example.scalars[i].real =
        scalar.type == ScalarArgument::Type::real ? least / 2 + most / 2 : std::ceil(least / 2 + most / 2);
  }
  return example;
}

void UserHarness::reference(const Call& /*call*/, Values& /*values*/, const RunOnDevice& /*run*/) const {
  fail(KJ_ERROR_INTERNAL, "{} is checked against its reference variant, which has not run", op_.name());
}

Work UserHarness::work(const Problem& problem) const {
  Work work;
  for (const TensorArgument& tensor : own_.tensors) {
    const kj_tensor view = view_of(tensor, problem.compiled[0], variables_of(problem));
    auto bytes = static_cast<double>(dtype_size(view.dtype));
    for (const int64_t extent : shape_of(view)) bytes *= static_cast<double>(extent);
    work.bytes += bytes;
  }
  return work;
}

}  // namespace
}  // namespace kjit::user

std::unique_ptr<kjit::OpHarness> kjit::user_harness(const Op& op) {
  return std::make_unique<user::UserHarness>(op);
}
