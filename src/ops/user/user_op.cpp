#include "ops/user/user_op.h"

#include <cstring>

#include "core/file.h"
#include "ops/common/checks.h"
#include "ops/common/fields.h"
#include "ops/registry.h"

namespace kjit::user {
namespace {

void check_scalar(const ScalarArgument& scalar, double value, Problem& problem) {
  using enum ScalarArgument::Type;
  if (scalar.type == real && !std::isinf(value)) require_finite(scalar.name, value);
  if (scalar.type == flag && value != 0 && value != 1) refuse("{}: {} is not 0 or 1", scalar.name, value);
  if (scalar.type == integer && !(value == std::floor(value) && std::abs(value) < 0x1p53))
    refuse("{}: {} is not a whole number below 2^53", scalar.name, value);
  if (scalar.compiled) set_checked(*scalar.compiled, static_cast<int64_t>(value), problem);
}

}  // namespace

Variables variables_of(const Problem& problem, const Choice& choice) {
  Variables variables{};
  std::copy_n(problem.compiled.begin(), kMostCompiled, variables.begin());
  std::copy_n(problem.sizes.begin(), kMostSizes, variables.begin() + kFirstSize);
  std::copy_n(choice.params.begin(), kMostParams, variables.begin() + kFirstParam);
  variables[0] = element_size(problem);
  return variables;
}

kj_tensor view_of(const TensorArgument& tensor, kj_dtype call_dtype, const Variables& variables) {
  std::array<int64_t, KJ_MAX_RANK> shape{};
  std::ranges::transform(tensor.shape, shape.begin(), [&](const Formula& axis) { return axis(variables); });
  return kj_contiguous(nullptr, tensor.dtype == kNoDtype ? call_dtype : tensor.dtype,
                       static_cast<int32_t>(tensor.shape.size()), shape.data());
}

std::string axes_of(const TensorArgument& tensor) {
  return format("[{}]", join(tensor.shape, ", ", &Formula::text));
}

void set_checked(const Field& field, int64_t value, Problem& problem) {
  try {
    field.check(value);
  } catch (const Error& error) {
    refuse("{}: {}", field.name, error.what());
  }
  field.set(problem, value);
}

UserOp::UserOp(std::unique_ptr<const Description> description)
    : Op({{description->name, description->operands}, description->fields, description->variants}),
      own_(std::move(description)) {}

void UserOp::require_dtype_served(kj_dtype dtype) const {
  if (std::ranges::find(own_->dtypes, dtype) == own_->dtypes.end())
    refuse("dtype {} is not one of {}", dtype_name(dtype), join(own_->dtypes, ", ", dtype_name));
}

void UserOp::require_ranks(std::span<const kj_tensor* const> given) const {
  for (size_t i = 0; i < own_->tensors.size(); ++i) {
    const TensorArgument& tensor = own_->tensors[i];
    if (given[i] != nullptr && given[i]->rank != std::ssize(tensor.shape))
      refuse("{}: shape {} is not {}", tensor.name, format_extents(shape_of(*given[i])), axes_of(tensor));
  }
}

void UserOp::validate(CheckedCall& checked) const {
  const auto& given = checked.call.tensors;
  const auto& tensors = own_->tensors;
  Problem& problem = checked.problem;
  const kj_dtype dtype =
      given[std::ranges::find(tensors, kNoDtype, &TensorArgument::dtype) - tensors.begin()]->dtype;
  require_dtype_served(dtype);
  require_ranks(given);

  Variables variables{};
  const uint32_t found = own_->deduce(given, variables);
  for (const Field& dimension : own_->dimensions) {
    if ((found >> place_of(dimension) & 1) == 0)
      refuse("{}: no axis is a multiple of it alone", dimension.name);
  }
  uint64_t addresses = 0;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const kj_tensor wanted = view_of(tensors[i], dtype, variables);
    if (!std::ranges::equal(shape_of(wanted), shape_of(*given[i])))
      require_shape(checked, i, axes_of(tensors[i]), shape_of(wanted));
    if (given[i]->dtype != wanted.dtype)
      refuse("{}: dtype {} is not {}", tensors[i].name, dtype_name(given[i]->dtype),
             dtype_name(wanted.dtype));
    require_dense(checked, i);
    addresses |= address_of(*given[i]);
  }
  problem.compiled[0] = dtype;
  problem.compiled[kAligned] = static_cast<int32_t>(addresses % kWidestAccess == 0);
  // Tables know no size of 0, so a launch takes the true ones from here.
  checked.start_notes<Variables>() = variables;
  for (const Field& dimension : own_->dimensions) {
    const int64_t value = variables[place_of(dimension)];
    set_checked(dimension, dimension.stage == Field::Stage::size && value == 0 ? 1 : value, problem);
  }
  for (size_t i = 0; i < own_->scalars.size(); ++i)
    check_scalar(own_->scalars[i], checked.call.scalars[i].real, problem);
}

void UserOp::complete(Problem& problem) const {
  for (const Field& field : fields()) {
    if (field.required && field.get(problem) == kUnset)
      refuse("{} has no value; give it one with --set", field.name);
  }
  fill_unset(problem, {{kAligned, 1}});
  require_dtype_served(problem.compiled[0]);
}

std::string UserOp::legalize(const Problem& problem, const Target& target, Choice& choice) const {
  const UserVariant& variant = own_->variant_of(choice);
  for (const Field& param : variant.params) {
    const std::vector<int64_t>& values = variant.values[param.slot];
    const int64_t value = choice.params[param.slot] = given_or(choice.params[param.slot], values.front());
    if (std::ranges::find(values, value) == values.end())
      return format("{} is {}, not one of {}", param.name, value, join(values));
  }
  const Variables variables = variables_of(problem, choice);
  if (variant.requirement && (*variant.requirement)(variables) == 0)
    return format("it requires {}", variant.requirement->text());
  const int64_t threads = variant.threads(variables);
  if (threads >= 1 && threads <= kMaxBlockThreads && threads % target.wave_size == 0) return "";
  return format("{} threads are not whole waves of {}, up to {}", threads, target.wave_size,
                kMaxBlockThreads);
}

std::vector<Choice> UserOp::recipes(const Problem& /*problem*/, const Target& /*target*/) const {
  std::vector<Choice> all;
  for (const Variant& variant : variants()) {
    std::vector<Choice> own{{&variant}};
    for (const Field& param : variant.params) {
      for (Choice choice : std::exchange(own, {})) {
        for (const int64_t value : own_->variant_of(choice).values[param.slot]) {
          choice.params[param.slot] = value;
          own.push_back(choice);
        }
      }
    }
    all.insert(all.end(), own.begin(), own.end());
  }
  return all;
}

std::vector<Choice> UserOp::default_choices() const {
  std::vector<Choice> choices{own_->default_choice};
  for (const Variant& variant : variants()) choices.push_back({&variant});
  return choices;
}

std::vector<KernelSpec> UserOp::kernels(const Solution& solution) const {
  const auto& [problem, choice] = solution;
  const UserVariant& variant = own_->variant_of(choice);
  KernelSpec spec{.name = format("{}_{}_{}", name(), variant.name, dtype_name(problem.compiled[0])),
                  .files = {"epilogue/activation.h", "device/indexing.h", "device/reduce.h",
                            "device/statistics.h", "device/vector.h"},
                  .kernel = "kj_Entry<Config>",
                  .config = {{"T", element_type(problem, 0)},
                             {"kThreads", variant.threads(variables_of(problem, choice))}},
                  .user_code = device_code(*own_, variant)};
  for (const Field& field : fields().subspan(1)) {
    if (field.stage != Field::Stage::compiled) continue;
    spec.config.push_back({field.name, field.get(problem)});
    if (field.type == Field::Type::flag) spec.config.back().value = field.get(problem) != 0;
  }
  for (const Field& param : variant.params) spec.config.push_back({param.name, choice.params[param.slot]});
  return {spec};
}

void UserOp::launch(CheckedCall& checked, const Choice& choice, LaunchSink& sink) const {
  const UserVariant& variant = own_->variant_of(choice);
  Variables variables = variables_of(checked.problem, choice);
  std::copy_n(&checked.notes<Variables>()[kFirstSize], kFirstParam - kFirstSize, &variables[kFirstSize]);
  const int64_t blocks = variant.blocks(variables);
  if (blocks < 1 || blocks > INT32_MAX)
    refuse("the formula {} gives {} blocks, not 1 to 2^31 - 1", quote(variant.blocks.text()), blocks);

  std::array<uint64_t, kMostTensors + kFirstParam + kMostScalars> args{};
  size_t count = 0;
  const auto add = [&](auto value) { std::memcpy(&args[count++], &value, sizeof value); };
  for (size_t i = 0; i < operands().size(); ++i) add(reinterpret_cast<uintptr_t>(data_of(checked.call, i)));
  for (const Field& dimension : own_->dimensions) {
    if (dimension.stage == Field::Stage::size) add(variables[place_of(dimension)]);
  }
  for (size_t i = 0; i < own_->scalars.size(); ++i) {
    if (own_->scalars[i].compiled) continue;
    const double value = checked.call.scalars[i].real;
    own_->scalars[i].type == ScalarArgument::Type::real ? add(static_cast<float>(value))
                                                        : add(static_cast<int64_t>(value));
  }
  add(blocks);
  sink.submit({.blocks = blocks_in_lines(blocks),
               .threads = static_cast<uint32_t>(variant.threads(variables)),
               .args = args.data(),
               .args_size = 8 * count});
}

const UserOp& load_template(const std::string& path) {
  auto op = std::make_unique<const UserOp>(
      std::make_unique<const Description>(JsonNode::read(path), expand_home(path)));
  for (const Op* other : all_ops()) {
    if (other->name() != op->name()) continue;
    const auto* known = dynamic_cast<const UserOp*>(other);
    if (has_reserved_name(*other)) refuse("{}: name: {} is a built-in op", path, quote(op->name()));
    if (known != nullptr && known->description().digest == op->description().digest) return *known;
  }
  add_op(*op);
  return *op.release();
}

}  // namespace kjit::user
