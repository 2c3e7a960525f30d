// What is known of each Python type that has been passed as a tensor.
#pragma once

#include "plain_torch.h"

namespace kjit::python {

struct TensorType {
  nb::handle type;
  // It spares the Python-level __dlpack__, which alone takes longer than a launch.
  const DLPackExchangeAPI* exchange = nullptr;
  bool is_torch = false;
  const PlainTorch* plain = nullptr;  // only with `exchange`
};

// The types seen so far are few, and each is kept alive so that its address stays its own.
const TensorType& type_of(nb::handle tensor);

// A function of kernjit._frameworks.
nb::object framework_helper(const char* name);

}  // namespace kjit::python
