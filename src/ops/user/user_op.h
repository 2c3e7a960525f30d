// A user's template as an op, which gets every table, cache and command that a built-in one does.
#pragma once

#include <memory>

#include "ops/user/description.h"

namespace kjit::user {

class UserOp final : public Op {
 public:
  explicit UserOp(std::unique_ptr<const Description> description);

  [[nodiscard]] const Description& description() const { return *own_; }
  // Of the tensors that are not null.
  void require_ranks(std::span<const kj_tensor* const> given) const;

  void validate(CheckedCall& checked) const override;
  void apply_shape(std::span<const int64_t> shape, Problem& problem) const override;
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

  [[nodiscard]] Example example(const Problem& problem, uint64_t seed) const override;
  [[nodiscard]] std::optional<Choice> reference_choice() const override { return own_->reference; }
  void reference(const Call& call, Values& values) const override;
  [[nodiscard]] Work work(const Problem& problem) const override;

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
