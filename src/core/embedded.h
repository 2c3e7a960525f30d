// Files that the build copies into the library. cmake/Embed.cmake writes the definitions.
#pragma once

#include <span>
#include <string_view>

namespace kjit {

struct EmbeddedFile {
  std::string_view name;
  std::string_view text;
};

std::span<const EmbeddedFile> embedded_templates();
std::span<const EmbeddedFile> embedded_tables();
std::span<const EmbeddedFile> embedded_workloads();  // not in an engine's library

}  // namespace kjit
