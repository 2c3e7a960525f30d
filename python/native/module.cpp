#include "bindings.h"

NB_MODULE(_native, module) {
  module.attr("__version__") = kj_version();
  kjit::python::bind_runtime(module);
  kjit::python::bind_settings(module);
  kjit::python::bind_row_ops(module);
  kjit::python::bind_image_ops(module);
  kjit::python::bind_attention(module);
  kjit::python::bind_templates(module);
}
