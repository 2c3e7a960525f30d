// Each op's harness, for harness_of().
#pragma once

#include "harness/harness.h"

namespace kjit {

std::unique_ptr<OpHarness> norm_harness(const Op& op);
std::unique_ptr<OpHarness> softmax_harness(const Op& op);
std::unique_ptr<OpHarness> norm_backward_harness(const Op& op);
std::unique_ptr<OpHarness> group_norm_harness(const Op& op);
std::unique_ptr<OpHarness> attention_harness(const Op& op);
std::unique_ptr<OpHarness> merge_attention_harness(const Op& op);
std::unique_ptr<OpHarness> conv_harness(const Op& op);
std::unique_ptr<OpHarness> conv2d_weights_harness(const Op& op);
std::unique_ptr<OpHarness> quantize_harness(const Op& op);
std::unique_ptr<OpHarness> linear_harness(const Op& op);
std::unique_ptr<OpHarness> linear_weights_harness(const Op& op);
std::unique_ptr<OpHarness> rope_harness(const Op& op);
std::unique_ptr<OpHarness> experts_harness(const Op& op);
std::unique_ptr<OpHarness> sample_harness(const Op& op);
std::unique_ptr<OpHarness> user_harness(const Op& op);

}  // namespace kjit
