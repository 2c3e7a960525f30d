// The ops over images.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>

#include "bindings.h"
#include "ops/common/images.h"

namespace kjit::python {
namespace {

kj_activation activation_of(std::optional<std::string_view> name) {
  if (!name) return KJ_ACTIVATION_NONE;
  return static_cast<kj_activation>(
      position_of(*name, "an activation", {kActivationWords.begin(), kActivationWords.end()}));
}

nb::object group_norm(Tensor x, int64_t groups, Tensor weight, Tensor bias, double eps,
                      std::optional<std::string_view> activation, Tensor add, Tensor out, Tensor mean,
                      Tensor rstd, bool mean_only, bool eps_outside_root, bool dependent_launch) {
  Frame frame("group_norm", "x", x);
  nb::object result = frame.or_images(out, shape_of(*frame.first()));
  kj_group_norm_args args{.options = option(mean_only, KJ_MEAN_ONLY) |
                                     option(eps_outside_root, KJ_EPS_OUTSIDE_ROOT) |
                                     option(dependent_launch, KJ_DEPENDENT_LAUNCH),
                          .x = frame.first(),
                          .weight = frame.input("weight", weight),
                          .bias = frame.input("bias", bias),
                          .add = frame.input("add", add),
                          .out = frame.output("out", result),
                          .mean = frame.output("mean", mean),
                          .rstd = frame.output("rstd", rstd),
                          .groups = groups,
                          .eps = eps,
                          .activation = activation_of(activation)};
  frame.run(kj_group_norm, kj_group_norm_workspace_size, args);
  return result;
}

}  // namespace

void bind_image_ops(nb::module_& module) {
  module.def(
      "group_norm", group_norm, "x"_a, "groups"_a, optional("weight"), optional("bias"), nb::kw_only(),
      "eps"_a = KJ_DEFAULT_EPS, optional("activation"), optional("add"), optional("out"), optional("mean"),
      optional("rstd"), "mean_only"_a = false, "eps_outside_root"_a = false, "dependent_launch"_a = false,
      "Normalizes x + add over each image's groups of channels, in NCHW or NHWC. Returns `out`, which may "
      "be x.\n\n`mean` and `rstd` are further outputs, written if they are given.");
}

}  // namespace kjit::python
