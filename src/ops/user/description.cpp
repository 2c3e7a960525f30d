#include "ops/user/description.h"

#include <algorithm>
#include <filesystem>

#include "core/error.h"
#include "core/file.h"
#include "core/hash.h"
#include "dispatch/field_json.h"
#include "ops/common/fields.h"

namespace kjit::user {
namespace {

constexpr int64_t kDescriptionFormat = 1;
constexpr size_t kMaxSourceBytes = 1 << 20;
constexpr size_t kMaxVariants = 64;
constexpr size_t kMaxChoices = 1024;  // of one variant, all of which a tuner compiles
constexpr int64_t kMaxSize = int64_t{1} << 40;

std::vector<JsonNode> list_at(const JsonNode& node, std::string_view key, size_t least, size_t most) {
  if (least == 0 && !node.find(key)) return {};
  std::vector<JsonNode> list = node.at(key).elements();
  if (list.size() < least || list.size() > most)
    node.at(key).refuse(format("it has {} entries, not {} to {}", list.size(), least, most));
  return list;
}

bool is_set(const JsonNode& node, std::string_view key) { return node.find(key) && node.at(key).boolean(); }

ValueRange range_of(const JsonNode& node) {
  if (!node.find("range")) return std::nullopt;
  const std::vector<JsonNode> ends = list_at(node, "range", 2, 2);
  if (ends[0].number() > ends[1].number()) node.at("range").refuse("its first end is above its second");
  return std::pair(ends[0].number(), ends[1].number());
}

// As an editor may save it: with a byte-order mark, or with carriage returns.
std::string read_source(const JsonNode& node, const std::string& path) {
  std::string text;
  try {
    text = read_file(path, kMaxSourceBytes + 1);
  } catch (const Error& error) {
    node.refuse(error.what());
  }
  if (text.size() > kMaxSourceBytes) node.refuse(format("{} is above the limit of 1 MiB", path));
  if (text.find('\0') != std::string::npos) node.refuse(format("{} has null bytes; save it as UTF-8", path));
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  std::erase(text, '\r');
  return text;
}

class Reader {
 public:
  Reader(const JsonNode& root, Description& description) : root_(root), own_(description) {}

  void read() {
    root_.require_format(kDescriptionFormat);
    root_.allow_keys("a key of a description",
                     {"format", "name", "source", "dtypes", "dimensions", "tensors", "scalars", "variants",
                      "default", "reference", "tolerance", "note"});
    own_.name = identifier(root_.at("name"));
    read_dtypes();
    for (const JsonNode& node : list_at(root_, "dimensions", 0, kFirstParam)) read_dimension(node);
    const Words dimensions = variables_;
    for (const JsonNode& node : list_at(root_, "scalars", 0, kMostScalars)) read_scalar(node);
    for (const JsonNode& node : list_at(root_, "tensors", 1, kMostTensors)) read_tensor(node, dimensions);
    require_complete_shapes();
    for (const JsonNode& node : list_at(root_, "variants", 1, kMaxVariants)) read_variant(node);
    for (const UserVariant& variant : own_.user_variants)
      own_.variants.push_back({variant.name, variant.params});
    own_.default_choice = choice_at("default").value_or(Choice{own_.variants.data()});
    own_.reference = choice_at("reference");
    if (const auto tolerance = root_.find("tolerance")) {
      own_.tolerance = tolerance->number();
      if (own_.tolerance <= 0) tolerance->refuse("it must be above 0");
    }
  }

 private:
  std::string_view identifier(const JsonNode& node) {
    if (!is_identifier(node.string()))
      node.refuse(format("{} is not a name of letters, digits and underscores", quote(node.string())));
    return own_.texts.emplace_back(node.string());
  }

  // All of these become members of one struct or the other, and fields of a workload.
  std::string_view new_name(const JsonNode& node, Words& taken) {
    const std::string_view name = identifier(node.at("name"));
    if (std::ranges::find(taken, name) != taken.end() || name.starts_with("kj_"))
      node.at("name").refuse(format("the name {} is taken", quote(name)));
    return taken.emplace_back(name);
  }

  void read_dtypes() {
    DtypeSet dtypes;
    for (const JsonNode& node : root_.at("dtypes").one_or_more())
      dtypes = dtypes | DtypeSet{own_.dtypes.emplace_back(read_value(node, kDtypeField))};
    own_.fields = {main_dtype_field(dtypes), flag_field("aligned", kAligned)};
  }

  Field add_field(const JsonNode& node, std::string_view name, bool compiled, bool flag, int64_t least) {
    int& count = compiled ? compiled_ : sizes_;
    if (count == (compiled ? kFirstSize : kFirstParam - kFirstSize))
      node.refuse(compiled ? "at most 16 values can be compiled in"
                           : "at most 4 dimensions can be left to run time");
    Field field =
        flag ? flag_field(name, count++) : size_field(name, count++, compiled ? INT32_MAX : kMaxSize);
    field.required = true;
    if (compiled) {
      field.stage = Field::Stage::compiled;
      field.follows_batch = false;
    }
    if (!flag) {
      const auto bound = [&](std::string_view key, int64_t min, int64_t otherwise) {
        return node.find(key) ? node.at(key).integer(min, field.max) : otherwise;
      };
      field.step = bound("step", 1, 1);
      field.min = round_up(bound("min", least, least), field.step);
      field.max = bound("max", field.min, field.max) / field.step * field.step;
    }
    variables_[place_of(field)] = name;
    return own_.fields.emplace_back(field);
  }

  void read_dimension(const JsonNode& node) {
    const bool compiled = is_set(node, "compiled");
    node.allow_keys(compiled ? "a key of a dimension" : "a key of a dimension that is not compiled",
                    compiled ? Words{"name", "compiled", "min", "max", "step", "note"}
                             : Words{"name", "compiled", "max", "note"});
    own_.dimensions.push_back(add_field(node, new_name(node, taken_), compiled, /*flag=*/false, 1));
  }

  void read_scalar(const JsonNode& node) {
    using enum ScalarArgument::Type;
    const bool compiled = is_set(node, "compiled");
    node.allow_keys(compiled ? "a key of a compiled scalar" : "a key of a scalar",
                    compiled ? Words{"name", "type", "compiled", "min", "max", "step", "note"}
                             : Words{"name", "type", "compiled", "range", "note"});
    ScalarArgument scalar{
        new_name(node, taken_),
        static_cast<ScalarArgument::Type>(node.at("type").one_of("a type", {"float", "int", "bool"})),
        {},
        range_of(node)};
    if (compiled && scalar.type == real)
      node.at("compiled").refuse("only an int or a bool can be compiled in");
    if (compiled) scalar.compiled = add_field(node, scalar.name, true, scalar.type == flag, 0);
    own_.scalars.push_back(scalar);
  }

  void read_tensor(const JsonNode& node, Words dimensions) {
    node.allow_keys("a key of a tensor",
                    {"name", "shape", "dtype", "output", "in_place_on", "range", "note"});
    TensorArgument tensor{new_name(node, taken_), kNoDtype, {}, range_of(node)};
    if (const auto dtype = node.find("dtype"))
      tensor.dtype = static_cast<kj_dtype>(read_value(*dtype, dtype_field("", 0, kTensorDtypes)));
    dimensions[0] = dimensions[kAligned] = "";
    for (const JsonNode& axis :
         list_at(node, "shape", node.at("shape").elements().empty() ? 0 : 1, KJ_MAX_RANK))
      tensor.shape.emplace_back(axis, dimensions);
    Operand operand{tensor.name, is_set(node, "output") ? Operand::Access::write : Operand::Access::read,
                    true, tensor.dtype == kNoDtype ? kTensorDtypes : DtypeSet{tensor.dtype}};
    if (const auto input = node.find("in_place_on")) {
      operand.in_place_on[0] = static_cast<int>(input->one_of("an earlier tensor", names_of(own_.operands)));
      if (operand.access != Operand::Access::write ||
          own_.operands[operand.in_place_on[0]].access != Operand::Access::read) {
        input->refuse("only an output can be in place, and only on an input");
      }
    }
    own_.operands.push_back(operand);
    own_.tensors.push_back(std::move(tensor));
  }

  void require_complete_shapes() const {
    const JsonNode tensors = root_.at("tensors");
    if (std::ranges::find(own_.operands, Operand::Access::write, &Operand::access) == own_.operands.end())
      tensors.refuse("none is an output");
    if (std::ranges::find(own_.tensors, kNoDtype, &TensorArgument::dtype) == own_.tensors.end())
      tensors.refuse("one must leave out its dtype, and so have the call's");
    for (const Field& dimension : own_.dimensions) {
      const auto tells = [&](const TensorArgument& tensor) {
        return std::ranges::find(tensor.shape, 1U << place_of(dimension), &Formula::uses) !=
               tensor.shape.end();
      };
      if (!std::ranges::any_of(own_.tensors, tells))
        tensors.refuse(format("no axis is {} or a multiple of it alone", dimension.name));
    }
  }

  void read_variant(const JsonNode& node) {
    node.allow_keys("a key of a variant",
                    {"name", "function", "params", "threads", "blocks", "requires", "note"});
    const std::string_view name = new_name(node, variant_names_);
    Words taken = taken_;
    Words variables = variables_;
    std::vector<Field> params;
    std::vector<std::vector<int64_t>> values;
    size_t choices = 1;
    for (const JsonNode& param : list_at(node, "params", 0, kMostParams)) {
      param.allow_keys("a key of a parameter", {"name", "values", "note"});
      std::vector<int64_t>& own = values.emplace_back();
      for (const JsonNode& value : param.at("values").one_or_more())
        own.push_back(value.integer(0, INT32_MAX));
      choices *= own.size();
      if (choices > kMaxChoices)
        param.refuse(format("this takes the variant past the limit of {} choices", kMaxChoices));
      params.push_back({.name = new_name(param, taken),
                        .slot = static_cast<int>(params.size()),
                        .min = std::ranges::min(own),
                        .max = std::ranges::max(own)});
      variables[kFirstParam + params.back().slot] = params.back().name;
    }
    // A kernel serves every size, so only its grid may depend on one.
    Words compiled = variables;
    std::fill(compiled.begin() + kFirstSize, compiled.begin() + kFirstParam, "");
    own_.user_variants.push_back(
        {name, node.find("function") ? identifier(node.at("function")) : name, params, values,
         Formula(node.at("threads"), compiled), Formula(node.at("blocks"), variables),
         node.find("requires") ? std::optional(Formula(node.at("requires"), compiled)) : std::nullopt});
  }

  // A variant's name, or that with parameters as in a rule.
  [[nodiscard]] std::optional<Choice> choice_at(std::string_view key) const {
    const std::optional<JsonNode> node = root_.find(key);
    if (!node) return std::nullopt;
    if (node->is_string()) return Choice{&own_.variants[node->one_of("a variant", names_of(own_.variants))]};
    node->allow_keys("a key of a choice", {"variant", "params"});
    const Choice choice = read_choice(*node, own_.name, own_.variants);
    const UserVariant& variant = own_.variant_of(choice);
    for (const Field& param : variant.params) {
      const std::vector<int64_t>& values = variant.values[param.slot];
      if (choice.params[param.slot] == kUnset ||
          std::ranges::find(values, choice.params[param.slot]) != values.end())
        continue;
      node->at("params").at(param.name).refuse(format("it is not one of {}", join(values)));
    }
    return choice;
  }

  static Words first_variables() {
    Words names(kMaxVariables);
    names[0] = "element_size";
    names[kAligned] = "aligned";
    return names;
  }

  const JsonNode& root_;
  Description& own_;
  Words taken_{"op", "note", "dtype", "aligned", "element_size", "T", "kThreads", "dependent_launch"};
  Words variant_names_;
  Words variables_ = first_variables();
  int compiled_ = kAligned + 1;
  int sizes_ = 0;
};

}  // namespace

Description::Description(const JsonNode& root, const std::string& path) : origin(path) {
  Reader(root, *this).read();
  const std::filesystem::path file = std::filesystem::path(path).parent_path() / root.at("source").string();
  source = read_source(root.at("source"), file);
  source_name = file.filename();
  digest = kjit::digest(root.document_digest() + source);
}

uint32_t Description::deduce(std::span<const kj_tensor* const> given, Variables& variables) const {
  uint32_t found = 0;
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (given[i] == nullptr || given[i]->rank != std::ssize(tensors[i].shape)) continue;
    for (int axis = 0; axis < given[i]->rank; ++axis) {
      const Formula& formula = tensors[i].shape[axis];
      if (!std::has_single_bit(formula.uses()) || (formula.uses() & found) != 0) continue;
      int64_t& dimension = variables[std::countr_zero(formula.uses())];
      const auto at = [&](int64_t value) {
        dimension = value;
        return formula(variables);
      };
      const int64_t slope = at(2) - at(1);
      if (slope < 1 || at(1000) - at(1) != 999 * slope) continue;
      const int64_t offset = at(1) - slope;
      dimension = (given[i]->shape[axis] - offset) / slope;
      found |= formula.uses();
    }
  }
  return found;
}

}  // namespace kjit::user
