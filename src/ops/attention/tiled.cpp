// The variants of templates/attention/tiled.h: `portable`, `tensor_core`, `decode`, `mfma` and `wmma`.
#include "core/text.h"
#include "ops/attention/schedule.h"
#include "ops/attention/variants.h"

namespace kjit::attention::tiled {
namespace {

constexpr int64_t kMaxThreads = 256;  // so that each may have all 255 registers
constexpr int64_t kMaxDataRegisters = 208;
constexpr int64_t kVoteBytes = 64;  // of shared memory, beside the tiles
// Planned tiles differ in length, so it takes more than one wave of them to end together.
constexpr int64_t kPlannedWaves = 2;

kj::mma::Shape shape_of(const Choice& choice) {
  if (is_on_amd_atom(choice)) return AmdAtom(choice, kGeneration).shape();
  return kind_of(choice) == Kind::portable ? kj::mma::kSimtShape : kj::mma::kSm80Shape;
}

// What a complete choice comes to.
struct Tiling {
  kj::mma::Shape atom;
  int64_t mma_m, rows, threads, warp_dv, stages, shared_bytes, registers;

  Tiling(const Problem& problem, const Choice& choice)
      : atom(shape_of(choice)),
        mma_m(given_or(choice.params[kMmaM], 1)),
        rows(atom.m * mma_m * choice.params[kWarpsM]),
        threads(atom.lanes * choice.params[kWarpsM] * choice.params[kWarpsN]),
        warp_dv(round_up(ceil_div(problem.compiled[kHeadDimV], choice.params[kWarpsN]), atom.n)),
        stages(given_or(choice.params[kStages], 0)) {
    const bool simt = kind_of(choice) == Kind::portable;
    const int64_t keys = choice.params[kBlockN];
    const int64_t head_dim = round_up(problem.compiled[kHeadDim], 16);
    const int64_t columns = warp_dv * choice.params[kWarpsN];
    const int64_t kv_size = dtype_size(problem.compiled[kKvDtype]);
    const int64_t key_bytes = keys * (head_dim * (simt ? kv_size : 2) + 16);
    const int64_t value_bytes = keys * (columns * (simt ? kv_size : 2) + 16);
    shared_bytes = rows * (head_dim * (simt ? dtype_size(q_dtype_of(problem)) : 2) + 16) +
                   (stages == 0 ? std::max(key_bytes, value_bytes) : stages * (key_bytes + value_bytes));
    const int64_t pieces = ceil_div(keys * std::max(head_dim, columns) / 8, threads);
    registers = rows / choice.params[kWarpsM] * (warp_dv + keys) / atom.lanes +
                (stages == 0 ? pieces * 2 * kv_size : pieces / 2);
  }
};

std::string why_not_shared(const Tiling& tiling, const Target& target) {
  if (tiling.shared_bytes + kVoteBytes <= target.shared_bytes()) return "";
  return format("its tiles take {} bytes of shared memory, above {}", tiling.shared_bytes,
                target.shared_bytes() - kVoteBytes);
}

std::string why_not(const Problem& problem, const Target& target, const Choice& choice) {
  const Tiling tiling(problem, choice);
  if (tiling.threads > kMaxThreads || tiling.threads % target.wave_size != 0) {
    return format("{} threads are not whole waves of {}, up to {}", tiling.threads, target.wave_size,
                  kMaxThreads);
  }
  if (tiling.registers > kMaxDataRegisters) {
    return format("a thread's data take {} registers, above {}", tiling.registers, kMaxDataRegisters);
  }
  return why_not_shared(tiling, target);
}

// Few rows leave warps to spare for the columns. Otherwise a warp takes all that its registers hold.
int64_t usual_warps_n(const Problem& problem, Kind kind, int64_t warps_m) {
  const int64_t columns = kind == Kind::portable ? 96 : 256;
  const auto needed = static_cast<uint64_t>(ceil_div(problem.compiled[kHeadDimV], columns));
  return std::max<int64_t>(std::bit_ceil(needed), 4 / warps_m);
}

// Two waves on a SIMD leave each 256 registers, and operands that come from LDS take more than by ldmatrix.
std::string why_not_on_amd(const Problem& problem, const Target& target, const Choice& choice) {
  constexpr int64_t kMaxWaves = 8;
  const Tiling tiling(problem, choice);
  const int64_t most_registers = AmdAtom(choice, kGeneration).replicates_k() ? 128 : 144;
  if (tiling.threads > kMaxWaves * tiling.atom.lanes) return format("it has more than {} waves", kMaxWaves);
  if (tiling.registers > most_registers)
    return format("a thread's data take {} registers, above {}", tiling.registers, most_registers);
  return why_not_shared(tiling, target);
}

// The largest tile that leaves room for two waves on a SIMD, or else the largest that fits at all.
std::string legalize_on_amd(const Problem& problem, const Target& target, Choice& choice) {
  auto& params = choice.params;
  if (std::string why = legalize_generation(target, params[kGeneration]); !why.empty()) return why;
  params[kMmaM] = given_or(params[kMmaM], 1);
  params[kBlocksPerSm] = given_or(params[kBlocksPerSm], 2);
  const Choice given = choice;
  const AmdAtom atom(choice, kGeneration);
  const auto least_warps_n = static_cast<int64_t>(std::bit_ceil(
      static_cast<uint64_t>(ceil_div(problem.compiled[kHeadDimV] * params[kMmaM], 4 * atom.shape().lanes))));
  const int64_t least_waves = problem.compiled[kHeadDim] > 256 ? 8 : 4;  // whose registers stage K
  std::string why;
  for (const bool wants_two_waves : {true, false}) {
    for (const int64_t warps_m : given_or_any(given.params[kWarpsM], {8, 4, 2, 1})) {
      const int64_t usual = std::max(least_warps_n, least_waves / warps_m);
      for (const int64_t warps_n : given_or_any(given.params[kWarpsN], {usual, 2 * usual})) {
        for (const int64_t keys : given_or_any(given.params[kBlockN], {64, 32, 16})) {
          params[kWarpsM] = warps_m;
          params[kWarpsN] = warps_n;
          params[kBlockN] = keys;
          why = why_not_on_amd(problem, target, choice);
          const Tiling tiling(problem, choice);
          if (why.empty() &&
              (!wants_two_waves || atom.fits_two_waves(tiling.threads, tiling.shared_bytes + kVoteBytes)))
            return why;
        }
      }
    }
  }
  return why;
}

void add_amd_recipes(int64_t rows, Kind kind, std::vector<Choice>& recipes) {
  for (const int64_t warps_m : {1, 2, 4, 8}) {
    for (const int64_t mma_m : {1, 2}) {
      const int64_t tile = 16 * warps_m * mma_m;
      if (tile >= 2 * std::max<int64_t>(rows, 16) || (rows > 256 && tile < 64)) continue;
      for (const int64_t keys : {64, 32})
        recipes.push_back(recipe(kind, {warps_m, kUnset, keys, kUnset, kUnset, mma_m}));
    }
  }
}

}  // namespace

std::string legalize(const Problem& problem, const Target& target, Choice& choice) {
  if (is_on_amd_atom(choice)) return legalize_on_amd(problem, target, choice);
  const Kind kind = kind_of(choice);
  const Choice given = choice;
  auto& params = choice.params;
  if (kind != Kind::decode) params[kMmaM] = given_or(params[kMmaM], 1);
  if (kind != Kind::tensor_core) params[kBlocksPerSm] = given_or(params[kBlocksPerSm], 2);
  // cp.async needs aligned K and V that are already in the MMA dtype. Otherwise set `stages` to 0 and load
  // through registers.
  const bool copies = problem.compiled[kAligned] != 0 && problem.compiled[kKvDtype] == operand_dtype(problem);

  const int64_t warps_m = given_or(given.params[kWarpsM], kind == Kind::decode ? 1 : kUnset);
  std::string why;
  for (const int64_t rows : given_or_any(warps_m, {4, 2, 1})) {
    for (const int64_t keys : kind == Kind::portable ? given_or_any(given.params[kBlockN], {32, 16, 8})
                                                     : given_or_any(given.params[kBlockN], {64, 32, 16})) {
      params[kWarpsM] = rows;
      params[kBlockN] = keys;
      params[kWarpsN] = given_or(given.params[kWarpsN], usual_warps_n(problem, kind, rows));
      if (kind != Kind::portable)
        params[kStages] = copies ? given_or(given.params[kStages], kind == Kind::decode ? 2 : 1) : 0;
      why = why_not(problem, target, choice);
      if (why.empty()) return why;
    }
  }
  return why;
}

void add_recipes(const Problem& problem, const Target& target, std::vector<Choice>& recipes) {
  const int64_t rows = problem.sizes[kSeqlenQ] * gqa_group_of(problem);
  add_amd_recipes(rows, target.has_mfma() ? Kind::mfma : Kind::wmma, recipes);
  if (!target.has_tensor_cores() || operand_dtype(problem) == KJ_F32) {
    for (const int64_t warps_m : {1, 4}) {
      for (const int64_t mma_m : {1, 2}) {
        if (warps_m * mma_m > 1 && rows <= 16) continue;
        for (const int64_t keys : {kUnset, int64_t{16}}) {
          recipes.push_back(
              recipe(Kind::portable, {warps_m == 1 ? 1 : kUnset, kUnset, keys, kUnset, 4, mma_m}));
        }
      }
    }
    return;
  }
  if (rows > 16) {
    for (const int64_t mma_m : {1, 2}) {
      for (const int64_t keys : {kUnset, int64_t{32}}) {
        recipes.push_back(recipe(Kind::tensor_core, {kUnset, kUnset, keys, kUnset, kUnset, mma_m}));
      }
    }
  }
  if (rows > 256) return;
  const int64_t warps_m = rows <= 16 ? 1 : rows <= 32 ? 2 : 4;
  for (const auto& [warps, keys, stages, blocks] : std::initializer_list<std::array<int64_t, 4>>{
           {4, 64, 1, 3}, {4, 128, 1, 2}, {2, 64, 1, 4}, {2, 32, 2, 2}, {4, 32, 2, 2}}) {
    recipes.push_back(
        recipe(Kind::decode, {warps_m, ceil_div(warps, warps_m), keys, stages, blocks, kUnset}));
  }
}

std::vector<KernelSpec> kernels(const Solution& solution) {
  const auto& [problem, choice] = solution;
  const Tiling tiling(problem, choice);
  const Part atom = is_on_amd_atom(choice)              ? AmdAtom(choice, kGeneration).part()
                    : kind_of(choice) == Kind::portable ? kSimtAtom
                                                        : kSm80Atom;
  const Part loader = tiling.stages == 0
                          ? Part{"attention/loader.h", "kj::attention::RegisterLoader"}
                          : Part{"attention/cp_async_loader.h", "kj::attention::CpAsyncLoader"};
  KernelSpec spec = spec_with_options(solution, {atom.file, loader.file, "attention/tiled.h"}, "Tiled",
                                      format("{}, {}", atom.type, loader.type));
  spec.config.insert(spec.config.end(), {{"kWarpsM", choice.params[kWarpsM]},
                                         {"kWarpsN", choice.params[kWarpsN]},
                                         {"kMmaM", tiling.mma_m},
                                         {"kWarpDv", tiling.warp_dv},
                                         {"kStages", tiling.stages},
                                         {"kOriginStep", 0},
                                         {"kSplitKv", kind_of(choice) != Kind::tensor_core}});
  spec.shared_bytes = tiling.shared_bytes;
  std::vector<KernelSpec> all =
      with_helper_kernels(problem, spec, /*splits=*/kind_of(choice) != Kind::tensor_core);
  if (is_on_amd_atom(choice)) AmdAtom(choice, kGeneration).complete(all.front(), /*bf16x3=*/false);
  return all;
}

void launch(CheckedCall& checked, const Choice& choice, LaunchSink& sink) {
  const Problem& problem = checked.problem;
  const Tiling tiling(problem, choice);
  auto& args = checked.notes<kj::attention::Args>();
  const int64_t least_keys = kind_of(choice) == Kind::tensor_core ? kNoSplits : kLeastKeysPerSplit;
  Scheduler scheduler(checked, args, {tiling.rows, gqa_group_of(problem), choice.params[kBlockN], least_keys},
                      sink);
  const int64_t wanted = given_or(choice.params[kBlocksPerSm], 0) * sink.multiprocessors();
  if (scheduler.most_splits() == 1 ||
      !(scheduler.share_splits(wanted) || scheduler.plan(kPlannedWaves * wanted, wanted)))
    scheduler.split_evenly(
        std::clamp<int64_t>(wanted / scheduler.unsplit_tiles(), 1, scheduler.most_even_splits()));
  scheduler.launch({.blocks = blocks_in_lines(scheduler.work_tiles()),
                    .threads = static_cast<uint32_t>(tiling.threads),
                    .args = &args,
                    .args_size = sizeof args,
                    .shared_bytes = static_cast<uint32_t>(tiling.shared_bytes)});
}

}  // namespace kjit::attention::tiled
