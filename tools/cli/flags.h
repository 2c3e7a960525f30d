// What the flags that several subcommands share stand for. Each refuses a bad one by name.
#pragma once

#include <chrono>

#include "commands.h"
#include "models/model.h"
#include "runtime/runtime.h"

namespace kjit::cli {

// A shell leaves the ~ of --layer=~/kernels alone.
void expand_homes(Options& options);

// --template and --expression. It comes before any table or workload is read.
void load_user_code(const Options& options);

Settings settings_of(const Options& options);
kj_device device_id_of(const Options& options);
Device& device_of(const Options& options);
// Of a command that takes one --target beside its --device.
std::optional<Target> named_target_of(const Options& options);
// --target and --gpu, or else the device's.
std::vector<Target> targets_of(const Options& options);
size_t jobs_of(const Options& options);

std::chrono::milliseconds parse_duration(std::string_view flag, std::string_view text);
// From now. With an empty budget there is none.
std::chrono::steady_clock::time_point deadline_of(std::string_view budget);

// A file of cache/workloads, from the copy in the command.
Workload shipped_workload(std::string_view name);
// The workload files, the models and --grid together.
ModelWorkload workload_of(const Options& options);

// OP, --shape, --dtype, --variant and --set.
struct Request {
  Problem problem;
  Choice choice;  // legal and complete
  // How the tables came to the choice, unless flags overrode it.
  std::optional<Explanation> explanation;
};

Request request_of(const Options& options, const Tuning& tuning, const Target& target);

}  // namespace kjit::cli
