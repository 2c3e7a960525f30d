// What the variants `mfma` and `wmma` of every op share: the atom of templates/mma/amd.h.
#pragma once

#include "dispatch/choice.h"
#include "dispatch/kernel_spec.h"
#include "mma/shapes.h"

namespace kjit {

// A GPU has one generation, which `legalize` fills in. The host emulates whichever a choice names.
constexpr Field mfma_generation_param(int slot) {
  return {.name = "generation", .slot = slot, .min = 2, .max = 4};
}
constexpr Field wmma_generation_param(int slot) {
  return {.name = "generation", .slot = slot, .min = 3, .max = 5};
}

inline bool is_on_amd_atom(const Choice& choice) {
  return choice.variant->needs.is_on == kNeedsMfma.is_on || choice.variant->needs.is_on == kNeedsWmma.is_on;
}

// Returns why the target cannot run that generation, or "".
std::string legalize_generation(const Target& target, int64_t& generation);

// Gives a kernel with AMD's matrix instructions its budget of registers.
void leave_room_for_two_waves(KernelSpec& spec);

class AmdAtom {
 public:
  AmdAtom(const Choice& choice, int generation_slot)
      : is_mfma_(choice.variant->needs.is_on == kNeedsMfma.is_on),
        generation_(choice.params[generation_slot]) {}

  explicit AmdAtom(const Target& target)
      : is_mfma_(target.has_mfma()),
        generation_(std::max(target.mfma_generation(), target.wmma_generation())) {}

  [[nodiscard]] int64_t generation() const { return generation_; }
  [[nodiscard]] kj::mma::Shape shape() const { return is_mfma_ ? kj::mma::kMfmaShape : kj::mma::kWmmaShape; }
  [[nodiscard]] bool multiplies(kj_dtype dtype) const;
  // RDNA 3 has all of K in each half of a wave, so its operands take twice the registers.
  [[nodiscard]] bool replicates_k() const { return !is_mfma_ && generation_ == 3; }
  // Whether a CU, or on RDNA a WGP, has the LDS for two waves of such blocks on each of its 4 SIMDs.
  [[nodiscard]] bool fits_two_waves(int64_t threads, int64_t shared_bytes) const;
  // Of gemm/multistage.h: a second stage saves a barrier in each step.
  [[nodiscard]] int64_t gemm_stages(int64_t stage_bytes) const {
    return fits_two_waves(4 * shape().lanes, 2 * stage_bytes) ? 2 : 1;
  }
  // The most outputs in a tile of that mainloop, with so many accumulators for each.
  [[nodiscard]] int64_t most_gemm_outputs(int64_t accumulators) const {
    return (replicates_k() ? 64 : 128) * 4 * shape().lanes / accumulators;
  }

  [[nodiscard]] Part part() const;
  // Gives a kernel that has part() the constants which that names, and its budget of registers.
  void complete(KernelSpec& spec, bool bf16x3) const;

 private:
  bool is_mfma_;
  int64_t generation_;
};

}  // namespace kjit
