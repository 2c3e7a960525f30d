// The C++ interface: a header-only layer over kernjit.h that owns the runtime and throws on failure.
#pragma once

#include <kernjit/ops.hpp>
#include <string>

namespace kernjit {

struct Settings : kj_settings {
  Settings() : kj_settings{} { kj_settings_init(this); }
};

// A variant of attention, or an epilogue. Its text is compiled into the kernel: trust it as you do code.
struct ExpressionSource {
  std::string score{};
  std::string mask{};
  std::string arguments{};  // names, separated by commas
  std::string tensors{};    // declarations such as "i32 doc[]", likewise
  std::string epilogue{};   // in place of score and mask
};

inline const kj_expression* make_expression(const ExpressionSource& given) {
  const kj_expression_source source{sizeof source,           given.score.c_str(),   given.mask.c_str(),
                                    given.arguments.c_str(), given.tensors.c_str(), given.epilogue.c_str()};
  const kj_expression* expression = nullptr;
  check(kj_expression_create(&source, &expression));
  return expression;
}

// One layer's 4-bit weights, as kj_linear_checkpoint describes them.
struct LinearCheckpoint {
  kj_linear_layout layout;
  Tensor codes;
  Tensor scales;
  std::optional<Tensor> zeros{};

  [[nodiscard]] kj_linear_checkpoint args(const Queue& queue) const {
    auto checkpoint = detail::queued<kj_linear_checkpoint>(queue);
    checkpoint.layout = layout;
    checkpoint.codes = &codes;
    checkpoint.scales = &scales;
    checkpoint.zeros = detail::pointer(zeros);
    return checkpoint;
  }
};

// A kernel of your own. Load it before creating a runtime whose tables name it.
inline const kj_template* load_template(const std::string& description_path) {
  const kj_template* loaded = nullptr;
  check(kj_template_load(description_path.c_str(), &loaded));
  return loaded;
}

// Each op is a member too, from ops.hpp: runtime.rms_norm(queue, x, out, {.weight = weight}).
class Runtime : public detail::Ops {
 public:
  explicit Runtime(const kj_settings& settings = Settings()) : Ops(settings) {}

  void preload(const std::string& workload_path, kj_device device = Queue().device) const {
    check(kj_runtime_preload(handle(), device, workload_path.c_str()));
  }
  void preload_model(const std::string& config_path, const kj_serving& serving,
                     kj_device device = Queue().device) const {
    check(kj_runtime_preload_model(handle(), device, config_path.c_str(), &serving));
  }
  void freeze() const { check(kj_runtime_freeze(handle())); }
  void wait() const { check(kj_runtime_wait(handle())); }

  [[nodiscard]] kj_counters counters() const {
    kj_counters values;
    kj_counters_init(&values);
    check(kj_runtime_counters(handle(), &values));
    return values;
  }

  // For calls like this one. Point the result's `data` at `size` bytes, and then prepare it.
  [[nodiscard]] kj_conv2d_weights conv2d_describe_weights(const Queue& queue, const Tensor& x,
                                                          const Tensor& weight, const Tensor& out,
                                                          const Conv2dOptions& options = {},
                                                          kj_conv2d_form form = KJ_FORM_AUTOMATIC) const {
    const Conv2dWeights plain(weight);
    const kj_conv2d_args typical = detail::conv2d_args(queue, x, plain, out, options);
    kj_conv2d_weights described;
    kj_conv2d_weights_init(&described);
    check(kj_conv2d_describe_weights(handle(), &typical, form, &described));
    return described;
  }
  void conv2d_prepare_weights(const Queue& queue, const Tensor& weight,
                              const kj_conv2d_weights& described) const {
    auto args = detail::queued<kj_conv2d_args>(queue);
    args.weight = &weight;
    check(kj_conv2d_prepare_weights(handle(), &args, &described));
  }
  [[nodiscard]] kj_conv2d_weights conv3d_describe_weights(const Queue& queue, const Tensor& x,
                                                          const Tensor& weight, const Tensor& out,
                                                          const Conv3dOptions& options = {},
                                                          kj_conv2d_form form = KJ_FORM_AUTOMATIC) const {
    const Conv2dWeights plain(weight);
    const kj_conv3d_args typical = detail::conv3d_args(queue, x, plain, out, options);
    kj_conv2d_weights described;
    kj_conv2d_weights_init(&described);
    check(kj_conv3d_describe_weights(handle(), &typical, form, &described));
    return described;
  }
  void conv3d_prepare_weights(const Queue& queue, const Tensor& weight,
                              const kj_conv2d_weights& described) const {
    auto args = detail::queued<kj_conv3d_args>(queue);
    args.weight = &weight;
    check(kj_conv3d_prepare_weights(handle(), &args, &described));
  }

  // Set the result's data to `size` bytes of device memory, and then prepare it.
  [[nodiscard]] kj_linear_weights linear_describe_weights(const LinearCheckpoint& checkpoint) const {
    const kj_linear_checkpoint args = checkpoint.args({});
    kj_linear_weights described;
    kj_linear_weights_init(&described);
    check(kj_linear_describe_weights(handle(), &args, &described));
    return described;
  }
  void linear_prepare_weights(const Queue& queue, const LinearCheckpoint& checkpoint,
                              const kj_linear_weights& described) const {
    const kj_linear_checkpoint args = checkpoint.args(queue);
    check(kj_linear_prepare_weights(handle(), &args, &described));
  }

  // Tensors and scalars are in the description's order.
  void run_template(const Queue& queue, const kj_template* kernel, std::initializer_list<kj_tensor> tensors,
                    std::initializer_list<double> scalars = {}) const {
    const kj_template_args args = template_args(queue, kernel, tensors, scalars);
    check(kj_template_run(handle(), &args));
  }
  [[nodiscard]] size_t template_workspace_size(const Queue& queue, const kj_template* kernel,
                                               std::initializer_list<kj_tensor> tensors,
                                               std::initializer_list<double> scalars = {}) const {
    return query(kj_template_workspace_size, template_args(queue, kernel, tensors, scalars));
  }

 private:
  static kj_template_args template_args(const Queue& queue, const kj_template* kernel,
                                        std::initializer_list<kj_tensor> tensors,
                                        std::initializer_list<double> scalars) {
    auto args = detail::queued<kj_template_args>(queue);
    args.kernel = kernel;
    args.tensors = tensors.begin();
    args.tensor_count = tensors.size();
    args.scalars = scalars.begin();
    args.scalar_count = scalars.size();
    return args;
  }
};

}  // namespace kernjit
