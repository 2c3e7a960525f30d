#include "frame.h"

#include <bit>

#include "backend/device.h"
#include "core/error.h"
#include "core/target.h"
#include "core/tensor.h"

namespace kjit::python {
namespace {

nb::object torch_state(const char* name) { return nb::module_::import_("kernjit._torch_state").attr(name); }

nb::tuple tuple_of(std::span<const int64_t> shape) {
  nb::list extents;
  for (const int64_t extent : shape) extents.append(extent);
  return nb::tuple(extents);
}

kj_dtype dtype_of(nb::dlpack::dtype dtype) {
  using Code = nb::dlpack::dtype_code;
  constexpr Code kE4m3fnCode{10};
  constexpr Code kE4m3fnuzCode{11};
  const auto is = [&](Code code, int bits) {
    return dtype.code == static_cast<uint8_t>(code) && dtype.bits == bits && dtype.lanes == 1;
  };
  if (is(Code::Float, 32)) return KJ_F32;
  if (is(Code::Float, 16)) return KJ_F16;
  if (is(Code::Int, 8)) return KJ_I8;
  if (is(Code::Int, 32)) return KJ_I32;
  if (is(Code::Bool, 8)) return KJ_BOOL;
  if (is(kE4m3fnCode, 8)) return KJ_E4M3FN;
  if (is(kE4m3fnuzCode, 8)) return KJ_E4M3FNUZ;
  return is(Code::Bfloat, 16) ? KJ_BF16 : 0;
}

kj_device device_of(nb::dlpack::device device) {
  switch (device.device_type) {
    case nb::device::cpu::value:
    case nb::device::cuda_host::value:
    case nb::device::rocm_host::value: return {KJ_BACKEND_HOST, 0};
    case nb::device::cuda::value:
    case nb::device::cuda_managed::value: return {KJ_BACKEND_CUDA, device.device_id};
    case nb::device::rocm::value: return {KJ_BACKEND_HIP, device.device_id};
    default: return {};
  }
}

std::string device_text(kj_device device) {
  return device.backend == KJ_BACKEND_HOST ? "the CPU"
                                           : format("{}:{}", backend_name(device.backend), device.index);
}

}  // namespace

// Only `count_` views are read
Frame::Frame(std::string_view op, const char* first_name, nb::handle first)
    : op_(op), first_name_(first_name), first_(first) {
  import(first_name, first, false);
}

// None if its framework does not say.
std::optional<void*> Frame::stream_of(nb::handle tensor, const TensorType& type) const {
  if (type.exchange == nullptr) {
    const nb::object stream = framework_helper("current_stream")(tensor);
    if (stream.is_none()) return std::nullopt;
    return std::bit_cast<void*>(nb::cast<uintptr_t>(stream));
  }
  const int32_t kind = device_.backend == KJ_BACKEND_CUDA ? nb::device::cuda::value : nb::device::rocm::value;
  void* stream = nullptr;
  if (type.exchange->current_stream(kind, device_.index, &stream) != 0) throw nb::python_error();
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

nb::dlpack::dltensor Frame::through_capsule(const char* name, nb::handle tensor, bool written) {
  nb::ndarray<nb::ro>& array = owners_.at(count_);
  if (tensor.is_none() || !nb::try_cast(tensor, array, /*convert=*/false)) {
    throw nb::type_error(format("{}: {}: this {} is not a tensor that DLPack can carry", op_, name,
                                nb::inst_name(tensor).c_str())
                             .c_str());
  }
  if (nb::ndarray<> writable; written && !nb::try_cast(tensor, writable, /*convert=*/false)) {
    refuse("{}: {}: it is read-only", op_, name);
  }
  return {const_cast<void*>(array.data()),
          {array.device_type(), array.device_id()},
          static_cast<int32_t>(array.ndim()),
          array.dtype(),
          const_cast<int64_t*>(array.shape_ptr()),
          const_cast<int64_t*>(array.stride_ptr()),
          0};
}

nb::dlpack::dltensor Frame::view_of(const char* name, nb::handle tensor, const TensorType& type,
                                    bool written) {
  nb::dlpack::dltensor view;
  if (type.plain != nullptr) {
    if (type.exchange->view_of(tensor.ptr(), &view) != 0) {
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
  if (type.exchange->view_of(tensor.ptr(), &view) != 0) throw nb::python_error();
  return view;
}

const kj_tensor* Frame::import(const char* name, nb::handle tensor, bool written) {
  const TensorType& type = type_of(tensor);
  const nb::dlpack::dltensor source = view_of(name, tensor, type, written);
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
  if (dtype == 0) {
    refuse(
        "{}: {}: dtype {} is not float32, float16, bfloat16, float8_e4m3fn, float8_e4m3fnuz, int8, int32 or "
        "bool",
        op_, name, nb::str(nb::getattr(tensor, "dtype", nb::none())).c_str());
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

nb::object Frame::or_like_first(nb::handle given) const {
  if (!given.is_none()) return nb::borrow(given);
  if (const nb::handle empty_like = type_of(first_).empty_like;
      empty_like.is_valid() && check_view(first_name_, *first()).dense) {
    return empty_like(first_);
  }
  return framework_helper("empty")(first_, tuple_of(shape_of(*first())));
}

nb::object Frame::or_images(nb::handle given, std::span<const int64_t> shape) const {
  if (!given.is_none()) return nb::borrow(given);
  const kj_tensor& like = *first();
  const bool channels_last = like.rank > 2 && like.strides[1] == 1 && !check_view(first_name_, like).dense;
  return framework_helper(channels_last ? "empty_channels_last" : "empty")(first_, tuple_of(shape));
}

nb::object Frame::or_heads(nb::handle given, int64_t width) const {
  if (!given.is_none()) return nb::borrow(given);
  kj_tensor like = *first();
  if (like.rank > 0) like.shape[like.rank - 1] = width;
  const bool heads_inside = like.rank == 4 && like.strides[1] < like.strides[2];
  return framework_helper(heads_inside ? "empty_heads_inside" : "empty")(first_, tuple_of(shape_of(like)));
}

nb::object Frame::or_like(nb::handle given, nb::handle weight) {
  if (!given.is_none() || weight.is_none()) return nb::borrow(given);
  return framework_helper("empty")(weight, nb::tuple(weight.attr("shape")));
}

nb::object Frame::empty(nb::handle like, std::span<const int64_t> shape, kj_dtype dtype) {
  constexpr std::array kNames{"",     "float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e4m3fnuz",
                              "int8", "int32",   "bool"};
  return framework_helper("empty")(like, tuple_of(shape), kNames.at(dtype));
}

nb::object Frame::allocate(size_t bytes, void*& memory) {
  nb::object tensor = empty(first_, std::array{static_cast<int64_t>(bytes)}, KJ_I8);
  memory = output("workspace", tensor)->data;
  return tensor;
}

}  // namespace kjit::python
