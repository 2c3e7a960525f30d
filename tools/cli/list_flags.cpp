#include "list_flags.h"

#include <algorithm>
#include <array>

#include "core/file.h"
#include "file_kind.h"

namespace kjit::cli {
namespace {

// A pipe is not looked into, since it can be read only once. Nor is a file that has an op's name.
template <FileKind kKind>
bool is_file_of(const std::string& word) {
  return is_file(word) && !is_identifier(word) && kind_of(JsonNode::read(word)) == kKind;
}

// A config has no "format", which every file of kernjit's own has.
bool is_model(const std::string& word) {
  return is_directory(word) || (is_file_of<FileKind::other>(word) && !JsonNode::read(word).find("format"));
}

bool is_assignment(const std::string& word) { return word.find('=') != std::string::npos; }
bool is_target(const std::string& word) {
  return word.find_first_of("./") == std::string::npos && !is_file(word);
}

struct ListFlag {
  std::string_view name;
  bool (*takes)(const std::string& word);
};

constexpr std::array<ListFlag, 7> kListFlags{{
    {"--template", is_file_of<FileKind::description>},
    {"--expression", is_file_of<FileKind::expression>},
    {"--tuning", is_file_of<FileKind::table>},
    {"--layer", is_directory},
    {"--model", is_model},
    {"--set", is_assignment},
    {"--target", is_target},
}};

}  // namespace

std::vector<std::string> repeat_list_flags(std::span<char* const> words, const AwaitsValue& awaits_value) {
  std::vector<std::string> given(words.begin(), words.end());
  // `check` takes files of every kind as its own arguments.
  if (given.empty() || given.front() == "check") return given;
  const bool needs_op = given.front() == "run" || given.front() == "explain";

  std::vector<std::string> repeated;
  std::optional<size_t> last_name;  // in `repeated`: the flag before the last value that could be an op
  bool has_positional = false;
  for (size_t i = 0; i < given.size(); ++i) {
    const std::string& word = given[i];
    repeated.push_back(word);
    if (needs_op && i > 0 && !word.starts_with('-') && !awaits_value(given[i - 1])) has_positional = true;
    const auto* flag = std::ranges::find(kListFlags, word.substr(0, word.find('=')), &ListFlag::name);
    if (flag == kListFlags.end()) continue;
    if (word == flag->name && i + 1 < given.size()) repeated.push_back(given[++i]);
    while (i + 1 < given.size() && !given[i + 1].starts_with('-') && flag->takes(given[i + 1])) {
      if (is_identifier(given[++i])) last_name = repeated.size();
      repeated.insert(repeated.end(), {std::string(flag->name), given[i]});
    }
  }
  // In `run --layer kernels rms_norm`, rms_norm is the op even if a folder has that name.
  if (needs_op && !has_positional && last_name)
    repeated.erase(repeated.begin() + static_cast<ptrdiff_t>(*last_name));
  return repeated;
}

}  // namespace kjit::cli
