// Applies a user's epilogue to a list of elements, for the fp64 reference. It shares no indexing with the
// kernels that it helps to check.
#pragma once

#include "epilogue/probe_args.h"
#include "epilogue/user.h"

namespace kj::epilogue {

template <class Config>
struct Probe {
  using Args = ProbedElements*;
  static constexpr int kThreads = kProbeThreads;

  static KJ_DEVICE void run(const Args& list) {
    auto* elements = reinterpret_cast<ProbedElement*>(list + 1);
    for (int i = static_cast<int>(thread_index()); i < list->count; i += kThreads) {
      ProbedElement& element = elements[i];
      element.value =
          user::Expression<Config::kUserEpilogue>::apply(element.value, list->arguments, element.operands);
    }
  }
};

}  // namespace kj::epilogue
