// The C++ interface: a header-only layer over kernjit.h that owns the runtime and throws on failure.
#pragma once

#include <kernjit/kernjit.h>

#include <algorithm>
#include <initializer_list>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>

namespace kernjit {

class Error : public std::runtime_error {
 public:
  Error(kj_status status, const char* message) : std::runtime_error(message), status_(status) {}
  [[nodiscard]] kj_status status() const noexcept { return status_; }

 private:
  kj_status status_;
};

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
};

struct Settings : kj_settings {
  Settings() : kj_settings{} { kj_settings_init(this); }
};

// The optional arguments of each op, meant for designated initializers. kernjit.h describes them.
struct RmsNormOptions {
  std::optional<Tensor> weight{};
  std::optional<Tensor> rstd{};
  double eps = KJ_DEFAULT_EPS;
};

struct LayerNormOptions {
  std::optional<Tensor> weight{};
  std::optional<Tensor> bias{};
  std::optional<Tensor> mean{};
  std::optional<Tensor> rstd{};
  double eps = KJ_DEFAULT_EPS;
};

class Runtime {
 public:
  explicit Runtime(const kj_settings& settings = Settings()) {
    kj_runtime* created = nullptr;
    check(kj_runtime_create(&settings, &created));
    handle_.reset(created);
  }

  [[nodiscard]] kj_runtime* handle() const noexcept { return handle_.get(); }

  void preload(const std::string& workload_path, kj_device device = Queue().device) const {
    check(kj_runtime_preload(handle(), device, workload_path.c_str()));
  }
  void freeze() const { check(kj_runtime_freeze(handle())); }
  void wait() const { check(kj_runtime_wait(handle())); }

  [[nodiscard]] kj_counters counters() const {
    kj_counters values;
    kj_counters_init(&values);
    check(kj_runtime_counters(handle(), &values));
    return values;
  }

  void rms_norm(const Queue& queue, const Tensor& x, const Tensor& out,
                const RmsNormOptions& options = {}) const {
    const auto args = rms_norm_args(queue, x, out, options);
    check(kj_rms_norm(handle(), &args));
  }

  [[nodiscard]] size_t rms_norm_workspace_size(const Queue& queue, const Tensor& x, const Tensor& out,
                                               const RmsNormOptions& options = {}) const {
    return query(kj_rms_norm_workspace_size, rms_norm_args(queue, x, out, options));
  }

  void layer_norm(const Queue& queue, const Tensor& x, const Tensor& out,
                  const LayerNormOptions& options = {}) const {
    const auto args = layer_norm_args(queue, x, out, options);
    check(kj_layer_norm(handle(), &args));
  }

  [[nodiscard]] size_t layer_norm_workspace_size(const Queue& queue, const Tensor& x, const Tensor& out,
                                                 const LayerNormOptions& options = {}) const {
    return query(kj_layer_norm_workspace_size, layer_norm_args(queue, x, out, options));
  }

 private:
  struct Destroy {
    void operator()(kj_runtime* runtime) const noexcept { kj_runtime_destroy(runtime); }
  };

  static void check(kj_status status) {
    if (status != KJ_OK) throw Error(status, kj_last_error());
  }

  static const kj_tensor* pointer(const std::optional<Tensor>& tensor) { return tensor ? &*tensor : nullptr; }

  template <class Args>
  size_t query(kj_status (*function)(kj_runtime*, const Args*, size_t*), const Args& args) const {
    size_t size = 0;
    check(function(handle(), &args, &size));
    return size;
  }

  template <class Args, class Options>
  static Args norm_args(void (*init)(Args*), const Queue& queue, const Tensor& x, const Tensor& out,
                        const Options& options) {
    Args args;
    init(&args);
    args.device = queue.device;
    args.stream = queue.stream;
    args.workspace = queue.workspace;
    args.workspace_size = queue.workspace_size;
    args.x = &x;
    args.out = &out;
    args.weight = pointer(options.weight);
    args.rstd = pointer(options.rstd);
    args.eps = options.eps;
    return args;
  }

  static kj_rms_norm_args rms_norm_args(const Queue& queue, const Tensor& x, const Tensor& out,
                                        const RmsNormOptions& options) {
    return norm_args(kj_rms_norm_args_init, queue, x, out, options);
  }

  static kj_layer_norm_args layer_norm_args(const Queue& queue, const Tensor& x, const Tensor& out,
                                            const LayerNormOptions& options) {
    kj_layer_norm_args args = norm_args(kj_layer_norm_args_init, queue, x, out, options);
    args.bias = pointer(options.bias);
    args.mean = pointer(options.mean);
    return args;
  }

  std::unique_ptr<kj_runtime, Destroy> handle_;
};

}  // namespace kernjit
