// The parameters of an op's Python function, which follow from its schema.
#pragma once

#include <nanobind/nanobind.h>

#include <string>
#include <vector>

#include "dispatch/schema.h"

namespace kjit::python {

namespace nb = nanobind;

struct Parameter {
  const Argument* row;
  const Argument* other_type = nullptr;  // the row after it, if that is Passing::as_previous
  bool has_default = true;

  [[nodiscard]] nb::object default_value() const;
};

// One call's arguments, by their places among the parameters.
struct BoundArguments {
  uint64_t given = 0;     // a bit for each; only those of `values` are set
  uint64_t by_alias = 0;  // likewise
  std::array<PyObject*, 64> values;

  // None if it was left out.
  [[nodiscard]] nb::handle operator[](size_t place) const {
    return (given >> place & 1) != 0 ? values[place] : Py_None;
  }
};

class Signature {
 public:
  Signature(std::string_view name, const Schema& schema);

  [[nodiscard]] const std::string& name() const { return name_; }
  // The positional ones first.
  [[nodiscard]] std::span<const Parameter> parameters() const { return parameters_; }
  [[nodiscard]] size_t place_of(std::string_view name) const;

  // From a vectorcall. Raises TypeError where a Python function would.
  void bind(PyObject* const* arguments, size_t positional, PyObject* keywords, BoundArguments& bound) const;

  // As it starts a docstring, where inspect.signature finds it.
  [[nodiscard]] std::string text() const;
  // The fields of a kernjit._schema.Parameter for each.
  [[nodiscard]] nb::list describe() const;

 private:
  struct Keyword {
    PyObject* name;  // interned, and never released
    uint32_t place;
    bool is_alias;
  };

  [[nodiscard]] const Keyword& find(PyObject* name) const;

  std::string name_;
  const Schema* schema_;
  std::vector<Parameter> parameters_;
  std::vector<Keyword> keywords_;
  size_t positional_ = 0;
  uint64_t without_default_ = 0;  // a bit for each
};

}  // namespace kjit::python
