// Softmax and log-softmax. Their width follows the traffic, so only a capacity is compiled in.
#pragma once

#include "ops/rows/row_op.h"
#include "ops/softmax/schema.h"

namespace kjit::softmax {

class SoftmaxOp final : public RowOp {
 public:
  SoftmaxOp();

  void validate(CheckedCall& checked) const override;
  void complete(Problem& problem) const override;
  [[nodiscard]] std::vector<ProblemRange> cover(const ProblemRange& stated) const override;
  void launch(CheckedCall& checked, const Choice& choice, LaunchSink& sink) const override;

 private:
  [[nodiscard]] Shape shape(const Problem& problem) const override;
  [[nodiscard]] RowTemplate row_template(const Problem& problem) const override;
};

}  // namespace kjit::softmax
