// Reading the JSON files that people write, with errors that name the file and the path inside it.
#pragma once

#include <memory>
#include <nlohmann/json_fwd.hpp>

#include "core/text.h"

namespace kjit {

using Json = nlohmann::ordered_json;

// Indented, with a final newline. Bytes that are not UTF-8, as a path may have, become U+FFFD.
std::string to_text(const Json& json);

// Far above any real table, workload or config.
inline constexpr size_t kMaxJsonBytes = size_t{16} << 20;
inline constexpr size_t kMaxJsonDepth = 64;

// One value in a document, which it keeps alive. An accessor refuses a value of another type.
class JsonNode {
 public:
  // Takes a byte-order mark, comments and trailing commas; Python's NaN and Infinity read as null.
  // `origin` names the text in messages.
  static JsonNode parse(std::string text, std::string origin);
  static JsonNode read(const std::string& path);

  [[nodiscard]] bool is_null() const;
  [[nodiscard]] bool is_object() const;
  [[nodiscard]] bool is_array() const;
  [[nodiscard]] bool is_string() const;
  // Null, false, 0, or an empty string, array or object.
  [[nodiscard]] bool is_nothing() const;
  [[nodiscard]] bool equals(const JsonNode& other) const;

  [[nodiscard]] const std::string& string() const;
  [[nodiscard]] bool boolean() const;
  [[nodiscard]] double number() const;
  [[nodiscard]] int64_t integer(int64_t min, int64_t max) const;
  // The position of this string in `allowed`. `what` completes "... is not ".
  [[nodiscard]] size_t one_of(std::string_view what, const Words& allowed) const;

  [[nodiscard]] std::vector<JsonNode> elements() const;
  // An array's elements, of which there must be some, or any other value alone.
  [[nodiscard]] std::vector<JsonNode> one_or_more() const;

  [[nodiscard]] Words keys() const;
  [[nodiscard]] std::optional<JsonNode> find(std::string_view key) const;
  // Under either name, and refuses both. An empty alias is none.
  [[nodiscard]] std::optional<JsonNode> find(std::string_view key, std::string_view alias) const;
  [[nodiscard]] JsonNode at(std::string_view key) const;
  // Refuses any other key. `what` completes "... is not ". The message leaves out the `unlisted` keys.
  void allow_keys(std::string_view what, const Words& allowed, const Words& unlisted = {}) const;
  // For the root of one of our own formats: refuses a "format" that is missing or above `newest`.
  void require_format(int64_t newest) const;

  [[nodiscard]] const std::string& document_digest() const;
  // For rewriting a file: all of it, with its keys in their order.
  [[nodiscard]] Json document_in_order() const;
  [[nodiscard]] bool document_has_comments() const;
  // "h100.json: rules[3].variant"
  [[nodiscard]] std::string location() const;
  [[noreturn]] void refuse(std::string_view why) const;

 private:
  struct Document;
  JsonNode(std::shared_ptr<const Document> document, const nlohmann::json* value, std::string path);
  void expect(bool holds, std::string_view what) const;
  [[nodiscard]] JsonNode member(std::string_view key, const nlohmann::json& value) const;

  std::shared_ptr<const Document> document_;
  const nlohmann::json* value_;
  std::string path_;
};

}  // namespace kjit
