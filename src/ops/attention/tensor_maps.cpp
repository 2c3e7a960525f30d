#include "ops/attention/tensor_maps.h"

namespace kjit::attention::hopper {
namespace {

using kj::attention::View;

bool suits_tma(const View& view, int64_t element_size) {
  return row_alignment(view, element_size) == kWidestAccess;
}

}  // namespace

TensorMaps::TensorMaps(const CheckedCall& checked, const Boxes& boxes, kj::attention::HopperArgs& args) {
  const auto& has = checked.problem.compiled;
  const kj::attention::Args& rest = args.rest;
  const int64_t q_size = dtype_size(q_dtype_of(checked.problem));
  const int64_t tokens = rest.cu_seqlens_q != nullptr ? rest.q_tokens : rest.max_seqlen_q;
  add({&args.q,
       rest.q.data,
       q_size,
       {has[kHeadDim], rest.heads, tokens, rest.batch},
       {rest.q.head_stride, rest.q.token_stride, rest.q.outer_stride},
       {kRowBytes / q_size, boxes.heads, boxes.queries, 1}},
      1);

  const int64_t kv_size = dtype_size(has[kKvDtype]);
  const kj_tensor& k = *checked.call.tensors[kK];
  const auto add_kv = [&](kj::TensorMap& map, const View& view, int64_t head_dim) {
    const std::array<int64_t, 4> box{kRowBytes / kv_size, boxes.keys, 1, 1};
    // A tensor map cannot be empty. With no keys, the kernel masks what it gets for them.
    if (checked.facts[kK].empty) return add({&map, rest.q.data, kv_size, {kHeadDimField.min}, {}, box}, 0);
    add({&map,
         view.data,
         kv_size,
         {head_dim, k.shape[k.rank == 3 ? 0 : 2], rest.kv_heads, k.shape[0]},
         {view.token_stride, view.head_stride, view.outer_stride},
         box},
        0);
  };
  args.gathers = boxes.gathers ||
                 (!checked.facts[kK].empty && !(suits_tma(rest.k, kv_size) && suits_tma(rest.v, kv_size)));
  if (!args.gathers) {
    add_kv(args.k, rest.k, has[kHeadDim]);
    add_kv(args.v, rest.v, has[kHeadDimV]);
  }

  const int64_t size = dtype_size(kMaskDtypes[has[kMaskKind]]);
  const int64_t row_bytes = rest.max_seqlen_k * size;
  args.stages_mask = boxes.stages_mask && rest.mask_key_stride == 1 && suits_tma(rest.mask, size) &&
                     row_bytes > 0 && row_bytes <= kMaxLength;
  if (!args.stages_mask) return;
  add({&args.mask,
       rest.mask.data,
       1,
       {row_bytes, rest.heads, rest.max_seqlen_q, rest.batch},
       {rest.mask.head_stride * size, rest.mask.token_stride * size, rest.mask.outer_stride * size},
       {kRowBytes, boxes.heads, boxes.queries, 1}},
      2);
}

// An axis that is broadcast has one position, unless it is among the first few, which a box spans.
void TensorMaps::add(TensorMapping mapping, size_t spanned_axes) {
  for (size_t axis = 0; axis < mapping.strides.size(); ++axis) {
    if (mapping.strides[axis] != 0 || (axis < spanned_axes && mapping.extents[axis + 1] > 1)) continue;
    mapping.strides[axis] = kRowBytes;
    mapping.extents[axis + 1] = 1;
  }
  mappings_[count_++] = mapping;
}

}  // namespace kjit::attention::hopper
