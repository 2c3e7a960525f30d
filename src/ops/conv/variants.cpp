// The three ways to take the product. Each also takes Winograd's products.
#include "ops/conv/plan.h"

namespace kjit::conv {
namespace {

constexpr int64_t kHopperSharedBytes = (227 - 1) << 10;  // less the barriers
constexpr int64_t kSlabRowBytes = 128;
constexpr int64_t kMaxSumRegisters = 160;
constexpr int64_t kMaxHaloTaps = 25;  // they are unrolled, and a split product promotes only between patches
constexpr int64_t kMaxHaloSpan = 7;
constexpr int64_t kMaxCopyStride = 8;

constexpr Field kWinogradParam{.name = "winograd", .slot = kWinograd, .min = 0, .max = 4, .step = 2};
constexpr std::array kTiledParams{
    kWinogradParam, Field{.name = "tile_pixels", .slot = kTilePixels, .min = 64, .max = 128, .step = 64},
    Field{.name = "tile_channels", .slot = kTileChannels, .min = 32, .max = 128, .power_of_two = true}};
constexpr std::array kHopperParams{
    kWinogradParam, Field{.name = "tile_pixels", .slot = kTilePixels, .min = 128, .max = 256, .step = 128},
    Field{.name = "tile_channels", .slot = kTileChannels, .min = 16, .max = 256, .step = 16}};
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
  if (!plain_arithmetic && needs_all_of_f32(problem) && (!form.split || form.winograd == 4)) {
    return "f32 goes to the tensor cores only split, which F(4x4) never is, or as tf32";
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
  if (std::max(has[kStrideY], has[kStrideX]) > kMaxCopyStride)
    return format("TMA takes strides up to {}", kMaxCopyStride);
  params[kTilePixels] = given_or(params[kTilePixels], 128);
  const int64_t sums_per_channel = params[kTilePixels] / 128 * form_of(problem, choice).parts();
  const int64_t most =
      std::min(given_or(params[kTileChannels], 160), 2 * kMaxSumRegisters / sums_per_channel / 16 * 16);
  params[kTileChannels] = round_up(ceil_div(has[kOutChannels], ceil_div(has[kOutChannels], most)), 16);
  return "";
}

std::string legalize_tiled(const Problem& problem, const Target& target, Choice& choice) {
  auto& params = choice.params;
  const bool keeps_two_sums = kind_of(choice) == Kind::tensor_core && form_of(problem, choice).split;
  params[kTilePixels] = given_or(params[kTilePixels], 128);
  const int64_t out_channels = problem.compiled[kOutChannels];
  const int64_t usual = out_channels <= 32                                            ? 32
                        : round_up(out_channels, 64) % 128 == 0 || out_channels > 512 ? 128
                                                                                      : 64;
  params[kTileChannels] = std::min<int64_t>(given_or(params[kTileChannels], usual),
                                            keeps_two_sums ? 8192 / params[kTilePixels] : 128);
  const int64_t threads = tiling_of(problem, choice).threads;
  return threads % target.wave_size == 0
             ? ""
             : format("{} threads are not whole waves of {}", threads, target.wave_size);
}

// What kernels that write the output have compiled in. Winograd's product does not, so it serves them all.
void add_output(const Problem& problem, bool writes, KernelSpec& spec) {
  const auto& has = problem.compiled;
  spec.config.insert(spec.config.end(),
                     {{"Out", KernelSpec::ElementType{writes ? has[kDtype] : KJ_F32}},
                      {"Bias", KernelSpec::ElementType{writes ? has[kBiasDtype] : kNoDtype}},
                      {"kSilu", writes && has[kActivation] == KJ_ACTIVATION_SILU},
                      {"kResidual", writes && has[kResidual] != 0},
                      {"kChannelsLast", writes && is_channels_last(problem)},
                      {"kVectors", writes && has[kAligned] != 0 && has[kOutChannels] % 4 == 0}});
}

KernelSpec product_kernel(const Problem& problem, const Choice& choice, Form form) {
  constexpr std::array<std::string_view, 3> kFiles{"conv/portable.h", "conv/tensor_core.h", "conv/hopper.h"};
  constexpr std::array kTypes{"Portable", "TensorCore", "Hopper"};
  const auto kind = static_cast<size_t>(kind_of(choice));
  const Tiling tiling = tiling_of(problem, choice);
  KernelSpec spec{format("conv2d_{}_{}_{}", choice.variant->name, kFormWords[form.code()],
                         dtype_name(operand_dtype(problem))),
                  {kFiles[kind]},
                  format("kj::conv::{}<Config>", kTypes[kind]),
                  form.config(operand_dtype(problem)),
                  tiling.shared_bytes};
  add_output(problem, form.winograd == 0, spec);
  int slot = kKernelHeight;
  for (const char* name :
       {"kKernelHeight", "kKernelWidth", "kStrideY", "kStrideX", "kDilationY", "kDilationX"}) {
    spec.config.push_back({name, form.winograd != 0 ? 1 : problem.compiled[slot++]});
  }
  spec.config.insert(spec.config.end(), {{"kBlockM", choice.params[kTilePixels]},
                                         {"kBlockN", choice.params[kTileChannels]},
                                         {"kStages", tiling.stages}});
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
  const int64_t pixels = choice.params[kTilePixels];
  const int64_t channels = choice.params[kTileChannels];
  if (kind_of(choice) == Kind::portable) {
    return {.threads = pixels * channels / 64,
            .chunk_bytes = kj::conv::kBf16x3Run * dtype_size(operand_dtype(problem))};
  }
  if (kind_of(choice) == Kind::tensor_core) {
    return {
        .threads = 128, .chunk_bytes = 64, .stages = 4, .shared_bytes = 4 * (pixels + channels) * (64 + 16)};
  }
  const bool halo = choice.params[kWinograd] == 0 &&
                    problem.compiled[kStrideY] * problem.compiled[kStrideX] == 1 && taps_of(problem) > 1 &&
                    taps_of(problem) <= kMaxHaloTaps &&
                    std::max(span_of(problem, 0), span_of(problem, 1)) <= kMaxHaloSpan;
  Tiling tiling{.threads = 384,
                .chunk_bytes = kSlabRowBytes,
                .halo = halo,
                .patch_height = pixels / kj::conv::kTileWidth + (halo ? span_of(problem, 0) - 1 : 0),
                .patch_width = kj::conv::kTileWidth + (halo ? span_of(problem, 1) - 1 : 0)};
  const int64_t patch_bytes = round_up(tiling.patch_height * tiling.patch_width, 8) * kSlabRowBytes;
  const int64_t weight_bytes = channels * kSlabRowBytes;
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
  std::vector<KernelSpec> kernels{product_kernel(problem, choice, form),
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
