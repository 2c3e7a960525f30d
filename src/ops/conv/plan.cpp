#include "ops/conv/plan.h"

#include "mma/shapes.h"

namespace kjit::conv {
namespace {

constexpr int64_t kMaxHaloTaps = 25;  // bf16x3 promotes only between patches
constexpr int64_t kMaxHaloSpan = 7;
constexpr int64_t kShortK = 8;  // steps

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

// A tile must lie in one image, and hold finished values: in an m16n8 layout, or in 16-bit chunks.
bool tallies_in_gemm(const Problem& problem, const Choice& choice, const Path& path) {
  return tally_run(problem) != 0 && path.form.winograd == 0 && !is_grouped(problem) &&
         (kind_of(choice) == Kind::tensor_core ||
          (kind_of(choice) == Kind::hopper && choice.params[kFlat] == 0 &&
           problem.compiled[kDtype] != KJ_F32));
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

bool has_halo(const Problem& inner) {
  return inner.compiled[kStrideY] * inner.compiled[kStrideX] == 1 && frame_taps_of(inner) > 1 &&
         frame_taps_of(inner) <= kMaxHaloTaps &&
         std::max(span_of(inner, 0), span_of(inner, 1)) <= kMaxHaloSpan;
}

int64_t even_columns(const Problem& problem, int64_t most) {
  const int64_t channels = problem.compiled[kOutChannels];
  return round_up(ceil_div(channels, ceil_div(channels, most)), kj::mma::kSm90Shape.n);
}

bool suits_tma_store(const Problem& problem, const Choice& choice, const Path& path) {
  const auto& has = problem.compiled;
  return has[kDtype] != KJ_F32 && path.form.is_direct() && has[kAligned] != 0 && has[kOutChannels] % 8 == 0 &&
         (is_channels_last(problem) || may_read_planes(problem, choice, path));
}

Tiling tiling_of(const Path& path, const Choice& choice, bool planar) {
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
            .shared_bytes = 4 * (pixels + channels) * 64};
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
  const bool halo = choice.params[kFlat] == 0 && has_halo(problem);
  Tiling tiling{.threads = 0,
                .step_bytes = kSwizzleBytes,
                .halo = halo,
                .patch_height = pixels / kj::conv::kTileWidth + (halo ? span_of(problem, 0) - 1 : 0),
                .patch_width = kj::conv::kTileWidth + (halo ? span_of(problem, 1) - 1 : 0),
                .stores_by_tma = choice.params[kTmaStore] != 0 && (planar || is_channels_last(problem))};
  // Skipping the zeros after the last channel pays for a kernel of its own only where they are a tenth.
  const int64_t channel_bytes = path.padded_channels() * dtype_size(operand_dtype(problem));
  const int64_t steps = ceil_div(channel_bytes, kSwizzleBytes);
  if (steps <= 5 && steps * kSwizzleBytes - channel_bytes >= kSwizzleBytes / 2) tiling.short_slices = 2;
  const bool tallies = tallies_in_gemm(problem, choice, path);
  const auto stages = [&](bool holds_tile) {
    return warp_specialized::Stages(
        {pixels, channels},
        {.ring_columns = tiling.stores_by_tma || tallies ? channels : 0,
         .holds_tile = holds_tile,
         .halo_bytes = halo ? round_up(tiling.patch_height * tiling.patch_width, 8) * kSwizzleBytes : 0,
         .may_pair_steps = tiling.short_slices == 4 && !path.form.bf16x3 && steps * taps_of(problem) > 1});
  };
  // See staged_residual.h. Holding the tile takes room from the stages, which a halo or a short K can spare.
  const bool stages_residual = problem.compiled[kResidual] != 0 && tiling.stores_by_tma && !planar &&
                               (halo || steps * taps_of(problem) <= kShortK) && stages(true).b >= 3;
  tiling.hopper = stages(tallies || stages_residual);
  tiling.threads = tiling.hopper.threads;
  tiling.stages = tiling.hopper.b;
  tiling.shared_bytes = tiling.hopper.shared_bytes;
  return tiling;
}

}  // namespace kjit::conv
