// The three mainloops of the implicit GEMM. Each also runs Winograd's batch of GEMMs.
#include "mma/shapes.h"
#include "ops/conv/plan.h"

namespace kjit::conv {
namespace {

constexpr int64_t kMaxAccumulators = 160;
constexpr int64_t kMaxHaloTaps = 25;  // they are unrolled, and bf16x3 promotes only between patches
constexpr int64_t kMaxHaloSpan = 7;
constexpr int64_t kMaxTmaStride = 8;

constexpr Field kWinogradParam{.name = "winograd", .slot = kWinograd, .min = 0, .max = 4, .step = 2};
constexpr std::array kTiledParams{
    kWinogradParam, Field{.name = "tile_pixels", .slot = kBlockM, .min = 64, .max = 128, .step = 64},
    Field{.name = "tile_channels", .slot = kBlockN, .min = 32, .max = 128, .power_of_two = true}};
constexpr std::array kHopperParams{
    kWinogradParam, Field{.name = "tile_pixels", .slot = kBlockM, .min = 128, .max = 256, .step = 128},
    Field{.name = "tile_channels", .slot = kBlockN, .min = 16, .max = 256, .step = 16}};
constexpr std::array kVariants{Variant{"portable", kTiledParams},
                               Variant{"tensor_core", kTiledParams, kNeedsMmaSync},
                               Variant{"hopper", kHopperParams, kNeedsWgmma}};

std::string why_not_form(const Problem& problem, const Choice& choice) {
  const Form form = form_of(problem, choice);
  const bool plain_arithmetic = kind_of(choice) == Kind::portable;
  if (form.winograd != choice.params[kWinograd])
    return format("the weights are prepared as {}", kFormWords[form.code()]);
  if (form.winograd != 0 && !suits_winograd(problem))
    return "Winograd is for a 3x3 kernel with stride and dilation 1";
  if (!plain_arithmetic && needs_all_of_f32(problem) && (!form.bf16x3 || form.winograd == 4)) {
    return "f32 goes to the tensor cores only as bf16x3, which F(4x4) never is, or as tf32";
  }
  if (form.winograd == 4 && problem.compiled[kAllows4x4] == 0 &&
      !(plain_arithmetic && operand_dtype(problem) == KJ_F32)) {
    return "F(4x4) in tf32 or 16 bits needs allow_winograd_4x4";
  }
  if (form.winograd != 0 && !is_prepared(problem) &&
      prepared_bytes(problem, form) > kMaxWinogradWeightBytes) {
    return "the weights would take more than 128 MiB of workspace; prepare them";
  }
  return "";
}

std::string legalize_hopper(const Problem& problem, Choice& choice) {
  const auto& has = problem.compiled;
  auto& params = choice.params;
  constexpr int64_t kN = kj::mma::kSm90Shape.n;
  if (std::max(has[kStrideY], has[kStrideX]) > kMaxTmaStride)
    return format("TMA takes strides up to {}", kMaxTmaStride);
  params[kBlockM] = given_or(params[kBlockM], 128);
  const int64_t accumulators_per_channel =
      params[kBlockM] / (2 * kj::mma::kSm90Shape.m) * form_of(problem, choice).parts();
  const int64_t most =
      std::min(given_or(params[kBlockN], 160), 2 * kMaxAccumulators / accumulators_per_channel / kN * kN);
  params[kBlockN] = round_up(ceil_div(has[kOutChannels], ceil_div(has[kOutChannels], most)), kN);
  return "";
}

std::string legalize_tiled(const Problem& problem, const Target& target, Choice& choice) {
  auto& params = choice.params;
  const bool has_two_accumulators = kind_of(choice) == Kind::tensor_core && form_of(problem, choice).bf16x3;
  params[kBlockM] = given_or(params[kBlockM], 128);
  const int64_t out_channels = problem.compiled[kOutChannels];
  const int64_t usual = out_channels <= 32                                            ? 32
                        : round_up(out_channels, 64) % 128 == 0 || out_channels > 512 ? 128
                                                                                      : 64;
  params[kBlockN] = std::min<int64_t>(given_or(params[kBlockN], usual),
                                      has_two_accumulators ? 8192 / params[kBlockM] : 128);
  const int64_t threads = tiling_of(problem, choice).threads;
  return threads % target.wave_size == 0
             ? ""
             : format("{} threads are not whole waves of {}", threads, target.wave_size);
}

// What kernels that write the output have compiled in. Winograd's GEMM does not, so it serves them all.
void add_output(const Problem& problem, bool writes, KernelSpec& spec) {
  const auto& has = problem.compiled;
  spec.config.insert(spec.config.end(),
                     {{"Out", KernelSpec::ElementType{writes ? has[kDtype] : KJ_F32}},
                      {"Bias", KernelSpec::ElementType{writes ? has[kBiasDtype] : kNoDtype}},
                      {"kActivation", writes ? has[kActivation] : KJ_ACTIVATION_NONE},
                      {"kResidual", writes && has[kResidual] != 0},
                      {"kChannelsLast", writes && is_channels_last(problem)},
                      {"kVectors", writes && has[kAligned] != 0 && has[kOutChannels] % 4 == 0}});
  add_epilogue(writes ? has[kEpilogue] : 0, spec);
}

// A mainloop of templates/gemm, and its template arguments between Config and the epilogue.
std::vector<Part> gemm_parts(Kind kind) {
  constexpr Part kIm2col{"conv/im2col_loader.h", "kj::conv::Im2colLoader"};
  if (kind == Kind::portable) return {{"gemm/simt.h", "kj::gemm::Simt"}, kIm2col};
  if (kind == Kind::tensor_core) return {{"gemm/multistage.h", "kj::gemm::Multistage"}, kSm80Atom, kIm2col};
  return {{"gemm/warp_specialized.h", "kj::gemm::WarpSpecialized"},
          kSm90Atom,
          {"conv/tma_loader.h", "kj::conv::TmaLoader<Config>"}};
}

KernelSpec gemm_kernel(const Problem& problem, const Choice& choice, Form form) {
  std::vector<Part> parts = gemm_parts(kind_of(choice));
  parts.push_back({"conv/epilogue.h", "kj::conv::Epilogue<Config>"});
  const Tiling tiling = tiling_of(problem, choice);
  KernelSpec spec{format("conv2d_{}_{}_{}", choice.variant->name, kFormWords[form.code()],
                         dtype_name(operand_dtype(problem))),
                  {},
                  {},
                  form.config(operand_dtype(problem)),
                  tiling.shared_bytes};
  spec.assemble(parts);
  add_output(problem, form.winograd == 0, spec);
  int slot = kKernelHeight;
  for (const char* name :
       {"kKernelHeight", "kKernelWidth", "kStrideY", "kStrideX", "kDilationY", "kDilationX"}) {
    spec.config.push_back({name, form.winograd != 0 ? 1 : problem.compiled[slot++]});
  }
  spec.config.insert(
      spec.config.end(),
      {{"kBlockM", choice.params[kBlockM]}, {"kBlockN", choice.params[kBlockN]}, {"kStages", tiling.stages}});
  if (kind_of(choice) != Kind::hopper) return spec;
  spec.config.insert(spec.config.end(), {{"kHalo", tiling.halo},
                                         {"kPatchHeight", tiling.patch_height},
                                         {"kPatchWidth", tiling.patch_width},
                                         {"kPatchStages", tiling.patch_stages}});
  spec.arch_specific = true;
  return spec;
}

}  // namespace

std::span<const Variant> all_variants() { return kVariants; }

Form form_of(const Problem& problem, const Choice& choice) {
  if (is_prepared(problem)) return Form::of(problem.compiled[kForm]);
  return {choice.params[kWinograd], needs_all_of_f32(problem) && kind_of(choice) != Kind::portable};
}

Tiling tiling_of(const Problem& problem, const Choice& choice) {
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
  const bool halo = choice.params[kWinograd] == 0 &&
                    problem.compiled[kStrideY] * problem.compiled[kStrideX] == 1 && taps_of(problem) > 1 &&
                    taps_of(problem) <= kMaxHaloTaps &&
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

std::string ConvOp::legalize(const Problem& problem, const Target& target, Choice& choice) const {
  if (!choice.variant->exists_on(target)) return choice.variant->why_missing_on(target);
  choice.params[kWinograd] = given_or(choice.params[kWinograd], Form::of(problem.compiled[kForm]).winograd);
  if (std::string why = why_not_form(problem, choice); !why.empty()) return why;
  return kind_of(choice) == Kind::hopper ? legalize_hopper(problem, choice)
                                         : legalize_tiled(problem, target, choice);
}

std::vector<Choice> ConvOp::recipes(const Problem& problem, const Target& target) const {
  std::vector<Choice> recipes;
  const auto add = [&](Kind kind, int64_t winograd, int64_t pixels, int64_t channels) {
    recipes.push_back(
        {&kVariants[static_cast<size_t>(kind)], {winograd, pixels, channels, kUnset, kUnset, kUnset}});
  };
  for (const int64_t winograd : {0, 2, 4}) {
    for (const auto& [pixels, channels] :
         {std::pair(128, 64), {128, 128}, {128, 160}, {128, 256}, {256, 80}, {256, 128}, {256, 160}}) {
      if (winograd == 0 || channels >= 160) add(Kind::hopper, winograd, pixels, channels);
    }
    for (const int64_t pixels : {128, 64}) {
      add(Kind::tensor_core, winograd, pixels, kUnset);
      if (needs_all_of_f32(problem) || !target.has_tensor_cores())
        add(Kind::portable, winograd, pixels, kUnset);
    }
  }
  return recipes;
}

// Channel counts stay run-time arguments, so that a model's layers share a few kernels.
std::vector<KernelSpec> ConvOp::kernels(const Solution& solution) const {
  const auto& [problem, choice] = solution;
  const auto& has = problem.compiled;
  const Form form = form_of(problem, choice);
  const std::string images = format("{}_{}", dtype_name(has[kDtype]), kLayoutWords[has[kLayout]]);
  std::vector<KernelSpec> kernels{gemm_kernel(problem, choice, form),
                                  {"conv2d_finish_" + images,
                                   {"conv/finish.h"},
                                   "kj::conv::Finish<Config>",
                                   {{"kWinograd", form.winograd}}}};
  add_output(problem, true, kernels.back());
  for (KernelSpec& kernel : kernels) add_option_constants(problem, kernel.config);
  if (stages(problem, form)) {
    KernelSpec& stage = kernels.emplace_back(KernelSpec{"conv2d_stage_" + images,
                                                        {"conv/stage.h"},
                                                        "kj::conv::Stage<Config>",
                                                        form.config(operand_dtype(problem))});
    stage.config.insert(stage.config.end(), {{"X", element_type(problem, kDtype)},
                                             {"kChannelsLast", is_channels_last(problem)},
                                             {"kVectors", is_channels_last(problem) && has[kAligned] != 0 &&
                                                              has[kInChannels] % 8 == 0}});
  }
  if (!is_prepared(problem))
    kernels.push_back(prepare_kernel(has[kWeightDtype], operand_dtype(problem), form));
  return kernels;
}

}  // namespace kjit::conv
