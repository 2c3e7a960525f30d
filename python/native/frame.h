// One call's Python tensors as views. The first of them decides the device and the stream.
#pragma once

#include <nanobind/ndarray.h>

#include <optional>
#include <span>
#include <vector>

#include "capi/op_entries.h"
#include "layout.h"
#include "shared_runtime.h"
#include "tensor_type.h"

namespace kjit::python {

// A tensor argument: the name that errors give it, and the dtypes that it takes.
struct Role {
  std::string_view name;
  DtypeSet dtypes = kFloats;
};

struct NewTensor {
  nb::object object;
  const kj_tensor* view;
};

class Frame {
 public:
  Frame(std::string_view op, Role role, nb::handle first);
  Frame(const Frame&) = delete;
  Frame& operator=(const Frame&) = delete;

  [[nodiscard]] const kj_tensor* first() const { return views_.data(); }
  // Null for None.
  const kj_tensor* input(Role role, nb::handle tensor) {
    return tensor.is_none() ? nullptr : import(role, tensor, false);
  }
  const kj_tensor* output(Role role, nb::handle tensor) {
    return tensor.is_none() ? nullptr : import(role, tensor, true);
  }

  // A dense output from the framework of `like`, which is one of this call's tensors.
  NewTensor make(std::string_view name, nb::handle like, kj_dtype dtype, std::span<const int64_t> shape,
                 AxisOrder order = AxisOrder::row_major);
  // The framework's allocator keeps it from other work until the stream has passed this call.
  NewTensor allocate(size_t bytes) {
    return make("workspace", first_, KJ_I8, std::array{static_cast<int64_t>(bytes)});
  }

  // Sets the fields that every op's arguments start with.
  template <class Args>
  void place(Args& args) const {
    args.struct_size = sizeof args;
    args.device = device_;
    args.stream = stream_;
  }

  // Every launch goes through one of these two, so that the frameworks learn of its writes.
  template <class Function, class... Args>
  void launch(Function function, Args... args) {
    call_runtime(function, args...);
    after_launch();
  }
  // `args` starts the op's struct. The op gets the workspace that it asks for.
  void run(const OpEntry& op, ArgsHeader& args, bool may_ask);

 private:
  struct Written {
    PyObject* tensor;
    const PlainTorch* plain;  // null if it took kernjit._torch_state to admit it
  };

  const kj_tensor* import(Role role, nb::handle tensor, bool written);
  DLTensor view_of(std::string_view name, nb::handle tensor, const TensorType& type, bool written);
  DLTensor through_capsule(std::string_view name, nb::handle tensor, bool written);
  [[nodiscard]] std::optional<void*> stream_of(nb::handle tensor, const TensorType& type) const;
  void join_stream(nb::handle tensor, const TensorType& type);
  void after_launch();

  ExitGuard guard_;
  std::string_view op_;
  std::string_view first_name_;
  nb::handle first_;
  kj_device device_{};
  void* stream_ = nullptr;
  const DLPackExchangeAPI* stream_source_ = nullptr;  // its framework's tensors are all on stream_
  bool waits_ = false;  // for the kernel, since some tensor's framework will not
  size_t count_ = 0;
  size_t written_count_ = 0;
  std::array<Written, kMaxOperands + 1> written_;  // PyTorch's tensors only
  std::array<kj_tensor, kMaxOperands + 1> views_;
  // Plain PyTorch tensors need neither, so their calls allocate nothing here.
  std::vector<nb::object> copies_;
  std::vector<nb::ndarray<nb::ro>> capsules_;
};

}  // namespace kjit::python
