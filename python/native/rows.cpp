// The ops over rows.
#include "bindings.h"

namespace kjit::python {
namespace {

// `bias` and `mean` are LayerNorm's alone.
template <class Args>
nb::object norm(Tensor x, Tensor weight, Tensor bias, double eps, Tensor out, Tensor mean, Tensor rstd,
                double weight_offset, Tensor residual, Tensor residual_out, Tensor gate, Tensor scale,
                Tensor shift, Tensor static_scale, Tensor dynamic_scales, int64_t group_size,
                bool round_before_weight, bool round_sum, bool gate_before_norm, bool batch_invariant,
                bool dependent_launch) {
  constexpr bool kCentred = std::is_same_v<Args, kj_layer_norm_args>;
  Frame frame(kCentred ? "layer_norm" : "rms_norm", "x", x);
  nb::object result = frame.or_like_first(out);
  Args args{.options = option(round_before_weight, KJ_ROUND_BEFORE_WEIGHT) | option(round_sum, KJ_ROUND_SUM) |
                       option(gate_before_norm, KJ_GATE_BEFORE_NORM) |
                       option(batch_invariant, KJ_BATCH_INVARIANT) |
                       option(dependent_launch, KJ_DEPENDENT_LAUNCH),
            .x = frame.first(),
            .weight = frame.input("weight", weight),
            .out = frame.output("out", result),
            .rstd = frame.output("rstd", rstd),
            .eps = eps,
            .weight_offset = weight_offset,
            .residual = frame.input("residual", residual),
            .residual_out = frame.output("residual_out", residual_out),
            .gate = frame.input("gate", gate),
            .scale = frame.input("scale", scale),
            .shift = frame.input("shift", shift),
            .static_scale = frame.input("static_scale", static_scale),
            .dynamic_scales = frame.output("dynamic_scales", dynamic_scales),
            .group_size = group_size};
  if constexpr (kCentred) {
    args.bias = frame.input("bias", bias);
    args.mean = frame.output("mean", mean);
    frame.run(kj_layer_norm, kj_layer_norm_workspace_size, args);
  } else {
    frame.run(kj_rms_norm, kj_rms_norm_workspace_size, args);
  }
  return result;
}

template <class... Fusions>
auto without_bias_and_mean(nb::object (*function)(Tensor, Tensor, Tensor, double, Tensor, Tensor,
                                                  Fusions...)) {
  return [function](Tensor x, Tensor weight, double eps, Tensor out, Fusions... fusions) {
    return function(x, weight, nb::none(), eps, out, nb::none(), fusions...);
  };
}

template <kj_options kLog>
nb::object softmax(Tensor x, double scale, Tensor mask, Tensor out, bool batch_invariant,
                   bool dependent_launch) {
  Frame frame("softmax", "x", x);
  nb::object result = frame.or_like_first(out);
  kj_softmax_args args{.options = kLog | option(batch_invariant, KJ_BATCH_INVARIANT) |
                                  option(dependent_launch, KJ_DEPENDENT_LAUNCH),
                       .x = frame.first(),
                       .mask = frame.input("mask", mask),
                       .out = frame.output("out", result),
                       .scale = scale};
  frame.run(kj_softmax, kj_softmax_workspace_size, args);
  return result;
}

template <class Args>
nb::tuple backward(Tensor grad_out, Tensor x, Tensor weight, Tensor mean, Tensor rstd, Tensor grad_bias,
                   double weight_offset, Tensor grad_residual_out, Tensor grad_x, Tensor grad_residual,
                   Tensor grad_weight, bool dependent_launch) {
  constexpr bool kCentred = std::is_same_v<Args, kj_layer_norm_backward_args>;
  Frame frame(kCentred ? "layer_norm_backward" : "rms_norm_backward", "grad_out", grad_out);
  const kj_tensor* weight_view = frame.input("weight", weight);
  const nb::object of_x = frame.or_like_first(grad_x);
  const nb::object of_weight = Frame::or_like(grad_weight, weight);
  Args args{.options = option(dependent_launch, KJ_DEPENDENT_LAUNCH),
            .grad_out = frame.first(),
            .x = frame.input("x", x),
            .weight = weight_view,
            .rstd = frame.input("rstd", rstd),
            .grad_residual_out = frame.input("grad_residual_out", grad_residual_out),
            .grad_x = frame.output("grad_x", of_x),
            .grad_residual = frame.output("grad_residual", grad_residual),
            .grad_weight = frame.output("grad_weight", of_weight),
            .weight_offset = weight_offset};
  if constexpr (kCentred) {
    const nb::object of_bias = Frame::or_like(grad_bias, weight);
    args.mean = frame.input("mean", mean);
    args.grad_bias = frame.output("grad_bias", of_bias);
    frame.run(kj_layer_norm_backward, kj_layer_norm_backward_workspace_size, args);
    return nb::make_tuple(of_x, of_weight, of_bias);
  } else {
    frame.run(kj_rms_norm_backward, kj_rms_norm_backward_workspace_size, args);
    return nb::make_tuple(of_x, of_weight);
  }
}

nb::tuple rms_norm_backward(Tensor grad_out, Tensor x, Tensor weight, Tensor rstd, double weight_offset,
                            Tensor grad_residual_out, Tensor grad_x, Tensor grad_residual, Tensor grad_weight,
                            bool dependent_launch) {
  return backward<kj_rms_norm_backward_args>(grad_out, x, weight, nb::none(), rstd, nb::none(), weight_offset,
                                             grad_residual_out, grad_x, grad_residual, grad_weight,
                                             dependent_launch);
}

void bind_norms(nb::module_& module) {
  const auto define = [&](const char* name, auto function, const char* doc, const auto&... first) {
    module.def(name, function, first..., optional("rstd"), "weight_offset"_a = 0.0, optional("residual"),
               optional("residual_out"), optional("gate"), optional("scale"), optional("shift"),
               optional("static_scale"), optional("dynamic_scales"), "group_size"_a = 0,
               "round_before_weight"_a = false, "round_sum"_a = false, "gate_before_norm"_a = false,
               "batch_invariant"_a = false, "dependent_launch"_a = false, doc);
  };
  define("rms_norm", without_bias_and_mean(norm<kj_rms_norm_args>),
         "x / sqrt(mean(x^2) + eps) * weight, over the last axis. Returns `out`, which may be x.\n\n"
         "`rstd`, `residual_out` and `dynamic_scales` are further outputs, written if they are given.",
         "x"_a, optional("weight"), nb::kw_only(), "eps"_a = KJ_DEFAULT_EPS, optional("out"));
  define(
      "layer_norm", norm<kj_layer_norm_args>,
      "(x - mean) / sqrt(variance + eps) * weight + bias, over the last axis. Returns `out`, which may be "
      "x.\n\n"
      "`mean`, `rstd`, `residual_out` and `dynamic_scales` are further outputs, written if they are given.",
      "x"_a, optional("weight"), optional("bias"), nb::kw_only(), "eps"_a = KJ_DEFAULT_EPS, optional("out"),
      optional("mean"));
}

void bind_softmax(nb::module_& module) {
  const auto define = [&](const char* name, auto function, const char* doc) {
    module.def(name, function, "x"_a, nb::kw_only(), "scale"_a = 1.0, optional("mask"), optional("out"),
               "batch_invariant"_a = false, "dependent_launch"_a = false, doc);
  };
  define("softmax", softmax<0>,
         "The softmax of x * scale + mask, over the last axis. Returns `out`, which may be x.");
  define("log_softmax", softmax<KJ_LOG_SOFTMAX>, "The logarithm of softmax, with the same arguments.");
}

void bind_backward(nb::module_& module) {
  const auto define = [&](const char* name, auto function, const char* doc, const auto&... saved) {
    module.def(name, function, "grad_out"_a, "x"_a, "weight"_a.none(), saved..., "weight_offset"_a = 0.0,
               optional("grad_residual_out"), optional("grad_x"), optional("grad_residual"),
               optional("grad_weight"), "dependent_launch"_a = false, doc);
  };
  define("rms_norm_backward", rms_norm_backward,
         "Returns (grad_x, grad_weight). After a fused add, `x` is its residual_out.", "rstd"_a,
         nb::kw_only());
  define("layer_norm_backward", backward<kj_layer_norm_backward_args>,
         "Returns (grad_x, grad_weight, grad_bias). After a fused add, `x` is its residual_out.", "mean"_a,
         "rstd"_a, nb::kw_only(), optional("grad_bias"));
}

}  // namespace

void bind_row_ops(nb::module_& module) {
  bind_norms(module);
  bind_softmax(module);
  bind_backward(module);
}

}  // namespace kjit::python
