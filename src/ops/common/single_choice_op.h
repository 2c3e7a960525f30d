// An op with one variant, which has no parameters and needs no workspace.
#pragma once

#include "dispatch/op.h"

namespace kjit {

class SingleChoiceOp : public Op {
 public:
  SingleChoiceOp(const Schema& schema, std::span<const Field> fields)
      : Op({schema, fields, {&kPortable, 1}}) {}

  [[nodiscard]] std::string legalize(const Problem& /*problem*/, const Target& /*target*/,
                                     Choice& /*choice*/) const final {
    return "";
  }
  [[nodiscard]] std::vector<Choice> recipes(const Problem& /*problem*/,
                                            const Target& /*target*/) const final {
    return {{&kPortable}};
  }
  [[nodiscard]] size_t workspace_size(const Problem& /*problem*/, const Target& /*target*/) const final {
    return 0;
  }

 private:
  static constexpr Variant kPortable{"portable", {}};
};

}  // namespace kjit
