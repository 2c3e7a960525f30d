#include "commands.h"
#include "core/error.h"
#include "file_kind.h"
#include "heuristics/table.h"
#include "ops/expression/expression.h"
#include "ops/registry.h"
#include "ops/user/user_op.h"
#include "workload/workload.h"

namespace kjit::cli {
namespace {

// Adds the file's kind and size to `json`, and says the same in words.
std::string check_file(const std::string& path, Json& json) {
  const JsonNode root = JsonNode::read(path);
  const FileKind kind = kind_of(root);
  if (kind == FileKind::workload) {
    const size_t count = read_workload(root, all_ops()).size();
    json.update({{"kind", "workload"}, {"problems", count}});
    return format("a workload of {} problems", count);
  }
  if (kind == FileKind::description) {
    const std::string_view name = user::load_template(path).name();
    json.update({{"kind", "template"}, {"op", name}});
    return format("the description of the op {}", name);
  }
  if (kind == FileKind::expression) {
    const int32_t id = read_expression(root).id;
    json.update({{"kind", "expression"}, {"expression", id}});
    return format("an expression, which workloads name as {}", id);
  }
  if (kind == FileKind::other) {
    if (root.find("format")) {
      root.allow_keys("a key of a table or a workload",
                      {"format", "target", "rules", "problems", "measured", "note"});
    }
    root.refuse("it has neither \"rules\", as a tuning table does, nor \"problems\", as a workload does");
  }
  const Table table = read_table(root, all_ops());
  const size_t count = root.at("rules").elements().size();
  json.update({{"kind", "table"}, {"rules", count}});
  return format("a tuning table of {} rules for {}{}", count, table.archs_text(),
                table.gpu.empty() ? "" : format(" ({})", table.gpu));
}

}  // namespace

Report check_command(const Options& options) {
  Report report;
  for (const std::string& path : options.files) {
    Json json{{"file", path}, {"valid", true}};
    try {
      report.line("{}: {}", path, check_file(path, json));
    } catch (const Error& error) {
      json.update({{"valid", false}, {"error", error.what()}});
      std::fprintf(stderr, "kernjit: %s\n", error.what());
      report.exit = Exit::bad_input;
    }
    report.json["files"].push_back(json);
  }
  return report;
}

}  // namespace kjit::cli
