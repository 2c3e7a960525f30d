// How a problem is solved: one of the op's variants, with its parameters.
#pragma once

#include <span>

#include "core/target.h"
#include "dispatch/problem.h"

namespace kjit {

struct Variant {
  std::string_view name;
  // Integers, each with its place in Choice::params as its slot.
  std::span<const Field> params;
  bool (Target::*feature)() const = nullptr;  // what it needs, if not every target will do

  [[nodiscard]] bool exists_on(const Target& target) const {
    return feature == nullptr || (target.*feature)();
  }
};

struct Choice {
  const Variant* variant = nullptr;
  std::array<int64_t, 6> params{kUnset, kUnset, kUnset, kUnset, kUnset, kUnset};

  bool operator==(const Choice&) const = default;
};

// "persistent threads=256"
std::string describe(const Choice& choice);

}  // namespace kjit
