// From source text to a binary. No compiler needs a device or a driver.
#pragma once

#include <memory>
#include <mutex>

#include "specialize/source.h"

namespace kjit {

struct Binary {
  std::string code;
  std::string compiler;                // for people: "NVRTC 13.0"
  int oldest_driver = 0;               // that can load it, in the form of driver_version
  std::vector<std::string> remarks{};  // as in Resources; a cache entry does not keep them
};

// What one thread, or for shared memory one block, of a kernel takes.
struct Resources {
  int64_t registers = 0;         // at launch
  int64_t raised_registers = 0;  // the most that a warpgroup takes with setmaxnreg, or 0 if none does
  int64_t scalar_registers = 0;  // AMD only
  int64_t spill_bytes = 0;
  int64_t scratch_bytes = 0;  // all per-thread memory, spills included
  int64_t shared_bytes = 0;
  std::vector<std::string>
      remarks{};  // ptxas's on performance, such as "(C7515) Potential Performance Loss: ..."
};

class Compiler {
 public:
  virtual ~Compiler() = default;
  [[nodiscard]] virtual std::string version() const = 0;
  // Throws, listing those it knows, for an arch that it cannot compile for.
  virtual void require_arch(const std::string& arch) const = 0;
  [[nodiscard]] virtual Binary compile(const Source& source) const = 0;
  [[nodiscard]] virtual Resources resources(const Source& source) const = 0;
};

// A back end's compiler, looked for on first use. Its identity comes from its file, so that a cache hit
// does not pay for opening it: NVRTC takes a tenth of a second to load.
class InstalledCompiler {
 public:
  // `setting` is a path, "none", or empty to search.
  InstalledCompiler(kj_backend backend, std::string setting)
      : backend_(backend), setting_(std::move(setting)) {}

  [[nodiscard]] bool exists() { return !located().path.empty(); }
  [[nodiscard]] const std::string& path() { return located().path; }
  // A digest that differs between any two builds of a compiler; empty if there is none.
  [[nodiscard]] const std::string& identity() { return located().identity; }
  [[nodiscard]] const std::string& why_missing() { return located().why_missing; }

  // Throws KJ_ERROR_UNAVAILABLE if there is none.
  const Compiler& open();

 private:
  struct Location {
    std::string path;
    std::string identity;
    std::string why_missing;
  };
  const Location& located();

  kj_backend backend_;
  std::string setting_;
  std::once_flag locate_once_;
  Location location_;
  std::mutex open_mutex_;
  std::unique_ptr<Compiler> compiler_;
};

}  // namespace kjit
