#include <algorithm>

#include "core/error.h"
#include "dispatch/field_json.h"
#include "ops/common/fields.h"
#include "ops/user/description_reader.h"

namespace kjit::user {
namespace {

constexpr std::string_view kLeadingMark = "...";
constexpr std::string_view kMisplacedMark =
    R"("..." goes before a dimension's name alone, on the first axis, as in "...rows")";

Axis axis_of(Formula extent) {
  Axis axis{std::move(extent)};
  if (!std::has_single_bit(axis.extent.uses())) return axis;
  const auto at = [&](int64_t value) {
    Variables variables;
    variables.fill(value);
    return static_cast<__int128_t>(axis.extent(variables));
  };
  try {
    const __int128_t slope = at(2) - at(1);
    if (slope < 1 || slope > kMaxElements || at(1000) - at(1) != 999 * slope) return axis;
    return {axis.extent, std::countr_zero(axis.extent.uses()), static_cast<int64_t>(slope),
            static_cast<int64_t>(at(1) - slope)};
  } catch (const Error&) {
    return axis;  // what divides by zero at one of those is no straight line
  }
}

void read_shape(const JsonNode& node, const Words& dimensions, TensorArgument& tensor) {
  for (const JsonNode& axis :
       list_at(node, "shape", node.at("shape").elements().empty() ? 0 : 1, KJ_MAX_RANK)) {
    const bool folded = axis.is_string() && axis.string().starts_with(kLeadingMark);
    if (folded && (!tensor.shape.empty() || axis.string() == kLeadingMark)) axis.refuse(kMisplacedMark);
    const Formula extent(axis, dimensions, folded ? kLeadingMark.size() : 0);
    if (folded && (extent.steps().size() != 1 || extent.uses() == 0)) axis.refuse(kMisplacedMark);
    tensor.folded |= folded;
    tensor.shape.push_back(axis_of(extent));
  }
  if (const auto strides = node.find("strides")) {
    tensor.strides = static_cast<TensorArgument::Strides>(
        strides->one_of("a kind of strides", {"dense", "unit_last", "any"}));
    if (tensor.shape.empty() && tensor.strides != TensorArgument::Strides::dense)
      strides->refuse("a tensor with no axes has no strides");
    if (tensor.folded && tensor.shape.size() == 1 && tensor.strides == TensorArgument::Strides::unit_last)
      strides->refuse("this tensor has only leading axes, so it must be \"dense\" or \"any\"");
  }
}

}  // namespace

uint32_t TensorArgument::told() const {
  uint32_t places = 0;
  for (const Axis& axis : shape) places |= axis.tells == kNoPlace ? 0 : 1U << axis.tells;
  return places;
}

DtypeSet DescriptionReader::read_tensor_dtypes(const JsonNode& node, TensorArgument& tensor) {
  const std::optional<JsonNode> given = node.find("dtype");
  if (!given) return kTensorDtypes;
  DtypeSet dtypes;
  for (const JsonNode& one : given->one_or_more()) {
    const auto dtype = static_cast<kj_dtype>(read_value(one, dtype_field("", 0, kTensorDtypes)));
    if (tensor.dtype == kNoDtype) tensor.dtype = dtype;
    dtypes = dtypes | DtypeSet{dtype};
  }
  if (given->is_array()) {
    tensor.dtype_slot = next_slot(*given, /*compiled=*/true);
    own_.fields.push_back(
        dtype_field(derived_name(*given, format("{}_dtype", tensor.name)), tensor.dtype_slot, dtypes));
  }
  return dtypes;
}

void DescriptionReader::read_tensor(const JsonNode& node, const Words& dimensions) {
  using enum TensorArgument::Role;
  node.allow_keys("a key of a tensor", {"name", "shape", "strides", "dtype", "output", "inout", "optional",
                                        "in_place_on", "range", "distinct", "note"});
  TensorArgument tensor{.name = new_name(node, taken_),
                        .role = is_set(node, "inout")    ? inout
                                : is_set(node, "output") ? output
                                                         : input,
                        .range = range_of(node),
                        .distinct = is_set(node, "distinct")};
  if (is_set(node, "inout") && is_set(node, "output"))
    node.at("inout").refuse(
        "a tensor is an \"output\", whose every element is written, or \"inout\", not both");
  const DtypeSet dtypes = read_tensor_dtypes(node, tensor);
  if (tensor.distinct &&
      std::ranges::any_of(tensor.dtype == kNoDtype ? own_.dtypes : dtypes.members(), is_float))
    node.at("distinct").refuse("only integers can be distinct");
  read_shape(node, dimensions, tensor);
  if (is_set(node, "optional")) {
    tensor.presence_slot = next_slot(node.at("optional"), /*compiled=*/true);
    variables_[tensor.presence_slot] = derived_name(node.at("optional"), format("has_{}", tensor.name));
    own_.fields.push_back(flag_field(variables_[tensor.presence_slot], tensor.presence_slot));
  }
  Operand operand{tensor.name, tensor.role == input ? Operand::Access::read : Operand::Access::write,
                  !tensor.is_optional(), dtypes};
  if (const auto other = node.find("in_place_on")) {
    operand.in_place_on[0] = static_cast<int>(other->one_of("an earlier tensor", names_of(own_.operands)));
    if (tensor.role != output || own_.tensors[operand.in_place_on[0]].role != input)
      other->refuse("only an output can be in place, and only on an input");
  }
  own_.operands.push_back(operand);
  own_.tensors.push_back(std::move(tensor));
}

void DescriptionReader::require_complete_shapes() {
  const JsonNode tensors = root_.at("tensors");
  if (std::ranges::find(own_.operands, Operand::Access::write, &Operand::access) == own_.operands.end())
    tensors.refuse("none is an output or inout");
  const auto typed = std::ranges::find_if(own_.tensors, [](const TensorArgument& tensor) {
    return tensor.dtype == kNoDtype && !tensor.is_optional();
  });
  if (typed == own_.tensors.end())
    tensors.refuse("one that is not optional must leave out its dtype, and so have the call's");
  own_.typed_tensor = typed - own_.tensors.begin();

  uint32_t always_told = 0;
  for (const TensorArgument& tensor : own_.tensors)
    (tensor.is_optional() ? own_.optional_dimensions : always_told) |= tensor.told();
  own_.optional_dimensions &= ~always_told;
  for (const Field& dimension : own_.dimensions) {
    const uint32_t bit = 1U << place_of(dimension);
    const auto has_it_alone = [&](const TensorArgument& tensor) {
      return std::ranges::any_of(tensor.shape, [&](const Axis& axis) { return axis.extent.uses() == bit; });
    };
    if (!std::ranges::any_of(own_.tensors, has_it_alone))
      tensors.refuse(format("no axis is {} or a multiple of it alone", dimension.name));
    // A workload need not state what its absent tensors would tell.
    if ((own_.optional_dimensions & bit) != 0 && dimension.stage == Field::Stage::compiled)
      std::ranges::find(own_.fields, dimension.name, &Field::name)->required = false;
  }
}

}  // namespace kjit::user
