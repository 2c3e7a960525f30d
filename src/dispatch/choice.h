// How a problem is solved: one of the op's variants, with its parameters.
#pragma once

#include <algorithm>
#include <span>

#include "core/target.h"
#include "dispatch/problem.h"

namespace kjit {

// What a variant needs, if not every target will do.
struct Feature {
  bool (Target::*is_on)() const = nullptr;
  std::string_view name{};
};

inline constexpr Feature kNeedsClusters{&Target::has_clusters, "clusters"};
inline constexpr Feature kNeedsMmaSync{&Target::has_tensor_cores,
                                       "16-bit mma.sync with cp.async, as sm_80 and later have"};
inline constexpr Feature kNeedsWgmma{&Target::has_warpgroups, "wgmma with TMA, as sm_90 has"};
inline constexpr Feature kNeedsMfma{&Target::has_mfma, "MFMA, as gfx90a, gfx942 and gfx950 have"};
inline constexpr Feature kNeedsWmma{&Target::has_wmma, "WMMA, as gfx11 and gfx12 have"};

struct Variant {
  std::string_view name;
  // Integers, each with its place in Choice::params as its slot.
  std::span<const Field> params;
  Feature needs{};

  [[nodiscard]] bool exists_on(const Target& target) const {
    return needs.is_on == nullptr || (target.*needs.is_on)();
  }
  [[nodiscard]] std::string why_missing_on(const Target& target) const;
};

inline constexpr size_t kMaxParams = 12;

// By slot. Those that a list leaves out are unset.
struct Params : std::array<int64_t, kMaxParams> {
  constexpr Params() : array() { fill(kUnset); }
  constexpr Params(std::initializer_list<int64_t> first) : Params() {
    std::copy(first.begin(), first.end(), begin());
  }
};

struct Choice {
  const Variant* variant = nullptr;
  Params params{};

  bool operator==(const Choice&) const = default;
};

// "persistent threads=256"
std::string describe(const Choice& choice);
// The same with no alias. Tuning journals and JSON output hold it, so it must not change.
std::string key_of(const Choice& choice);

}  // namespace kjit
