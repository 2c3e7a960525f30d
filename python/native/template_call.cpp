#include "template_call.h"

#include <nanobind/stl/string_view.h>

#include <algorithm>

#include "capi/boundary.h"
#include "scalars.h"

namespace kjit::python {
namespace {

using TensorRole = user::TensorArgument::Role;

Words argument_names(const user::Description& own) {
  Words names = names_of(own.tensors);
  for (const user::ScalarArgument& scalar : own.scalars) names.push_back(scalar.name);
  return names;
}

std::string_view argument_name(const user::Description& own, size_t place) {
  return place < own.tensors.size() ? own.tensors[place].name : own.scalars[place - own.tensors.size()].name;
}

}  // namespace

TemplateCall::TemplateCall(const user::UserOp& op, PyObject* positional, PyObject* keywords)
    : op_(op),
      own_(op.description()),
      values_(bind(positional, keywords)),
      first_(first_tensor()),
      frame_(own_.name, role_of(first_), values_[first_]) {
  const size_t count = own_.tensors.size();
  bool lacks_outputs = false;
  for (size_t i = 0; i < count; ++i) {
    const bool is_input = own_.tensors[i].role == TensorRole::input;
    views_[i] = !values_[i].is_valid() ? nullptr
                : !is_input            ? frame_.output(role_of(i), values_[i])
                : i == first_          ? frame_.first()
                                       : frame_.input(role_of(i), values_[i]);
    lacks_outputs |= views_[i] == nullptr && !own_.tensors[i].is_optional();
  }
  for (size_t i = 0; i < own_.scalars.size(); ++i) {
    if (!nb::try_cast(values_[count + i], scalars_[i]))
      refuse("{}: {}: it is not a number", own_.name, own_.scalars[i].name);
  }
  if (lacks_outputs) make_outputs();
}

// None is left as no value.
TemplateCall::Values TemplateCall::bind(PyObject* positional, PyObject* keywords) {
  const size_t count = own_.tensors.size() + own_.scalars.size();
  const auto given = static_cast<size_t>(PyTuple_GET_SIZE(positional));
  if (given > count)
    refuse("{}: it takes {} arguments ({}), and was given {}", own_.name, count, join(argument_names(own_)),
           given);
  Values values;
  const auto set = [&](size_t place, PyObject* value) { values[place] = value == Py_None ? nullptr : value; };
  for (size_t i = 0; i < given; ++i) set(i, PyTuple_GET_ITEM(positional, i));
  PyObject* key = nullptr;
  PyObject* value = nullptr;
  for (Py_ssize_t next = 0; keywords != nullptr && PyDict_Next(keywords, &next, &key, &value) != 0;) {
    const auto name = nb::cast<std::string_view>(nb::handle(key));
    if (name == "dependent_launch") {
      options_ = read_flag({own_.name, name}, value) ? KJ_DEPENDENT_LAUNCH : 0;
      continue;
    }
    size_t place = 0;
    while (place < count && argument_name(own_, place) != name) ++place;
    if (place == count)
      refuse("{}", not_one_of(name, format("an argument of {}", own_.name), argument_names(own_)));
    if (place < given) refuse("{}: {} is given twice", own_.name, name);
    set(place, value);
  }
  for (size_t i = 0; i < count; ++i) {
    const bool may_be_left_out = i < own_.tensors.size() && (own_.tensors[i].role == TensorRole::output ||
                                                             own_.tensors[i].is_optional());
    if (!values[i].is_valid() && !may_be_left_out)
      refuse("{}: {} is missing; by position, it takes {}", own_.name, argument_name(own_, i),
             join(argument_names(own_), ", "));
  }
  return values;
}

size_t TemplateCall::first_tensor() const {
  for (size_t i = 0; i < own_.tensors.size(); ++i) {
    if (values_[i].is_valid()) return i;
  }
  refuse("{}: {} is missing", own_.name, own_.tensors[0].name);
}

void TemplateCall::make_outputs() {
  user::Variables variables;
  const uint32_t found = user::deduce(own_, views_, variables);
  for (size_t i = 0; i < own_.tensors.size(); ++i) {
    if (views_[i] == nullptr && !own_.tensors[i].is_optional()) make_output(i, variables, found);
  }
}

void TemplateCall::make_output(size_t output, const user::Variables& variables, uint32_t found) {
  const user::TensorArgument& tensor = own_.tensors[output];
  const size_t count = own_.tensors.size();
  std::array<int64_t, 2 * KJ_MAX_RANK> shape;
  size_t rank = 0;
  const size_t alike = tensor.folded ? user::first_folded_alike(own_, views_, tensor) : count;
  if (alike != count) {
    rank = user::leading_rank(own_.tensors[alike], *views_[alike]);
    std::copy_n(views_[alike]->shape, rank, shape.begin());
  }
  for (const user::Axis& axis : std::span(tensor.shape).subspan(alike != count ? 1 : 0)) {
    if ((axis.extent.uses() & ~found) != 0) {
      refuse("{}: {}: the other tensors' shapes do not tell its {}; check them, or pass it in", own_.name,
             tensor.name, axis.extent.text());
    }
    shape[rank++] = std::max<int64_t>(axis.extent(variables), 0);
  }
  if (rank > KJ_MAX_RANK) refuse("{}: {}: rank {} is above {}", own_.name, tensor.name, rank, KJ_MAX_RANK);
  for (size_t like = 0; like < count; ++like) {
    if (views_[like] == nullptr || (tensor.dtype == kNoDtype && own_.tensors[like].dtype != kNoDtype))
      continue;
    NewTensor made =
        frame_.make(tensor.name, values_[like], tensor.dtype == kNoDtype ? views_[like]->dtype : tensor.dtype,
                    std::span(shape).first(rank));
    values_[output] = made_[output] = std::move(made.object);
    views_[output] = made.view;
    return;
  }
  refuse("{}: {}: no other tensor tells its dtype; pass it in", own_.name, tensor.name);
}

void* TemplateCall::allocate_workspace(size_t bytes) {
  if (bytes == 0) return nullptr;
  workspace_ = frame_.allocate(bytes);
  return workspace_.view->data;
}

void TemplateCall::run() {
  std::array<kj_tensor, user::kMostTensors> tensors;
  for (size_t i = 0; i < own_.tensors.size(); ++i)
    tensors[i] = views_[i] == nullptr ? kj_tensor{} : *views_[i];
  kj_template_args args{.options = options_,
                        .kernel = reinterpret_cast<const kj_template*>(&op_),
                        .tensors = tensors.data(),
                        .tensor_count = own_.tensors.size(),
                        .scalars = scalars_.data(),
                        .scalar_count = own_.scalars.size()};
  frame_.place(args);
  if (own_.workspace) call_runtime(kj_template_workspace_size, &args, &args.workspace_size);
  args.workspace = allocate_workspace(args.workspace_size);
  frame_.launch(kj_template_run, &args);
}

std::string TemplateCall::run_choice(size_t nth) {
  ArgsHeader placed{};
  frame_.place(placed);
  Call call{.options = options_, .stream = placed.stream};
  std::copy_n(views_.begin(), own_.tensors.size(), call.tensors.begin());
  for (size_t i = 0; i < own_.scalars.size(); ++i) call.scalars[i].real = scalars_[i];
  const CheckedCall checked(op_, call);
  if (!checked.check_memory())
    refuse("{}: this call writes nothing, so there is nothing to check", own_.name);
  Device& device = find_device(placed.device, placed.stream);
  const std::vector<Choice> choices = op_.choices(checked.problem, device.target());
  if (nth >= choices.size()) return "";

  call.workspace_size = op_.workspace_size(checked.problem, device.target());
  call.workspace = allocate_workspace(call.workspace_size);
  frame_.launch([&](kj_runtime* runtime) {
    return guarded(own_.name, [&] {
      launch(device, op_, call, choices[nth], runtime->load(device, {checked.problem, choices[nth]}));
    });
  });
  return describe(choices[nth]);
}

nb::object TemplateCall::outputs() const {
  std::array<nb::handle, user::kMostTensors> outputs;
  size_t count = 0;
  for (size_t i = 0; i < own_.tensors.size(); ++i) {
    if (own_.tensors[i].role == TensorRole::output)
      outputs[count++] = values_[i].is_valid() ? values_[i] : Py_None;
  }
  if (count <= 1) return count == 0 ? nb::none() : nb::borrow(outputs[0]);
  nb::list all;
  for (const nb::handle output : std::span(outputs).first(count)) all.append(output);
  return nb::tuple(all);
}

}  // namespace kjit::python
