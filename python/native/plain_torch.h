// Tells in nanoseconds that a PyTorch tensor is just its memory, which spares it kernjit._torch_state.
//
// Asking through Python costs 0.1 µs a question, and many times that under a torch function mode. So this
// calls functions that the loaded libtorch exports. It only ever accepts: every refusal is
// kernjit._torch_state's.
#pragma once

#include <nanobind/ndarray.h>

namespace kjit::python {

namespace nb = nanobind;

class PlainTorch {
 public:
  // Null for a subclass, and for a PyTorch that lacks the functions or lays its tensors out in another way.
  static const PlainTorch* for_type_of(nb::handle tensor);

  // `view` is the tensor's own.
  [[nodiscard]] bool accepts(nb::handle tensor, const nb::dlpack::dltensor& view, bool written) const;
  // For an output that it accepted.
  void bump_version(nb::handle tensor) const;

 private:
  // An at::Tensor, which is one pointer to its TensorImpl.
  using Tensor = void* const*;

  PlainTorch();
  static Tensor payload_of(nb::handle tensor) { return reinterpret_cast<Tensor>(tensor.ptr() + 1); }
  [[nodiscard]] bool lies_in_storage(Tensor tensor, const nb::dlpack::dltensor& view) const;

  bool complete_ = true;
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
