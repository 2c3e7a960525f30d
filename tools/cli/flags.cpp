#include "flags.h"

#include <charconv>

#include <map>

#include "core/dtype.h"
#include "core/error.h"
#include "harness/harness.h"
#include "offline/process_pool.h"
#include "ops/attention/schema.h"
#include "ops/common/images.h"
#include "ops/expression/expression.h"
#include "ops/registry.h"
#include "ops/user/user_op.h"
#include "output.h"

namespace kjit::cli {
namespace {

// Puts the flag's name before whatever `read` refuses.
template <class Read>
auto from_flag(std::string_view flag, Read read) {
  try {
    return read();
  } catch (const Error& error) {
    fail(error.status(), "{}: {}", flag, error.what());
  }
}

std::vector<int64_t> parse_extents(std::string_view flag, const std::string& text, size_t most_axes,
                                   int64_t largest) {
  const std::vector<std::string> pieces = split(text, "xX,");
  std::vector<int64_t> extents;
  for (const std::string& piece : pieces) extents.push_back(parse_integer(piece).value_or(0));
  const auto out_of_range = [&](int64_t extent) { return extent < 1 || extent > largest; };
  if (pieces.empty() || pieces.size() > most_axes || join(pieces, "x").size() != text.size() ||
      std::any_of(extents.begin(), extents.end(), out_of_range)) {
    refuse("{}: {} is not up to {} numbers from 1 to {}, written like 1024x768", flag, quote(text), most_axes,
           largest);
  }
  return extents;
}

using Assignments = std::map<std::string, std::string, std::less<>>;

Assignments assignments_of(const Options& options) {
  Assignments assignments;
  for (const std::string& text : options.assignments) {
    const size_t equals = text.find('=');
    if (equals == std::string::npos) refuse("--set: {} is not NAME=VALUE", quote(text));
    assignments[text.substr(0, equals)] = text.substr(equals + 1);
  }
  return assignments;
}

// Removes the field's assignment, if there is one, and gives its value.
std::optional<int64_t> take(Assignments& assignments, const Field& field) {
  auto assigned = assignments.extract(std::string(field.label()));
  if (assigned && assignments.contains(field.name)) refuse("--set: {}", given_twice(field.name, field.alias));
  if (!assigned) assigned = assignments.extract(std::string(field.name));
  if (!assigned) return std::nullopt;
  return from_flag(assigned.key(), [&] { return field.parse(assigned.mapped()); });
}

// A lone expression needs no --set.
void assign_expression(const Op& op, const std::vector<std::string>& paths, Assignments& assignments) {
  for (const Field& field : op.fields()) {
    const std::string name(field.name);
    if ((name != "expression" && name != "epilogue") || assignments.contains(name)) continue;
    std::vector<int32_t> ids;
    for (const std::string& path : paths) {
      const kj_expression& expression = read_expression(JsonNode::read(path));
      if (expression.is_epilogue() == (name == "epilogue")) ids.push_back(expression.id);
    }
    if (ids.size() == 1) {
      assignments.emplace(name, std::to_string(ids.front()));
    } else if (!ids.empty()) {
      warn(format("none of the expressions is used; pick one with --set {}=ID, as `kernjit check` prints it",
                  name));
    } else if (!paths.empty()) {
      warn(format("none of the expressions is used, since {} takes {}", op.name(),
                  name == "epilogue" ? "an epilogue" : "a score_mod or a mask_mod"));
    }
  }
}

Problem problem_of(const Options& options, Assignments& assignments) {
  const Op& op = *all_ops()[position_of(options.op, "an op", op_names(all_ops()))];
  Problem problem = blank_problem(op);
  const std::vector<int64_t> shape = parse_extents("--shape", options.shape, KJ_MAX_RANK, INT64_MAX);
  from_flag("--shape", [&] { harness_of(op)->apply_shape(shape, problem); });
  assignments.emplace("dtype", options.dtype.empty()
                                   ? dtype_name(static_cast<kj_dtype>(op.fields().front().min))
                                   : options.dtype);
  assign_expression(op, options.expressions, assignments);
  for (const Field& field : op.fields()) {
    if (field.stage == Field::Stage::derived) continue;
    if (const std::optional<int64_t> value = take(assignments, field)) field.set(problem, *value);
  }
  op.complete(problem);
  return problem;
}

// What the rule leaves out stays unset, so that it follows the parameters that were given. A template's
// default is no table's rule, and none of its parameters follows another.
Choice over_rule(Choice given, const Route& route) {
  if (given.variant != route.choice.variant) return given;
  const Choice& stated = route.rule->choice.variant != nullptr ? route.rule->choice : route.choice;
  for (size_t slot = 0; slot < given.params.size(); ++slot) {
    if (given.params[slot] == kUnset) given.params[slot] = stated.params[slot];
  }
  return given;
}

Serving serving_of(const Options& options) {
  Serving serving{.tensor_parallel = options.tensor_parallel, .page_size = options.page_size};
  if (!options.kv_dtype.empty()) {
    serving.kv_dtype = from_flag("--kv-dtype", [&] {
      return static_cast<kj_dtype>(dtype_field("", 0, attention::kKvDtypes).parse(options.kv_dtype));
    });
  }
  if (options.max_tokens != 0) serving.max_tokens = options.max_tokens;
  if (!options.dtype.empty()) {
    serving.dtype =
        from_flag("--dtype", [&] { return static_cast<kj_dtype>(kDtypeField.parse(options.dtype)); });
  }
  if (!options.image_size.empty()) {
    const std::vector<int64_t> sides = parse_extents("--image-size", options.image_size, 2, 65536);
    serving.image_size = {sides.front(), sides.back()};
  }
  if (!options.layout.empty()) {
    constexpr Field kLayout = word_field("layout", 0, kLayoutWords);
    serving.layout =
        kLayoutWords[from_flag("--layout", [&] { return kLayout.parse(lowercase(options.layout)); })];
  }
  return serving;
}

}  // namespace

void expand_homes(Options& options) {
  for (std::string* path : {&options.cache_dir, &options.output, &options.journal})
    *path = expand_home(*path);
  for (auto* paths : {&options.layers, &options.tuning, &options.templates, &options.expressions,
                      &options.files, &options.models}) {
    for (std::string& path : *paths) path = expand_home(path);
  }
}

void load_user_code(const Options& options) {
  for (const std::string& path : options.templates) user::load_template(path);
  for (const std::string& path : options.expressions) read_expression(JsonNode::read(path));
}

Settings settings_of(const Options& options) {
  // The command's own calls are no engine's workload, and it has no reason not to wait for a kernel.
  Settings settings = resolve_settings({.cache_dir = options.cache_dir.c_str(), .record = "none"});
  if (settings.on_miss == KJ_ON_MISS_BACKGROUND) settings.on_miss = KJ_ON_MISS_COMPILE;
  if (!options.layers.empty()) settings.cache.layers = options.layers;
  if (!options.tuning.empty()) settings.tuning = options.tuning;
  if (environment("KERNJIT_LOG").empty()) settings.log.level = KJ_LOG_WARN;
  return settings;
}

kj_device device_id_of(const Options& options) {
  return from_flag("--device",
                   [&] { return parse_device(options.device.empty() ? "default" : options.device); });
}

Device& device_of(const Options& options) { return find_device(device_id_of(options)); }

std::optional<Target> named_target_of(const Options& options) {
  if (options.targets.empty()) return std::nullopt;
  return from_flag("--target", [&] { return parse_target(options.targets.front()); });
}

std::vector<Target> targets_of(const Options& options) {
  if (!options.targets.empty() && !options.device.empty()) refuse("give --target or --device, not both");
  std::vector<Target> targets;
  for (const std::string& name : options.targets) {
    targets.push_back(from_flag("--target", [&] { return parse_target(name); }));
  }
  if (targets.empty()) targets.push_back(device_of(options).target());
  for (Target& target : targets) {
    if (!options.gpu.empty()) target.gpu = options.gpu;
  }
  return targets;
}

size_t jobs_of(const Options& options) { return options.jobs != 0 ? options.jobs : usable_cores(); }

std::chrono::milliseconds parse_duration(std::string_view flag, std::string_view text) {
  constexpr double kAYear = 3.2e7;
  double number = 0;
  const std::string_view unit(std::from_chars(text.begin(), text.end(), number).ptr, text.end());
  const double seconds = number * (unit.empty() || unit == "s"    ? 1
                                   : unit == "m" || unit == "min" ? 60
                                   : unit == "h"                  ? 3600
                                                                  : 0);
  if (!(seconds > 0 && seconds < kAYear)) {
    refuse("{}: {} is not a time such as 90s, 10m or 2h", flag, quote(text));
  }
  return std::chrono::milliseconds(std::llround(seconds * 1e3));
}

std::chrono::steady_clock::time_point deadline_of(std::string_view budget) {
  using Clock = std::chrono::steady_clock;
  return budget.empty() ? Clock::time_point::max() : Clock::now() + parse_duration("--budget", budget);
}

Workload shipped_workload(std::string_view name) {
  const EmbeddedFile& file = *std::ranges::find(embedded_workloads(), name, &EmbeddedFile::name);
  return read_workload(JsonNode::parse(std::string(file.text), format("built-in {}", name)), built_in_ops());
}

ModelWorkload workload_of(const Options& options) {
  if (options.files.empty() && options.models.empty() && !options.grid) {
    refuse("give a workload file, or --model with a config, or --grid");
  }
  ModelWorkload all{read_workloads(options.files, all_ops()), {}};
  if (options.grid) all.append({shipped_workload("new-gpu-grid.json"), {}});
  for (const std::string& path : options.models) {
    all.append(read_models(path, serving_of(options), built_in_ops()));
  }
  return all;
}

Request request_of(const Options& options, const Tuning& tuning, const Target& target) {
  Assignments assignments = assignments_of(options);
  // Fields go first: attention has a field and a parameter named `keys`, and only `block_n` sets the latter.
  const Problem problem = problem_of(options, assignments);
  const Op& op = *problem.op;
  const Explanation explanation = tuning.explain(problem, target);
  if (options.variant.empty() && assignments.empty()) return {problem, explanation.route.choice, explanation};

  Choice choice{explanation.route.choice.variant};
  if (!options.variant.empty()) {
    choice.variant = &op.variants()[position_of(options.variant, format("a variant of {}", op.name()),
                                                names_of(op.variants()))];
  }
  for (const Field& param : choice.variant->params) {
    choice.params[param.slot] = take(assignments, param).value_or(kUnset);
  }
  if (!assignments.empty()) {
    FieldNames allowed;
    allowed.add_settable(choice.variant->params);
    allowed.add_settable(op.fields());
    refuse("--set: {}",
           not_one_of(assignments.begin()->first,
                      format("a parameter of {} or a field of {}", choice.variant->name, op.name()),
                      allowed.listed, allowed.unlisted));
  }
  Choice merged = over_rule(choice, explanation.route);
  const std::string conflict = op.legalize(problem, target, merged);
  if (conflict.empty()) return {problem, merged, std::nullopt};
  if (const std::string why = op.legalize(problem, target, choice); !why.empty()) {
    refuse("{} cannot serve {} on {}: {}", choice.variant->name, describe(problem), target.arch, why);
  }
  warn(format("--set does not go with the other parameters of {} ({}), so they are derived anew",
              explanation.route.rule->origin, conflict));
  return {problem, choice, std::nullopt};
}

}  // namespace kjit::cli
