#include "ops/common/amd_atom.h"

#include "core/text.h"
#include "ops/common/fields.h"

namespace kjit {

std::string legalize_generation(const Target& target, int64_t& generation) {
  const int64_t own = AmdAtom(target).generation();
  generation = given_or(generation, own);
  if (generation == own || target.backend == KJ_BACKEND_HOST) return "";
  return format("{} is of generation {}, not {}", target.arch, own, generation);
}

void leave_room_for_two_waves(KernelSpec& spec) {
  spec.kernel = format("kj::mma::TwoWavesPerSimd<{}>", spec.kernel);
}

bool AmdAtom::multiplies(kj_dtype dtype) const {
  if (dtype == KJ_F32) return is_mfma_;
  if (dtype == KJ_E4M3FNUZ) return is_mfma_ && generation_ == 3;
  if (dtype == KJ_E4M3FN) return generation_ >= 4;
  return dtype == KJ_F16 || dtype == KJ_BF16;
}

bool AmdAtom::fits_two_waves(int64_t threads, int64_t shared_bytes) const {
  constexpr int64_t kWaves = 8;
  const int64_t kibibytes = is_mfma_ ? (generation_ == 4 ? 160 : 64) : (generation_ == 5 ? 320 : 128);
  return ceil_div(kWaves * shape().lanes, threads) * shared_bytes <= kibibytes << 10;
}

Part AmdAtom::part() const {
  constexpr Part kMfma{
      "mma/mfma.h", "kj::mma::Amd<kj::mma::Mfma<Config::kGeneration>, Config::Operand, Config::kSliceBytes>"};
  constexpr Part kWmma{
      "mma/wmma.h", "kj::mma::Amd<kj::mma::Wmma<Config::kGeneration>, Config::Operand, Config::kSliceBytes>"};
  return is_mfma_ ? kMfma : kWmma;
}

void AmdAtom::complete(KernelSpec& spec, bool bf16x3) const {
  // A slice gives each lane 16 bytes or one instruction's, unless high and low parts alternate sooner.
  const int64_t slice_bytes = !bf16x3 && (is_mfma_ || generation_ == 5) ? 64 : 32;
  spec.config.insert(spec.config.end(), {{"kGeneration", generation_}, {"kSliceBytes", slice_bytes}});
  leave_room_for_two_waves(spec);
}

}  // namespace kjit
