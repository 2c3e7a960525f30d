// A user's template as an op, which gets every table, cache and command that a built-in one does.
#pragma once

#include <memory>

#include "ops/user/description.h"

namespace kjit::user {

Variables variables_of(const Problem& problem, const Choice& choice = {});
// The dense view that a tensor must have.
kj_tensor view_of(const TensorArgument& tensor, kj_dtype call_dtype, const Variables& variables);
// "[rows, 2 * cols]"
std::string axes_of(const TensorArgument& tensor);
// Refuses, by the field's name, a value that it cannot hold.
void set_checked(const Field& field, int64_t value, Problem& problem);

class UserOp final : public Op {
 public:
  explicit UserOp(std::unique_ptr<const Description> description);

  [[nodiscard]] const Description& description() const { return *own_; }
  // Of the tensors that are not null.
  void require_ranks(std::span<const kj_tensor* const> given) const;

  void validate(CheckedCall& checked) const override;
  void complete(Problem& problem) const override;

  [[nodiscard]] std::string legalize(const Problem& problem, const Target& target,
                                     Choice& choice) const override;
  [[nodiscard]] std::vector<Choice> recipes(const Problem& problem, const Target& target) const override;
  [[nodiscard]] std::vector<Choice> default_choices() const override;
  [[nodiscard]] std::vector<KernelSpec> kernels(const Solution& solution) const override;
  void launch(CheckedCall& checked, const Choice& choice, LaunchSink& sink) const override;
  [[nodiscard]] size_t workspace_size(const Problem& /*problem*/, const Target& /*target*/) const override {
    return 0;
  }

 private:
  void require_dtype_served(kj_dtype dtype) const;

  std::unique_ptr<const Description> own_;
};

// Reads a description and its source, and adds the op to all_ops() in place of any of that name. Ops are
// never destroyed, and the same files give the same one.
const UserOp& load_template(const std::string& path);

// The device code around the user's, for one variant: the struct of arguments, and the entry point.
std::string device_code(const Description& description, const UserVariant& variant);

}  // namespace kjit::user
