#include "prepared_weights.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "conv_geometry.h"
#include "cpython.h"
#include "ops/conv/conv.h"
#include "ops/linear/weights_op.h"
#include "ops/registry.h"
#include "outputs.h"
#include "scalars.h"

namespace kjit::python {
namespace {

constexpr DtypeSet kBufferDtypes = kFloats | kE4m3 | DtypeSet{KJ_I8, KJ_U8, KJ_I32, KJ_BOOL};

struct PreparedWeights {
  nb::object buffer;
  WeightsDescriptor described;  // its data and size come from the buffer, at each call
};

nb::object buffer_in(const PreparedWeights& self) { return self.buffer; }
std::string_view form_in(const PreparedWeights& self) {
  if (const auto* conv = std::get_if<kj_conv2d_weights>(&self.described)) return conv::kFormWords[conv->form];
  return linear::kFormWords[std::get<kj_linear_weights>(self.described).form];
}
std::string_view dtype_in(const PreparedWeights& self) {
  const auto* conv = std::get_if<kj_conv2d_weights>(&self.described);
  return dtype_name(conv != nullptr ? conv->dtype : KJ_U8);
}
nb::tuple shape_in(const PreparedWeights& self) {
  const auto of = [](const auto& weights) {
    return std::vector(std::begin(weights.shape), std::end(weights.shape));
  };
  std::vector<int64_t> shape = std::visit(of, self.described);
  if (const auto* conv = std::get_if<kj_conv2d_weights>(&self.described); conv != nullptr && conv->depth != 0)
    shape.insert(shape.begin() + 2, conv->depth);
  return nb::tuple(nb::cast(shape));
}

// The first word of each list is for a value that no prepared weights have.
int32_t code_of(std::string_view name, std::string_view what, std::span<const std::string_view> words) {
  return static_cast<int32_t>(1 + position_of(name, what, {words.begin() + 1, words.end()}));
}

WeightsDescriptor descriptor_of(std::string_view form, std::string_view dtype,
                                const std::vector<int64_t>& shape) {
  if (shape.size() == 2) {
    if (parse_dtype(dtype) != KJ_U8)
      refuse("dtype: {} is not u8, which a linear layer's prepared weights are", quote(dtype));
    return kj_linear_weights{sizeof(kj_linear_weights),
                             nullptr,
                             0,
                             code_of(form, "a form of linear's", linear::kFormWords),
                             {shape[0], shape[1]}};
  }
  if (shape.size() != 4 && shape.size() != 5)
    refuse("shape: {} has neither a linear layer's 2 axes nor a convolution's 4 or 5", format_extents(shape));
  return kj_conv2d_weights{sizeof(kj_conv2d_weights),
                           nullptr,
                           0,
                           code_of(form, "a form", conv::kFormWords),
                           static_cast<kj_dtype>(kDtypeField.parse(dtype)),
                           {shape[0], shape[1], shape[shape.size() - 2], shape.back()},
                           shape.size() == 5 ? shape[2] : 0};
}

PreparedWeights prepare_linear(nb::handle codes, nb::handle scales, nb::handle zeros,
                               std::string_view layout) {
  const std::span<const Operand> operands = linear_weights_op().operands();
  const auto role = [&](size_t slot) { return Role{operands[slot].name, operands[slot].dtypes}; };
  Frame frame("prepare_linear", role(linear::weights::kCodes), codes);
  kj_linear_checkpoint checkpoint{.layout = code_of(layout, "a layout", linear::weights::kLayoutWords),
                                  .codes = frame.first(),
                                  .scales = frame.input(role(linear::weights::kScales), scales),
                                  .zeros = frame.input(role(linear::weights::kZeros), zeros)};
  frame.place(checkpoint);
  kj_linear_weights described{sizeof described};
  call_runtime(kj_linear_describe_weights, &checkpoint, &described);
  const NewTensor buffer =
      frame.make("prepared", codes, KJ_U8, std::array{static_cast<int64_t>(described.size)});
  described.data = buffer.view->data;
  frame.launch(kj_linear_prepare_weights, &checkpoint, &described);
  return {buffer.object, described};
}

struct Sides {
  nb::handle stride;
  nb::handle padding;
  nb::handle dilation;
};

template <auto kDescribe, auto kPrepare, class Args>
PreparedWeights prepare_conv(std::string_view name, Args args, nb::handle weight, nb::handle like,
                             const Sides& sides, nb::handle groups, std::optional<std::string_view> form) {
  Frame frame(name, {"weight"}, weight);
  read_integers({name, "stride"}, sides.stride, args.stride);
  read_integers({name, "dilation"}, sides.dilation, args.dilation);
  args.groups = read_integer({name, "groups"}, groups);
  frame.place(args);
  args.weight = frame.first();
  args.x = frame.input({"like"}, like);
  read_padding<Args>(name, sides.padding, &args);
  kj_tensor out{};
  if (args.x != nullptr) {
    const bool nhwc = args.x->rank > 2 && meant_layout(*args.x) == Layout::nhwc;
    const auto shape = convolved_shape(args);
    out = dense_view(args.x->dtype, std::span(shape).first(args.x->rank),
                     nhwc ? AxisOrder::channels_last : AxisOrder::row_major);
    args.out = &out;
  }
  kj_conv2d_weights described{sizeof described};
  call_runtime(kDescribe, &args, form ? code_of(*form, "a form", conv::kFormWords) : KJ_FORM_AUTOMATIC,
               &described);
  const NewTensor buffer = frame.allocate(described.size);
  described.data = buffer.view->data;
  frame.launch(kPrepare, &args, &described);
  return {buffer.object, described};
}

PreparedWeights prepare_conv2d(nb::handle weight, nb::handle like, nb::handle stride, nb::handle padding,
                               nb::handle dilation, std::optional<std::string_view> form, bool tf32,
                               bool allow_winograd_4x4, nb::handle groups, nb::handle upsample) {
  constexpr std::string_view kName = "prepare_conv2d";
  const kj_conv2d_args args{
      .options = option(tf32, KJ_TF32) | option(allow_winograd_4x4, KJ_ALLOW_WINOGRAD_4X4),
      .upsample = read_integer({kName, "upsample"}, upsample)};
  return prepare_conv<kj_conv2d_describe_weights, kj_conv2d_prepare_weights>(
      kName, args, weight, like, {stride, padding, dilation}, groups, form);
}

PreparedWeights prepare_conv3d(nb::handle weight, nb::handle like, nb::handle stride, nb::handle padding,
                               nb::handle dilation, nb::handle groups, std::optional<std::string_view> form,
                               bool tf32) {
  return prepare_conv<kj_conv3d_describe_weights, kj_conv3d_prepare_weights>(
      "prepare_conv3d", kj_conv3d_args{.options = option(tf32, KJ_TF32)}, weight, like,
      {stride, padding, dilation}, groups, form);
}

}  // namespace

nb::handle tensor_in(nb::handle given) {
  if (!nb::isinstance<PreparedWeights>(given)) return given;
  return nb::cast<const PreparedWeights&>(given).buffer;
}

const void* read_prepared(Frame& frame, std::string_view op, const Argument& row, nb::handle given,
                          WeightsDescriptor& holder) {
  if (!nb::isinstance<PreparedWeights>(given)) return nullptr;
  const auto& prepared = nb::cast<const PreparedWeights&>(given);
  const bool for_conv = std::holds_alternative<kj_conv2d_weights>(prepared.described);
  if (for_conv != (row.type == Argument::Type::conv2d_weights))
    refuse("{}: weight: these weights were prepared for {}", op, for_conv ? "conv2d" : "linear");
  const kj_tensor* buffer = frame.input({"prepared", kBufferDtypes}, prepared.buffer);
  if (!check_view("prepared", *buffer).dense) refuse("{}: prepared: its buffer is not dense", op);
  const auto pointed_at_buffer = [&](auto& weights) -> const void* {
    weights.data = buffer->data;
    weights.size = element_count(*buffer) * dtype_size(buffer->dtype);
    return &weights;
  };
  return std::visit(pointed_at_buffer, holder = prepared.described);
}

void bind_prepared_weights(nb::module_& module) {
  static std::array attributes{attribute<PreparedWeights, buffer_in>("buffer", "The tensor that holds them."),
                               attribute<PreparedWeights, form_in>("form", "How they are laid out."),
                               attribute<PreparedWeights, dtype_in>(
                                   "dtype", "Of a convolution's operands, and u8 for a linear layer."),
                               attribute<PreparedWeights, shape_in>("shape", "Of the plain weights."),
                               PyGetSetDef{}};
  const std::array slots{PyType_Slot{Py_tp_getset, attributes.data()}, PyType_Slot{}};
  nb::class_<PreparedWeights>(
      module, "PreparedWeights", nb::type_slots(slots.data()),
      "Weights for a convolution or linear, ready to run. Its four properties make it again.")
      .def(
          "__init__",
          [](PreparedWeights* self, nb::handle buffer, std::string_view form, std::string_view dtype,
             const std::vector<int64_t>& shape) {
            new (self) PreparedWeights{nb::borrow(buffer), descriptor_of(form, dtype, shape)};
          },
          "buffer"_a, "form"_a, "dtype"_a, "shape"_a)
      .def("__reduce__", [](const PreparedWeights& self) {
        return nb::make_tuple(nb::type<PreparedWeights>(),
                              nb::make_tuple(self.buffer, form_in(self), dtype_in(self), shape_in(self)));
      });

  module.def("prepare_conv2d", prepare_conv2d, "weight"_a, nb::kw_only(), optional("like"), "stride"_a = 1,
             "padding"_a = 0, "dilation"_a = 1, optional("form"), "tf32"_a = false,
             "allow_winograd_4x4"_a = false, "groups"_a = 1, "upsample"_a = 1,
             "Brings weights into the form that is fastest for inputs such as `like`. They serve every other "
             "size too.");
  module.def("prepare_conv3d", prepare_conv3d, "weight"_a, nb::kw_only(), optional("like"), "stride"_a = 1,
             "padding"_a = 0, "dilation"_a = 1, "groups"_a = 1, optional("form"), "tf32"_a = false,
             "prepare_conv2d for conv3d.");
  module.def("prepare_linear", prepare_linear, "codes"_a, "scales"_a, optional("zeros"), nb::kw_only(),
             "layout"_a,
             "Brings a checkpoint's 4-bit weights into the form that linear reads.\n\n"
             "`layout` is gptq, gptq_v2 or awq, for their qweight, scales and qzeros, or mxfp4, for its "
             "blocks and scales.");
}

}  // namespace kjit::python
