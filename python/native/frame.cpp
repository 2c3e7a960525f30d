#include "frame.h"

#include <nanobind/stl/string_view.h>

#include <bit>

#include "backend/device.h"
#include "core/target.h"
#include "cpython.h"

namespace kjit::python {
namespace {

nb::object torch_state(const char* name) { return nb::module_::import_("kernjit._torch_state").attr(name); }

nb::tuple tuple_of(std::span<const int64_t> shape) {
  nb::list extents;
  for (const int64_t extent : shape) extents.append(extent);
  return nb::tuple(extents);
}

// kNoDtype for one that kernjit does not have.
kj_dtype dtype_of(DLDataType dtype) {
  if (dtype.lanes != 1) return kNoDtype;
  const auto if_bits = [&](int bits, kj_dtype own) { return dtype.bits == bits ? own : kNoDtype; };
  switch (dtype.code) {
    case kDLFloat: return dtype.bits == 32 ? KJ_F32 : if_bits(16, KJ_F16);
    case kDLBfloat: return if_bits(16, KJ_BF16);
    case kDLInt: return dtype.bits == 32 ? KJ_I32 : dtype.bits == 8 ? KJ_I8 : if_bits(64, KJ_I64);
    case kDLUInt: return if_bits(8, KJ_U8);
    case kDLBool: return if_bits(8, KJ_BOOL);
    case kDLFloat8_e4m3fn: return if_bits(8, KJ_E4M3FN);
    case kDLFloat8_e4m3fnuz: return if_bits(8, KJ_E4M3FNUZ);
    case kDLFloat8_e5m2: return if_bits(8, KJ_E5M2);
    default: return kNoDtype;
  }
}

kj_device device_of(DLDevice device) {
  switch (device.device_type) {
    case kDLCPU:
    case kDLCUDAHost:
    case kDLROCMHost: return {KJ_BACKEND_HOST, 0};
    case kDLCUDA:
    case kDLCUDAManaged: return {KJ_BACKEND_CUDA, device.device_id};
    case kDLROCM: return {KJ_BACKEND_HIP, device.device_id};
    default: return {};
  }
}

std::string device_text(kj_device device) {
  return device.backend == KJ_BACKEND_HOST ? "the CPU"
                                           : format("{}:{}", backend_name(device.backend), device.index);
}

}  // namespace

// Only `count_` views are read
Frame::Frame(std::string_view op, Role role, nb::handle first)
    : op_(op), first_name_(role.name), first_(first) {
  import(role, first, false);
}

// None if its framework does not say.
std::optional<void*> Frame::stream_of(nb::handle tensor, const TensorType& type) const {
  if (type.exchange == nullptr) {
    const nb::object stream = framework_helper("current_stream")(tensor);
    if (stream.is_none()) return std::nullopt;
    return std::bit_cast<void*>(nb::cast<uintptr_t>(stream));
  }
  const DLDeviceType kind = device_.backend == KJ_BACKEND_CUDA ? kDLCUDA : kDLROCM;
  void* stream = nullptr;
  if (type.exchange->current_work_stream(kind, device_.index, &stream) != 0) throw nb::python_error();
  return stream;
}

// Orders the kernel after the tensor's earlier work and before its later work. That is free on the tensor's
// own stream, and otherwise the host waits. A framework that names no stream has ordered its work before the
// default one.
void Frame::join_stream(nb::handle tensor, const TensorType& type) {
  const std::optional<void*> own = stream_of(tensor, type);
  void* const earlier_work = own.value_or(nullptr);
  if (count_ == 0) {
    stream_ = earlier_work;
    stream_source_ = type.exchange;
  }
  if (own == stream_) return;
  Device& device = find_device(device_);
  if (device.is_capturing(stream_)) return;  // nothing runs yet, and a wait would end the capture
  waits_ = true;
  if (earlier_work == stream_) return;
  const WithoutGil unlocked;
  device.synchronize(earlier_work);
}

void Frame::after_launch() {
  for (const auto& [tensor, plain] : std::span(written_).first(written_count_)) {
    if (plain != nullptr) {
      plain->bump_version(tensor);
    } else {
      torch_state("note_written")(nb::str(op_.data(), op_.size()), nb::handle(tensor));
    }
  }
  if (!waits_) return;
  const WithoutGil unlocked;
  find_device(device_).synchronize(stream_);
}

DLTensor Frame::through_capsule(std::string_view name, nb::handle tensor, bool written) {
  nb::ndarray<nb::ro>& array = capsules_.emplace_back();
  if (tensor.is_none() || !nb::try_cast(tensor, array, /*convert=*/false))
    raise_type_error("{}: {}: this {} is not a tensor that DLPack can carry", op_, name,
                     nb::inst_name(tensor).c_str());
  if (nb::ndarray<> writable; written && !nb::try_cast(tensor, writable, /*convert=*/false)) {
    refuse("{}: {}: it is read-only", op_, name);
  }
  return {const_cast<void*>(array.data()),
          {static_cast<DLDeviceType>(array.device_type()), array.device_id()},
          static_cast<int32_t>(array.ndim()),
          {array.dtype().code, array.dtype().bits, array.dtype().lanes},
          const_cast<int64_t*>(array.shape_ptr()),
          const_cast<int64_t*>(array.stride_ptr()),
          0};
}

DLTensor Frame::view_of(std::string_view name, nb::handle tensor, const TensorType& type, bool written) {
  DLTensor view{.device = {kDLCPU, 0}};
  if (type.plain != nullptr) {
    if (type.exchange->dltensor_from_py_object_no_sync(tensor.ptr(), &view) != 0) {
      PyErr_Clear();  // `admitted` words it better
    } else if (type.plain->accepts(tensor, view, written)) {
      if (written) written_.at(written_count_++) = {tensor.ptr(), type.plain};
      return view;
    }
  }
  if (type.is_torch) {
    if (written) written_.at(written_count_++) = {tensor.ptr(), nullptr};
    tensor =
        copies_.emplace_back(torch_state("admitted")(format("{}: {}", op_, name).c_str(), tensor, written));
  }
  if (type.exchange == nullptr) return through_capsule(name, tensor, written);
  if (type.exchange->dltensor_from_py_object_no_sync(tensor.ptr(), &view) != 0) throw nb::python_error();
  return view;
}

const kj_tensor* Frame::import(Role role, nb::handle tensor, bool written) {
  const std::string_view name = role.name;
  const TensorType& type = type_of(tensor);
  const DLTensor source = view_of(name, tensor, type, written);
  const kj_device device = device_of(source.device);
  if (count_ == 0) device_ = device;
  if (device.backend == KJ_BACKEND_DEFAULT) {
    refuse("{}: {}: it is not on the CPU, or on a CUDA or ROCm device", op_, name);
  }
  if (device.backend != device_.backend || device.index != device_.index) {
    refuse("{}: {}: it is on {}, and {} is on {}", op_, name, device_text(device), first_name_,
           device_text(device_));
  }
  const kj_dtype dtype = dtype_of(source.dtype);
  if (!role.dtypes.has(dtype)) {
    refuse("{}: {}: dtype {} is not {}", op_, name, nb::str(nb::getattr(tensor, "dtype", nb::none())).c_str(),
           role.dtypes.describe(framework_name));
  }
  if (source.ndim > KJ_MAX_RANK) refuse("{}: {}: rank {} is above {}", op_, name, source.ndim, KJ_MAX_RANK);

  if (device.backend != KJ_BACKEND_HOST && (type.exchange == nullptr || type.exchange != stream_source_)) {
    join_stream(tensor, type);
  }

  kj_tensor& view = views_.at(count_++) =
      kj_contiguous(static_cast<char*>(source.data) + source.byte_offset, dtype, source.ndim, source.shape);
  if (source.strides != nullptr) std::copy_n(source.strides, source.ndim, view.strides);
  return &view;
}

NewTensor Frame::make(std::string_view name, nb::handle like, kj_dtype dtype, std::span<const int64_t> shape,
                      AxisOrder order) {
  if (const PlainTorch* plain = type_of(like).plain) {
    kj_tensor& view = views_.at(count_) = dense_view(dtype, shape, order);
    // Nothing else knows this tensor yet, so it has no state to check or to update.
    if (TorchAllocator::Tensor made = plain->allocator().empty(device_, view)) {
      ++count_;
      return {plain->allocator().to_python(std::move(made)), &view};
    }
  }
  const char* helper = order == AxisOrder::channels_last  ? "empty_channels_last"
                       : order == AxisOrder::heads_inside ? "empty_heads_inside"
                                                          : "empty";
  nb::object made = framework_helper(helper)(like, tuple_of(shape), framework_name(dtype));
  const kj_tensor* view = import({name, {dtype}}, made, true);
  return {std::move(made), view};
}

void Frame::run(const OpEntry& op, ArgsHeader& args, bool may_ask) {
  args.device = device_;
  args.stream = stream_;
  if (!may_ask) return launch(op.run, &args);
  args.options |= KJ_EXACT_WORKSPACE;
  const PlainTorch* plain = type_of(first_).plain;
  bool launched = false;
  // With no workspace, or with one of PyTorch's, the GIL is released once.
  call_runtime([&](kj_runtime* runtime) {
    const kj_status status = op.workspace_size(runtime, &args, &args.workspace_size);
    if (status != KJ_OK) return status;
    TorchAllocator::Tensor workspace(nullptr, nullptr);
    if (args.workspace_size != 0 && plain != nullptr) {
      kj_tensor view = dense_view(KJ_I8, std::array{static_cast<int64_t>(args.workspace_size)});
      workspace = plain->allocator().empty(device_, view);
      args.workspace = view.data;
    }
    launched = args.workspace_size == 0 || workspace != nullptr;
    return launched ? op.run(runtime, &args) : status;
  });
  if (launched) return after_launch();
  const NewTensor workspace = allocate(args.workspace_size);
  args.workspace = workspace.view->data;
  launch(op.run, &args);
}

}  // namespace kjit::python
