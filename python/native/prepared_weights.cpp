#include "prepared_weights.h"

#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>

#include "bindings.h"
#include "cpython.h"
#include "ops/conv/conv.h"
#include "outputs.h"
#include "scalars.h"

namespace kjit::python {
namespace {

constexpr DtypeSet kBufferDtypes = kFloats | kE4m3 | DtypeSet{KJ_I8, KJ_U8, KJ_I32, KJ_BOOL};

struct PreparedWeights {
  nb::object buffer;
  kj_conv2d_weights described;  // its data and size come from the buffer, at each call
};

nb::object buffer_in(const PreparedWeights& self) { return self.buffer; }
std::string_view form_in(const PreparedWeights& self) { return conv::kFormWords[self.described.form]; }
std::string_view dtype_in(const PreparedWeights& self) { return dtype_name(self.described.dtype); }
nb::tuple shape_in(const PreparedWeights& self) {
  return nb::tuple(nb::cast(std::to_array(self.described.shape)));
}

kj_conv2d_form form_named(std::string_view name) {
  return static_cast<kj_conv2d_form>(
      1 + position_of(name, "a form", {conv::kFormWords.begin() + 1, conv::kFormWords.end()}));
}

PreparedWeights prepare_conv2d(nb::handle weight, nb::handle like, nb::handle stride, nb::handle padding,
                               nb::handle dilation, std::optional<std::string_view> form, bool tf32,
                               bool allow_winograd_4x4) {
  constexpr std::string_view kName = "prepare_conv2d";
  Frame frame(kName, {"weight"}, weight);
  kj_conv2d_args args{.options = option(tf32, KJ_TF32) | option(allow_winograd_4x4, KJ_ALLOW_WINOGRAD_4X4)};
  read_integers({kName, "stride"}, stride, args.stride);
  read_integers({kName, "padding"}, padding, args.padding);
  read_integers({kName, "dilation"}, dilation, args.dilation);
  frame.place(args);
  args.weight = frame.first();
  args.x = frame.input({"like"}, like);
  kj_tensor out{};
  if (args.x != nullptr) {
    const bool nhwc = args.x->rank == 4 && meant_layout(*args.x) == Layout::nhwc;
    out = dense_view(args.x->dtype, conv2d_output_shape(args),
                     nhwc ? AxisOrder::channels_last : AxisOrder::row_major);
    args.out = &out;
  }
  kj_conv2d_weights described{sizeof described};
  call_runtime(kj_conv2d_describe_weights, &args, form ? form_named(*form) : KJ_FORM_AUTOMATIC, &described);
  const NewTensor buffer = frame.allocate(described.size);
  described.data = buffer.view->data;
  frame.launch(kj_conv2d_prepare_weights, &args, &described);
  return {buffer.object, described};
}

}  // namespace

nb::handle tensor_in(nb::handle given) {
  if (!nb::isinstance<PreparedWeights>(given)) return given;
  return nb::cast<const PreparedWeights&>(given).buffer;
}

bool read_prepared(Frame& frame, nb::handle given, kj_conv2d_weights& weights) {
  if (!nb::isinstance<PreparedWeights>(given)) return false;
  const auto& prepared = nb::cast<const PreparedWeights&>(given);
  const kj_tensor* buffer = frame.input({"prepared", kBufferDtypes}, prepared.buffer);
  if (!check_view("prepared", *buffer).dense) refuse("conv2d: prepared: its buffer is not dense");
  weights = prepared.described;
  weights.data = buffer->data;
  weights.size = element_count(*buffer) * dtype_size(buffer->dtype);
  return true;
}

void bind_prepared_weights(nb::module_& module) {
  static std::array attributes{
      attribute<PreparedWeights, buffer_in>("buffer", "The tensor that holds them."),
      attribute<PreparedWeights, form_in>("form", "The algorithm that they are laid out for."),
      attribute<PreparedWeights, dtype_in>("dtype", "Of the convolution's operands."),
      attribute<PreparedWeights, shape_in>("shape", "Of the plain weights."), PyGetSetDef{}};
  const std::array slots{PyType_Slot{Py_tp_getset, attributes.data()}, PyType_Slot{}};
  nb::class_<PreparedWeights>(module, "PreparedWeights", nb::type_slots(slots.data()),
                              "A convolution's weights, ready to run. Its four properties make it again.")
      .def(
          "__init__",
          [](PreparedWeights* self, nb::handle buffer, std::string_view form, std::string_view dtype,
             const std::array<int64_t, 4>& shape) {
            new (self) PreparedWeights{nb::borrow(buffer),
                                       {sizeof(kj_conv2d_weights),
                                        nullptr,
                                        0,
                                        form_named(form),
                                        static_cast<kj_dtype>(kDtypeField.parse(dtype)),
                                        {shape[0], shape[1], shape[2], shape[3]}}};
          },
          "buffer"_a, "form"_a, "dtype"_a, "shape"_a);

  module.def("prepare_conv2d", prepare_conv2d, "weight"_a, nb::kw_only(), optional("like"), "stride"_a = 1,
             "padding"_a = 0, "dilation"_a = 1, optional("form"), "tf32"_a = false,
             "allow_winograd_4x4"_a = false,
             "Brings weights into the form that is fastest for inputs such as `like`. They serve every other "
             "size too.");
}

}  // namespace kjit::python
