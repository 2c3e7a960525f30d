#include "core/json.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "core/error.h"
#include "core/file.h"
#include "core/hash.h"

namespace kjit {
namespace {

// One pass over the text before it is parsed. It rewrites what people and Python write but JSON lacks,
// keeping line numbers, and refuses what the parser would let through: repeated keys and deep nesting.
class JsonPreparer {
 public:
  JsonPreparer(std::string_view text, std::string_view origin) : text_(text), origin_(origin) {}

  std::string run() {
    while (at_ < text_.size()) {
      const std::string_view rest = text_.substr(at_);
      if (rest.starts_with("//")) {
        copy(std::min(rest.find_first_of("\r\n"), rest.size()));
      } else if (rest.starts_with("/*")) {
        copy(std::min(rest.find("*/", 2), rest.size() - 2) + 2);
      } else {
        token(rest);
      }
    }
    return std::move(prepared_);
  }

 private:
  void copy(size_t length) {
    prepared_ += text_.substr(at_, length);
    at_ += length;
  }

  void token(std::string_view rest) {
    const char first = rest[0];
    if (first == ' ' || first == '\t' || first == '\r' || first == '\n') return copy(1);
    const std::optional<size_t> comma = std::exchange(last_comma_, std::nullopt);
    if (first == '"') return string(rest);
    for (const std::string_view word : {"NaN", "Infinity", "-Infinity"}) {
      if (!rest.starts_with(word)) continue;
      prepared_ += "null";
      at_ += word.size();
      return;
    }
    if (first == ',') last_comma_ = prepared_.size();
    if (first == '{' || first == '[') keys_.emplace_back();
    if (keys_.size() > kMaxJsonDepth) refuse_here(format("nested more than {} levels deep", kMaxJsonDepth));
    if ((first == '}' || first == ']') && !keys_.empty()) {
      keys_.pop_back();
      if (comma) prepared_[*comma] = ' ';
    }
    if (first == ':' && !keys_.empty() && !keys_.back().insert(last_string_).second) {
      refuse_here(format("the key {} is given twice; keep one", quote(last_string_)));
    }
    copy(1);
  }

  void string(std::string_view rest) {
    size_t end = 1;
    while (end < rest.size() && rest[end] != '"') end += rest[end] == '\\' ? 2 : 1;
    last_string_ = rest.substr(1, end - 1);
    copy(end + 1);
  }

  [[noreturn]] void refuse_here(std::string_view why) const {
    refuse("{}: line {}: {}", origin_, 1 + std::count(prepared_.begin(), prepared_.end(), '\n'), why);
  }

  std::string_view text_;
  std::string_view origin_;
  size_t at_ = 0;
  std::string prepared_;
  std::optional<size_t> last_comma_;
  std::string_view last_string_;
  std::vector<std::set<std::string_view>> keys_;  // of each open object or array
};

}  // namespace

std::string to_text(const Json& json) {
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

struct JsonNode::Document {
  nlohmann::json root;
  std::string origin;
  std::string digest;
  std::string text;
};

JsonNode::JsonNode(std::shared_ptr<const Document> document, const nlohmann::json* value, std::string path)
    : document_(std::move(document)), value_(value), path_(std::move(path)) {}

JsonNode JsonNode::parse(std::string text, std::string origin) {
  if (text.size() > kMaxJsonBytes) {
    kjit::refuse("{}: larger than the limit of {}", origin, format_byte_size(kMaxJsonBytes));
  }
  text = JsonPreparer(text, origin).run();
  try {
    const auto document = std::make_shared<const Document>(
        Document{nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/true, /*ignore_comments=*/true),
                 origin, digest(text), text});
    return {document, &document->root, ""};
  } catch (const nlohmann::json::exception& error) {
    // Without the library's error number, and without the raw bytes it quotes, which may be anything.
    std::string_view why = error.what();
    why.remove_prefix(why.find("] ") + 2);
    kjit::refuse("{}: not JSON in UTF-8: {}", origin,
                 why.substr(0, std::min<size_t>(why.find("; last read"), 300)));
  }
}

JsonNode JsonNode::read(const std::string& path) {
  try {
    return parse(read_file(expand_home(path), kMaxJsonBytes + 1), path);
  } catch (const Error& error) {
    kjit::refuse("{}", error.what());
  }
}

bool JsonNode::is_null() const { return value_->is_null(); }
bool JsonNode::is_object() const { return value_->is_object(); }
bool JsonNode::is_array() const { return value_->is_array(); }
bool JsonNode::is_string() const { return value_->is_string(); }

const std::string& JsonNode::string() const {
  expect(is_string(), "a string");
  return value_->get_ref<const std::string&>();
}

bool JsonNode::boolean() const {
  expect(value_->is_boolean(), "true or false");
  return value_->get<bool>();
}

double JsonNode::number() const {
  expect(value_->is_number(), "a number");
  return value_->get<double>();
}

int64_t JsonNode::integer(int64_t min, int64_t max) const {
  const double value = value_->is_number() ? value_->get<double>() : std::nan("");
  if (value == std::floor(value) && value >= static_cast<double>(min) && value <= static_cast<double>(max)) {
    return static_cast<int64_t>(value);
  }
  expect(false, format("a whole number from {} to {}", min, max));
  return min;
}

size_t JsonNode::one_of(std::string_view what, const Words& allowed) const {
  const auto found = std::find(allowed.begin(), allowed.end(), string());
  if (found == allowed.end()) refuse(not_one_of(string(), what, allowed));
  return found - allowed.begin();
}

std::vector<JsonNode> JsonNode::elements() const {
  expect(is_array(), "an array");
  std::vector<JsonNode> nodes;
  nodes.reserve(value_->size());
  for (const auto& element : *value_) {
    nodes.push_back({document_, &element, format("{}[{}]", path_, nodes.size())});
  }
  return nodes;
}

std::vector<JsonNode> JsonNode::one_or_more() const {
  if (!is_array()) return {*this};
  if (value_->empty()) refuse("an empty list matches nothing; give a value, or leave the key out");
  return elements();
}

JsonNode JsonNode::member(std::string_view key, const nlohmann::json& value) const {
  return {document_, &value, format("{}{}{}", path_, path_.empty() ? "" : ".", key)};
}

std::optional<JsonNode> JsonNode::find(std::string_view key) const {
  expect(is_object(), "an object");
  const auto found = value_->find(key);
  if (found == value_->end()) return std::nullopt;
  return member(key, *found);
}

std::optional<JsonNode> JsonNode::find(std::string_view key, std::string_view alias) const {
  if (alias.empty() || !find(alias)) return find(key);
  if (find(key)) refuse(given_twice(key, alias));
  return find(alias);
}

JsonNode JsonNode::at(std::string_view key) const {
  std::optional<JsonNode> found = find(key);
  if (!found) refuse(format("\"{}\" is missing", key));
  return *std::move(found);
}

bool JsonNode::is_nothing() const {
  return value_->empty() || *value_ == false || *value_ == 0 || (is_string() && string().empty());
}

bool JsonNode::equals(const JsonNode& other) const { return *value_ == *other.value_; }

Words JsonNode::keys() const {
  expect(is_object(), "an object");
  Words keys;
  for (const auto& member : value_->get_ref<const nlohmann::json::object_t&>()) keys.push_back(member.first);
  return keys;
}

void JsonNode::allow_keys(std::string_view what, const Words& allowed, const Words& unlisted) const {
  expect(is_object(), "an object");
  for (const auto& item : value_->items()) {
    if (std::ranges::count(allowed, item.key()) + std::ranges::count(unlisted, item.key()) == 0) {
      refuse(not_one_of(item.key(), what, allowed, unlisted));
    }
  }
}

void JsonNode::require_format(int64_t newest) const {
  const std::optional<JsonNode> version = find("format");
  if (!version) refuse(format("\"format\" is missing; this release writes \"format\": {}", newest));
  if (const int64_t given = version->integer(1, INT32_MAX); given > newest) {
    version->refuse(
        format("format {} is newer than this release reads ({}); upgrade kernjit", given, newest));
  }
}

const std::string& JsonNode::document_digest() const { return document_->digest; }

Json JsonNode::document_in_order() const {
  return Json::parse(document_->text, nullptr, true, /*ignore_comments=*/true);
}

bool JsonNode::document_has_comments() const { return !Json::accept(document_->text); }

std::string JsonNode::location() const { return document_->origin + (path_.empty() ? "" : ": " + path_); }

void JsonNode::refuse(std::string_view why) const { kjit::refuse("{}: {}", location(), why); }

void JsonNode::expect(bool holds, std::string_view what) const {
  if (holds) return;
  refuse(format("expected {}, found {}", what,
                value_->is_structured() ? format("an {}", value_->type_name())
                : is_string()           ? "the string " + quote(string())
                                        : value_->dump()));
}

}  // namespace kjit
