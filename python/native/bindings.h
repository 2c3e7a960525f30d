// The ops as Python functions. kernjit/_native.pyi has their types.
#pragma once

#include "frame.h"

namespace kjit::python {

using namespace nb::literals;
using Tensor = nb::handle;

inline kj_options option(bool wanted, kj_options bit) { return wanted ? bit : 0; }
inline auto optional(const char* name) { return nb::arg(name) = nb::none(); }

void bind_settings(nb::module_& module);
void bind_row_ops(nb::module_& module);
void bind_image_ops(nb::module_& module);
void bind_attention(nb::module_& module);
void bind_templates(nb::module_& module);

}  // namespace kjit::python
