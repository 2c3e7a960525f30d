// Where a runtime's messages go.
#pragma once

#include <kernjit/kernjit.h>

#include <cstdio>

#include "core/text.h"

namespace kjit {

struct Log {
  kj_log_level level = KJ_LOG_OFF;
  kj_log_callback callback = nullptr;  // null: stderr
  void* context = nullptr;

  template <class... Args>
  void operator()(kj_log_level severity, fmt::format_string<Args...> pattern, Args&&... args) const {
    if (severity > level) return;
    const std::string message = format_packed(pattern, fmt::make_format_args(args...));
    if (callback != nullptr) {
      callback(context, severity, message.c_str());
    } else {
      std::fprintf(stderr, "kernjit: %s%s\n", severity == KJ_LOG_WARN ? "warning: " : "", message.c_str());
    }
  }
};

}  // namespace kjit
