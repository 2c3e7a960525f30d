// Tells the JSON files that users write apart, by their keys.
#pragma once

#include "core/json.h"

namespace kjit::cli {

enum class FileKind : uint8_t { workload, description, expression, table, other };

inline FileKind kind_of(const JsonNode& root) {
  if (root.find("problems")) return FileKind::workload;
  if (root.find("source") || root.find("variants")) return FileKind::description;
  for (const char* key : {"score_mod", "mask_mod", "epilogue", "score", "mask"}) {
    if (root.find(key)) return FileKind::expression;
  }
  return root.find("rules") ? FileKind::table : FileKind::other;
}

}  // namespace kjit::cli
