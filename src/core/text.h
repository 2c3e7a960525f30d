// Formatting, and the small pieces that messages are made of.
#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace kjit {

// fmt is compiled into text.cpp alone, so the library links no libfmt and the other files build quickly.
std::string format_packed(fmt::string_view pattern, fmt::format_args args);

// An object, because a call to a function would also find std::format through its arguments.
inline constexpr struct Format {
  template <class... Args>
  std::string operator()(fmt::format_string<Args...> pattern, Args&&... args) const {
    return format_packed(pattern, fmt::make_format_args(args...));
  }
} format;

using Words = std::vector<std::string_view>;

template <class Range, class Projection = std::identity>
std::string join(const Range& items, std::string_view separator = ", ", Projection project = {}) {
  std::string text;
  std::string_view before;
  for (const auto& item : items) {
    text += format("{}{}", before, std::invoke(project, item));
    before = separator;
  }
  return text;
}

template <class Range>
Words names_of(const Range& items) {
  Words names;
  for (const auto& item : items) names.emplace_back(item.name);
  return names;
}

// The non-empty pieces between any of the separators.
std::vector<std::string> split(std::string_view text, std::string_view separators);
std::string lowercase(std::string_view text);
std::optional<int64_t> parse_integer(std::string_view text);
// Whether it has the form of a C++ name, and so stays one in source text.
bool is_identifier(std::string_view text);
bool is_keyword(std::string_view text);

// A user's text for a message: in quotes, cut short if long, with control characters escaped.
std::string quote(std::string_view text);

// `"wrod" is not <what> (word, other); did you mean "word"?` It may also suggest an `unlisted` word.
std::string not_one_of(std::string_view given, std::string_view what, const Words& allowed,
                       const Words& unlisted = {});

// For a setting that was given under both of its names.
std::string given_twice(std::string_view name, std::string_view alias);

// Where `given` is in `allowed`. Refuses any other word with not_one_of.
size_t position_of(std::string_view given, std::string_view what, const Words& allowed);

// Sizes such as "512M", "1.5GiB" or "4096". Every unit is a power of 1024.
std::optional<uint64_t> parse_byte_size(std::string_view text);
std::string format_byte_size(uint64_t bytes);

}  // namespace kjit
