// What a schema does not tell of a Python function: its docstring, and the outputs that it returns.
#pragma once

#include <nanobind/nanobind.h>

#include <vector>

#include "layout.h"

namespace kjit::python {

struct OutputShape {
  std::array<int64_t, KJ_MAX_RANK> extents;
  int rank;
  AxisOrder order;
  kj_dtype dtype = 0;     // if not that of the input
  bool is_wanted = true;  // otherwise the output is None
};

// An output that is made if it is left out.
struct Returned {
  std::string_view name;
  // The input whose framework and dtype it gets. If that is None, so is the output.
  std::string_view like;
  // `args` is the op's struct with all but the returned outputs set, and has not been validated.
  OutputShape (*shape)(const kj_tensor& like, const void* args);
};

struct FunctionNotes {
  std::string_view name;
  std::string_view doc;
  std::vector<Returned> returned;  // several come as a tuple
  // Where the first tensor's last axis is shorter, a call is spared the query, which would check it twice.
  int64_t least_width_for_workspace = 0;
  // Sets `padding` in the op's struct, after all the other arguments.
  void (*read_padding)(std::string_view op, nanobind::handle given, void* args) = nullptr;
};

FunctionNotes notes_for(std::string_view function);

}  // namespace kjit::python
