// What the C++ tests share.
#pragma once

#include <doctest/doctest.h>

#include "core/error.h"
#include "core/file.h"
#include "offline/trial.h"
#include "ops/registry.h"
#include "runtime/runtime.h"

namespace kjit::test {

// The device that --device names. If it is not there, the whole run has reported as skipped.
Device& device();
// One for all tests, on the cache that KERNJIT_CACHE_DIR names.
Runtime& runtime();

// Ends the run with the status that CTest reports as skipped.
[[noreturn]] void skip(std::string_view why);

// From the members of one entry of a workload's "problems".
Problem problem(std::string_view members);
size_t operand(const Op& op, std::string_view name);
Settings settings_with_cache(const std::string& directory);

// The message of the Error that `body` throws, or "no error".
template <class Body>
std::string error_of(Body body) {
  try {
    body();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

}  // namespace kjit::test

#define CHECK_CONTAINS(text, part)                        \
  do {                                                    \
    const std::string whole_text{std::string_view(text)}; \
    INFO(whole_text);                                     \
    CHECK(whole_text.find(part) != std::string::npos);    \
  } while (false)

#define CHECK_REFUSES(expression, part) \
  CHECK_CONTAINS(kjit::test::error_of([&] { static_cast<void>(expression); }), part)
