#include "torch_allocator.h"

#include "core/text.h"
#include "libtorch.h"

namespace kjit::python {

TorchAllocator::TorchAllocator() {
  constexpr const char* kCore = "libtorch_cpu.so";
  const auto constant = [&](const std::string& symbol) {
    int32_t (*value)() = nullptr;
    complete_ &= find_loaded(value, kCore, symbol.c_str());
    return static_cast<int8_t>(value == nullptr ? 0 : value());
  };
  for (kj_dtype dtype = kNoDtype + 1; is_dtype(dtype); ++dtype)
    scalar_types_[dtype] = constant(format("aoti_torch_dtype_{}", framework_name(dtype)));
  cuda_type_ = constant("aoti_torch_device_type_cuda");
  // A mangled name spells out its parameters, so a PyTorch that changes them is not called.
  complete_ &= find_loaded(empty_cpu_, kCore,
                           "_ZN2at6detail17empty_strided_cpuEN3c108ArrayRefIlEES3_NS1_10ScalarTypeEb");
  complete_ &= find_loaded(data_of_, kCore, "aoti_torch_get_data_ptr");
  complete_ &= find_loaded(delete_, kCore, "aoti_torch_delete_tensor_object");
  complete_ &= find_loaded(wrap_, "libtorch_python.so", "_Z16THPVariable_WrapON2at10TensorBaseE");
  find_loaded(
      empty_cuda_, "libtorch_cuda.so",
      "_ZN2at6detail18empty_strided_cudaEN3c108ArrayRefIlEES3_NS1_10ScalarTypeESt8optionalINS1_6DeviceEE");
}

TorchAllocator::Tensor TorchAllocator::empty(kj_device device, kj_tensor& view) const {
  const bool on_cuda = device.backend == KJ_BACKEND_CUDA && empty_cuda_ != nullptr;
  if (!complete_ || (!on_cuda && device.backend != KJ_BACKEND_HOST)) return {nullptr, delete_};
  const IntArrayRef shape{view.shape, static_cast<size_t>(view.rank)};
  const IntArrayRef strides{view.strides, shape.size};
  const int8_t type = scalar_types_[view.dtype];
  const TorchDevice gpu{cuda_type_, static_cast<int8_t>(device.index)};
  try {
    Tensor made(on_cuda ? new Handle(empty_cuda_(shape, strides, type, gpu))
                        : new Handle(empty_cpu_(shape, strides, type, false)),
                delete_);
    if (data_of_(made.get(), &view.data) != 0) made.reset();
    return made;
  } catch (const std::exception&) {
    return {nullptr, delete_};
  }
}

nb::object TorchAllocator::to_python(Tensor tensor) const {
  PyObject* wrapped = wrap_(tensor.get());
  if (wrapped == nullptr) throw nb::python_error();
  return nb::steal(wrapped);
}

}  // namespace kjit::python
