#include "tensor_type.h"

#include <forward_list>

namespace kjit::python {
namespace {

const DLPackExchangeAPI* exchange_of(nb::handle type) {
  constexpr const char* kCapsuleName = "dlpack_exchange_api";
  const nb::object capsule = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), kCapsuleName) == 0) return nullptr;
  const auto* header =
      static_cast<const DLPackExchangeAPIHeader*>(PyCapsule_GetPointer(capsule.ptr(), kCapsuleName));
  while (header != nullptr && header->version.major != DLPACK_MAJOR_VERSION) header = header->prev_api;
  const auto* api = reinterpret_cast<const DLPackExchangeAPI*>(header);
  return api != nullptr && api->dltensor_from_py_object_no_sync != nullptr ? api : nullptr;
}

TensorType examine(nb::handle tensor) {
  TensorType type{tensor.type(), exchange_of(tensor.type())};
  type.is_torch = !framework_helper("torch_of")(tensor).is_none();
  if (type.is_torch && type.exchange != nullptr) type.plain = PlainTorch::for_type_of(tensor);
  type.type.inc_ref();
  return type;
}

}  // namespace

const TensorType& type_of(nb::handle tensor) {
  static auto* const known = new std::forward_list<TensorType>;
  for (const TensorType& type : *known) {
    if (type.type.is(tensor.type())) return type;
  }
  return known->emplace_front(examine(tensor));
}

nb::object framework_helper(const char* name) {
  return nb::module_::import_("kernjit._frameworks").attr(name);
}

}  // namespace kjit::python
