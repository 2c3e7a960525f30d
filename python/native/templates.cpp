// Users' own kernels as Python callables.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string_view.h>

#include <algorithm>

#include "bindings.h"
#include "core/dtype.h"
#include "core/error.h"
#include "ops/user/user_op.h"

namespace kjit::python {
namespace {

struct Template {
  const user::UserOp* op;
};

// Tensors and then scalars, each by position or by name.
std::vector<nb::object> arguments_of(const user::Description& own, const nb::args& positional,
                                     const nb::kwargs& named) {
  Words names = names_of(own.tensors);
  for (const user::ScalarArgument& scalar : own.scalars) names.push_back(scalar.name);
  if (positional.size() > names.size())
    refuse("{}: it takes {} arguments ({}), and was given {}", own.name, names.size(), join(names),
           positional.size());
  std::vector<nb::object> values(names.size(), nb::none());
  for (size_t i = 0; i < positional.size(); ++i) values[i] = positional[i];
  for (const auto [key, value] : named) {
    const size_t place =
        position_of(nb::cast<std::string_view>(key), format("an argument of {}", own.name), names);
    if (place < positional.size()) refuse("{}: {} is given twice", own.name, names[place]);
    values[place] = nb::borrow(value);
  }
  for (size_t i = 0; i < names.size(); ++i) {
    const bool is_output = i < own.operands.size() && own.operands[i].access == Operand::Access::write;
    if (values[i].is_none() && !is_output) refuse("{}: {} is missing", own.name, names[i]);
  }
  return values;
}

NewTensor new_output(Frame& frame, const user::Description& own, size_t output,
                     std::span<const kj_tensor* const> given, std::span<const nb::object> values) {
  const user::TensorArgument& tensor = own.tensors[output];
  user::Variables variables{};
  const uint32_t found = own.deduce(given, variables);
  std::vector<int64_t> shape;
  for (const user::Formula& axis : tensor.shape) {
    if ((axis.uses() & ~found) != 0)
      refuse("{}: {}: the other tensors' shapes do not tell its {}; check them, or pass it in", own.name,
             tensor.name, axis.text());
    shape.push_back(std::max<int64_t>(axis(variables), 0));
  }
  for (size_t like = 0; like < own.tensors.size(); ++like) {
    if (given[like] != nullptr && (tensor.dtype != kNoDtype || own.tensors[like].dtype == kNoDtype))
      return frame.make(tensor.name, values[like],
                        tensor.dtype == kNoDtype ? given[like]->dtype : tensor.dtype, shape);
  }
  refuse("{}: {}: no other tensor tells its dtype; pass it in", own.name, tensor.name);
}

nb::object call(const Template& self, const nb::args& positional, bool dependent_launch,
                const nb::kwargs& named) {
  const user::Description& own = self.op->description();
  std::vector<nb::object> values = arguments_of(own, positional, named);
  const size_t count = own.tensors.size();
  const auto role_of = [&](size_t i) { return Role{own.tensors[i].name, own.operands[i].dtypes}; };
  const size_t first =
      std::ranges::find_if(values, [](const nb::object& value) { return !value.is_none(); }) - values.begin();
  if (first >= count) refuse("{}: {} is missing", own.name, own.tensors[0].name);

  Frame frame(own.name, role_of(first), values[first]);
  decltype(Call::tensors) given{};
  const auto writes = [&](size_t i) { return own.operands[i].access == Operand::Access::write; };
  for (size_t i = 0; i < count; ++i)
    given[i] = writes(i) ? frame.output(role_of(i), values[i]) : frame.input(role_of(i), values[i]);
  self.op->require_ranks(given);
  std::vector<kj_tensor> tensors;
  nb::list outputs;
  for (size_t i = 0; i < count; ++i) {
    if (given[i] == nullptr) {
      NewTensor made = new_output(frame, own, i, given, values);
      values[i] = std::move(made.object);
      given[i] = made.view;
    }
    if (writes(i)) outputs.append(values[i]);
    tensors.push_back(*given[i]);
  }
  std::vector<double> scalars(own.scalars.size());
  for (size_t i = 0; i < scalars.size(); ++i) {
    if (!nb::try_cast(values[count + i], scalars[i]))
      refuse("{}: {}: it is not a number", own.name, own.scalars[i].name);
  }
  kj_template_args args{.options = option(dependent_launch, KJ_DEPENDENT_LAUNCH),
                        .kernel = reinterpret_cast<const kj_template*>(self.op),
                        .tensors = tensors.data(),
                        .tensor_count = count,
                        .scalars = scalars.data(),
                        .scalar_count = scalars.size()};
  frame.place(args);
  frame.launch(kj_template_run, &args);
  return outputs.size() == 1 ? nb::object(outputs[0]) : nb::tuple(outputs);
}

}  // namespace

void bind_templates(nb::module_& module) {
  nb::class_<Template>(module, "Template",
                       "A kernel of your own, from its JSON description. Trust its source as you do code.")
      .def(
          "__init__",
          [](Template* self, const std::filesystem::path& path) { *self = {&user::load_template(path)}; },
          "path"_a)
      .def_prop_ro("name", [](const Template& self) { return self.op->name(); })
      .def("__call__", call, "args"_a, "dependent_launch"_a = false, "kwargs"_a,
           "Takes the tensors and then the scalars, by position or by name. Makes the outputs that are left "
           "out, and returns all of them.");
}

}  // namespace kjit::python
