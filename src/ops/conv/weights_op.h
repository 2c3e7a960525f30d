// The places of things in the calls and problems of `conv2d_weights`.
#pragma once

#include "ops/conv/form.h"

namespace kjit::conv::weights {

enum Tensor : uint8_t { kWeight, kOut };
enum ScalarSlot : uint8_t { kFormCode };
enum Compiled : uint8_t { kDtype, kForm, kWidened };
enum Size : uint8_t { kOutChannels, kInChannels, kKernelHeight, kKernelWidth, kKernelDepth };

inline Form form_of(const Problem& problem) { return Form::of(problem.compiled[kForm]); }
inline kj_dtype operand_of(const Problem& problem) {
  return problem.compiled[kWidened] != 0 ? KJ_F32 : problem.compiled[kDtype];
}

}  // namespace kjit::conv::weights
