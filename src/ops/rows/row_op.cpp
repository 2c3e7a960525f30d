#include "ops/rows/row_op.h"

#include "core/text.h"
#include "ops/expression/epilogue.h"

namespace kjit::rows {
namespace {

constexpr int64_t kMaxSplitBlocks = 64;
// With more rows than this, a block to each fills any GPU. With fewer columns, one block reads a row at
// once.
constexpr int64_t kMaxSplitRows = 256;
constexpr size_t kPartialBytes = 16;  // of the largest Partial
// AMD counts a grid's axis in threads, in 32 bits.
constexpr uint64_t kMaxGroupsX = uint64_t{1} << 21;

constexpr Field kLateWeightsParam{.name = "late_weights", .slot = kLateWeights, .min = 0, .max = 1};
constexpr std::array kMultiRowParams{kThreadsPerRowParam, kVectorsParam, kRowsPerBlockParam,
                                     kBlockThreadsParam, kLateWeightsParam};
constexpr std::array kPersistentParams{kThreadsParam, kVectorsParam, kLateWeightsParam};
constexpr std::array kLoopedParams{kThreadsParam, kVectorsParam};
constexpr std::array kClusterParams{
    Field{.name = "blocks", .slot = kBlocks, .min = 2, .max = kMaxClusterBlocks}, kThreadsParam,
    kVectorsParam, kLateWeightsParam};
constexpr std::array kSplitParams{Field{.name = "blocks", .slot = kBlocks, .min = 2, .max = kMaxSplitBlocks},
                                  kThreadsParam, kVectorsParam};
constexpr std::array kVariants{Variant{"multi_row", kMultiRowParams},
                               Variant{"persistent", kPersistentParams}, Variant{"looped", kLoopedParams},
                               Variant{"cluster", kClusterParams, kNeedsClusters},
                               Variant{"split", kSplitParams}};

// The kernels of `split`. Its last serves a call that brings too little workspace, or too many rows.
enum SplitKernel : uint8_t { kGather, kStore, kWholeRows };

Kind kind_of(const Choice& choice) { return static_cast<Kind>(choice.variant - kVariants.data()); }

Choice recipe(Kind kind, std::initializer_list<std::pair<Param, int64_t>> params) {
  return choice_with(kVariants[static_cast<size_t>(kind)], params);
}

std::vector<Choice> resident_recipes(const Shape& shape, int64_t rows) {
  constexpr int64_t kSmallestClusterBlock = 128;
  std::vector<Choice> recipes;
  const auto with_either_weights = [&](Choice choice) {
    recipes.push_back(choice);
    choice.params[kLateWeights] = 1;
    if (choice.params[kVectorsPerThread] > 2 && shape.weight_words > 0 && shape.vectors() > 256) {
      recipes.push_back(choice);
    }
  };
  for (const int64_t vectors : {1, 2, 3, 4, 6, 8}) {
    for (const int64_t threads : {128, 256}) {
      if (2 * shape.vectors() <= threads * vectors) {
        recipes.push_back(recipe(Kind::multi_row, {{kVectorsPerThread, vectors}, {kBlockThreads, threads}}));
      }
    }
    // Where many short rows stream, small blocks and fewer registers can keep more of them in flight.
    if (rows >= 2048 && shape.vectors() >= 32 && shape.vectors() <= 32 * vectors) {
      recipes.push_back(recipe(Kind::multi_row, {{kVectorsPerThread, vectors}, {kBlockThreads, 64}}));
      if (vectors > 1) {
        recipes.push_back(
            recipe(Kind::multi_row, {{kVectorsPerThread, vectors}, {kBlockThreads, 128}, {kLateWeights, 1}}));
      }
    }
    with_either_weights(recipe(Kind::persistent, {{kVectorsPerThread, vectors}}));
  }
  if (shape.vectors() > 2048) with_either_weights(recipe(Kind::persistent, {{kVectorsPerThread, 16}}));
  for (const int64_t blocks : {2, 4, 8}) {
    for (const int64_t vectors : {1, 2, 4, 8, 16}) {
      if (shape.vectors() > blocks * vectors * kSmallestClusterBlock * 3 / 4 && shape.vectors() > 1024) {
        with_either_weights(recipe(Kind::cluster, {{kBlocks, blocks}, {kVectorsPerThread, vectors}}));
      }
    }
  }
  return recipes;
}

}  // namespace

RowOp::RowOp(const Schema& schema, std::span<const Field> fields) : Op({schema, fields, kVariants}) {}

bool RowOp::prefers_workspace(const Choice& choice) const { return kind_of(choice) == Kind::split; }

std::string RowOp::legalize(const Problem& problem, const Target& target, Choice& choice) const {
  const Shape row = shape(problem);
  const Kind kind = kind_of(choice);
  auto& params = choice.params;
  if (kind != Kind::looped && kind != Kind::split) {
    params[kLateWeights] = row.weight_words == 0 ? 0 : given_or(params[kLateWeights], 0);
    if (params[kLateWeights] == 1 && row.reads_all_first) {
      return "with a residual or a scale for each token, every load comes before the first store";
    }
  }
  if (kind == Kind::cluster) {
    params[kBlocks] = given_or(params[kBlocks], kMaxClusterBlocks);
    if (std::string why = target.refuse_cluster(params[kBlocks]); !why.empty()) return why;
  }
  if (kind == Kind::split) {
    if (is_batch_invariant(problem)) {
      return "its sums depend on the row count and the workspace, and the call is batch_invariant";
    }
    if (row.one_kernel) return "a scale for each token needs the whole row in one kernel";
    if (row.max_cols < kMinSplitCols) return format("it is for rows of at least {} columns", kMinSplitCols);
    params[kBlocks] = given_or(params[kBlocks], kMaxSplitBlocks / 2);
  }
  return legalize_tiling(row, target, kind, given_or(params[kBlocks], 1), choice);
}

std::vector<Choice> RowOp::recipes(const Problem& problem, const Target& /*target*/) const {
  const Shape row = shape(problem);
  std::vector<Choice> all = resident_recipes(row, problem.sizes[kRows]);
  all.push_back(recipe(Kind::looped, {{kTeam, 256}, {kVectorsPerThread, 2}}));
  for (const int64_t threads : {512, 1024}) {
    // Short of two tiles it is only a slower persistent kernel.
    for (const int64_t vectors : {2, 4}) {
      if (threads * vectors < row.vectors()) {
        all.push_back(recipe(Kind::looped, {{kTeam, threads}, {kVectorsPerThread, vectors}}));
      }
    }
  }
  for (const int64_t blocks : {8, 16, 32, 64}) {
    if (problem.sizes[kRows] <= kMaxSplitRows) {
      all.push_back(recipe(Kind::split, {{kBlocks, blocks}, {kTeam, 256}, {kVectorsPerThread, 2}}));
    }
  }
  return all;
}

// Its sums have another order than the specialized kernel's, so it cannot stand in for a batch-invariant one.
std::optional<Solution> RowOp::generic(const Problem& problem) const {
  if (is_batch_invariant(problem)) return std::nullopt;
  Solution solution{problem, recipe(Kind::looped, {{kTeam, 256}, {kVectorsPerThread, 2}})};
  solution.problem.compiled[kCols] = 0;
  solution.problem.compiled[kAlign] = static_cast<int32_t>(dtype_size(problem.compiled[kDtype]));
  solution.problem.compiled[kOuterDims] = kj::kMaxOuterDims;
  return solution;
}

std::vector<KernelSpec> RowOp::kernels(const Solution& solution) const {
  const Problem& problem = solution.problem;
  const Choice& choice = solution.choice;
  const Kind kind = kind_of(choice);
  const int32_t cols = problem.compiled[kCols];
  const auto spec = [&](std::string_view variant, std::string_view file, std::string_view skeleton) {
    RowTemplate row = row_template(problem);
    add_option_constants(problem, row.config);
    for (auto& constant : tiling_config(problem, shape(problem), tiling_of(kind, choice))) {
      row.config.push_back(constant);
    }
    if (kind == Kind::cluster || variant.starts_with("split")) {
      row.config.push_back({"kBlocksPerRow", choice.params[kBlocks]});
    }
    if (kind != Kind::looped && kind != Kind::split) {
      row.config.push_back({"kLateWeights", choice.params[kLateWeights] == 1});
    }
    const std::string width = cols == 0 ? "generic" : std::to_string(cols);
    KernelSpec kernel{format("{}_{}_{}_{}", name(), variant, dtype_name(problem.compiled[kDtype]), width),
                      {row.file, file},
                      format("kj::{}<{}<Config>, Config>", skeleton, row.row),
                      std::move(row.config)};
    if (row.epilogue) add_epilogue(*row.epilogue, kernel);
    kernel.in_clusters = kind == Kind::cluster;
    return kernel;
  };
  if (kind == Kind::cluster) return {spec("cluster", "rows/cluster.h", "ClusterRow")};
  if (kind == Kind::looped) return {spec("looped", "rows/looped.h", "LoopedRow")};
  if (kind != Kind::split) return {spec(choice.variant->name, "rows/resident.h", "ResidentRows")};
  return {spec("split_gather", "rows/split.h", "SplitGather"),
          spec("split_store", "rows/split.h", "SplitStore"), spec("looped", "rows/looped.h", "LoopedRow")};
}

size_t RowOp::workspace_size(const Problem& problem, const Target& /*target*/) const {
  if (problem.compiled[kCols] < kMinSplitCols) return 0;
  return std::min(problem.sizes[kRows], kMaxSplitRows) * kMaxSplitBlocks * kPartialBytes;
}

[[gnu::hot]] void RowOp::submit(int64_t rows, const Call& call, const Choice& choice, kj::Lines& grid,
                                Launch launch, LaunchSink& sink) {
  const Tiling tiling = tiling_of(kind_of(choice), choice);
  const auto blocks = static_cast<uint32_t>(given_or(choice.params[kBlocks], 1));
  const uint64_t groups =
      tiling.rows_per_block == 1 ? rows : (rows + tiling.rows_per_block - 1) / tiling.rows_per_block;
  const uint64_t lines = (groups + kMaxGroupsX - 1) / kMaxGroupsX;
  const auto groups_x = static_cast<uint32_t>(lines == 1 ? groups : (groups + lines - 1) / lines);
  grid = {static_cast<uint16_t>(lines), static_cast<uint16_t>(groups_x * lines - groups)};
  launch.blocks = {groups_x * blocks, static_cast<uint32_t>(lines)};
  launch.threads = tiling.threads();
  if (tiling.kind == Kind::cluster) launch.cluster = blocks;

  if (tiling.kind == Kind::split) {
    if (rows <= kMaxSplitRows && call.has_workspace(rows * blocks * kPartialBytes)) {
      launch.kernel = kGather;
      sink.submit(launch);
      launch.kernel = kStore;
    } else {
      launch.kernel = kWholeRows;
      launch.blocks[0] = groups_x;
    }
  }
  sink.submit(launch);
}

}  // namespace kjit::rows
