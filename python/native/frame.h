// One call's Python tensors as views. The first of them decides the device and the stream.
#pragma once

#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>

#include "dispatch/call.h"
#include "shared_runtime.h"

namespace kjit::python {

class Frame {
 public:
  Frame(std::string_view op, const char* first_name, nb::handle first, std::optional<uintptr_t> stream);
  Frame(const Frame&) = delete;
  Frame& operator=(const Frame&) = delete;

  [[nodiscard]] const kj_tensor* first() const { return views_.data(); }
  // Null for None.
  const kj_tensor* input(const char* name, nb::handle tensor) {
    return tensor.is_none() ? nullptr : import(name, tensor, false);
  }
  const kj_tensor* output(const char* name, nb::handle tensor) {
    return tensor.is_none() ? nullptr : import(name, tensor, true);
  }

  // `given`, or for None a new tensor of the first one's shape and dtype.
  [[nodiscard]] nb::object or_like_first(nb::handle given) const;

  // Sets the fields that every op's arguments start with, and runs the op.
  template <class Args>
  void run(kj_status (*op)(kj_runtime*, const Args*), Args& args) const {
    args.struct_size = sizeof args;
    args.device = device_;
    args.stream = stream_;
    call_runtime(op, &args);
  }

 private:
  const kj_tensor* import(const char* name, nb::handle tensor, bool written);
  nb::dlpack::dltensor through_capsule(const char* name, nb::handle tensor, bool written);

  std::string_view op_;
  const char* first_name_;
  nb::handle first_;
  kj_device device_{};
  void* stream_ = nullptr;
  size_t count_ = 0;
  std::array<kj_tensor, kMaxOperands> views_;
  std::array<nb::ndarray<nb::ro>, kMaxOperands> owners_;
};

}  // namespace kjit::python
