// The legal choices: the implicit GEMM's three mainloops, each of which also runs Winograd, and `depthwise`.
#include "mma/shapes.h"
#include "ops/conv/wave_tile.h"

namespace kjit::conv {
namespace {

constexpr int64_t kMaxAccumulators = 160;
constexpr int64_t kMaxTmaStride = 8;
// A frame's taps are unrolled over a thread's pixels, and a block keeps all the taps of 32 channels in f32.
constexpr int64_t kMaxDepthwiseFrameTaps = 81;
constexpr int64_t kMaxDepthwiseTaps = 343;
constexpr int64_t kMaxDepthwiseAccumulators = 64;
constexpr int64_t kMaxDepthwiseWindow = 36;

constexpr Field kWinogradParam{.name = "winograd", .slot = kWinograd, .min = 0, .max = 4, .step = 2};
constexpr Field kFoldParam{.name = "fold", .slot = kFold, .min = 0, .max = 1};
constexpr std::array kTiledParams{
    kWinogradParam, Field{.name = "tile_pixels", .slot = kBlockM, .min = 64, .max = 128, .step = 64},
    Field{.name = "tile_channels", .slot = kBlockN, .min = 32, .max = 128, .power_of_two = true}, kFoldParam};
constexpr std::array<Field, 5> amd_params(const Field& generation) {
  return {kTiledParams[0], kTiledParams[1], kTiledParams[2], kFoldParam, generation};
}
constexpr std::array kMfmaParams = amd_params(mfma_generation_param(kGeneration));
constexpr std::array kWmmaParams = amd_params(wmma_generation_param(kGeneration));
constexpr std::array kHopperParams{
    kWinogradParam,
    Field{.name = "tile_pixels", .slot = kBlockM, .min = 64, .max = 256, .power_of_two = true},
    Field{.name = "tile_channels", .slot = kBlockN, .min = 16, .max = 256, .step = 16},
    kFoldParam,
    Field{.name = "flat", .slot = kFlat, .min = 0, .max = 1},
    Field{.name = "tma_store", .slot = kTmaStore, .min = 0, .max = 1}};
constexpr std::array kDepthwiseParams{
    Field{.name = "tile_rows", .slot = kTileRows, .max = 8, .power_of_two = true},
    Field{.name = "tile_columns", .slot = kTileColumns, .max = 8, .power_of_two = true}};
constexpr std::array kVariants{Variant{"portable", kTiledParams},
                               Variant{"tensor_core", kTiledParams, kNeedsMmaSync},
                               Variant{"hopper", kHopperParams, kNeedsWgmma},
                               Variant{"depthwise", kDepthwiseParams},
                               Variant{"mfma", kMfmaParams, kNeedsMfma},
                               Variant{"wmma", kWmmaParams, kNeedsWmma}};

std::string why_not_form(const Problem& problem, const Choice& choice) {
  const Form form = form_of(problem, choice);
  const bool plain_arithmetic = kind_of(choice) == Kind::portable;
  if (form.winograd != choice.params[kWinograd])
    return format("the weights are prepared as {}", kFormWords[form.code()]);
  if (form.winograd != 0 && !is_plain_3x3(problem))
    return "Winograd is for a 3x3 kernel with stride and dilation 1, in 2D and with one group";
  if (is_on_amd_atom(choice) && operand_dtype(problem) == KJ_F32 && (!form.bf16x3 || form.winograd == 4))
    return "f32 goes to AMD's matrix cores only as bf16x3, which F(4x4) never is";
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
  const Path path = Path::of(problem, choice);
  const auto& has = path.inner.compiled;
  auto& params = choice.params;
  constexpr int64_t kN = kj::mma::kSm90Shape.n;
  if (std::max(has[kStrideY], has[kStrideX]) > kMaxTmaStride)
    return format("TMA takes strides up to {}", kMaxTmaStride);
  if (is_grouped(problem)) return "a step of K would reach into the next group's channels";
  const bool is_pointwise = frame_taps_of(path.inner) == 1 && path.form.winograd == 0;
  params[kFlat] = given_or(params[kFlat], is_pointwise && tally_run(problem) == 0 ? 1 : 0);
  if (params[kFlat] != 0 && path.form.winograd != 0) return "Winograd's tiles are flat already";
  params[kBlockM] = given_or(params[kBlockM], 128);
  if (params[kBlockM] < 128 && params[kFlat] == 0) return "a patch has at least 128 pixels";
  const int64_t accumulators_per_channel =
      ceil_div(params[kBlockM], 2 * kj::mma::kSm90Shape.m) * form_of(problem, choice).parts();
  const int64_t most =
      std::min(given_or(params[kBlockN], 160), 2 * kMaxAccumulators / accumulators_per_channel / kN * kN);
  params[kBlockN] = even_columns(problem, most);
  // It would round a flat tile's rows up to 16 pixels, unless they join up.
  const bool is_gemm = is_pointwise && has[kStrideY] * has[kStrideX] == 1;
  params[kTmaStore] = suits_tma_store(problem, choice, path)
                          ? given_or(params[kTmaStore], params[kFlat] == 0 || is_gemm ? 1 : 0)
                          : 0;
  return tiling_of(path, choice).stages >= 2
             ? ""
             : "its halo and its output leave no room for two stages of weights";
}

std::string legalize_tiled(const Problem& problem, const Target& target, Choice& choice) {
  auto& params = choice.params;
  const bool has_two_accumulators = kind_of(choice) == Kind::tensor_core && form_of(problem, choice).bf16x3;
  params[kBlockM] = given_or(params[kBlockM], 128);
  const int64_t out_channels = per_group(problem, kOutChannels);
  const int64_t usual = out_channels <= 32                                            ? 32
                        : round_up(out_channels, 64) % 128 == 0 || out_channels > 512 ? 128
                                                                                      : 64;
  params[kBlockN] = std::min<int64_t>(given_or(params[kBlockN], usual),
                                      has_two_accumulators ? 8192 / params[kBlockM] : 128);
  if (is_on_amd_atom(choice)) {
    if (std::string why = legalize_generation(target, params[kGeneration]); !why.empty()) return why;
    const int64_t outputs = AmdAtom(choice, kGeneration).most_gemm_outputs(form_of(problem, choice).parts());
    params[kBlockN] = std::min(params[kBlockN], outputs / params[kBlockM]);
  }
  const int64_t threads = tiling_of(Path::of(problem, choice), choice).threads;
  return threads % target.wave_size == 0
             ? ""
             : format("{} threads are not whole waves of {}", threads, target.wave_size);
}

std::string legalize_depthwise(const Problem& problem, Choice& choice) {
  const auto& has = problem.compiled;
  auto& params = choice.params;
  if (per_group(problem, kInChannels) * per_group(problem, kOutChannels) != 1)
    return "it is for one input and one output channel in each group";
  if (params[kWinograd] > 0 || has[kForm] > KJ_FORM_DIRECT)
    return "it reads plain weights or the direct form";
  if (has[kUpsample] != 0) return "it does not upsample";
  if (frame_taps_of(problem) > kMaxDepthwiseFrameTaps || taps_of(problem) > kMaxDepthwiseTaps) {
    return format("it takes up to {} taps in a frame, and {} in all", kMaxDepthwiseFrameTaps,
                  kMaxDepthwiseTaps);
  }
  params[kTileRows] = given_or(params[kTileRows], is_channels_last(problem) ? 2 : 4);
  params[kTileColumns] = given_or(params[kTileColumns], 4);
  for (const int axis : {0, 1}) {
    int64_t& side = params[kTileRows + axis];
    while (side > 1 && window_of(problem, axis, side) > kMaxDepthwiseWindow) side /= 2;
    if (span_of(problem, axis) > kMaxDepthwiseWindow)
      return format("a kernel may span up to {}", kMaxDepthwiseWindow);
  }
  const int64_t run = kj::conv::depthwise_shape(is_channels_last(problem)).run;
  params[kTileRows] = std::min(params[kTileRows], kMaxDepthwiseAccumulators / run / params[kTileColumns]);
  return "";
}

std::string legalize_fold(const Problem& problem, Choice& choice) {
  const Form form = form_of(problem, choice);
  const bool can = suits_folding(problem, form) &&
                   prepared_bytes(Path(problem, form, Feed::folded).inner, form) <= kMaxFoldedWeightBytes;
  choice.params[kFold] = given_or(choice.params[kFold], can && frame_taps_of(problem) > 1 ? 1 : 0);
  if (can || choice.params[kFold] == 0) return "";
  return format(
      "folding is for up to {} input channels and 16 MiB of direct weights, with no groups, dilation or "
      "upsample",
      kMaxFoldedChannels);
}

}  // namespace

std::span<const Variant> all_variants() { return kVariants; }

std::string ConvOp::legalize(const Problem& problem, const Target& target, Choice& choice) const {
  if (!choice.variant->exists_on(target)) return choice.variant->why_missing_on(target);
  if (kind_of(choice) == Kind::depthwise) return legalize_depthwise(problem, choice);
  choice.params[kWinograd] = given_or(choice.params[kWinograd], Form::of(problem.compiled[kForm]).winograd);
  if (std::string why = why_not_form(problem, choice); !why.empty()) return why;
  if (std::string why = legalize_fold(problem, choice); !why.empty()) return why;
  return kind_of(choice) == Kind::hopper ? legalize_hopper(problem, choice)
                                         : legalize_tiled(problem, target, choice);
}

std::vector<Choice> ConvOp::recipes(const Problem& problem, const Target& target) const {
  std::vector<Choice> recipes;
  const auto add = [&](Kind kind, const Params& params) {
    recipes.push_back({&kVariants[static_cast<size_t>(kind)], params});
  };
  using Tiles = std::vector<std::array<int64_t, 2>>;
  for (const auto& [rows, columns] : is_channels_last(problem)
                                         ? Tiles{{1, 4}, {2, 4}, {4, 2}, {4, 4}, {8, 2}}
                                         : Tiles{{4, 2}, {8, 2}, {2, 4}, {4, 4}, {8, 4}, {2, 8}, {4, 8}})
    add(Kind::depthwise, {kUnset, kUnset, kUnset, kUnset, kUnset, rows, columns});
  for (const bool flat : {false, true}) {
    for (const warp_specialized::Tile tile : kHopperTiles) {
      if (is_worth_trying(problem, tile, flat))
        add(Kind::hopper, {0, tile.rows, tile.columns, kUnset, flat ? 1 : 0});
    }
  }
  for (const int64_t winograd : {0, 2, 4}) {
    for (const auto& [pixels, channels] : {std::pair(128, 160), {128, 256}, {256, 160}}) {
      if (winograd != 0) add(Kind::hopper, {winograd, pixels, channels});
    }
    for (const int64_t pixels : {128, 64}) {
      for (const Kind kind : {Kind::tensor_core, Kind::mfma, Kind::wmma}) add(kind, {winograd, pixels});
      if (needs_all_of_f32(problem) || !target.has_tensor_cores()) add(Kind::portable, {winograd, pixels});
    }
  }
  return recipes;
}

}  // namespace kjit::conv
