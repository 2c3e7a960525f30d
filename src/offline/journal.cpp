#include "offline/journal.h"

#include <fcntl.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "core/error.h"

namespace kjit {
namespace {

constexpr size_t kMaxJournalBytes = size_t{1} << 30;
constexpr std::string_view kJournalStart = R"({"kernjit_journal":)";

std::string line_of(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace

Json Times::json() const { return {{"seconds", seconds}, {"dropped", dropped}}; }

void Times::add(const Json& json) {
  seconds.merge(json.at("seconds").get<decltype(seconds)>());
  dropped.merge(json.at("dropped").get<decltype(dropped)>());
}

Journal::Journal(std::string path, const Json& setup) : path_(std::move(path)) {
  const std::string old = is_file(path_) ? read_file(path_, kMaxJournalBytes) : "";
  if (!old.empty() && !old.starts_with(kJournalStart)) {
    refuse("{} is there, and it is not a tuning journal", path_);
  }
  std::string kept = line_of({{"kernjit_journal", 1}, {"setup", setup}});
  for (const std::string& line : split(old.starts_with(kept) ? old.substr(kept.size()) : "", "\n")) {
    try {
      const Json entry = Json::parse(line);
      times_[entry.at("problem").get<std::string>()].add(entry);
      kept += line + "\n";
    } catch (const Json::exception&) {
      continue;  // a killed run's last line is measured again
    }
  }
  replace_file(path_, kept);
  file_ = FileDescriptor(open(path_.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC));
}

void Journal::add(const Problem& problem, const Times& times) {
  Json entry{{"problem", key_of(problem)}};
  entry.update(times.json());
  times_[key_of(problem)].add(entry);
  const std::string line = line_of(entry);
  if (write(file_.get(), line.data(), line.size()) != std::ssize(line)) fail_on_path("write", path_);
}

}  // namespace kjit
