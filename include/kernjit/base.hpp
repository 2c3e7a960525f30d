// What the C++ calls of every op are made of. Include kernjit.hpp, not this.
#pragma once

#include <kernjit/kernjit.h>

#include <algorithm>
#include <array>
#include <initializer_list>
#include <memory>
#include <optional>
#include <stdexcept>

namespace kernjit {

class Error : public std::runtime_error {
 public:
  Error(kj_status status, const char* message) : std::runtime_error(message), status_(status) {}
  [[nodiscard]] kj_status status() const noexcept { return status_; }

 private:
  kj_status status_;
};

inline void check(kj_status status) {
  if (status != KJ_OK) throw Error(status, kj_last_error());
}

// A view of memory that the caller owns. Strides count elements.
struct Tensor : kj_tensor {
  Tensor(const kj_tensor& view) : kj_tensor(view) {}

  Tensor(const void* memory, kj_dtype type, std::initializer_list<int64_t> extents)
      : kj_tensor(kj_contiguous(memory, type, static_cast<int32_t>(extents.size()), extents.begin())) {}

  Tensor(const void* memory, kj_dtype type, std::initializer_list<int64_t> extents,
         std::initializer_list<int64_t> steps)
      : Tensor(memory, type, extents) {
    if (steps.size() != extents.size() || steps.size() > KJ_MAX_RANK) {
      throw Error(KJ_ERROR_INVALID,
                  "a tensor needs one stride for each of its axes, of which it has at most 8");
    }
    std::copy(steps.begin(), steps.end(), strides);
  }
};

// Where a call runs, and the scratch memory it may use there.
struct Queue {
  kj_device device{KJ_BACKEND_DEFAULT, KJ_CURRENT_DEVICE};
  void* stream = nullptr;
  void* workspace = nullptr;
  size_t workspace_size = 0;
  bool dependent_launch = false;
};

// Weights as they are, or prepared.
template <class Prepared>
class PlainOrPrepared {
 public:
  PlainOrPrepared(const Tensor& plain) : plain_(plain) {}
  PlainOrPrepared(const Prepared& prepared) : prepared_(prepared) {}

  // One of the two is null.
  [[nodiscard]] const kj_tensor* plain() const { return plain_ ? &*plain_ : nullptr; }
  [[nodiscard]] const Prepared* prepared() const { return plain_ ? nullptr : &prepared_; }

 private:
  std::optional<Tensor> plain_;
  Prepared prepared_{};
};

class Conv2dWeights : public PlainOrPrepared<kj_conv2d_weights> {
 public:
  using PlainOrPrepared::PlainOrPrepared;
};

class LinearWeights : public PlainOrPrepared<kj_linear_weights> {
 public:
  using PlainOrPrepared::PlainOrPrepared;
};

namespace detail {

inline const kj_tensor* pointer(const std::optional<Tensor>& tensor) { return tensor ? &*tensor : nullptr; }

// An op's struct with the members that every op has.
template <class Args>
Args queued(const Queue& queue, kj_options options = 0) {
  Args args{};
  args.struct_size = sizeof args;
  args.device = queue.device;
  args.stream = queue.stream;
  args.workspace = queue.workspace;
  args.workspace_size = queue.workspace_size;
  args.options = queue.dependent_launch ? options | KJ_DEPENDENT_LAUNCH : options;
  return args;
}

// Owns a kj_runtime.
class Handle {
 public:
  explicit Handle(const kj_settings& settings) {
    kj_runtime* created = nullptr;
    check(kj_runtime_create(&settings, &created));
    handle_.reset(created);
  }

  [[nodiscard]] kj_runtime* handle() const noexcept { return handle_.get(); }

 protected:
  template <class Args>
  void run(kj_status (*function)(kj_runtime*, const Args*), const Args& args) const {
    check(function(handle(), &args));
  }

  template <class Args>
  size_t query(kj_status (*function)(kj_runtime*, const Args*, size_t*), const Args& args) const {
    size_t size = 0;
    check(function(handle(), &args, &size));
    return size;
  }

 private:
  struct Destroy {
    void operator()(kj_runtime* runtime) const noexcept { kj_runtime_destroy(runtime); }
  };

  std::unique_ptr<kj_runtime, Destroy> handle_;
};

}  // namespace detail
}  // namespace kernjit
