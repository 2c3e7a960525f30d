// Whether non-empty views share memory. Slices of one buffer may interleave without doing so.
#pragma once

#include <kernjit/kernjit.h>

namespace kjit {

// Element for element the same memory.
bool same_view(const kj_tensor& a, const kj_tensor& b);

// Both answer true for layouts too tangled to decide quickly.
bool may_overlap(const kj_tensor& a, const kj_tensor& b);
bool may_overlap_itself(const kj_tensor& tensor);

}  // namespace kjit
