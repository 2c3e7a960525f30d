// Python values as the members of an op's struct that are no tensors.
#pragma once

#include <nanobind/nanobind.h>

#include <span>

#include "dispatch/schema.h"

namespace kjit::python {

namespace nb = nanobind;

// What an error names.
struct Label {
  std::string_view op;
  std::string_view argument;
};

[[noreturn, gnu::cold]] void refuse_value(Label label, nb::handle given, std::string_view wanted);

bool read_flag(Label label, nb::handle given);
int64_t read_integer(Label label, nb::handle given);
double read_real(Label label, nb::handle given);
// One number for all, or a sequence that repeats to fill them: for padding, one for each axis or each side.
void read_integers(Label label, nb::handle given, std::span<int64_t> numbers);
// For a row of numbers, or of words. None leaves the member as it is, where None is the row's default.
void read_member(Label label, const Argument& row, nb::handle given, std::byte* member);

}  // namespace kjit::python
