#include "expression.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "cpython.h"
#include "ops/expression/expression.h"

namespace kjit::python {
namespace {

struct Expression {
  const kj_expression* made;
};

int32_t id_of(const Expression& self) { return self.made->id; }
std::string score_of(const Expression& self) { return self.made->score; }
std::string mask_of(const Expression& self) { return self.made->mask; }
std::string epilogue_of(const Expression& self) { return self.made->epilogue; }
nb::tuple names_in(const Expression& self) { return nb::tuple(nb::cast(self.made->argument_names)); }

nb::tuple tensors_in(const Expression& self) {
  nb::list declarations;
  for (const TensorDeclaration& tensor : self.made->tensors) declarations.append(tensor.text());
  return nb::tuple(declarations);
}

// Invalid if there is none.
nb::handle value_named(const nb::dict& values, std::string_view name) {
  for (const auto [key, value] : values) {
    if (std::string_view text; nb::try_cast(key, text) && text == name) return value;
  }
  return {};
}

// Calls take(i, value) with the value for each name_at(i). The mapping must have no others.
template <class NameAt, class Take>
void read_mapping(Label label, nb::handle given, size_t count, NameAt name_at, Take take) {
  const bool is_dict = PyDict_CheckExact(given.ptr());
  if (!is_dict && !given.is_none() && !nb::hasattr(given, "items")) refuse_value(label, given, "a mapping");
  const nb::dict named = is_dict           ? nb::borrow<nb::dict>(given)
                         : given.is_none() ? nb::dict()
                                           : nb::borrow<nb::dict>(nb::dict().type()(given.attr("items")()));
  for (size_t i = 0; i < count; ++i) {
    const nb::object value = nb::borrow(value_named(named, name_at(i)));
    if (!value.is_valid()) refuse("{}: {}: {} is missing", label.op, label.argument, quote(name_at(i)));
    take(i, value);
  }
  if (named.size() != count)
    refuse("{}: {}: there are {}, and the expression has {}", label.op, label.argument, named.size(), count);
}

}  // namespace

bool is_expression(nb::handle given) { return nb::isinstance<Expression>(given); }

const kj_expression* read_expression(Label label, nb::handle given) {
  if (given.is_none()) return nullptr;
  if (!is_expression(given)) refuse_value(label, given, "a kernjit.Expression");
  return nb::cast<const Expression&>(given).made;
}

void read_expression_values(Label label, const kj_expression* expression, nb::handle given,
                            ExpressionValues& values) {
  read_mapping(
      label, given, expression == nullptr ? 0 : expression->argument_names.size(),
      [&](size_t i) { return std::string_view(expression->argument_names[i]); },
      [&](size_t i, const nb::object& value) { values.at(i) = read_real(label, value); });
}

void read_expression_tensors(Label label, const kj_expression* expression, nb::handle given,
                             ExpressionTensors& tensors) {
  read_mapping(
      label, given, expression == nullptr ? 0 : expression->tensors.size(),
      [&](size_t i) { return std::string_view(expression->tensors[i].name); },
      [&](size_t i, const nb::object& value) {
        if (value.is_none()) refuse_value(label, value, "a tensor");
        tensors.at(i) = value;
      });
}

void bind_expression(nb::module_& module) {
  static std::array attributes{
      attribute<Expression, id_of>("id", "What workloads and tables know it by."),
      attribute<Expression, score_of>("score_mod", "Its text, or an empty str."),
      attribute<Expression, mask_of>("mask_mod", "Its text, or an empty str."),
      attribute<Expression, epilogue_of>("epilogue", "Its text, or an empty str."),
      attribute<Expression, names_in>("arguments", "The names of its run-time arguments."),
      attribute<Expression, tensors_in>("tensors", "The declarations of the tensors that it reads."),
      PyGetSetDef{}};
  const std::array slots{PyType_Slot{Py_tp_getset, attributes.data()}, PyType_Slot{}};
  nb::class_<Expression>(
      module, "Expression", nb::type_slots(slots.data()),
      "Attention's score_mod and mask_mod, or an epilogue, as C++ that is compiled into the kernel.\n\n"
      "Trust it as you do code.")
      .def(
          "__init__",
          [](Expression* self, const std::string& score, const std::string& mask,
             const std::vector<std::string>& arguments, const std::string& score_mod,
             const std::string& mask_mod, const std::vector<std::string>& tensors,
             const std::string& epilogue) {
            if (!score.empty() && !score_mod.empty()) refuse("{}", given_twice("score", "score_mod"));
            if (!mask.empty() && !mask_mod.empty()) refuse("{}", given_twice("mask", "mask_mod"));
            *self = {&add_expression({score + score_mod, mask + mask_mod, epilogue, arguments, tensors})};
          },
          nb::kw_only(), "score"_a = "", "mask"_a = "", "arguments"_a = nb::tuple(), "score_mod"_a = "",
          "mask_mod"_a = "", "tensors"_a = nb::tuple(), "epilogue"_a = "")
      .def("__getstate__",
           [](const Expression& self) {
             return nb::make_tuple(score_of(self), mask_of(self), epilogue_of(self), names_in(self),
                                   tensors_in(self));
           })
      .def("__setstate__",
           [](Expression* self, const std::tuple<std::string, std::string, std::string,
                                                 std::vector<std::string>, std::vector<std::string>>& state) {
             const auto& [score, mask, epilogue, arguments, tensors] = state;
             *self = {&add_expression({score, mask, epilogue, arguments, tensors})};
           })
      .def_static(
          "load",
          [](const std::filesystem::path& path) {
            return Expression{&kjit::read_expression(JsonNode::read(path))};
          },
          "path"_a, "From the JSON file that the command takes with --expression.");
}

}  // namespace kjit::python
