#pragma once

#include "dispatch/op.h"

namespace kjit {

const Op& rms_norm_op();
const Op& layer_norm_op();

// An op listed here gets every command, table, workload and test that is written against Op.
OpList all_ops();

}  // namespace kjit
