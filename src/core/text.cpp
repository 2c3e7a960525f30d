#define FMT_HEADER_ONLY
#include "core/text.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <numeric>

#include "core/error.h"

namespace kjit {
namespace {

constexpr size_t kLongestQuote = 80;

size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t i = 1; i < row.size(); ++i) {
      const size_t replaced = diagonal + (letter == to[i - 1] ? 0 : 1);
      diagonal = row[i];
      row[i] = std::min({replaced, row[i] + 1, row[i - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

std::string format_packed(fmt::string_view pattern, fmt::format_args args) {
  return fmt::vformat(pattern, args);
}

std::vector<std::string> split(std::string_view text, std::string_view separators) {
  std::vector<std::string> pieces;
  while (!text.empty()) {
    const size_t end = std::min(text.find_first_of(separators), text.size());
    if (end > 0) pieces.emplace_back(text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return pieces;
}

std::string lowercase(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return lower;
}

std::optional<int64_t> parse_integer(std::string_view text) {
  int64_t value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc() || end != text.end()) return std::nullopt;
  return value;
}

bool is_identifier(std::string_view text) {
  constexpr std::string_view kCharacters = "0123456789_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
  return !text.empty() && text.find_first_not_of(kCharacters) == std::string_view::npos && text.front() > '9';
}

// Of C++17, which kernels are written in.
bool is_keyword(std::string_view text) {
  constexpr std::string_view kKeywords =
      " alignas alignof and and_eq asm auto bitand bitor bool break case catch char char16_t char32_t class "
      "compl const const_cast constexpr continue decltype default delete do double dynamic_cast else enum "
      "explicit export extern false float for friend goto if inline int long mutable namespace new noexcept "
      "not not_eq nullptr operator or or_eq private protected public register reinterpret_cast return short "
      "signed sizeof static static_assert static_cast struct switch template this thread_local throw true "
      "try typedef typeid typename union unsigned using virtual void volatile wchar_t while xor xor_eq ";
  return kKeywords.find(format(" {} ", text)) != std::string_view::npos;
}

std::string quote(std::string_view text) {
  return format("{:?}{}", text.substr(0, kLongestQuote), text.size() > kLongestQuote ? "..." : "");
}

std::string not_one_of(std::string_view given, std::string_view what, const Words& allowed,
                       const Words& unlisted) {
  std::string message = format("{} is not {} ({})", quote(given), what, join(allowed));
  const std::string lower = lowercase(given.substr(0, kLongestQuote));
  size_t best = lower.size() / 2 + 1;
  std::string_view nearest;
  Words known = allowed;
  known.insert(known.end(), unlisted.begin(), unlisted.end());
  for (const std::string_view word : known) {
    if (const size_t distance = edit_distance(lower, word); distance < best) {
      best = distance;
      nearest = word;
    }
  }
  if (!nearest.empty()) message += format("; did you mean \"{}\"?", nearest);
  return message;
}

std::string given_twice(std::string_view name, std::string_view alias) {
  return format("{} and {} are two names for the same thing; give only one", quote(alias), quote(name));
}

size_t position_of(std::string_view given, std::string_view what, const Words& allowed) {
  const auto found = std::find(allowed.begin(), allowed.end(), given);
  if (found == allowed.end()) refuse("{}", not_one_of(given, what, allowed));
  return found - allowed.begin();
}

std::optional<uint64_t> parse_byte_size(std::string_view text) {
  double number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc()) return std::nullopt;
  std::string unit = lowercase(std::string_view(end, text.end()));
  std::erase(unit, ' ');
  for (const std::string_view prefix : {"", "k", "m", "g", "t"}) {
    for (const char* suffix : {"", "b", "i", "ib"}) {
      if (unit == std::string(prefix) + suffix && number >= 0 && number < 0x1p63) {
        return static_cast<uint64_t>(number);
      }
    }
    number *= 1024;
  }
  return std::nullopt;
}

std::string format_byte_size(uint64_t bytes) {
  if (bytes < 1024) return format("{} B", bytes);
  constexpr std::array kUnits{"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  const auto power = static_cast<int>(std::log2(static_cast<double>(bytes)) / 10);
  return format("{:.1f} {}", std::ldexp(static_cast<double>(bytes), -10 * power), kUnits.at(power - 1));
}

}  // namespace kjit
