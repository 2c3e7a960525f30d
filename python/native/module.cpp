// The ops as Python functions. kernjit/_native.pyi has their types.
#include "frame.h"

namespace kjit::python {
namespace {

using namespace nb::literals;
using Stream = std::optional<uintptr_t>;

nb::object rms_norm(nb::handle x, nb::handle weight, double eps, nb::handle out, nb::handle rstd,
                    Stream stream) {
  Frame frame("rms_norm", "x", x, stream);
  nb::object result = frame.or_like_first(out);
  kj_rms_norm_args args{.x = frame.first(),
                        .weight = frame.input("weight", weight),
                        .out = frame.output("out", result),
                        .rstd = frame.output("rstd", rstd),
                        .eps = eps};
  frame.run(kj_rms_norm, args);
  return result;
}

nb::object layer_norm(nb::handle x, nb::handle weight, nb::handle bias, double eps, nb::handle out,
                      nb::handle mean, nb::handle rstd, Stream stream) {
  Frame frame("layer_norm", "x", x, stream);
  nb::object result = frame.or_like_first(out);
  kj_layer_norm_args args{.x = frame.first(),
                          .weight = frame.input("weight", weight),
                          .bias = frame.input("bias", bias),
                          .out = frame.output("out", result),
                          .mean = frame.output("mean", mean),
                          .rstd = frame.output("rstd", rstd),
                          .eps = eps};
  frame.run(kj_layer_norm, args);
  return result;
}

void bind_ops(nb::module_& module) {
  const auto optional = [](const char* name) { return nb::arg(name) = nb::none(); };
  module.def("rms_norm", rms_norm, "x"_a, optional("weight"), nb::kw_only(), "eps"_a = KJ_DEFAULT_EPS,
             optional("out"), optional("rstd"), optional("stream"),
             "x / sqrt(mean(x^2) + eps) * weight, over the last axis. `out` may be x.\n\n"
             "`rstd`, if given, is a float32 tensor that gets each row's 1 / sqrt(mean(x^2) + eps).");
  module.def("layer_norm", layer_norm, "x"_a, optional("weight"), optional("bias"), nb::kw_only(),
             "eps"_a = KJ_DEFAULT_EPS, optional("out"), optional("mean"), optional("rstd"),
             optional("stream"),
             "(x - mean) / sqrt(variance + eps) * weight + bias, over the last axis. `out` may be x.\n\n"
             "`mean` and `rstd`, if given, are float32 tensors that get one value for each row.");
}

}  // namespace
}  // namespace kjit::python

NB_MODULE(_native, module) {
  module.attr("__version__") = kj_version();
  kjit::python::bind_runtime(module);
  kjit::python::bind_ops(module);
}
