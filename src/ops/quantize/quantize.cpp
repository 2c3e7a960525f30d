// Quantization on its own: the norms' last step, for activations that no norm comes before.
#include "ops/quantize/schema.h"
#include "ops/registry.h"
#include "ops/rows/row_op.h"

namespace kjit::quantize {
namespace {

constexpr std::array<RowRole, kTensors> kRoles{RowRole::stream, RowRole::stream, RowRole::groups,
                                               RowRole::single};

constexpr Field kQuantizationField = [] {
  Field field = word_field("quantization", kQuantization, kQuantizationWords);
  field.min = kStatic;
  return field;
}();
constexpr std::array kFields{kDtypeField,       kColsField,
                             kRowsField,        kAlignField,
                             kOuterDimsField,   dtype_field("out_dtype", kOutDtype, kQuantizedDtypes),
                             kQuantizationField};

class QuantizeOp final : public RowOp {
 public:
  QuantizeOp() : RowOp(kSchema<kj_quantize_args>, kFields) {}

  void validate(CheckedCall& checked) const override {
    const Call& call = checked.call;
    auto& args = checked.start_notes<kj::RowArgs<kTensors>>();
    set_common_fields(checked, view_rows(checked, kRoles, args));
    auto& has = checked.problem.compiled;
    has[kOutDtype] = dtype_of(call, kOut);
    settle_fnuz_224(checked.problem, kOutDtype, kFnuz224);
    has[kQuantization] = quantization_of(call, kQuantizationSlots);
    if (has[kQuantization] == kUnquantized) refuse("give static_scale or dynamic_scales");
    require_quantizable(has[kQuantization], has[kOutDtype], has[kCols]);
    if (const kj_tensor* scales = call.tensors[kDynamicScales]; scales != nullptr && scales->rank > 0)
      args.inner_stride = strides_of(*scales).back();
  }

  void complete(Problem& problem) const override {
    auto& has = problem.compiled;
    complete_fields(problem, has[kCols], {{kQuantization, kPerToken}});
    settle_fnuz_224(problem, kOutDtype, kFnuz224);
    require_quantizable(has[kQuantization], has[kOutDtype], has[kCols]);
  }

  void launch(CheckedCall& checked, const Choice& choice, LaunchSink& sink) const override {
    launch_rows<kTensors>(checked, choice, sink);
  }

 private:
  [[nodiscard]] Shape shape(const Problem& problem) const override {
    Shape row = grouped_shape(problem, group_size_of(problem.compiled[kQuantization]));
    row.input_words = row.words(problem.compiled[kDtype]);
    return row;
  }

  [[nodiscard]] RowTemplate row_template(const Problem& problem) const override {
    return {"quantize/quantize.h",
            "kj::quantize::Row",
            {{"X", element_type(problem, kDtype)},
             {"Out", output_type(problem.compiled[kOutDtype], problem.compiled[kFnuz224])},
             {"kQuantization", int64_t{problem.compiled[kQuantization]}}}};
  }
};

}  // namespace
}  // namespace kjit::quantize

const kjit::Op& kjit::quantize_op() { return forever<quantize::QuantizeOp>(); }
