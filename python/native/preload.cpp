// kernjit.preload, of a workload or of a model's config.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>

#include "bindings.h"
#include "core/error.h"
#include "core/target.h"

namespace kjit::python {
namespace {

using Count = std::optional<int64_t>;
using ImageSize = std::optional<std::variant<int64_t, std::pair<int64_t, int64_t>>>;

// A framework's dtype prints as a name that kernjit reads.
std::string name_of(nb::handle given) { return given.is_none() ? "" : nb::str(given).c_str(); }

// In C, zero is for one that is left out.
int64_t positive(std::string_view name, Count given) {
  if (given && *given < 1) refuse("preload: {}: {} is not above 0", name, *given);
  return given.value_or(0);
}

void preload(const std::filesystem::path& path, const std::string& device, nb::handle dtype, Count max_tokens,
             Count tensor_parallel, const ImageSize& image_size, const std::optional<std::string>& layout,
             Count page_size, nb::handle kv_dtype) {
  if (dtype.is_none() && kv_dtype.is_none() && !max_tokens && !tensor_parallel && !image_size && !layout &&
      !page_size) {
    return call_runtime(kj_runtime_preload, parse_device(device), path.c_str());
  }
  const std::string dtype_name = name_of(dtype);
  const std::string kv_dtype_name = name_of(kv_dtype);
  kj_serving serving{.struct_size = sizeof serving,
                     .dtype = dtype_name.c_str(),
                     .kv_dtype = kv_dtype_name.c_str(),
                     .layout = layout ? layout->c_str() : nullptr,
                     .max_tokens = positive("max_tokens", max_tokens),
                     .tensor_parallel = positive("tensor_parallel", tensor_parallel),
                     .page_size = positive("page_size", page_size)};
  if (image_size) {
    const auto* side = std::get_if<0>(&*image_size);
    const auto [width, height] = side != nullptr ? std::pair(*side, *side) : std::get<1>(*image_size);
    serving.image_width = positive("image_size", width);
    serving.image_height = positive("image_size", height);
  }
  call_runtime(kj_runtime_preload_model, parse_device(device), path.c_str(), &serving);
}

}  // namespace

void bind_preload(nb::module_& module) {
  module.def("preload", preload, "workload"_a, nb::kw_only(), "device"_a = "default", optional("dtype"),
             optional("max_tokens"), optional("tensor_parallel"), optional("image_size"), optional("layout"),
             optional("page_size"), optional("kv_dtype"),
             "Loads every kernel that a workload file can reach, and the generic ones.\n\n"
             "It also takes a model's config.json or a folder of them, with the options of `warm --model`.");
}

}  // namespace kjit::python
