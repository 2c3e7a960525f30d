// What every variant's kernel has compiled in of the problem.
#include "core/text.h"
#include "ops/attention/variants.h"
#include "ops/expression/expression.h"

namespace kjit::attention {

// Head counts stay run-time arguments, so that layers and ranks share kernels.
KernelSpec spec_with_options(const Solution& solution, std::vector<std::string_view> files,
                             std::string_view type, std::string_view parts) {
  const auto& [problem, choice] = solution;
  const auto& has = problem.compiled;
  const bool own_variant = has[kExpression] != 0;
  const bool fp8_mma = has[kFp8Queries] != 0 && is_warp_specialized(choice);
  KernelSpec spec{
      .name = format("attention_{}_{}_{}", choice.variant->name, dtype_name(has[kDtype]), has[kHeadDim]),
      .files = std::move(files),
      .kernel = format("kj::attention::{}<Config, kj::attention::user::{}, {}>", type,
                       own_variant ? "Expression" : "NoExpression", parts),
      .config = {{"Q", KernelSpec::ElementType{q_dtype_of(problem)}},
                 {"Out", element_type(problem, kDtype)},
                 {"Kv", element_type(problem, kKvDtype)},
                 {"Operand", KernelSpec::ElementType{fp8_mma ? q_dtype_of(problem) : operand_dtype(problem)}},
                 {"Mask", KernelSpec::ElementType{kMaskDtypes[has[kMaskKind]]}},
                 {"kHeadDim", has[kHeadDim]},
                 {"kHeadDimV", has[kHeadDimV]},
                 {"kGqaGroup", gqa_group_of(problem)},
                 {"kAligned", has[kAligned] != 0},
                 {"kWindow", has[kWindow] != 0},
                 {"kSoftCap", has[kSoftCap] != 0},
                 {"kAlibi", has[kAlibi] != 0},
                 {"kSinks", has[kSinks] != 0},
                 {"kTreeMask", has[kTree] != 0},
                 {"kVarlen", has[kVarlen] != 0},
                 {"kPageSize", has[kPageSize]},
                 {"kBlockN", choice.params[kBlockN]},
                 {"kPageRun", page_run_of(solution.problem, choice)}},
      .user_code = own_variant ? find_expression(has[kExpression]).code : ""};
  problem.op->add_option_constants(problem, spec.config);
  return spec;
}

}  // namespace kjit::attention
