// Tells in nanoseconds that a PyTorch tensor is just its memory, which spares it kernjit._torch_state.
//
// Asking through Python costs 0.1 µs a question, and many times that under a torch function mode. So this
// calls functions that the loaded libtorch exports. It only ever accepts: every refusal is
// kernjit._torch_state's.
#pragma once

#include <dlpack/dlpack.h>

#include "torch_allocator.h"

namespace kjit::python {

class PlainTorch {
 public:
  // Null for a subclass, and for a PyTorch that lacks the functions or lays its tensors out in another way.
  static const PlainTorch* for_type_of(nb::handle tensor);

  // `view` is the tensor's own.
  [[nodiscard]] bool accepts(nb::handle tensor, const DLTensor& view, bool written) const;
  // For an output that it accepted.
  void bump_version(nb::handle tensor) const;
  [[nodiscard]] bool requires_grad(nb::handle tensor) const { return requires_grad_(*payload_of(tensor)); }

  [[nodiscard]] const TorchAllocator& allocator() const { return allocator_; }

 private:
  // An at::Tensor, which is one pointer to its TensorImpl.
  using Tensor = void* const*;

  PlainTorch();
  static Tensor payload_of(nb::handle tensor) { return reinterpret_cast<Tensor>(tensor.ptr() + 1); }
  [[nodiscard]] bool lies_in_storage(Tensor tensor, const DLTensor& view) const;

  bool complete_ = true;
  TorchAllocator allocator_;
  nb::dict forward_ad_;  // that module's globals
  nb::str level_name_{"_current_level"};
  int32_t (*storage_bytes_)(Tensor, int64_t*) = nullptr;
  int32_t (*storage_offset_)(Tensor, int64_t*) = nullptr;
  bool (*is_neg_)(Tensor) = nullptr;
  bool (*is_inference_)(Tensor) = nullptr;
  bool (*in_inference_mode_)() = nullptr;
  bool (*requires_grad_)(const void* impl) = nullptr;
  void (*bump_version_)(Tensor) = nullptr;
};

}  // namespace kjit::python
