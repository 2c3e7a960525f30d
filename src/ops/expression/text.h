// What is done to an expression's text before a compiler sees it.
#pragma once

#include <string>
#include <string_view>

#include "core/text.h"

namespace kjit {

// Refuses, with its correction, a spelling of Python's that C++ would read as something else or not at all.
// `variables` are the names that the expression may use.
void refuse_python_spellings(std::string_view text, const Words& variables);

// Refuses a use of this tensor with other than one [index] for each axis.
void check_subscripts(std::string_view text, std::string_view tensor, int rank);

// The same text, where a division by anything but a number goes through kj_safe: see
// templates/expression/functions.h. Lines keep their numbers.
std::string with_safe_division(std::string_view text);

// The same text, where 0.5 is a float. One double would bring a GPU's slow fp64 into every element.
std::string with_float_literals(std::string_view text);

}  // namespace kjit
