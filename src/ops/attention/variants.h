// What attention's two families of kernels give the op, and what they share.
#pragma once

#include <numeric>

#include "mma/shapes.h"
#include "ops/attention/attention.h"
#include "ops/common/amd_atom.h"

namespace kjit::attention {

enum class Kind : uint8_t { portable, tensor_core, decode, hopper, mla, mfma, wmma };

// A slot of Choice::params has one meaning for the tiled variants, and maybe another for `hopper` and `mla`.
enum Param : uint8_t {
  kWarpsM = 0,
  kConsumers = 0,
  kWarpsN = 1,
  kBlockDv = 1,
  kBlockN = 2,
  kStages = 3,
  kBlocksPerSm = 4,
  kMmaM = 5,
  kOverlaps = 5,
  kGeneration = 6,
};

inline constexpr int64_t kLeastKeysPerSplit = 64;

inline Kind kind_of(const Choice& choice) {
  return static_cast<Kind>(choice.variant - all_variants().data());
}
inline bool is_warp_specialized(const Choice& choice) {
  return kind_of(choice) == Kind::hopper || kind_of(choice) == Kind::mla;
}
inline Choice recipe(Kind kind, const decltype(Choice::params)& params) {
  return {&all_variants()[static_cast<size_t>(kind)], params};
}

// The keys of a KV tile that are sure to lie in one page, and so share a lookup and a TMA box.
inline int64_t page_run_of(const Problem& problem, const Choice& choice) {
  return std::gcd<int64_t>(choice.params[kBlockN], problem.compiled[kPageSize]);
}

// A kernel of the choice's variant with the problem's options. `type` is its template, and `parts` are that
// template's arguments after Config and the expression.
KernelSpec spec_with_options(const Solution& solution, std::vector<std::string_view> files,
                             std::string_view type, std::string_view parts);

namespace tiled {
std::string legalize(const Problem& problem, const Target& target, Choice& choice);
void add_recipes(const Problem& problem, const Target& target, std::vector<Choice>& recipes);
std::vector<KernelSpec> kernels(const Solution& solution);
void launch(CheckedCall& checked, const Choice& choice, LaunchSink& sink);
}  // namespace tiled

namespace hopper {
std::string legalize(const Problem& problem, Choice& choice);
void add_recipes(const Problem& problem, std::vector<Choice>& recipes);
std::vector<KernelSpec> kernels(const Solution& solution);
void launch(CheckedCall& checked, const Choice& choice, LaunchSink& sink);
}  // namespace hopper

}  // namespace kjit::attention
