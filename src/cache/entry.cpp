#include "cache/entry.h"

#include <bit>
#include <cstring>
#include <map>

#include "core/error.h"
#include "core/hash.h"

namespace kjit {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kEntryMagic = "KJIT";
constexpr uint32_t kEntryFormat = 1;
constexpr size_t kEntryHeaderBytes = kEntryMagic.size() + sizeof(uint32_t) + sizeof(uint64_t);

template <class Integer>
std::string bytes_of(Integer value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::string_view take(std::string_view& bytes, size_t count) {
  if (count > bytes.size()) refuse("it is cut short");
  const std::string_view taken = bytes.substr(0, count);
  bytes.remove_prefix(count);
  return taken;
}

template <class Integer>
Integer take(std::string_view& bytes) {
  Integer value = 0;
  std::memcpy(&value, take(bytes, sizeof value).begin(), sizeof value);
  return value;
}

}  // namespace

std::string encode_entry(const Entry& entry) {
  std::string fields;
  const auto add = [&](std::string_view name, std::string_view value) {
    for (const std::string_view text : {name, value}) {
      fields += bytes_of(static_cast<uint32_t>(text.size()));
      fields += text;
    }
  };
  add("key", entry.key);
  add("name", entry.name);
  add("arch", entry.arch);
  add("spec", entry.spec);
  add("compiler_identity", entry.compiler_identity);
  add("compiler", entry.binary.compiler);
  add("oldest_driver", std::to_string(entry.binary.oldest_driver));
  add("code", entry.binary.code);

  const uint64_t length = kEntryHeaderBytes + fields.size() + kDigestLength;
  const std::string bytes = std::string(kEntryMagic) + bytes_of(kEntryFormat) + bytes_of(length) + fields;
  return bytes + digest(bytes);
}

Entry decode_entry(std::string_view bytes) {
  std::string_view rest = bytes;
  if (take(rest, kEntryMagic.size()) != kEntryMagic) refuse("it is not a cache entry");
  if (const auto version = take<uint32_t>(rest); version != kEntryFormat) {
    fail(KJ_ERROR_UNAVAILABLE, "it has format {}, and this release reads format {}", version, kEntryFormat);
  }
  if (const auto length = take<uint64_t>(rest); length != bytes.size() || rest.size() < kDigestLength) {
    refuse("it has {} bytes, not the {} that were written", bytes.size(), length);
  }
  rest.remove_suffix(kDigestLength);
  if (!bytes.ends_with(digest(bytes.substr(0, bytes.size() - kDigestLength)))) {
    refuse("its checksum is wrong");
  }

  std::map<std::string_view, std::string_view> fields;
  while (!rest.empty()) {
    const std::string_view name = take(rest, take<uint32_t>(rest));
    fields[name] = take(rest, take<uint32_t>(rest));
  }
  const auto field = [&](std::string_view name) {
    if (!fields.contains(name)) refuse("it has no {}", name);
    return std::string(fields[name]);
  };
  const auto oldest_driver = static_cast<int>(parse_integer(field("oldest_driver")).value_or(0));
  return {field("key"),
          field("name"),
          field("arch"),
          field("spec"),
          field("compiler_identity"),
          {field("code"), field("compiler"), oldest_driver}};
}

}  // namespace kjit
