// A user's source and the headers that it includes, as one text. No path on disk gets into it, so the cache's
// key follows the contents alone.
#pragma once

#include <filesystem>

#include "core/text.h"

namespace kjit::user {

struct SourceText {
  std::string text;
  Words library_headers;  // the templates that <kernjit/...> named, which go ahead of the text
};

using Folders = std::vector<std::filesystem::path>;

// Headers are looked for beside their includer and then in `folders`, and must lie inside one of those or the
// source's own. Both refuse an include that is missing, circular or outside.
SourceText read_source(const std::filesystem::path& file, Folders folders);
SourceText inline_source(std::string text, const std::string& name, Folders folders);

}  // namespace kjit::user
