#include <algorithm>
#include <cfloat>

#include "core/error.h"
#include "core/file.h"
#include "core/hash.h"
#include "dispatch/field_json.h"
#include "ops/common/fields.h"
#include "ops/user/description_reader.h"

namespace kjit::user {
namespace {

constexpr int64_t kDescriptionFormat = 1;
constexpr size_t kMaxVariants = 64;
constexpr size_t kMaxIncludeDirs = 64;
constexpr int64_t kMaxSize = int64_t{1} << 40;

SourceText source_of(const JsonNode& root, const std::string& path,
                     const std::optional<std::string>& inline_text) {
  const std::filesystem::path folder = std::filesystem::path(path).parent_path();
  Folders folders;
  if (!path.empty()) folders.push_back(folder.empty() ? "." : folder);
  for (const JsonNode& node : list_at(root, "include_dirs", 0, kMaxIncludeDirs)) {
    if (!is_directory(folders.emplace_back(folder / expand_home(node.string()))))
      node.refuse(format("{} is not a folder", folders.back().string()));
  }
  if (inline_text) {
    if (root.find("source"))
      root.at("source").refuse("it names a file, and the source is also given as text");
    return inline_source(*inline_text, root.at("name").string() + ".h", folders);
  }
  const std::filesystem::path file = folder / root.at("source").string();
  try {
    return read_source(file, folders);
  } catch (const Error& error) {
    root.at("source").refuse(error.what());
  }
}

}  // namespace

std::vector<JsonNode> list_at(const JsonNode& node, std::string_view key, size_t least, size_t most) {
  if (least == 0 && !node.find(key)) return {};
  std::vector<JsonNode> list = node.at(key).elements();
  if (list.size() < least || list.size() > most)
    node.at(key).refuse(format("it has {} entries, not {} to {}", list.size(), least, most));
  return list;
}

bool is_set(const JsonNode& node, std::string_view key) { return node.find(key) && node.at(key).boolean(); }

std::optional<Formula> formula_at(const JsonNode& node, std::string_view key, const Words& variables) {
  return node.find(key) ? std::optional(Formula(node.at(key), variables)) : std::nullopt;
}

void DescriptionReader::read() {
  root_.require_format(kDescriptionFormat);
  root_.allow_keys("a key of a description",
                   {"format", "name", "source", "include_dirs", "dtypes", "dimensions", "tensors", "scalars",
                    "workspace", "flops", "variants", "default", "reference", "tolerance", "note"});
  own_.name = identifier(root_.at("name"));
  if (root_.find("workspace")) taken_.emplace_back("workspace");
  read_dtypes();
  for (const JsonNode& node : list_at(root_, "dimensions", 0, kFirstParam)) read_dimension(node);
  const Words dimensions = variables_;
  variables_[0] = "element_size";
  variables_[kAligned] = "aligned";
  for (const JsonNode& node : list_at(root_, "scalars", 0, kMostScalars)) read_scalar(node);
  for (const JsonNode& node : list_at(root_, "tensors", 1, kMostTensors)) read_tensor(node, dimensions);
  require_complete_shapes();
  // One query must answer for tensors at any address.
  Words any_address = variables_;
  any_address[kAligned] = "";
  own_.workspace = formula_at(root_, "workspace", any_address);
  own_.flops = formula_at(root_, "flops", any_address);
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

std::string_view DescriptionReader::identifier(const JsonNode& node) {
  if (!is_identifier(node.string()))
    node.refuse(format("{} is not a name of letters, digits and underscores", quote(node.string())));
  return own_.texts.emplace_back(node.string());
}

// All of these become members of one struct or the other, and fields of a workload.
std::string_view DescriptionReader::new_name(const JsonNode& node, Words& taken) {
  const std::string_view name = identifier(node.at("name"));
  if (std::ranges::find(taken, name) != taken.end() || name.starts_with("kj_"))
    node.at("name").refuse(format("the name {} is taken", quote(name)));
  if (&taken != &variant_names_ && is_keyword(name))
    node.at("name").refuse(format("{} is a C++ keyword, and a kernel could not name it", quote(name)));
  return taken.emplace_back(name);
}

std::string_view DescriptionReader::derived_name(const JsonNode& node, std::string name) {
  if (std::ranges::find(taken_, name) != taken_.end())
    node.refuse(format("this needs the name {}, which is taken", quote(name)));
  return taken_.emplace_back(own_.texts.emplace_back(std::move(name)));
}

int DescriptionReader::next_slot(const JsonNode& node, bool compiled) {
  int& count = compiled ? compiled_ : sizes_;
  if (count == (compiled ? kMostCompiled : kMostSizes))
    node.refuse(compiled ? "at most 16 values can be compiled in"
                         : "at most 4 dimensions can be left to run time");
  return count++;
}

Field DescriptionReader::add_field(const JsonNode& node, std::string_view name, bool compiled, bool flag,
                                   int64_t least) {
  const int slot = next_slot(node, compiled);
  Field field = flag ? flag_field(name, slot) : size_field(name, slot, compiled ? INT32_MAX : kMaxSize);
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

ValueRange DescriptionReader::range_of(const JsonNode& node) const {
  if (!node.find("range")) return std::nullopt;
  const auto end_of = [&](const JsonNode& end) {
    return end.is_string() ? RangeEnd{0, Formula(end, variables_)} : RangeEnd{end.number()};
  };
  const std::vector<JsonNode> ends = list_at(node, "range", 2, 2);
  std::pair range(end_of(ends[0]), end_of(ends[1]));
  if (!range.first.formula && !range.second.formula && range.first.number > range.second.number)
    node.at("range").refuse("its first end is above its second");
  return range;
}

void DescriptionReader::read_dtypes() {
  DtypeSet dtypes;
  for (const JsonNode& node : root_.at("dtypes").one_or_more())
    dtypes = dtypes | DtypeSet{own_.dtypes.emplace_back(read_value(node, main_dtype_field(kTensorDtypes)))};
  own_.fields = {main_dtype_field(dtypes), flag_field("aligned", kAligned)};
}

void DescriptionReader::read_dimension(const JsonNode& node) {
  const bool compiled = is_set(node, "compiled");
  node.allow_keys(compiled ? "a key of a dimension" : "a key of a dimension that is not compiled",
                  compiled ? Words{"name", "compiled", "min", "max", "step", "note"}
                           : Words{"name", "compiled", "max", "note"});
  own_.dimensions.push_back(add_field(node, new_name(node, taken_), compiled, /*flag=*/false, 1));
}

void DescriptionReader::read_scalar(const JsonNode& node) {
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
  if (compiled && scalar.type == real) node.at("compiled").refuse("only an int or a bool can be compiled in");
  if (compiled) scalar.compiled = add_field(node, scalar.name, true, scalar.type == flag, 0);
  own_.scalars.push_back(scalar);
}

Description::Description(const JsonNode& root, const std::string& path,
                         const std::optional<std::string>& inline_text)
    : origin(path) {
  DescriptionReader(root, *this).read();
  source = source_of(root, path, inline_text);
  digest = kjit::digest(root.document_digest() + join(source.library_headers) + source.text);
}

double Description::tolerance_for(kj_dtype dtype) const {
  if (tolerance != 0) return tolerance;
  return dtype == KJ_F32 ? 1e-5 : is_float(dtype) ? unit_in_last_place(dtype, 1) / 2 : DBL_MIN;
}

}  // namespace kjit::user
