// One call of a user's template from Python: its arguments as views, with the outputs that it left out made.
#pragma once

#include "frame.h"
#include "ops/user/user_op.h"

namespace kjit::python {

class TemplateCall {
 public:
  // Tensors and then scalars, each by position or by name. `keywords` is a dict, or null.
  TemplateCall(const user::UserOp& op, PyObject* positional, PyObject* keywords);

  // With the choice that the tables make.
  void run();
  // With the nth of the choices that are legal for this call. Gives its name, or "" if there are no more.
  std::string run_choice(size_t nth);
  // None, the one output, or a tuple of them.
  [[nodiscard]] nb::object outputs() const;

 private:
  using Values = std::array<nb::handle, user::kMostTensors + user::kMostScalars>;

  Values bind(PyObject* positional, PyObject* keywords);
  [[nodiscard]] size_t first_tensor() const;
  [[nodiscard]] Role role_of(size_t tensor) const {
    return {own_.tensors[tensor].name, own_.operands[tensor].dtypes};
  }
  void make_outputs();
  void make_output(size_t output, const user::Variables& variables, uint32_t found);
  void* allocate_workspace(size_t bytes);

  const user::UserOp& op_;
  const user::Description& own_;
  kj_options options_ = 0;
  Values values_;
  const size_t first_;
  Frame frame_;
  std::array<const kj_tensor*, user::kMostTensors> views_;
  std::array<nb::object, user::kMostTensors> made_;
  NewTensor workspace_{};
  std::array<double, user::kMostScalars> scalars_;
};

}  // namespace kjit::python
