// The one exception type inside the library. The C ABI turns it into a status and a message.
#pragma once

#include <kernjit/kernjit.h>

#include <stdexcept>

#include "core/text.h"

namespace kjit {

class Error : public std::runtime_error {
 public:
  Error(kj_status status, const std::string& message) : std::runtime_error(message), status_(status) {}
  [[nodiscard]] kj_status status() const noexcept { return status_; }

 private:
  kj_status status_;
};

template <class... Args>
[[noreturn, gnu::cold, gnu::noinline]] void fail(kj_status status, fmt::format_string<Args...> pattern,
                                                 Args&&... args) {
  throw Error(status, format_packed(pattern, fmt::make_format_args(args...)));
}

// For input that the user has to correct.
template <class... Args>
[[noreturn, gnu::cold, gnu::noinline]] void refuse(fmt::format_string<Args...> pattern, Args&&... args) {
  throw Error(KJ_ERROR_INVALID, format_packed(pattern, fmt::make_format_args(args...)));
}

}  // namespace kjit
