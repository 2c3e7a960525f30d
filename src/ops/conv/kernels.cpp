// The kernels of a choice. Channel counts stay run-time arguments, so that a model's layers share a few.
#include "mma/shapes.h"
#include "ops/conv/plan.h"

namespace kjit::conv {
namespace {

void add_constants(KernelSpec& spec, std::initializer_list<KernelSpec::Constant> constants) {
  spec.config.insert(spec.config.end(), constants);
}

std::string name_of(const Problem& problem, std::string_view step) {
  return format("{}_{}_{}_{}", problem.op->name(), step, dtype_name(problem.compiled[kDtype]),
                kLayoutWords[problem.compiled[kLayout]]);
}

// What kernels that write the output have compiled in. Winograd's GEMM does not, so it serves them all.
// Each run of 4 channels starts at a multiple of 4 past a multiple of `channels`.
void add_output(const Problem& problem, bool writes, int64_t channels, KernelSpec& spec) {
  const auto& has = problem.compiled;
  add_constants(spec, {{"Out", KernelSpec::ElementType{writes ? has[kDtype] : KJ_F32}},
                       {"Scale", KernelSpec::ElementType{writes ? has[kScaleDtype] : kNoDtype}},
                       {"Bias", KernelSpec::ElementType{writes ? has[kBiasDtype] : kNoDtype}},
                       {"Add", KernelSpec::ElementType{writes ? has[kAddDtype] : kNoDtype}},
                       {"kActivation", writes ? has[kActivation] : KJ_ACTIVATION_NONE},
                       {"kResidual", writes && has[kResidual] != 0},
                       {"kReluAfterResidual", writes && has[kReluAfterResidual] != 0},
                       {"kChannelsLast", writes && is_channels_last(problem)},
                       {"kVectors", writes && has[kAligned] != 0 && channels % 4 == 0}});
  add_epilogue(writes ? has[kEpilogue] : 0, spec);
}

void add_geometry(const Problem& problem, KernelSpec& spec) {
  int slot = kKernelDepth;
  for (const char* name : {"kKernelDepth", "kKernelHeight", "kKernelWidth", "kStrideZ", "kStrideY",
                           "kStrideX", "kDilationZ", "kDilationY", "kDilationX"}) {
    spec.config.push_back({name, setting_of(problem, slot++)});
  }
  spec.config.push_back({"kVolume", is_volume(problem)});
}

bool reads_vectors(const Problem& problem, int64_t channels) {
  return is_channels_last(problem) && problem.compiled[kAligned] != 0 && channels % 8 == 0;
}

// As the caller's weights lie in memory.
KernelSpec::ElementType stored_weight_type(const Problem& problem) {
  return {Form::of(problem.compiled[kForm]).stored_dtype(problem.compiled[kWeightDtype])};
}

// A mainloop of templates/gemm, and its template arguments between Config and the epilogue.
std::vector<Part> gemm_parts(const Choice& choice, bool planar) {
  constexpr Part kIm2col{"conv/im2col_loader.h", "kj::conv::Im2colLoader"};
  constexpr Part kPatches{"conv/tma_loader.h", "kj::conv::TmaLoader<Config>"};
  constexpr Part kBoxes{"conv/flat_loader.h", "kj::conv::BoxLoader<Config>"};
  constexpr Part kPlanes{"conv/flat_loader.h", "kj::conv::PlanarLoader<Config>"};
  if (kind_of(choice) == Kind::portable) return {{"gemm/simt.h", "kj::gemm::Simt"}, kIm2col};
  if (kind_of(choice) == Kind::tensor_core)
    return {{"gemm/multistage.h", "kj::gemm::Multistage"}, kSm80Atom, kIm2col};
  if (is_on_amd_atom(choice))
    return {{"gemm/multistage.h", "kj::gemm::Multistage"}, AmdAtom(choice, kGeneration).part(), kIm2col};
  const Part& channels_last = choice.params[kFlat] != 0 ? kBoxes : kPatches;
  return {
      {"gemm/warp_specialized.h", "kj::gemm::WarpSpecialized"}, kSm90Atom, planar ? kPlanes : channels_last};
}

KernelSpec gemm_kernel(const Problem& problem, const Choice& choice, const Path& path, bool planar) {
  std::vector<Part> parts = gemm_parts(choice, planar);
  const Tiling tiling = tiling_of(path, choice, planar);
  parts.push_back(tiling.stores_by_tma
                      ? Part{"conv/staged_epilogue.h", "kj::conv::StagedEpilogue<Config>"}
                      : Part{tiling.hopper.chunks != 0 ? "conv/deferred_tally.h" : "conv/epilogue.h",
                             "kj::conv::Epilogue<Config>"});
  KernelSpec spec{
      format("{}_{}_{}_{}", problem.op->name(), choice.variant->name,
             planar ? "planar" : kFormWords[path.form.code()], dtype_name(operand_dtype(problem))),
      {},
      {},
      path.form.config(operand_dtype(problem)),
      tiling.shared_bytes};
  spec.assemble(parts);
  add_output(problem, path.form.winograd == 0, per_group(problem, kOutChannels), spec);
  add_geometry(path.inner, spec);
  add_constants(spec, {{"kGrouped", is_grouped(problem)},
                       {"kMaySplit", may_split_k(problem, choice, path)},
                       {"kTallyRun", tallies_in_gemm(problem, choice, path) ? tally_run(problem) : 0},
                       {"kBlockM", choice.params[kBlockM]},
                       {"kBlockN", choice.params[kBlockN]},
                       {"kStages", tiling.stages}});
  if (is_on_amd_atom(choice)) AmdAtom(choice, kGeneration).complete(spec, path.form.bf16x3);
  if (kind_of(choice) == Kind::tensor_core || is_on_amd_atom(choice))
    add_constants(spec, {{"kStepBytes", tiling.step_bytes}});
  if (kind_of(choice) != Kind::hopper) return spec;
  add_constants(spec, {{"kHalo", tiling.halo},
                       {"kPatchHeight", tiling.patch_height},
                       {"kPatchWidth", tiling.patch_width},
                       {"kPatchStages", tiling.hopper.a},
                       {"kShortSlices", tiling.short_slices}});
  tiling.hopper.add_to(spec);
  return spec;
}

KernelSpec depthwise_kernel(const Problem& problem, const Choice& choice) {
  const int64_t channels = problem.compiled[kOutChannels];
  KernelSpec spec{name_of(problem, "depthwise"),
                  {"conv/depthwise.h"},
                  "kj::conv::Depthwise<Config>",
                  {{"Weight", stored_weight_type(problem)},
                   {"kPackedInput", reads_vectors(problem, channels)},
                   {"kTileRows", choice.params[kTileRows]},
                   {"kTileColumns", choice.params[kTileColumns]}}};
  add_output(problem, true, channels, spec);
  add_geometry(problem, spec);
  return spec;
}

KernelSpec finish_kernel(const Problem& problem, Form form) {
  KernelSpec spec{name_of(problem, "finish"),
                  {"conv/finish.h"},
                  "kj::conv::Finish<Config>",
                  {{"kWinograd", form.winograd}}};
  add_output(problem, true, problem.compiled[kOutChannels], spec);
  return spec;
}

KernelSpec stage_kernel(const Problem& problem, Form form) {
  KernelSpec spec{name_of(problem, "stage"),
                  {"conv/stage.h"},
                  "kj::conv::Stage<Config>",
                  Form{form.winograd, form.bf16x3}.config(operand_dtype(problem))};
  add_constants(spec, {{"X", element_type(problem, kDtype)},
                       {"kChannelsLast", is_channels_last(problem)},
                       {"kVectors", reads_vectors(problem, per_group(problem, kInChannels))},
                       {"kGrouped", is_grouped(problem)},
                       {"kRepeats", problem.compiled[kUpsample] != 0 && !form.upsampled}});
  return spec;
}

KernelSpec fold_kernel(const Problem& problem, const Path& path) {
  const auto& has = problem.compiled;
  KernelSpec spec{format("{}_fold_{}", problem.op->name(), dtype_name(has[kDtype])),
                  {"conv/fold.h"},
                  "kj::conv::Fold<Config>",
                  path.form.config(operand_dtype(problem))};
  add_constants(spec, {{"X", element_type(problem, kDtype)},
                       {"Weight", stored_weight_type(problem)},
                       {"kSplitWeights", Form::of(has[kForm]).bf16x3},
                       {"kChannels", has[kInChannels]},
                       {"kKernelWidth", has[kKernelWidth]},
                       {"kFoldedRows", std::min(has[kStrideY], has[kKernelHeight])},
                       {"kStrideY", has[kStrideY]},
                       {"kStrideX", has[kStrideX]},
                       {"kPaddedChannels", path.padded_channels()}});
  return spec;
}

KernelSpec measure_kernel(const Problem& problem) {
  return {name_of(problem, "measure"),
          {"conv/statistics.h"},
          "kj::conv::Measure<Config>",
          {{"Out", element_type(problem, kDtype)},
           {"kChannelsLast", is_channels_last(problem)},
           {"kTallyRun", tally_run(problem)}}};
}

}  // namespace

std::vector<KernelSpec> ConvOp::kernels(const Solution& solution) const {
  const auto& [problem, choice] = solution;
  const Path path = Path::of(problem, choice);
  const KernelPlaces places(problem, choice, path);
  std::vector<KernelSpec> kernels(places.count);
  kernels[0] = kind_of(choice) == Kind::depthwise ? depthwise_kernel(problem, choice)
                                                  : gemm_kernel(problem, choice, path, /*planar=*/false);
  if (places.finish != 0) kernels[places.finish] = finish_kernel(problem, path.form);
  if (places.feed != 0)
    kernels[places.feed] =
        path.feed == Feed::folded ? fold_kernel(problem, path) : stage_kernel(problem, path.form);
  if (places.prepare != 0)
    kernels[places.prepare] =
        prepare_kernel(problem.compiled[kWeightDtype], operand_dtype(problem), path.form);
  if (places.planar != 0) kernels[places.planar] = gemm_kernel(problem, choice, path, /*planar=*/true);
  if (places.measure != 0) kernels[places.measure] = measure_kernel(problem);
  if (places.merge != 0) {
    kernels[places.merge] = {"conv_merge_statistics",
                             {"conv/statistics.h"},
                             "kj::conv::Merge<Config>",
                             {{"kThreads", kMergeThreads}}};
  }
  return kernels;
}

}  // namespace kjit::conv
