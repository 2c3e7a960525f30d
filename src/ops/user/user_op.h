// A user's template as an op, which gets every table, cache and command that a built-in one does.
#pragma once

#include <memory>

#include "ops/user/shapes.h"

namespace kjit::user {

Variables variables_of(const Problem& problem, const Choice& choice = {});
// Refuses, by the field's name, a value that it cannot hold.
void set_checked(const Field& field, int64_t value, Problem& problem);

struct BlockShape {
  int64_t threads;
  int64_t shared_bytes;
  int64_t cluster;
};

inline BlockShape block_of(const UserVariant& variant, const Variables& variables) {
  return {variant.threads(variables), variant.shared_bytes ? (*variant.shared_bytes)(variables) : 0,
          variant.cluster ? (*variant.cluster)(variables) : 1};
}

class UserOp final : public Op {
 public:
  explicit UserOp(std::unique_ptr<const Description> description);

  [[nodiscard]] const Description& description() const { return *own_; }

  // It leaves the call's Variables in the notes.
  void validate(CheckedCall& checked) const override;
  void complete(Problem& problem) const override;

  [[nodiscard]] std::string legalize(const Problem& problem, const Target& target,
                                     Choice& choice) const override;
  [[nodiscard]] std::vector<Choice> recipes(const Problem& problem, const Target& target) const override;
  [[nodiscard]] std::vector<Choice> default_choices() const override;
  [[nodiscard]] std::vector<KernelSpec> kernels(const Solution& solution) const override;
  void launch(CheckedCall& checked, const Choice& choice, LaunchSink& sink) const override;
  [[nodiscard]] size_t workspace_size(const Problem& problem, const Target& target) const override;

 private:
  void require_dtype_served(kj_dtype dtype) const;

  std::unique_ptr<const Description> own_;
};

// Both add the op to all_ops() in place of any of that name. Ops are never destroyed, and the same
// description and source give the same one.
const UserOp& load_template(const std::string& path);
// Paths in this JSON start from the working directory.
const UserOp& load_inline_template(std::string description, const std::optional<std::string>& source);

}  // namespace kjit::user
