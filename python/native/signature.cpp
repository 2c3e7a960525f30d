#include "signature.h"

#include <nanobind/stl/string_view.h>

#include <bit>

#include "cpython.h"

namespace kjit::python {
namespace {

std::string_view kind_of(const Argument& row) {
  switch (row.type) {
    case Argument::Type::tensor: return row.is_output() ? "output" : "input";
    case Argument::Type::real: return "float";
    case Argument::Type::integer: return !row.words.empty() ? "word" : row.count() > 1 ? "ints" : "int";
    case Argument::Type::expression: return "expression";
    case Argument::Type::expression_arguments: return "expression_arguments";
    case Argument::Type::expression_tensors: return "expression_tensors";
    case Argument::Type::conv2d_weights:
    case Argument::Type::linear_weights: return "prepared";
    case Argument::Type::option: return "flag";
  }
  return "";
}

nb::tuple strings(const Words& words) {
  nb::list list;
  for (const std::string_view word : words) list.append(word);
  return nb::tuple(list);
}

}  // namespace

nb::object Parameter::default_value() const {
  if (row->is_option()) return nb::bool_(false);
  if (!row->default_value) return nb::none();
  if (row->type == Argument::Type::real) return nb::float_(row->default_value.value());
  return nb::int_(static_cast<int64_t>(row->default_value.value()));
}

Signature::Signature(std::string_view name, const Schema& schema) : name_(name), schema_(&schema) {
  const std::span<const Argument> rows = schema.arguments;
  for (const Passing passing : {Passing::positional, Passing::keyword}) {
    positional_ = parameters_.size();
    for (size_t i = 0; i < rows.size(); ++i) {
      if (rows[i].passing != passing) continue;
      const bool has_other_type = i + 1 < rows.size() && rows[i + 1].passing == Passing::as_previous;
      parameters_.push_back({&rows[i], has_other_type ? &rows[i + 1] : nullptr});
    }
  }
  if (parameters_.size() > std::tuple_size_v<decltype(BoundArguments::values)>)
    fail(KJ_ERROR_INTERNAL, "{} has more parameters than BoundArguments holds", name);

  bool later_is_required = false;
  for (auto place = static_cast<uint32_t>(parameters_.size()); place-- > 0;) {
    const Argument& row = *parameters_[place].row;
    const bool required = (row.required && !row.is_output()) || later_is_required;
    later_is_required = required && place < positional_;
    parameters_[place].has_default = !required;
    without_default_ |= uint64_t{required} << place;
  }
  for (uint32_t place = 0; place < parameters_.size(); ++place) {
    const Argument& row = *parameters_[place].row;
    for (const std::string_view word : {row.name, row.alias}) {
      if (!word.empty())
        keywords_.push_back({PyUnicode_InternFromString(std::string(word).c_str()), place, word != row.name});
    }
  }
}

size_t Signature::place_of(std::string_view name) const {
  for (size_t place = 0; place < parameters_.size(); ++place) {
    if (parameters_[place].row->name == name) return place;
  }
  fail(KJ_ERROR_INTERNAL, "{} has no parameter {}", name_, name);
}

const Signature::Keyword& Signature::find(PyObject* name) const {
  for (const Keyword& keyword : keywords_) {
    if (keyword.name == name) return keyword;
  }
  // A name that was put together at run time is not interned.
  for (const Keyword& keyword : keywords_) {
    if (PyUnicode_Compare(keyword.name, name) == 0) return keyword;
  }
  raise_type_error("{}() got an unexpected keyword argument {}", name_, nb::repr(name).c_str());
}

void Signature::bind(PyObject* const* arguments, size_t positional, PyObject* keywords,
                     BoundArguments& bound) const {
  if (positional > positional_)
    raise_type_error("{}() takes at most {} positional arguments, and was given {}", name_, positional_,
                     positional);
  for (size_t place = 0; place < positional; ++place) bound.values[place] = arguments[place];
  bound.given = (uint64_t{1} << positional) - 1;
  const Py_ssize_t named = keywords == nullptr ? 0 : PyTuple_GET_SIZE(keywords);
  for (Py_ssize_t i = 0; i < named; ++i) {
    const Keyword& keyword = find(PyTuple_GET_ITEM(keywords, i));
    const uint64_t bit = uint64_t{1} << keyword.place;
    if ((bound.given & bit) != 0) {
      const Argument& row = *parameters_[keyword.place].row;
      if (keyword.is_alias || (bound.by_alias & bit) != 0)
        raise_type_error("{}: {}", name_, given_twice(row.name, row.alias));
      raise_type_error("{}() got multiple values for argument '{}'", name_, row.name);
    }
    bound.given |= bit;
    if (keyword.is_alias) bound.by_alias |= bit;
    bound.values[keyword.place] = arguments[positional + i];
  }
  if (const uint64_t missing = without_default_ & ~bound.given; missing != 0)
    raise_type_error("{}() is missing the argument '{}'", name_,
                     parameters_[std::countr_zero(missing)].row->name);
}

std::string Signature::text() const {
  std::vector<std::string> parts;
  for (const Keyword& keyword : keywords_) {
    const Parameter& parameter = parameters_[keyword.place];
    if (keyword.place == positional_ && !keyword.is_alias) parts.emplace_back("*");
    parts.emplace_back(keyword.is_alias ? parameter.row->alias : parameter.row->name);
    if (parameter.has_default) parts.back() += format("={}", nb::repr(parameter.default_value()).c_str());
  }
  return format("{}({})\n--\n\n", name_, join(parts));
}

nb::list Signature::describe() const {
  nb::list described;
  for (size_t place = 0; place < parameters_.size(); ++place) {
    const Parameter& parameter = parameters_[place];
    const Argument& row = *parameter.row;
    Words dtypes;
    Words partners;
    if (row.is_tensor()) {
      for (const kj_dtype dtype : row.dtypes.members()) dtypes.push_back(framework_name(dtype));
      for (const int slot : row.in_place_on) {
        if (slot != kNoSlot) partners.push_back(schema_->operands[slot].name);
      }
    }
    nb::dict fields;
    fields["name"] = row.name;
    fields["alias"] = row.alias;
    fields["kind"] = kind_of(row);
    fields["positional"] = place < positional_;
    fields["required"] = row.required;
    fields["has_default"] = parameter.has_default;
    fields["default"] = parameter.default_value();
    fields["length"] = row.count();
    fields["words"] = strings({row.words.begin(), row.words.end()});
    fields["dtypes"] = strings(dtypes);
    fields["in_place_on"] = strings(partners);
    fields["takes_prepared"] = parameter.other_type != nullptr;
    described.append(fields);
  }
  return described;
}

}  // namespace kjit::python
