// One call's Python tensors as views. The first of them decides the device and the stream.
#pragma once

#include <nanobind/ndarray.h>

#include <optional>
#include <span>
#include <vector>

#include "dispatch/call.h"
#include "shared_runtime.h"
#include "tensor_type.h"

namespace kjit::python {

class Frame {
 public:
  Frame(std::string_view op, const char* first_name, nb::handle first);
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
  // The same with this shape, and with the channels last in memory if the first one has them so.
  [[nodiscard]] nb::object or_images(nb::handle given, std::span<const int64_t> shape) const;
  // The same with this width, and with the heads inside the tokens in memory if the first one has them so.
  [[nodiscard]] nb::object or_heads(nb::handle given, int64_t width) const;
  // The same for the gradient of a weight, which is None if the weight is.
  [[nodiscard]] static nb::object or_like(nb::handle given, nb::handle weight);

  // Of `like`'s framework and device, and of its dtype for kNoDtype.
  [[nodiscard]] static nb::object empty(nb::handle like, std::span<const int64_t> shape, kj_dtype dtype);

  // Sets the fields that every op's arguments start with.
  template <class Args>
  void place(Args& args) const {
    args.struct_size = sizeof args;
    args.device = device_;
    args.stream = stream_;
  }

  // Every call that launches goes through here, so that the frameworks learn of its writes.
  template <class Function, class... Args>
  void launch(Function function, Args... args) {
    call_runtime(function, args...);
    after_launch();
  }

  // The same, with the workspace that the op asks for.
  template <class Args>
  void run(kj_status (*op)(kj_runtime*, const Args*), kj_status (*query)(kj_runtime*, const Args*, size_t*),
           Args& args) {
    place(args);
    args.options |= KJ_EXACT_WORKSPACE;
    // Most calls need none, and then release the GIL once.
    call_runtime([&](kj_runtime* runtime) {
      const kj_status status = query(runtime, &args, &args.workspace_size);
      return status == KJ_OK && args.workspace_size == 0 ? op(runtime, &args) : status;
    });
    if (args.workspace_size == 0) return after_launch();
    const nb::object workspace = allocate(args.workspace_size, args.workspace);
    launch(op, &args);
  }

  // From the framework's allocator, which keeps it from other work until the stream has passed this call.
  nb::object allocate(size_t bytes, void*& memory);

 private:
  struct Written {
    PyObject* tensor;
    const PlainTorch* plain;  // null if it took kernjit._torch_state to admit it
  };

  const kj_tensor* import(const char* name, nb::handle tensor, bool written);
  nb::dlpack::dltensor view_of(const char* name, nb::handle tensor, const TensorType& type, bool written);
  nb::dlpack::dltensor through_capsule(const char* name, nb::handle tensor, bool written);
  [[nodiscard]] std::optional<void*> stream_of(nb::handle tensor, const TensorType& type) const;
  void join_stream(nb::handle tensor, const TensorType& type);
  void after_launch();

  CallScope scope_;
  std::string_view op_;
  const char* first_name_;
  nb::handle first_;
  kj_device device_{};
  void* stream_ = nullptr;
  const ExchangeApi* stream_source_ = nullptr;  // its framework's tensors are all on stream_
  bool waits_ = false;                          // for the kernel, since some tensor's framework will not
  size_t count_ = 0;
  size_t written_count_ = 0;
  std::array<Written, kMaxOperands + 1> written_;  // PyTorch's tensors only
  std::vector<nb::object> copies_;
  std::array<kj_tensor, kMaxOperands + 1> views_;
  std::array<nb::ndarray<nb::ro>, kMaxOperands + 1> owners_;
};

}  // namespace kjit::python
