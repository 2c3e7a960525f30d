// The subcommands. Each takes the parsed command line and gives its result for people and for programs.
#pragma once

#include <nlohmann/json.hpp>

#include "core/json.h"

namespace kjit::cli {

// Flags as they were typed. Empty means not given.
struct Options {
  bool json = false;
  std::string cache_dir;
  std::vector<std::string> layers;
  std::vector<std::string> tuning;
  std::vector<std::string> templates;
  std::vector<std::string> expressions;
  std::string device;
  std::vector<std::string> targets;
  std::string gpu;

  std::string op;
  std::string shape;
  std::string dtype;
  std::string variant;
  std::vector<std::string> assignments;
  bool source = false;
  bool resources = false;

  std::vector<std::string> files;
  std::vector<std::string> models;
  bool grid = false;
  int64_t tensor_parallel = 1;
  int64_t max_tokens = 0;
  std::string image_size;
  std::string layout;
  int64_t page_size = 16;
  std::string kv_dtype;

  size_t jobs = 0;
  std::string output;
  bool dry_run = false;
  bool all_choices = false;
  std::string max_size;

  std::string budget;
  std::string timeout = "60s";
  std::string journal;
  bool generalize = false;
};

enum class Exit : uint8_t { success, failure, bad_input };

struct Report {
  // Its members lie in a vector: a reference to one dangles once a key is added beside it.
  Json json = Json::object();
  std::string text;
  Exit exit = Exit::success;

  template <class... Args>
  void line(fmt::format_string<Args...> pattern, Args&&... args) {
    text += format_packed(pattern, fmt::make_format_args(args...)) + "\n";
  }
};

Report info_command(const Options& options);
Report run_command(const Options& options);
Report explain_command(const Options& options);
Report check_command(const Options& options);
Report bench_command(const Options& options);
Report selftest_command(const Options& options);
Report tune_command(const Options& options);
Report warm_command(const Options& options);
Report cache_list_command(const Options& options);
Report cache_stats_command(const Options& options);
Report cache_verify_command(const Options& options);
Report cache_prune_command(const Options& options);
Report cache_clear_command(const Options& options);

}  // namespace kjit::cli
