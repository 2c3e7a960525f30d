// What is known of each Python type that has been passed as a tensor.
#pragma once

#include <array>

#include "plain_torch.h"

namespace kjit::python {

// DLPack's table of C functions, version 1, which a tensor type may publish. It spares the Python-level
// __dlpack__, which alone takes longer than a launch.
struct ExchangeApi {
  uint32_t major_version;
  uint32_t minor_version;
  const ExchangeApi* older;
  std::array<void*, 3> unused;
  int (*view_of)(void* object, nb::dlpack::dltensor* view);
  int (*current_stream)(int32_t device_type, int32_t device_id, void** stream);
};

struct TensorType {
  nb::handle type;
  const ExchangeApi* exchange = nullptr;
  bool is_torch = false;
  const PlainTorch* plain = nullptr;  // only with `exchange`
  nb::handle empty_like;              // torch's, for its own tensors
};

// The types seen so far are few, and each is kept alive so that its address stays its own.
const TensorType& type_of(nb::handle tensor);

// A function of kernjit._frameworks.
nb::object framework_helper(const char* name);

}  // namespace kjit::python
