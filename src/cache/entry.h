// One compiled kernel on disk. Format 1, with integers in little-endian order:
//
//   "KJIT"  u32 format  u64 the whole file's length
//   fields, each:  u32 length, name  u32 length, value
//   the XXH3-128 of all the bytes before it, as 32 hexadecimal digits
//
// The fields are key, name, arch, spec, compiler_identity, compiler, oldest_driver (in decimal) and code.
// A reader skips fields that it does not know, so adding one needs no new format.
#pragma once

#include "backend/compiler.h"

namespace kjit {

inline constexpr size_t kMaxEntryBytes = size_t{256} << 20;

struct Entry {
  std::string key;
  std::string name;
  std::string arch;
  std::string spec;
  std::string compiler_identity;
  Binary binary;

  [[nodiscard]] bool is_for(const Source& source) const {
    return key == source.key && arch == source.arch && spec == source.spec;
  }
};

std::string encode_entry(const Entry& entry);

// Refuses, with the reason, anything but a whole and undamaged entry. Another format is KJ_ERROR_UNAVAILABLE.
Entry decode_entry(std::string_view bytes);

}  // namespace kjit
