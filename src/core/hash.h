#pragma once

#include <string>
#include <string_view>

namespace kjit {

inline constexpr size_t kDigestLength = 32;

// XXH3-128, in lowercase hexadecimal.
std::string digest(std::string_view bytes);

}  // namespace kjit
