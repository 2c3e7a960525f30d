#include "tensor_type.h"

#include <forward_list>

namespace kjit::python {
namespace {

const ExchangeApi* exchange_of(nb::handle type) {
  const nb::object capsule = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api") == 0) return nullptr;
  const auto* api =
      static_cast<const ExchangeApi*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  while (api != nullptr && api->major_version != 1) api = api->older;
  return api != nullptr && api->view_of != nullptr ? api : nullptr;
}

TensorType examine(nb::handle tensor) {
  TensorType type{tensor.type(), exchange_of(tensor.type())};
  const nb::object torch = framework_helper("torch_of")(tensor);
  type.is_torch = !torch.is_none();
  if (type.is_torch && type.exchange != nullptr) type.plain = PlainTorch::for_type_of(tensor);
  if (type.is_torch && type.type.is(torch.attr("Tensor"))) {
    type.empty_like = nb::object(torch.attr("empty_like")).release();
  }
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
