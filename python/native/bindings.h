// The parts of the module. kernjit/_native.pyi has their types.
#pragma once

#include "frame.h"

namespace kjit::python {

using namespace nb::literals;

inline kj_options option(bool wanted, kj_options bit) { return wanted ? bit : 0; }
inline auto optional(const char* name) { return nb::arg(name) = nb::none(); }

void bind_settings(nb::module_& module);
void bind_preload(nb::module_& module);
void bind_tracing(nb::module_& module);
void bind_expression(nb::module_& module);
void bind_prepared_weights(nb::module_& module);
void bind_ops(nb::module_& module);
void bind_templates(nb::module_& module);
void bind_torch_queries(nb::module_& module);

}  // namespace kjit::python
