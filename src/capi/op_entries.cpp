#include "capi/op_entries.h"

#include "capi/op_api.h"
#include "ops/attention/schema.h"
#include "ops/conv/schema.h"
#include "ops/experts/schema.h"
#include "ops/group_norm/schema.h"
#include "ops/linear/schema.h"
#include "ops/merge_attention/schema.h"
#include "ops/norm/schema.h"
#include "ops/norm_backward/schema.h"
#include "ops/quantize/schema.h"
#include "ops/registry.h"
#include "ops/rope/schema.h"
#include "ops/sample/schema.h"
#include "ops/softmax/schema.h"

KJ_DEFINE_OP(rms_norm, FillFromSchema)
KJ_DEFINE_OP(layer_norm, FillFromSchema)
KJ_DEFINE_OP(softmax, FillFromSchema)
KJ_DEFINE_OP(rms_norm_backward, FillFromSchema)
KJ_DEFINE_OP(layer_norm_backward, FillFromSchema)
KJ_DEFINE_OP(group_norm, FillFromSchema)
KJ_DEFINE_OP(attention, FillFromSchema)
KJ_DEFINE_OP(merge_attention, FillFromSchema)
KJ_DEFINE_OP(quantize, FillFromSchema)
KJ_DEFINE_OP(rope, FillFromSchema)
KJ_DEFINE_OP(sample, FillFromSchema)
// conv_api.cpp and linear_api.cpp define the ops that also read prepared weights.

namespace kjit {
namespace {

template <class Args, auto kInit, auto kRun, auto kWorkspaceSize>
constexpr OpEntry entry_of() {
  static_assert(sizeof(Args) <= kMaxArgsSize);
  return {kSchema<Args>, [](void* args) { kInit(static_cast<Args*>(args)); },
          [](kj_runtime* runtime, const void* args) { return kRun(runtime, static_cast<const Args*>(args)); },
          [](kj_runtime* runtime, const void* args, size_t* size) {
            return kWorkspaceSize(runtime, static_cast<const Args*>(args), size);
          }};
}
#define KJ_ENTRY(op) entry_of<kj_##op##_args, kj_##op##_args_init, kj_##op, kj_##op##_workspace_size>()

constexpr std::array kEntries{
    KJ_ENTRY(rms_norm),
    KJ_ENTRY(layer_norm),
    KJ_ENTRY(softmax),
    KJ_ENTRY(rms_norm_backward),
    KJ_ENTRY(layer_norm_backward),
    KJ_ENTRY(group_norm),
    KJ_ENTRY(attention),
    KJ_ENTRY(merge_attention),
    KJ_ENTRY(conv2d),
    KJ_ENTRY(conv3d),
    KJ_ENTRY(quantize),
    KJ_ENTRY(linear),
    KJ_ENTRY(experts),
    KJ_ENTRY(rope),
    KJ_ENTRY(sample),
};

}  // namespace

std::span<const OpEntry> op_entries() { return kEntries; }

void refuse_options(kj_options others) {
  const int bit = std::countr_zero(others);
  for (const OpEntry& entry : kEntries) {
    for (const Argument& row : entry.schema.arguments) {
      if (row.bit == kj_options{1} << bit) refuse("options: {} is not an option of this op", row.bit_name);
    }
  }
  refuse("options: bit {} is not an option that kernjit {} knows", bit, KERNJIT_VERSION);
}

}  // namespace kjit
