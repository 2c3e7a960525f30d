#include "offline/table_file.h"

#include <unistd.h>

#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/file_lock.h"

namespace kjit {
namespace {

constexpr std::chrono::seconds kTableLockPatience{30};

// On one line, with a space after each separator.
std::string one_line(const Json& json) {
  if (json.is_array()) return format("[{}]", join(json, ", ", one_line));
  if (!json.is_object()) return json.dump();
  std::vector<std::string> members;
  for (const auto& member : json.items()) {
    members.push_back(format("{}: {}", Json(member.key()).dump(), one_line(member.value())));
  }
  return format("{{{}}}", join(members));
}

std::string table_text(const Json& table) {
  std::string text =
      format("{{\"format\": {}, \"target\": {},\n", one_line(table["format"]), one_line(table["target"]));
  if (table.contains("note")) text += format(" \"note\": {},\n", one_line(table["note"]));
  return text + format(" \"measured\": [\n  {}\n ],\n \"rules\": [\n  {}\n ]}}\n",
                       join(table["measured"], ",\n  ", one_line), join(table["rules"], ",\n  ", one_line));
}

// A rule's tests in a form where neither their order nor the use of an alias counts.
nlohmann::json tests_of(const Json& rule, OpList ops) {
  nlohmann::json when(rule.value("when", Json::object()));
  for (const Op* op : ops) {
    if (rule["op"] != op->name()) continue;
    for (const Field& field : op->fields()) {
      const std::string alias(field.alias);
      if (!when.contains(alias)) continue;
      when[std::string(field.name)] = when[alias];
      when.erase(alias);
    }
  }
  return when;
}

bool same_problems(const Json& a, const Json& b, OpList ops) {
  return a["op"] == b["op"] && tests_of(a, ops) == tests_of(b, ops);
}

std::string unused_name(const std::string& path) {
  std::string name = path + ".bak";
  for (int number = 2; is_file(name); ++number) name = format("{}.bak{}", path, number);
  return name;
}

}  // namespace

void require_mergeable(const std::string& path, const Target& target, OpList ops) {
  if (is_directory(path)) refuse("{} is a directory, and a table is a file", path);
  if (!is_file(path)) return;
  const Table table = read_table(JsonNode::read(path), ops);
  if (table.archs.size() == 1 && table.applies_to(target)) return;
  refuse("{} is a table for {} {}, and this device is {} {}; write to another file", path, table.archs_text(),
         table.gpu, target.arch, target.gpu);
}

std::string merge_into_table(const std::string& path, const Target& target, OpList ops,
                             const TableUpdate& update) {
  const std::string file = real_path(path);
  const FileLock lock(file + ".lock", 0, kTableLockPatience);
  require_mergeable(file, target, ops);
  Json table{{"format", 1}, {"target", {{"arch", target.arch}}}, {"rules", Json::array()}};
  if (!update.gpu.empty()) table["target"]["card"] = update.gpu;
  std::string copy;
  if (is_file(file)) {
    const JsonNode old = JsonNode::read(file);
    table = old.document_in_order();
    if (old.document_has_comments()) replace_file(copy = unused_name(file), read_file(file, kMaxJsonBytes));
  }

  Json rules = update.rules;
  for (const Json& old : table["rules"]) {
    if (std::none_of(update.rules.begin(), update.rules.end(),
                     [&](const Json& rule) { return same_problems(rule, old, ops); })) {
      rules.push_back(old);
    }
  }
  table["rules"] = rules;
  Json& measured = table["measured"];
  if (!measured.is_array()) {
    measured = measured.is_null() || measured.is_boolean() ? Json::array() : Json::array({measured});
  }
  if (std::find(measured.begin(), measured.end(), update.measured) == measured.end()) {
    measured.push_back(update.measured);
  }

  const std::string text = table_text(table);
  std::ignore = read_table(JsonNode::parse(text, path), ops);  // past a limit, the old table stays
  replace_file(file, text);
  unlink((file + ".lock").c_str());
  return copy;
}

}  // namespace kjit
