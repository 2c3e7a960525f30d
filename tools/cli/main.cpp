// The kernjit command: its flags, and how a report or an error becomes output and an exit status.
#include <CLI/CLI.hpp>
#include <cstdio>

#include "commands.h"
#include "core/error.h"
#include "flags.h"
#include "list_flags.h"

namespace kjit::cli {
namespace {

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", "kernjit " KERNJIT_VERSION);
    app_.require_subcommand(1);
    command(app_, "info", "Show the devices, compilers, tables and cache that kernjit finds", info_command);

    CLI::App& run = command(app_, "run", "Run one op on random data and check it against fp64", run_command);
    problem_flags(run);
    device_flag(run);
    repeatable(run, "--target", options_.targets,
               "Run on host what this arch would pick, within its limits on shared memory and clusters")
        ->expected(1);

    CLI::App& explain =
        command(app_, "explain", "Show which kernel a problem gets, and why", explain_command);
    problem_flags(explain);
    target_flags(explain)->expected(1);
    explain.add_flag("--source", options_.source, "Print the source that is compiled");
    explain.add_flag("--resources", options_.resources,
                     "Compile it, and show registers, spills and shared memory");

    command(app_, "check", "Validate tuning tables, workloads, descriptions and expressions", check_command)
        .add_option("FILE", options_.files)
        ->required();

    CLI::App& bench = command(app_, "bench", "Time a workload's problems beside a plain copy", bench_command);
    workload_flags(bench);
    device_flag(bench);
    jobs_flag(bench);
    bench.add_flag("--all-choices", options_.all_choices, "Time every legal choice, not only the table's");

    CLI::App& selftest =
        command(app_, "selftest", "Check and time every op on this device, and print a report for a bug",
                selftest_command);
    workload_flags(selftest);
    device_flag(selftest);
    jobs_flag(selftest);
    selftest.add_option("--budget", options_.budget, "Start no problem after this long; default: 4m");
    selftest.add_option("--timeout", options_.timeout,
                        "How long a problem may take before it counts as hung; default: 60s");

    CLI::App& warm = command(app_, "warm", "Compile every kernel that a workload or model needs, with no GPU",
                             warm_command);
    workload_flags(warm);
    target_flags(warm);
    jobs_flag(warm);
    warm.add_option("-o,--output", options_.output, "Write a layer for shipping to this directory");
    warm.add_flag("--all-choices", options_.all_choices,
                  "Also compile all that tune would try, to spare the GPU the wait");
    warm.add_flag("--dry-run", options_.dry_run,
                  "List the problems and count the kernels, but compile nothing");

    CLI::App& tune =
        command(app_, "tune", "Measure a workload's choices on this device, and write a table of the best",
                tune_command);
    workload_flags(tune);
    device_flag(tune);
    jobs_flag(tune);
    tune.add_option("-o,--output", options_.output, "The table to write, or to merge into")->required();
    tune.add_option("--gpu,--card", options_.gpu,
                    "Make a new table for this GPU alone, such as H100, not for its whole arch");
    tune.add_option("--budget", options_.budget,
                    "Stop after this long, such as 90s or 10m; the same command goes on");
    tune.add_option("--timeout", options_.timeout,
                    "How long a problem may take before its choices count as hung; default: 60s");
    tune.add_option("--journal", options_.journal,
                    "Keep the measurements in this file, also once the run is complete");
    tune.add_flag("--generalize", options_.generalize,
                  "Write rules that also reach the problems between and around the workload's");

    CLI::App& cache = *app_.add_subcommand("cache", "Look at or tidy the cache")->require_subcommand(1);
    cache.add_flag("--json", options_.json, "Print JSON");
    command(cache, "list", "List the entries", cache_list_command);
    command(cache, "stats", "Count the entries and their bytes", cache_stats_command);
    CLI::App& verify =
        command(cache, "verify", "Check every entry, and that a workload is covered", cache_verify_command);
    workload_flags(verify);
    target_flags(verify);
    command(cache, "prune", "Remove damaged entries, then the least recently used down to the cap",
            cache_prune_command)
        .add_option("--max-size", options_.max_size, "The cap, such as 512M (KERNJIT_CACHE_MAX_SIZE)");
    command(cache, "clear", "Remove every entry", cache_clear_command);
  }

  Exit execute(std::span<char*> words) {
    // Also for an error that comes before the flags are parsed.
    options_.json = std::find(words.begin(), words.end(), std::string_view("--json")) != words.end();
    try {
      parse(words.subspan(1));
      expand_homes(options_);
      load_user_code(options_);
      const Report report = chosen_(options_);
      const std::string text = options_.json ? to_text(report.json) : report.text;
      if (std::fputs(text.c_str(), stdout) < 0 || std::fflush(stdout) != 0) {
        fail(KJ_ERROR_SYSTEM, "cannot write the output");
      }
      return report.exit;
    } catch (const CLI::Success& help) {
      app_.exit(help);
      return Exit::success;
    } catch (const CLI::ParseError& error) {
      return complain(format("{}; see --help", usage_error(error)), Exit::bad_input);
    } catch (const Error& error) {
      return complain(error.what(), error.status() == KJ_ERROR_INVALID ? Exit::bad_input : Exit::failure);
    } catch (const std::bad_alloc&) {
      return complain("out of memory", Exit::failure);
    } catch (const std::exception& error) {
      return complain(error.what(), Exit::failure);
    }
  }

 private:
  using Command = Report (*)(const Options&);

  void parse(std::span<char*> words) {
    // It is asked only about `run` and `explain`, and the first has no flag that the second lacks.
    const auto awaits_value = [&](const std::string& word) {
      const CLI::Option* flag = app_.get_subcommand("explain")->get_option_no_throw(word);
      return word.starts_with('-') && flag != nullptr && flag->get_items_expected_min() > 0;
    };
    std::vector<std::string> repeated = repeat_list_flags(words, awaits_value);
    std::ranges::reverse(repeated);  // CLI11 takes them from the back
    app_.parse(repeated);
  }

  CLI::App& command(CLI::App& parent, const char* name, const char* description, Command function) {
    CLI::App& app =
        *parent.add_subcommand(name, description)->callback([this, function] { chosen_ = function; });
    app.add_flag("--json", options_.json, "Print JSON");
    app.add_option("--cache-dir", options_.cache_dir, "The writable cache, or none (KERNJIT_CACHE_DIR)");
    repeatable(app, "--layer", options_.layers, "A read-only cache directory (KERNJIT_CACHE_LAYERS)");
    repeatable(app, "--tuning", options_.tuning,
               "A tuning table that goes before the shipped ones (KERNJIT_TUNING)");
    repeatable(app, "--template", options_.templates,
               "The description of a kernel of your own, which becomes an op");
    repeatable(app, "--expression", options_.expressions,
               "A file with a score_mod or mask_mod for attention, or with an epilogue");
    return app;
  }

  // One value each time, so that it cannot swallow the file names after it. See list_flags.h.
  static CLI::Option* repeatable(CLI::App& app, const char* name, std::vector<std::string>& values,
                                 const char* description) {
    return app.add_option(name, values, description)->allow_extra_args(false);
  }

  void device_flag(CLI::App& app) {
    app.add_option("--device", options_.device,
                   "cuda:N, hip:N, host, or host:1 for waves of 64; default: the first found");
  }

  CLI::Option* target_flags(CLI::App& app) {
    app.add_option("--gpu,--card", options_.gpu, "The GPU's name, such as H100, for tables that name one");
    device_flag(app);
    return repeatable(app, "--target", options_.targets,
                      "An arch such as sm_90, gfx942 or host; default: the device's")
        ->delimiter(',');
  }

  void jobs_flag(CLI::App& app) {
    app.add_option("-j,--jobs", options_.jobs, "Compiler processes; default: one for each core")
        ->check(CLI::Range(1, 512));
  }

  void problem_flags(CLI::App& app) {
    app.add_option("OP", options_.op, "rms_norm, or another that `kernjit info` lists")->required();
    app.add_option("--shape", options_.shape, "Of the main input, such as 4096x4096")->required();
    app.add_option("--dtype", options_.dtype, "f32, f16 or bf16; default: the first that the op takes");
    app.add_option("--variant", options_.variant, "In place of the table's choice");
    repeatable(app, "--set", options_.assignments,
               "NAME=VALUE: a field of the problem or a parameter of the variant");
  }

  void workload_flags(CLI::App& app) {
    app.add_option("WORKLOAD", options_.files, "Workload files");
    app.add_flag("--grid", options_.grid, "The shipped grid for a new GPU; for tune it implies --generalize");
    CLI::Option* model = repeatable(app, "--model", options_.models,
                                    "A Hugging Face or diffusers config.json, or a folder of them");
    app.add_option("--dtype", options_.dtype, "The model's dtype, in place of its config's")->needs(model);
    app.add_option("--tensor-parallel", options_.tensor_parallel, "Ranks that share the heads")
        ->check(CLI::Range(1, 4096))
        ->needs(model);
    app.add_option("--max-tokens", options_.max_tokens, "The most in one forward pass; default: any number")
        ->check(CLI::Range(1, INT32_MAX))
        ->needs(model);
    app.add_option("--image-size", options_.image_size,
                   "The largest image, as 1024 or 1344x768; default: any")
        ->needs(model);
    app.add_option("--layout", options_.layout, "Of images: nchw or nhwc; default: both")->needs(model);
    app.add_option("--page-size", options_.page_size, "The tokens in a page of the KV cache; default: 16")
        ->check(CLI::Range(1, 1 << 20))
        ->needs(model);
    app.add_option("--kv-dtype", options_.kv_dtype,
                   "Of a paged KV cache, such as e4m3fn; default: the model's")
        ->needs(model);
  }

  // CLI11 says only that a subcommand is required, also when one was mistyped.
  std::string usage_error(const CLI::ParseError& error) {
    const CLI::App* app = &app_;
    while (!app->get_subcommands().empty()) app = app->get_subcommands().front();
    if (app->get_require_subcommand_min() == 0) return error.what();
    Words names;
    for (const CLI::App* known : app->get_subcommands({})) names.emplace_back(known->get_name());
    if (app->remaining().empty()) return format("name a command ({})", join(names));
    return not_one_of(app->remaining().front(), "a command", names);
  }

  [[nodiscard]] Exit complain(const std::string& message, Exit exit) const {
    std::fprintf(stderr, "kernjit: %s\n", message.c_str());
    if (options_.json) std::fputs(to_text({{"error", message}}).c_str(), stdout);
    return exit;
  }

  CLI::App app_{"GPU kernels specialized, compiled and cached at run time", "kernjit"};
  Options options_;
  Command chosen_ = nullptr;
};

}  // namespace
}  // namespace kjit::cli

// NOLINTNEXTLINE(bugprone-exception-escape): only a mistake in declaring the flags can throw
int main(int argc, char** argv) {
  return static_cast<int>(kjit::cli::CommandLine().execute({argv, static_cast<size_t>(argc)}));
}
