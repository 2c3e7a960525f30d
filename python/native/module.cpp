#include "bindings.h"

NB_MODULE(_native, module) {
  // PyTorch's dispatcher and compiled graphs hold our objects past exit. NB_DOMAIN keeps this to our module.
  nanobind::set_leak_warnings(false);
  module.attr("__version__") = kj_version();
  kjit::python::bind_runtime(module);
  kjit::python::bind_settings(module);
  kjit::python::bind_preload(module);
  kjit::python::bind_tracing(module);
  kjit::python::bind_expression(module);
  kjit::python::bind_prepared_weights(module);
  kjit::python::bind_ops(module);
  kjit::python::bind_templates(module);
  kjit::python::bind_torch_queries(module);
}
