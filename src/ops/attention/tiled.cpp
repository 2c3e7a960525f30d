// The variants of templates/attention/tiled.h: `portable`, `tensor_core` and `decode`.
#include "core/text.h"
#include "ops/attention/variants.h"

namespace kjit::attention::tiled {
namespace {

constexpr int64_t kMaxThreads = 256;  // so that each may have all 255 registers
constexpr int64_t kMaxDataRegisters = 208;
constexpr int64_t kVoteBytes = 64;  // of shared memory, beside the tiles
// Split-KV only fills the GPU, so the partial results have a fixed bound.
constexpr int64_t kMaxPartialRows = 16384;
constexpr int64_t kMaxSplits = 128;
constexpr int64_t kLeastKeysPerSplit = 64;

constexpr kj::mma::Shape shape_of(Kind kind) {
  return kind == Kind::portable ? kj::mma::kSimtShape : kj::mma::kSm80Shape;
}

// What a complete choice comes to.
struct Tiling {
  kj::mma::Shape atom;
  int64_t mma_m, rows, threads, warp_dv, stages, shared_bytes, registers;

  Tiling(const Problem& problem, const Choice& choice)
      : atom(shape_of(kind_of(choice))),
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
    shared_bytes = rows * (head_dim * (simt ? element_size(problem) : 2) + 16) +
                   (stages == 0 ? std::max(key_bytes, value_bytes) : stages * (key_bytes + value_bytes));
    const int64_t pieces = ceil_div(keys * std::max(head_dim, columns) / 8, threads);
    registers = rows / choice.params[kWarpsM] * (warp_dv + keys) / atom.lanes +
                (stages == 0 ? pieces * 2 * kv_size : pieces / 2);
  }
};

std::string why_not(const Problem& problem, const Target& target, const Choice& choice) {
  const Tiling tiling(problem, choice);
  if (tiling.threads > kMaxThreads || tiling.threads % target.wave_size != 0) {
    return format("{} threads are not whole waves of {}, up to {}", tiling.threads, target.wave_size,
                  kMaxThreads);
  }
  if (tiling.registers > kMaxDataRegisters) {
    return format("a thread's data take {} registers, above {}", tiling.registers, kMaxDataRegisters);
  }
  if (tiling.shared_bytes + kVoteBytes > target.shared_bytes()) {
    return format("its tiles take {} bytes of shared memory, above {}", tiling.shared_bytes,
                  target.shared_bytes() - kVoteBytes);
  }
  return "";
}

// Few rows leave warps to spare for the columns. Otherwise a warp takes all that its registers hold.
int64_t usual_warps_n(const Problem& problem, Kind kind, int64_t warps_m) {
  const int64_t columns = kind == Kind::portable ? 96 : 256;
  const auto needed = static_cast<uint64_t>(ceil_div(problem.compiled[kHeadDimV], columns));
  return std::max<int64_t>(std::bit_ceil(needed), 4 / warps_m);
}

int64_t partial_rows(const Problem& problem) {
  const int64_t splits = std::min(problem.sizes[kSeqlenK] / kLeastKeysPerSplit, kMaxSplits);
  const int64_t tokens = std::min(problem.sizes[kBatch] * problem.sizes[kSeqlenQ], kMaxPartialRows);
  return splits < 2 ? 0 : std::min(tokens * problem.compiled[kHeads] * splits, kMaxPartialRows);
}

// Enough to give the GPU its blocks, as far as the keys and the workspace reach.
int64_t splits_of(const Problem& problem, const kj::attention::Args& args, int64_t blocks, int64_t wanted) {
  const int64_t keys =
      args.window == 0 ? args.max_seqlen_k : std::min(args.max_seqlen_k, args.window + args.max_seqlen_q);
  return std::max<int64_t>(std::min({wanted / blocks, keys / kLeastKeysPerSplit, kMaxSplits,
                                     partial_rows(problem) / (args.q_tokens * args.heads)}),
                           1);
}

}  // namespace

std::string legalize(const Problem& problem, const Target& target, Choice& choice) {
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
  const Part atom = kind_of(choice) == Kind::portable ? kSimtAtom : kSm80Atom;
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
                                         {"kSplitKv", kind_of(choice) != Kind::tensor_core}});
  spec.shared_bytes = tiling.shared_bytes;
  if (kind_of(choice) == Kind::tensor_core) return {spec};
  return {
      spec,
      {format("attention_combine_{}_{}", dtype_name(problem.compiled[kDtype]), problem.compiled[kHeadDimV]),
       {"attention/combine.h"},
       "kj::attention::Combine<Config>",
       {{"Q", element_type(problem, kDtype)},
        {"kHeadDimV", problem.compiled[kHeadDimV]},
        {"kAligned", problem.compiled[kAligned] != 0}}}};
}

void launch(CheckedCall& checked, const Choice& choice, LaunchSink& sink) {
  const Problem& problem = checked.problem;
  const Tiling tiling(problem, choice);
  auto& args = checked.notes<kj::attention::Args>();
  args.schedule.m_blocks = m_blocks_of(args, tiling.rows, gqa_group_of(problem));
  const int64_t blocks =
      int64_t{args.schedule.m_blocks} * args.kv_heads * (args.cu_seqlens_q != nullptr ? 1 : args.batch);
  args.schedule.splits =
      splits_of(problem, args, blocks, given_or(choice.params[kBlocksPerSm], 0) * sink.multiprocessors());
  args.schedule.work_tiles = blocks * args.schedule.splits;
  const int64_t rows = int64_t{args.q_tokens} * args.heads;
  if (args.schedule.splits > 1) {
    args.schedule.partial_out = static_cast<float*>(checked.call.workspace);
    args.schedule.partials = reinterpret_cast<kj::attention::Partial*>(
        args.schedule.partial_out + rows * args.schedule.splits * problem.compiled[kHeadDimV]);
  }
  sink.submit({.blocks = blocks_in_lines(args.schedule.work_tiles),
               .threads = static_cast<uint32_t>(tiling.threads),
               .args = &args,
               .args_size = sizeof args,
               .shared_bytes = static_cast<uint32_t>(tiling.shared_bytes)});
  if (args.schedule.splits == 1) return;

  const int64_t threads = rows * problem.compiled[kHeadDimV] / 8 * kj::attention::kCombineLanes;
  sink.submit({.kernel = 1,
               .blocks = blocks_in_lines(ceil_div(threads, kj::attention::kCombineThreads)),
               .threads = kj::attention::kCombineThreads,
               .args = &args,
               .args_size = sizeof args,
               .dependent = true});
}

size_t workspace_size(const Problem& problem) {
  return partial_rows(problem) *
         (problem.compiled[kHeadDimV] * sizeof(float) + sizeof(kj::attention::Partial));
}

}  // namespace kjit::attention::tiled
