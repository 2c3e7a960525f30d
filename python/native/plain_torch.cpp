#include "plain_torch.h"

#include <memory>

#include "libtorch.h"

namespace kjit::python {

PlainTorch::PlainTorch() : forward_ad_(nb::module_::import_("torch.autograd.forward_ad").attr("__dict__")) {
  const auto bind = [&](auto& function, const char* symbol) {
    complete_ &= find_loaded(function, "libtorch_cpu.so", symbol);
  };
  bind(storage_bytes_, "aoti_torch_get_storage_size");
  bind(storage_offset_, "aoti_torch_get_storage_offset");
  bind(is_neg_, "_ZN2at6native6is_negERKNS_6TensorE");
  bind(is_inference_, "_ZN2at6native12is_inferenceERKNS_6TensorE");
  bind(in_inference_mode_, "_ZN3c1013InferenceMode10is_enabledEv");
  bind(requires_grad_, "_ZNK3c1010TensorImpl13requires_gradEv");
  bind(bump_version_, "_ZN5torch8autograd4impl12bump_versionERKN2at6TensorE");
  complete_ &= forward_ad_.contains(level_name_);
}

const PlainTorch* PlainTorch::for_type_of(nb::handle tensor) {
  const nb::module_ torch = nb::module_::import_("torch");
  if (!tensor.type().is(torch.attr("Tensor")) && !tensor.type().is(torch.attr("nn").attr("Parameter")))
    return nullptr;
  if (reinterpret_cast<uintptr_t>(*payload_of(tensor)) != nb::cast<uintptr_t>(tensor.attr("_cdata")))
    return nullptr;
  // One for each of the two types. A static would hold its lock while an import hands the GIL over.
  std::unique_ptr<const PlainTorch> made(new PlainTorch);
  return made->complete_ ? made.release() : nullptr;
}

bool PlainTorch::lies_in_storage(Tensor tensor, const DLTensor& view) const {
  int64_t last = 0;
  for (int axis = 0; axis < view.ndim; ++axis) {
    if (view.shape[axis] == 0) return true;
    last += (view.shape[axis] - 1) * view.strides[axis];
  }
  int64_t bytes = 0;
  int64_t offset = 0;
  if (storage_bytes_(tensor, &bytes) != 0 || storage_offset_(tensor, &offset) != 0) return false;
  const int64_t element = view.dtype.bits / 8;
  // Zero tensors and functionalization's wrappers have a storage of the full size, at address 0.
  const bool has_memory =
      reinterpret_cast<int64_t>(view.data) + static_cast<int64_t>(view.byte_offset) != offset * element;
  return has_memory && (offset + last + 1) * element <= bytes;
}

bool PlainTorch::accepts(nb::handle tensor, const DLTensor& view, bool written) const {
  const Tensor payload = payload_of(tensor);
  const bool may_be_dual = PyLong_AsLong(PyDict_GetItemWithError(forward_ad_.ptr(), level_name_.ptr())) >= 0;
  if (may_be_dual || is_neg_(payload) || !lies_in_storage(payload, view)) return false;
  return !written || (!requires_grad_(*payload) && (!is_inference_(payload) || in_inference_mode_()));
}

void PlainTorch::bump_version(nb::handle tensor) const { bump_version_(payload_of(tensor)); }

}  // namespace kjit::python
