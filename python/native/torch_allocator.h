// Makes PyTorch tensors as Inductor's generated code does, past the dispatcher and Python's argument parser.
//
// The memory still comes from the caching allocator, for the current stream, and during a graph capture from
// the graph's pool. Where this gives nothing the caller asks through Python, which raises PyTorch's own
// error.
#pragma once

#include <nanobind/nanobind.h>

#include <memory>
#include <optional>

#include "core/dtype.h"

namespace kjit::python {

namespace nb = nanobind;

class TorchAllocator {
  // An at::Tensor. Its destructor is not trivial, so that a function returns it as libtorch's do.
  struct Handle {
    void* impl;
    ~Handle() {}  // NOLINT(modernize-use-equals-default)
  };

 public:
  using Tensor = std::unique_ptr<Handle, int32_t (*)(Handle*)>;

  TorchAllocator();

  // With the dtype, shape and strides of `view`, whose data it sets. Null on any failure. Needs no GIL.
  [[nodiscard]] Tensor empty(kj_device device, kj_tensor& view) const;
  [[nodiscard]] nb::object to_python(Tensor tensor) const;

 private:
  struct IntArrayRef {
    const int64_t* data;
    size_t size;
  };
  struct TorchDevice {
    int8_t type;
    int8_t index;
  };

  bool complete_ = true;
  std::array<int8_t, kDtypeTraits.size()> scalar_types_{};
  int8_t cuda_type_ = 0;
  Handle (*empty_cpu_)(IntArrayRef, IntArrayRef, int8_t scalar_type, bool pinned) = nullptr;
  Handle (*empty_cuda_)(IntArrayRef, IntArrayRef, int8_t scalar_type, std::optional<TorchDevice>) = nullptr;
  int32_t (*data_of_)(Handle*, void**) = nullptr;
  int32_t (*delete_)(Handle*) = nullptr;
  PyObject* (*wrap_)(Handle*) = nullptr;
};

}  // namespace kjit::python
