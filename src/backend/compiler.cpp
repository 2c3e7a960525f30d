#include "backend/compiler.h"

#include <sys/stat.h>

#include "backend/backend.h"
#include "backend/search.h"
#include "core/error.h"
#include "core/file.h"
#include "core/hash.h"

namespace kjit {
namespace {

// A program's first pages hold its build id and the size of each segment. Unlike a path or a time, they
// and the file's size are the same wherever it is installed.
std::string identify(const std::string& path) {
  constexpr size_t kHeadBytes = 16384;
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) fail_on_path("read", path);
  return digest(format("{} {}", status.st_size, read_file(path, kHeadBytes)));
}

}  // namespace

const InstalledCompiler::Location& InstalledCompiler::located() {
  std::call_once(locate_once_, [this] {
    const Backend& backend = backend_of(backend_);
    try {
      if (lowercase(setting_) == "none") fail(KJ_ERROR_UNAVAILABLE, "it is set to \"none\"");
      std::string path = setting_;
      if (path.empty()) {
        path = backend.locate_compiler();
      } else if (path.find('/') == std::string::npos) {
        path = backend_ == KJ_BACKEND_HOST ? locate_program({setting_}) : locate_library({setting_}, {});
      }
      location_.identity = identify(path);
      location_.path = absolute_path(path);
    } catch (const Error& error) {
      location_.why_missing = format("no {}: {}; {} gives its path", backend.compiler_name, error.what(),
                                     backend.compiler_variable);
    }
  });
  return location_;
}

const Compiler& InstalledCompiler::open() {
  if (!exists()) throw Error(KJ_ERROR_UNAVAILABLE, why_missing());
  const std::scoped_lock lock(open_mutex_);
  if (!compiler_) compiler_ = backend_of(backend_).open_compiler(path());
  return *compiler_;
}

}  // namespace kjit
