// What a user's expressions can name. The library wraps their text in a struct like NoExpression.
#pragma once

#include "attention/expression_tensor.h"
#include "expression/functions.h"

namespace kj::attention::user {

struct Place {
  int batch, head, query, key, query_length, key_length, query_token, key_token;
};

// `mask_over` is a mask over a tile, where batch and the lengths are ints and the other places Integers. This
// is what is left of it if its text does not compile so.
struct Unbounded {
  template <class... Any>
  static KJ_DEVICE void mask_over(long /*second choice*/, Any... /*places*/) {}
};

struct NoExpression : Place, Unbounded {
  static constexpr bool kScores = false;
  static constexpr bool kMasks = false;

  KJ_DEVICE float score_mod(float score, const ExpressionInputs& /*inputs*/) const { return score; }
  KJ_DEVICE bool mask_mod(const ExpressionInputs& /*inputs*/) const { return true; }
};

using expression::abs, expression::min, expression::max;
using expression::exp, expression::log, expression::sqrt, expression::tanh;
using expression::kj_safe;

}  // namespace kj::attention::user
