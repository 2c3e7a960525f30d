// RMSNorm and LayerNorm, forward, with their fusions. RMSNorm is LayerNorm without the mean and the bias.
#pragma once

#include "ops/norm/schema.h"
#include "ops/rows/row_op.h"

namespace kjit::norm {

class NormOp final : public RowOp {
 public:
  explicit NormOp(bool centred);

  void validate(CheckedCall& checked) const override;
  void complete(Problem& problem) const override;
  void launch(CheckedCall& checked, const Choice& choice, LaunchSink& sink) const override;

 private:
  [[nodiscard]] Shape shape(const Problem& problem) const override;
  [[nodiscard]] RowTemplate row_template(const Problem& problem) const override;

  bool centred_;
};

}  // namespace kjit::norm
