#include "ops/user/user_op.h"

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

// What must be a multiple of 16 for `aligned`. Strides count only as far as a dense tensor's would be
// aligned.
uint64_t alignment_bits(const TensorArgument& tensor, const kj_tensor& view) {
  if (tensor.strides == TensorArgument::Strides::any) return 0;
  if (tensor.strides == TensorArgument::Strides::dense) return address_of(view);
  uint64_t strides = 0;
  for (int axis = 0; axis < view.rank - 1; ++axis) strides |= view.shape[axis] > 1 ? view.strides[axis] : 0;
  const int64_t size = dtype_size(view.dtype);
  return address_of(view) | (strides * size & (alignment_of(shape_of(view).back() * size) - 1));
}

const UserOp& add_template(std::unique_ptr<const Description> description) {
  auto op = std::make_unique<const UserOp>(std::move(description));
  for (const Op* other : all_ops()) {
    if (other->name() != op->name()) continue;
    const auto* known = dynamic_cast<const UserOp*>(other);
    if (has_reserved_name(*other))
      refuse("{}: name: {} is a built-in op", op->description().origin, quote(op->name()));
    if (known != nullptr && known->description().digest == op->description().digest) return *known;
  }
  add_op(*op);
  return *op.release();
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

void set_checked(const Field& field, int64_t value, Problem& problem) {
  try {
    field.check(value);
  } catch (const Error& error) {
    refuse("{}: {}", field.name, error.what());
  }
  field.set(problem, value);
}

UserOp::UserOp(std::unique_ptr<const Description> description)
    : Op({{description->name, description->operands},
          description->fields,
          description->variants,
          description->workspace.has_value()}),
      own_(std::move(description)) {}

void UserOp::require_dtype_served(kj_dtype dtype) const {
  if (std::ranges::find(own_->dtypes, dtype) == own_->dtypes.end())
    refuse("dtype {} is not one of {}", dtype_name(dtype), join(own_->dtypes, ", ", dtype_name));
}

[[gnu::hot]] void UserOp::validate(CheckedCall& checked) const {
  const auto& given = checked.call.tensors;
  Problem& problem = checked.problem;
  problem.compiled[0] = given[own_->typed_tensor]->dtype;
  require_dtype_served(problem.compiled[0]);

  auto& variables = checked.start_notes<Variables>();
  const uint32_t found = deduce(*own_, given, variables);
  for (const Field& dimension : own_->dimensions) {
    if ((found >> place_of(dimension) & 1) == 0)
      refuse("{}: no axis is a multiple of it alone", dimension.name);
  }
  require_shapes(*own_, given, variables);
  uint64_t alignment = 0;
  for (size_t i = 0; i < own_->tensors.size(); ++i) {
    const TensorArgument& tensor = own_->tensors[i];
    if (tensor.is_optional()) problem.compiled[tensor.presence_slot] = given[i] == nullptr ? 0 : 1;
    if (tensor.dtype_slot != kNoPlace)
      problem.compiled[tensor.dtype_slot] = given[i] == nullptr ? tensor.dtype : given[i]->dtype;
    if (given[i] == nullptr) continue;
    if (given[i]->dtype != tensor.dtype_in(problem))
      refuse("{}: dtype {} is not {}", tensor.name, dtype_name(given[i]->dtype),
             dtype_name(tensor.dtype_in(problem)));
    if (tensor.strides == TensorArgument::Strides::dense) require_dense(checked, i);
    if (tensor.strides == TensorArgument::Strides::unit_last) require_unit_last_stride(checked, i);
    alignment |= alignment_bits(tensor, *given[i]);
  }
  problem.compiled[kAligned] = static_cast<int32_t>(alignment % kWidestAccess == 0);
  // Tables know no size of 0, so a launch takes the true ones from the variables.
  for (const Field& dimension : own_->dimensions) {
    const int64_t value = variables[place_of(dimension)];
    set_checked(dimension, dimension.stage == Field::Stage::size && value == 0 ? 1 : value, problem);
  }
  for (size_t i = 0; i < own_->scalars.size(); ++i)
    check_scalar(own_->scalars[i], checked.call.scalars[i].real, problem);
  std::copy_n(problem.compiled.begin(), kMostCompiled, variables.begin());
  variables[0] = element_size(problem);
}

void UserOp::complete(Problem& problem) const {
  uint32_t absent = own_->optional_dimensions;
  for (const TensorArgument& tensor : own_->tensors) {
    if (tensor.is_in(problem)) absent &= ~tensor.told();
    if (tensor.dtype_slot != kNoPlace && (!tensor.is_in(problem) || tensor.dtype_in(problem) == kUnset))
      problem.compiled[tensor.dtype_slot] = tensor.dtype;
  }
  for (const Field& field : fields()) {
    if ((absent >> place_of(field) & 1) != 0) field.set(problem, field.min);
    const bool is_needed = field.required || (own_->optional_dimensions >> place_of(field) & 1) != 0;
    if (is_needed && field.get(problem) == kUnset)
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
  const BlockShape block = block_of(variant, variables);
  if (block.threads < 1 || block.threads > kMaxBlockThreads || block.threads % target.wave_size != 0)
    return format("{} threads are not whole waves of {}, up to {}", block.threads, target.wave_size,
                  kMaxBlockThreads);
  if (block.shared_bytes < 0 || block.shared_bytes > target.shared_bytes()) {
    return format("it needs {} bytes of shared memory, and {} has {}", block.shared_bytes, target.arch,
                  target.shared_bytes());
  }
  if (block.cluster < 1 || block.cluster > kMaxClusterBlocks)
    return format("a cluster has 1 to {} blocks, not {}", kMaxClusterBlocks, block.cluster);
  return block.cluster == 1 ? "" : target.refuse_cluster(block.cluster);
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

size_t UserOp::workspace_size(const Problem& problem, const Target& /*target*/) const {
  const std::optional<Formula>& formula = own_->workspace;
  if (!formula) return 0;
  const int64_t bytes = (*formula)(variables_of(problem));
  if (bytes < 0) refuse("the formula {} gives a workspace of {} bytes", quote(formula->text()), bytes);
  return bytes;
}

const UserOp& load_template(const std::string& path) {
  return add_template(std::make_unique<const Description>(JsonNode::read(path), expand_home(path)));
}

const UserOp& load_inline_template(std::string description, const std::optional<std::string>& source) {
  const std::string origin = "the inline description";
  auto read = std::make_unique<Description>(JsonNode::parse(std::move(description), origin), "", source);
  read->origin = origin;
  return add_template(std::move(read));
}

}  // namespace kjit::user
