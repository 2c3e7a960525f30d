// The device code around an expression's text. The text has lines of its own, under a file name of its own,
// so the compiler's messages point into it.
#pragma once

#include <array>

#include "ops/expression/expression.h"

namespace kjit {

// Released expressions may have arguments of these names, which then hide them.
inline constexpr std::array<std::string_view, 2> kTokenNames{"query_token", "key_token"};

// Defines kj::attention::user::Expression.
std::string attention_code(const kj_expression& expression);
// Defines kj::epilogue::user::Expression<true>.
std::string epilogue_code(const kj_expression& expression);

}  // namespace kjit
