#include "op_function.h"

#include <nanobind/stl/string_view.h>

#include "dispatch/checked_call.h"
#include "expression.h"
#include "prepared_weights.h"

namespace kjit::python {
namespace {

// An op's struct, and what its members point to besides the frame's views.
class Filler {
 public:
  Filler(const OpEntry& entry, Frame& frame) : op_(entry.schema.name), frame_(frame) {
    entry.init(bytes_.data());
  }

  ArgsHeader& header() { return *reinterpret_cast<ArgsHeader*>(bytes_.data()); }

  void point(const Argument& row, const void* target, size_t element = 0) {
    std::memcpy(&bytes_[row.offset + element * sizeof target], static_cast<const void*>(&target),
                sizeof target);
  }
  [[nodiscard]] const kj_tensor* tensor(const Argument& row) const {
    const kj_tensor* view = nullptr;
    std::memcpy(static_cast<void*>(&view), &bytes_[row.offset], sizeof(void*));
    return view;
  }

  void set(const Parameter& parameter, std::string_view name, nb::handle value) {
    const Argument& row = *parameter.row;
    const Label label{op_, name};
    const bool is_number = PyFloat_CheckExact(value.ptr()) || PyLong_CheckExact(value.ptr());
    if (row.has_tensor_form && !is_number && nb::hasattr(value, "__dlpack__")) {
      const Argument& tensor_form = *std::next(&row);
      return point(tensor_form, frame_.input({name, tensor_form.dtypes}, value));
    }
    switch (row.type) {
      case Argument::Type::tensor: return set_tensor(parameter, name, value);
      case Argument::Type::option:
        if (read_flag(label, value)) header().options |= row.bit;
        return;
      case Argument::Type::expression: return point(row, expression_ = read_expression(label, value));
      default: return read_member(label, row, value, &bytes_[row.offset]);
    }
  }

  // After the expression, and also if the mapping was left out, since the expression may need one.
  void set_expression_inputs(const Argument& row, nb::handle mapping) {
    if (expression_ == nullptr && mapping.is_none()) return;
    if (row.type == Argument::Type::expression_arguments) {
      read_expression_values({op_, row.name}, expression_, mapping, expression_values_);
      return point(row, expression_values_.data());
    }
    read_expression_tensors({op_, row.name}, expression_, mapping, expression_tensors_);
    for (size_t i = 0; i < row.count() && expression_tensors_[i].is_valid(); ++i)
      point(row, frame_.input({row.name, row.dtypes}, expression_tensors_[i]), i);
  }

 private:
  void set_tensor(const Parameter& parameter, std::string_view name, nb::handle value) {
    const Argument& row = *parameter.row;
    if (row.is_output()) return point(row, frame_.output({name, row.dtypes}, value));
    if (row.required && value.is_none()) refuse_value({op_, name}, value, "a tensor");
    if (const Argument* other = parameter.other_type) {
      if (const void* prepared = read_prepared(frame_, op_, *other, value, prepared_.at(prepared_count_))) {
        ++prepared_count_;
        return point(*other, prepared);
      }
    }
    point(row, frame_.input({name, row.dtypes}, value));
  }

  std::string_view op_;
  Frame& frame_;
  alignas(ArgsHeader) std::array<std::byte, kMaxArgsSize> bytes_;
  const kj_expression* expression_ = nullptr;
  ExpressionValues expression_values_;
  ExpressionTensors expression_tensors_;  // a mapping may make its values anew, so they are held here
  std::array<WeightsDescriptor, 2> prepared_;
  size_t prepared_count_ = 0;
};

}  // namespace

OpFunction::OpFunction(std::string_view name, const OpEntry& entry, kj_options fixed)
    : entry_(&entry), fixed_(fixed), signature_(name, entry.schema) {
  const FunctionNotes notes = notes_for(name);
  least_width_for_workspace_ = notes.least_width_for_workspace;
  read_padding_ = notes.read_padding;
  if (read_padding_ != nullptr) padding_ = uint64_t{1} << signature_.place_of("padding");
  for (const Returned& returned : notes.returned)
    results_.push_back(
        {signature_.place_of(returned.name), signature_.place_of(returned.like), returned.shape});
  const std::span<const Parameter> parameters = signature_.parameters();
  for (size_t place = 0; place < parameters.size(); ++place) {
    const Argument::Type type = parameters[place].row->type;
    if (type == Argument::Type::expression_arguments || type == Argument::Type::expression_tensors)
      expression_inputs_ |= uint64_t{1} << place;
  }
  const bool several = notes.returned.size() > 1;
  doc_ = format("{}{}\n\nReturns {}{}{}, made if left out. Other outputs are written if they are given.\n{}",
                signature_.text(), notes.doc, several ? "(" : "`", join(names_of(notes.returned)),
                several ? ")" : "`", doc_of_parameters());
}

std::string OpFunction::doc_of_parameters() const {
  std::string lines;
  for (const Parameter& parameter : signature_.parameters()) {
    const Argument& row = *parameter.row;
    if (!row.is_tensor() && row.alias.empty()) continue;
    lines += row.alias.empty() ? format("\n{}: ", row.name) : format("\n{} or {}: ", row.alias, row.name);
    lines += !row.is_tensor()
                 ? "a number"
                 : format("{}{}", row.is_output() ? "output, " : "", row.dtypes.describe(framework_name));
    for (const int slot : row.in_place_on) {
      if (slot != kNoSlot) lines += format("; may be {}", entry_->schema.operands[slot].name);
    }
  }
  return lines;
}

nb::dict OpFunction::describe() const {
  nb::list returned;
  for (const Result& result : results_) returned.append(signature_.parameters()[result.place].row->name);
  nb::dict fields;
  fields["name"] = std::string_view(signature_.name());
  fields["parameters"] = signature_.describe();
  fields["returned"] = nb::tuple(returned);
  return fields;
}

nb::object OpFunction::operator()(PyObject* const* arguments, size_t positional, PyObject* keywords) const {
  BoundArguments bound;
  signature_.bind(arguments, positional, keywords, bound);
  const std::span<const Parameter> parameters = signature_.parameters();
  const Argument& first = *parameters[0].row;
  Frame frame(entry_->schema.name, {first.name, first.dtypes}, bound[0]);
  Filler args(*entry_, frame);
  args.header().options = fixed_;
  args.point(first, frame.first());
  for_each_bit(bound.given & ~(expression_inputs_ | padding_ | 1), [&](int place) {
    const Argument& row = *parameters[place].row;
    args.set(parameters[place], (bound.by_alias >> place & 1) != 0 ? row.alias : row.name,
             bound.values[place]);
  });
  for_each_bit(expression_inputs_,
               [&](int place) { args.set_expression_inputs(*parameters[place].row, bound[place]); });
  for_each_bit(bound.given & padding_,
               [&](int place) { read_padding_(entry_->schema.name, bound[place], &args.header()); });

  const auto given_or_made = [&](const Result& result) {
    const Argument& row = *parameters[result.place].row;
    const kj_tensor* like = args.tensor(*parameters[result.like].row);
    if (!bound[result.place].is_none() || like == nullptr) return nb::borrow(bound[result.place]);
    const OutputShape shape = result.shape(*like, &args.header());
    if (!shape.is_wanted) return nb::borrow(bound[result.place]);
    NewTensor made = frame.make(row.name, bound[result.like], shape.dtype != 0 ? shape.dtype : like->dtype,
                                std::span(shape.extents).first(shape.rank), shape.order);
    args.point(row, made.view);
    return std::move(made.object);
  };
  nb::object returned =
      results_.size() == 1 ? given_or_made(results_[0]) : nb::steal(PyTuple_New(std::ssize(results_)));
  if (!returned.is_valid()) throw nb::python_error();
  for (size_t i = 0; results_.size() > 1 && i < results_.size(); ++i)
    PyTuple_SET_ITEM(returned.ptr(), i, given_or_made(results_[i]).release().ptr());
  const kj_tensor& x = *frame.first();
  frame.run(*entry_, args.header(), x.rank == 0 || x.shape[x.rank - 1] >= least_width_for_workspace_);
  return returned;
}

}  // namespace kjit::python
