// Calls to try a user's template on. Its reference is one of its own variants.
#include <numeric>

#include "harness/example_parts.h"
#include "harness/registry.h"
#include "ops/user/user_op.h"

namespace kjit::user {
namespace {

// A call this small is a check or is timed hot, so gaps in its strided tensors cost little.
constexpr double kMostGappedBytes = 1 << 20;
constexpr int64_t kGapBytes = 256;

using ValueAt = decltype(ExampleTensor::value_of);

// Steps through the integers from `least` on by the golden ratio, so none comes again before all have come.
ValueAt scattered_integers(double least, double most, size_t operand) {
  const auto count = static_cast<int64_t>(std::min(std::floor(most) - std::ceil(least) + 1, 0x1p53));
  auto step = static_cast<int64_t>(static_cast<double>(count) / std::numbers::phi);
  while (std::gcd(step, count) != 1) ++step;
  return [=](int64_t position, double /*drawn*/) {
    return std::ceil(least) +
           static_cast<double>(static_cast<__uint128_t>(position + operand) * step % count);
  };
}

bool takes_indices(const TensorArgument& tensor, kj_dtype dtype) {
  const ValueRange& range = tensor.range;
  return !is_float(dtype) && range && (tensor.distinct || range->first.formula || range->second.formula);
}

class UserHarness final : public OpHarness {
 public:
  using OpHarness::OpHarness;

  void apply_shape(std::span<const int64_t> shape, Problem& problem) const override;
  [[nodiscard]] std::string why_no_example(const Problem& problem) const override;
  [[nodiscard]] Example example(const Problem& problem, uint64_t seed) const override;
  [[nodiscard]] Problem stand_in(const Problem& problem) const override;
  [[nodiscard]] std::optional<Choice> reference_choice() const override { return own_.reference; }
  void reference(const Call& call, Values& values, const RunOnDevice& run) const override;
  [[nodiscard]] Work work(const Problem& problem) const override;

 private:
  [[nodiscard]] std::pair<double, double> ends_of(const ValueRange& range, const Problem& problem,
                                                  std::string_view list, size_t i) const;
  [[nodiscard]] ExampleTensor example_tensor(const Problem& problem, size_t operand) const;

  const Description& own_ = dynamic_cast<const UserOp&>(op_).description();
};

void UserHarness::apply_shape(std::span<const int64_t> shape, Problem& problem) const {
  const kj_tensor first = dense_example(KJ_F32, shape).view;
  const TensorArgument& tensor = own_.tensors.front();
  bool fits = has_rank_of(tensor, first);
  Variables variables{};
  if (fits) deduce(own_, decltype(Call::tensors){&first}, variables);
  for (size_t axis = 0; fits && axis < tensor.shape.size(); ++axis) {
    const Formula& extent = tensor.shape[axis].extent;
    fits = (extent.uses() & ~tensor.told()) != 0 || extent(variables) == extent_of(tensor, first, axis);
  }
  if (!fits) refuse("{} is not {}'s {}", format_extents(shape), tensor.name, axes_of(tensor));
  if (tensor.is_optional()) problem.compiled[tensor.presence_slot] = 1;
  for (const Field& dimension : own_.dimensions) {
    if ((tensor.told() >> place_of(dimension) & 1) != 0)
      set_checked(dimension, variables[place_of(dimension)], problem);
  }
}

std::string UserHarness::why_no_example(const Problem& problem) const {
  const Variables variables = variables_of(problem);
  for (const TensorArgument& tensor : own_.tensors) {
    if (!tensor.range || !tensor.is_in(problem)) continue;
    const double least = tensor.range->first(variables);
    const double most = tensor.range->second(variables);
    if (least > most) return format("the range of {}, {} to {}, is empty", tensor.name, least, most);
    const kj_dtype dtype = tensor.dtype_in(problem);
    if (!takes_indices(tensor, dtype)) continue;
    const int64_t needed = tensor.distinct ? element_count(view_of(tensor, dtype, variables)) : 1;
    if (static_cast<double>(needed) > std::floor(most) - std::ceil(least) + 1)
      return format("{} needs {} distinct integers, and its range is {} to {}", tensor.name, needed, least,
                    most);
    if (rounded(dtype, std::ceil(least)) != std::ceil(least) ||
        rounded(dtype, std::floor(most)) != std::floor(most))
      return format("the range of {}, {} to {}, does not fit {}", tensor.name, least, most,
                    dtype_name(dtype));
  }
  for (const ScalarArgument& scalar : own_.scalars) {
    if (scalar.range && scalar.range->first(variables) > scalar.range->second(variables))
      return format("the range of {} is empty", scalar.name);
  }
  return "";
}

std::pair<double, double> UserHarness::ends_of(const ValueRange& range, const Problem& problem,
                                               std::string_view list, size_t i) const {
  if (!range) {
    refuse("{}: {}[{}]: it needs a \"range\" for its random values, to be run, timed or tuned", own_.origin,
           list, i);
  }
  return {range->first(variables_of(problem)), range->second(variables_of(problem))};
}

ExampleTensor UserHarness::example_tensor(const Problem& problem, size_t operand) const {
  const TensorArgument& argument = own_.tensors[operand];
  const kj_dtype dtype = argument.dtype_in(problem);
  ExampleTensor tensor{view_of(argument, dtype, variables_of(problem))};
  tensor.misalignment = problem.compiled[kAligned] != 0 ? 0 : dtype_size(dtype);
  tensor.is_inout = argument.role == TensorArgument::Role::inout;
  tensor.tolerance = {.relative_l2 = own_.tolerance_for(dtype)};
  if (argument.role != TensorArgument::Role::output) {
    std::tie(tensor.least, tensor.most) = ends_of(argument.range, problem, "tensors", operand);
    tensor.mean = tensor.least / 2 + tensor.most / 2;
    tensor.deviation = std::max(tensor.most / 4 - tensor.least / 4, DBL_MIN);
    if (takes_indices(argument, dtype))
      tensor.value_of = scattered_integers(tensor.least, tensor.most, operand);
  }
  // A kernel that ignores the strides then reads NaNs, or writes where it may not.
  const int free_axes = argument.strides == TensorArgument::Strides::dense ? 0
                        : argument.strides == TensorArgument::Strides::any ? tensor.view.rank
                                                                           : tensor.view.rank - 1;
  if (free_axes > 0 && !tensor.value_of && work(problem).bytes <= kMostGappedBytes) {
    const int64_t gap = (free_axes == tensor.view.rank ? dtype_size(dtype) : kGapBytes) / dtype_size(dtype);
    tensor.view.strides[free_axes - 1] += gap;
    for (int axis = free_axes - 1; axis > 0; --axis)
      tensor.view.strides[axis - 1] = tensor.view.strides[axis] * tensor.view.shape[axis] + kGapBytes;
  }
  return tensor;
}

Example UserHarness::example(const Problem& problem, uint64_t /*seed*/) const {
  if (!own_.reference)
    refuse("{}: it needs a \"reference\" variant to check the others against, to be run, timed or tuned",
           own_.origin);
  if (const std::string why = why_no_example(problem); !why.empty())
    refuse("{}: {}: {}", own_.origin, describe(problem), why);
  Example example;
  for (size_t i = 0; i < own_.tensors.size(); ++i) {
    if (own_.tensors[i].is_in(problem)) example.tensors[i] = example_tensor(problem, i);
  }
  for (size_t i = 0; i < own_.scalars.size(); ++i) {
    const ScalarArgument& scalar = own_.scalars[i];
    const auto [least, most] = scalar.compiled ? std::pair<double, double>(scalar.compiled->get(problem),
                                                                           scalar.compiled->get(problem))
                                               : ends_of(scalar.range, problem, "scalars", i);
    example.scalars[i].real =
        scalar.type == ScalarArgument::Type::real ? least / 2 + most / 2 : std::ceil(least / 2 + most / 2);
  }
  return example;
}

// Each size shrinks no further than its ranges allow. The second pass shrinks what the first had to keep for
// a size that came later, as a cache's slots for its tokens.
Problem UserHarness::stand_in(const Problem& problem) const {
  constexpr double kCheckedBytes = 128 << 10;
  Problem small = problem;
  for (int pass = 0; pass < 2; ++pass) {
    for (const Field& field : own_.dimensions) {
      if (field.stage != Field::Stage::size) continue;
      const int64_t given = field.get(small);
      field.set(small, std::min<int64_t>(given, 3));
      while (field.get(small) < given &&
             (work(small).bytes < kCheckedBytes || !why_no_example(small).empty()))
        field.set(small, std::min(2 * field.get(small) + 1, given));
    }
  }
  return small;
}

void UserHarness::reference(const Call& /*call*/, Values& /*values*/, const RunOnDevice& /*run*/) const {
  fail(KJ_ERROR_INTERNAL, "{} is checked against its reference variant, which has not run", op_.name());
}

Work UserHarness::work(const Problem& problem) const {
  const Variables variables = variables_of(problem);
  Work work{.flops = own_.flops ? static_cast<double>((*own_.flops)(variables)) : 0};
  for (const TensorArgument& tensor : own_.tensors) {
    if (!tensor.is_in(problem)) continue;
    const kj_tensor view = view_of(tensor, tensor.dtype_in(problem), variables);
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
