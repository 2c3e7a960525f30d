// Users' own kernels as Python callables.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include "bindings.h"
#include "cpython.h"
#include "template_call.h"

namespace kjit::python {
namespace {

struct Template {
  const user::UserOp* op;
};

nb::object template_helper(const char* name) { return nb::module_::import_("kernjit._templates").attr(name); }

const user::UserOp& load(nb::handle path, const std::optional<std::string>& source) {
  std::filesystem::path file;
  if (!nb::try_cast(path, file))
    return user::load_inline_template(nb::cast<std::string>(template_helper("description_text")(path)),
                                      source);
  if (source) refuse("source: it goes only with a description that is a dict; a file names its own source");
  return user::load_template(file);
}

nb::object call_template(const Template& self, PyObject* positional, PyObject* keywords) {
  TemplateCall call(*self.op, positional, keywords);
  call.run();
  return call.outputs();
}

// nanobind would copy *args and **kwargs on the way, so calls come here directly.
PyObject* call_slot(PyObject* self, PyObject* positional, PyObject* keywords) {
  return for_cpython([&] {
    if (!nb::inst_ready(self)) raise_type_error("this Template has not been initialized");
    return call_template(*nb::inst_ptr<Template>(self), positional, keywords);
  });
}

nb::tuple axis_fields(const user::Axis& axis) {
  nb::list steps;
  for (const user::Formula::Step& step : axis.extent.steps()) {
    using enum user::Formula::Kind;
    steps.append(step.kind == operation
                     ? nb::make_tuple(user::Formula::operation_name(step), 0)
                     : nb::make_tuple(step.kind == number ? "number" : "dimension", step.value));
  }
  return nb::make_tuple(nb::tuple(steps), axis.tells, axis.slope, axis.offset);
}

// What kernjit._templates.Interface is made from.
nb::dict interface_fields(const Template& self) {
  const user::Description& own = self.op->description();
  nb::list tensors;
  for (const user::TensorArgument& tensor : own.tensors) {
    constexpr std::array kRoles{"input", "output", "inout"};
    nb::list axes;
    for (const user::Axis& axis : tensor.shape) axes.append(axis_fields(axis));
    tensors.append(nb::make_tuple(tensor.name, kRoles[static_cast<size_t>(tensor.role)], tensor.is_optional(),
                                  framework_name(tensor.dtype), tensor.folded, axes));
  }
  nb::list scalars;
  for (const user::ScalarArgument& scalar : own.scalars) {
    constexpr std::array kTypes{"float", "int", "bool"};
    scalars.append(nb::make_tuple(scalar.name, kTypes[static_cast<size_t>(scalar.type)]));
  }
  user::Variables variables{};
  user::deduce(own, decltype(Call::tensors){}, variables);
  nb::list absent;
  for_each_bit(own.optional_dimensions,
               [&](int place) { absent.append(nb::make_tuple(place, variables[place])); });
  nb::dict tolerances;
  for (const kj_dtype dtype : user::kTensorDtypes.members())
    tolerances[nb::cast(framework_name(dtype))] = own.tolerance_for(dtype);

  nb::dict fields;
  fields["digest"] = own.digest;
  fields["tensors"] = tensors;
  fields["scalars"] = scalars;
  fields["absent_dimensions"] = absent;
  fields["tolerances"] = tolerances;
  return fields;
}

}  // namespace

void bind_templates(nb::module_& module) {
  nb::class_<Template> type(
      module, "Template",
      "A kernel of your own: the path of its JSON description, or that description as a dict "
      "with the source as a string. Trust the source as you do code.");
  type.def(
          "__init__",
          [](Template* self, nb::handle path, const std::optional<std::string>& source) {
            *self = {&load(path, source)};
          },
          "path"_a, optional("source"))
      .def_prop_ro("name", [](const Template& self) { return self.op->name(); })
      .def(
          "__call__",
          [](const Template& self, const nb::args& positional, bool dependent_launch,
             const nb::kwargs& named) {
            named["dependent_launch"] = dependent_launch;
            return call_template(self, positional.ptr(), named.ptr());
          },
          "args"_a, "dependent_launch"_a = false, "kwargs"_a,
          "Takes the tensors and then the scalars, by position or by name. Makes the outputs that are left "
          "out, unless they are optional, and returns all of them.")
      .def(
          "check",
          [](nb::handle self, const nb::args& positional, const nb::kwargs& named) {
            return template_helper("check")(self, *positional, **named);
          },
          "check(function, *args, **kwargs): runs every legal choice on these arguments, and compares it "
          "with "
          "the function. Returns each choice's relative L2 error, or raises AssertionError.")
      .def("_interface", interface_fields)
      .def("_run_choice", [](const Template& self, size_t nth, const nb::dict& arguments) {
        TemplateCall call(*self.op, nb::tuple().ptr(), arguments.ptr());
        return call.run_choice(nth);
      });
  reinterpret_cast<PyTypeObject*>(type.ptr())->tp_call = call_slot;
}

}  // namespace kjit::python
