// The ops over images.
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "ops/conv/conv.h"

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

struct PreparedWeights {
  nb::object buffer;
  kj_conv2d_weights described;  // its data and size come from the buffer, at each call
};

using Sides = std::variant<int64_t, std::vector<int64_t>>;

// One number for all, or one for each axis, or for padding one for each side.
void spread(const char* name, const Sides& given, std::span<int64_t> sides) {
  const auto* each = std::get_if<std::vector<int64_t>>(&given);
  if (each != nullptr && (each->empty() || sides.size() % each->size() != 0)) {
    refuse("conv2d: {}: it has {} numbers, not 1{}", name, each->size(),
           sides.size() == 2 ? " or 2" : ", 2 or 4");
  }
  for (size_t i = 0; i < sides.size(); ++i)
    sides[i] = each != nullptr ? (*each)[i % each->size()] : std::get<int64_t>(given);
}

kj_conv2d_args conv_args(const Sides& stride, const Sides& padding, const Sides& dilation, bool tf32,
                         bool allow_winograd_4x4) {
  kj_conv2d_args args{.options = option(tf32, KJ_TF32) | option(allow_winograd_4x4, KJ_ALLOW_WINOGRAD_4X4)};
  spread("stride", stride, args.stride);
  spread("padding", padding, args.padding);
  spread("dilation", dilation, args.dilation);
  return args;
}

// For arguments that the call will refuse it is empty, so that the refusal is the call's own.
std::array<int64_t, 4> output_shape(const kj_conv2d_args& args, const int64_t* weight_shape) {
  std::array<int64_t, 4> shape{args.x->shape[0], weight_shape[0]};
  for (const int axis : {0, 1}) {
    const std::array numbers{args.x->shape[2 + axis], args.padding[axis], args.padding[2 + axis],
                             weight_shape[2 + axis], args.dilation[axis]};
    if (std::ranges::min(numbers) < 0 || std::ranges::max(numbers) > conv::kMaxSide || args.stride[axis] < 1)
      return {};
    const int64_t room = numbers[0] + numbers[1] + numbers[2] - (numbers[3] - 1) * numbers[4] - 1;
    if (room < 0 || room >= conv::kMaxSide) return {};
    shape[2 + axis] = room / args.stride[axis] + 1;
  }
  return shape;
}

nb::object conv2d(Tensor x, nb::handle weight, Tensor bias, const Sides& stride, const Sides& padding,
                  const Sides& dilation, std::optional<std::string_view> activation, Tensor residual,
                  Tensor out, bool tf32, bool allow_winograd_4x4, bool dependent_launch) {
  Frame frame("conv2d", "x", x);
  kj_conv2d_args args = conv_args(stride, padding, dilation, tf32, allow_winograd_4x4);
  args.x = frame.first();
  kj_conv2d_weights prepared{};
  if (nb::isinstance<PreparedWeights>(weight)) {
    const auto& given = nb::cast<const PreparedWeights&>(weight);
    const kj_tensor* buffer = frame.input("prepared", given.buffer);
    if (!check_view("prepared", *buffer).dense) refuse("conv2d: prepared: its buffer is not dense");
    prepared = given.described;
    prepared.data = buffer->data;
    prepared.size = element_count(*buffer) * dtype_size(buffer->dtype);
    args.prepared = &prepared;
  } else {
    args.weight = frame.input("weight", weight);
  }
  nb::object result =
      frame.or_images(out, output_shape(args, args.weight != nullptr ? args.weight->shape : prepared.shape));
  args.options |= option(dependent_launch, KJ_DEPENDENT_LAUNCH);
  args.bias = frame.input("bias", bias);
  args.residual = frame.input("residual", residual);
  args.out = frame.output("out", result);
  args.activation = activation_of(activation);
  frame.run(kj_conv2d, kj_conv2d_workspace_size, args);
  return result;
}

kj_conv2d_form form_named(std::string_view name) {
  return static_cast<kj_conv2d_form>(
      1 + position_of(name, "a form", {conv::kFormWords.begin() + 1, conv::kFormWords.end()}));
}

PreparedWeights prepare_conv2d(Tensor weight, Tensor like, const Sides& stride, const Sides& padding,
                               const Sides& dilation, std::optional<std::string_view> form, bool tf32,
                               bool allow_winograd_4x4) {
  Frame frame("prepare_conv2d", "weight", weight);
  kj_conv2d_args args = conv_args(stride, padding, dilation, tf32, allow_winograd_4x4);
  frame.place(args);
  args.weight = frame.first();
  args.x = frame.input("like", like);
  kj_tensor out{};
  if (args.x != nullptr) {
    out = images_view(args.x->dtype, output_shape(args, args.weight->shape),
                      args.x->rank == 4 ? meant_layout(*args.x) : Layout::nchw);
    args.out = &out;
  }
  PreparedWeights prepared{{}, {sizeof(kj_conv2d_weights)}};
  call_runtime(kj_conv2d_describe_weights, &args, form ? form_named(*form) : KJ_FORM_AUTOMATIC,
               &prepared.described);
  prepared.buffer = frame.allocate(prepared.described.size, prepared.described.data);
  frame.launch(kj_conv2d_prepare_weights, &args, &prepared.described);
  return prepared;
}

void bind_convolution(nb::module_& module) {
  using Shape = std::array<int64_t, 4>;
  nb::class_<PreparedWeights>(module, "PreparedWeights",
                              "A convolution's weights, ready to run. Its four properties make it again.")
      .def(
          "__init__",
          [](PreparedWeights* self, Tensor buffer, std::string_view form, std::string_view dtype,
             const Shape& shape) {
            new (self) PreparedWeights{nb::borrow(buffer),
                                       {sizeof(kj_conv2d_weights),
                                        nullptr,
                                        0,
                                        form_named(form),
                                        static_cast<kj_dtype>(kDtypeField.parse(dtype)),
                                        {shape[0], shape[1], shape[2], shape[3]}}};
          },
          "buffer"_a, "form"_a, "dtype"_a, "shape"_a)
      .def_ro("buffer", &PreparedWeights::buffer)
      .def_prop_ro("form", [](const PreparedWeights& self) { return conv::kFormWords[self.described.form]; })
      .def_prop_ro("dtype", [](const PreparedWeights& self) { return dtype_name(self.described.dtype); })
      .def_prop_ro("shape", [](const PreparedWeights& self) {
        return nb::tuple(nb::cast(std::to_array(self.described.shape)));
      });

  module.def("conv2d", conv2d, "x"_a, "weight"_a, optional("bias"), nb::kw_only(), "stride"_a = 1,
             "padding"_a = 0, "dilation"_a = 1, optional("activation"), optional("residual"), optional("out"),
             "tf32"_a = false, "allow_winograd_4x4"_a = false, "dependent_launch"_a = false,
             "activation(convolution(x, weight) + bias) + residual, in NCHW or NHWC. Returns `out`, which "
             "may be residual.\n\n"
             "`weight` is a tensor or PreparedWeights. `padding` may be (top, left, bottom, right).");
  module.def("prepare_conv2d", prepare_conv2d, "weight"_a, nb::kw_only(), optional("like"), "stride"_a = 1,
             "padding"_a = 0, "dilation"_a = 1, optional("form"), "tf32"_a = false,
             "allow_winograd_4x4"_a = false,
             "Brings weights into the form that is fastest for inputs such as `like`. They serve every other "
             "size too.");
}

}  // namespace

void bind_image_ops(nb::module_& module) {
  bind_convolution(module);
  module.def(
      "group_norm", group_norm, "x"_a, "groups"_a, optional("weight"), optional("bias"), nb::kw_only(),
      "eps"_a = KJ_DEFAULT_EPS, optional("activation"), optional("add"), optional("out"), optional("mean"),
      optional("rstd"), "mean_only"_a = false, "eps_outside_root"_a = false, "dependent_launch"_a = false,
      "Normalizes x + add over each image's groups of channels, in NCHW or NHWC. Returns `out`, which may "
      "be x.\n\n`mean` and `rstd` are further outputs, written if they are given.");
}

}  // namespace kjit::python
