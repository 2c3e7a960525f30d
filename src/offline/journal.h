// What a tuning run has measured so far, kept on disk so that the next run can go on from there.
//
// One JSON value a line: first the set-up that the times hold for, then a problem's times on each.
#pragma once

#include <map>

#include "core/file.h"
#include "core/json.h"
#include "dispatch/op.h"

namespace kjit {

// By key_of(choice). A choice that gave a wrong result, failed or hung has `dropped` set to why.
struct Times {
  std::map<std::string, double> seconds;
  std::map<std::string, std::string> dropped;

  [[nodiscard]] bool has(const std::string& choice) const {
    return seconds.contains(choice) || dropped.contains(choice);
  }
  [[nodiscard]] Json json() const;
  void add(const Json& json);
};

class Journal {
 public:
  // Starts afresh if the file is of another set-up, and refuses a file that is no journal.
  Journal(std::string path, const Json& setup);

  [[nodiscard]] const Times& times_of(const Problem& problem) { return times_[key_of(problem)]; }
  void add(const Problem& problem, const Times& times);

 private:
  std::string path_;
  FileDescriptor file_;
  std::map<std::string, Times> times_;
};

}  // namespace kjit
