// How an expression declares a tensor that it reads.
#pragma once

#include <string>

#include "core/dtype.h"

namespace kjit {

inline constexpr DtypeSet kIndexedDtypes = kFloats | DtypeSet{KJ_I32, KJ_I64, KJ_BOOL};
inline constexpr DtypeSet kBroadcastDtypes = kFloats | DtypeSet{KJ_BOOL};

// Attention's expressions index a tensor, and write a pair of brackets for each axis: "i32 doc[][]". An
// epilogue's is broadcast to the output, and has none: "bf16 gate".
struct TensorDeclaration {
  std::string name;
  kj_dtype dtype;
  int rank;  // 0 for a broadcast one

  static TensorDeclaration parse(std::string_view text, bool broadcast);
  // The same for every spelling of it, since an expression's id follows from this.
  [[nodiscard]] std::string text() const;
};

}  // namespace kjit
