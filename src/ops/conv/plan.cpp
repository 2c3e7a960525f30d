#include "ops/conv/plan.h"

#include "mma/shapes.h"

namespace kjit::conv {
namespace {

constexpr int64_t kMaxHaloTaps = 25;  // they are unrolled, and bf16x3 promotes only between patches
constexpr int64_t kMaxHaloSpan = 7;

bool may_read_planes(const Problem& problem, const Choice& choice, const Path& path) {
  const auto& has = problem.compiled;
  return kind_of(choice) == Kind::hopper && choice.params[kFlat] != 0 && path.feed == Feed::staged &&
         !is_channels_last(problem) && !is_volume(problem) && has[kDtype] != KJ_F32 && has[kUpsample] == 0 &&
         taps_of(problem) * has[kStrideY] * has[kStrideX] == 1;
}

}  // namespace

Form form_of(const Problem& problem, const Choice& choice) {
  if (is_prepared(problem)) return Form::of(problem.compiled[kForm]);
  const bool on_tensor_cores = kind_of(choice) == Kind::tensor_core || kind_of(choice) == Kind::hopper;
  if (kind_of(choice) == Kind::depthwise) return {};
  // AMD's atoms have no tf32, so there bf16x3 serves a call that allows it too.
  const bool bf16x3 = is_on_amd_atom(choice) ? operand_dtype(problem) == KJ_F32
                                             : needs_all_of_f32(problem) && on_tensor_cores;
  return {choice.params[kWinograd], bf16x3,
          choice.params[kWinograd] == 0 && problem.compiled[kUpsample] != 0 && is_plain_3x3(problem)};
}

Feed usual_feed(const Problem& problem, Form form) {
  const auto& has = problem.compiled;
  const bool stages = form.winograd != 0 || form.bf16x3 || !is_channels_last(problem) || has[kAligned] == 0 ||
                      operand_dtype(problem) != has[kDtype] || per_group(problem, kInChannels) % 8 != 0 ||
                      (has[kUpsample] != 0 && !form.upsampled);
  return stages ? Feed::staged : Feed::in_place;
}

bool suits_folding(const Problem& problem, Form form) {
  const auto& has = problem.compiled;
  return form.is_direct() && has[kInChannels] <= kMaxFoldedChannels && !is_grouped(problem) &&
         has[kUpsample] == 0 && has[kDilationY] * has[kDilationX] == 1;
}

Path::Path(const Problem& problem, Form weights, Feed input) : form(weights), feed(input), inner(problem) {
  auto& has = inner.compiled;
  if (!form.is_direct()) has[kKernelHeight] = has[kKernelWidth] = form.upsampled ? 2 : 1;
  if (feed != Feed::folded) return;
  has[kInChannels] *= std::min(has[kStrideY], has[kKernelHeight]) * has[kKernelWidth];
  has[kKernelHeight] = static_cast<int32_t>(ceil_div(has[kKernelHeight], has[kStrideY]));
  has[kKernelWidth] = has[kStrideY] = has[kStrideX] = 1;
}

Path Path::of(const Problem& problem, const Choice& choice) {
  const Form form = form_of(problem, choice);
  if (kind_of(choice) == Kind::depthwise) return {problem, form, Feed::in_place};
  return {problem, form, choice.params[kFold] > 0 ? Feed::folded : usual_feed(problem, form)};
}

// A tile must lie in one image, and hold finished values in an m16n8 layout.
bool tallies_in_gemm(const Problem& problem, const Choice& choice, const Path& path) {
  return tally_run(problem) != 0 && path.form.winograd == 0 && !is_grouped(problem) &&
         (kind_of(choice) == Kind::tensor_core ||
          (kind_of(choice) == Kind::hopper && choice.params[kFlat] == 0));
}

bool may_split_k(const Problem& problem, const Choice& choice, const Path& path) {
  return kind_of(choice) != Kind::depthwise && path.form.is_direct() && !is_grouped(problem) &&
         !tallies_in_gemm(problem, choice, path);
}

KernelPlaces::KernelPlaces(const Problem& problem, const Choice& choice, const Path& path) {
  if (path.form.winograd != 0 || may_split_k(problem, choice, path)) finish = count++;
  if (path.feed != Feed::in_place) feed = count++;
  if (!is_prepared(problem) && path.feed != Feed::folded && kind_of(choice) != Kind::depthwise)
    prepare = count++;
  if (may_read_planes(problem, choice, path)) planar = count++;
  if (tally_run(problem) == 0) return;
  if (!tallies_in_gemm(problem, choice, path)) measure = count++;
  merge = count++;
}

Tiling tiling_of(const Path& path, const Choice& choice) {
  if (kind_of(choice) == Kind::depthwise) return {.threads = kj::conv::kDepthwiseThreads, .step_bytes = 0};
  const Problem& problem = path.inner;
  const int64_t pixels = choice.params[kBlockM];
  const int64_t channels = choice.params[kBlockN];
  if (kind_of(choice) == Kind::portable) {
    return {.threads = pixels * channels / 64,
            .step_bytes = kj::kBf16x3Run * dtype_size(operand_dtype(problem))};
  }
  if (kind_of(choice) == Kind::tensor_core) {
    return {.threads = 4 * kj::mma::kSm80Shape.lanes,
            .step_bytes = 64,
            .stages = 4,
            .shared_bytes = 4 * (pixels + channels) * (64 + 16)};
  }
  if (is_on_amd_atom(choice)) {
    const AmdAtom atom(choice, kGeneration);
    const int64_t stage_bytes = (pixels + channels) * (64 + 16);
    const int64_t stages = atom.gemm_stages(stage_bytes);
    return {.threads = 4 * int64_t{atom.shape().lanes},
            .step_bytes = 64,
            .stages = stages,
            .shared_bytes = stages * stage_bytes};
  }
  const bool halo = choice.params[kFlat] == 0 &&
                    problem.compiled[kStrideY] * problem.compiled[kStrideX] == 1 &&
                    frame_taps_of(problem) > 1 && frame_taps_of(problem) <= kMaxHaloTaps &&
                    std::max(span_of(problem, 0), span_of(problem, 1)) <= kMaxHaloSpan;
  Tiling tiling{.threads = 3 * kj::mma::kSm90Shape.lanes,
                .step_bytes = kSwizzleBytes,
                .halo = halo,
                .patch_height = pixels / kj::conv::kTileWidth + (halo ? span_of(problem, 0) - 1 : 0),
                .patch_width = kj::conv::kTileWidth + (halo ? span_of(problem, 1) - 1 : 0)};
  const int64_t patch_bytes = round_up(tiling.patch_height * tiling.patch_width, 8) * kSwizzleBytes;
  const int64_t weight_bytes = channels * kSwizzleBytes;
  tiling.patch_stages = halo ? 2 : std::min<int64_t>(kHopperSharedBytes / (patch_bytes + weight_bytes), 8);
  tiling.stages =
      std::min<int64_t>((kHopperSharedBytes - tiling.patch_stages * patch_bytes) / weight_bytes, 10);
  tiling.shared_bytes = tiling.patch_stages * patch_bytes + tiling.stages * weight_bytes + 1024;
  return tiling;
}

}  // namespace kjit::conv
