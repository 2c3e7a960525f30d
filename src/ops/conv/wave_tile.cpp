#include "ops/conv/wave_tile.h"

#include "ops/conv/chunks.h"
#include "ops/conv/tma_tiles.h"

namespace kjit::conv {
namespace {

using kj::conv::Grid;
using warp_specialized::Gemm;
using warp_specialized::Tile;

struct Pick {
  int64_t cycles = INT64_MAX;
  Tile tile{};
  bool flat = false;
};

// Of the GEMM. Waves are long since whole at these bounds, which keep the counts in 32 bits.
Grid bounded_grid(const Path& path) {
  const Problem& problem = path.inner;
  const auto side = [&](int size) {
    return std::min<int64_t>(ceil_div(problem.sizes[size], path.form.upsampled ? 2 : 1), 2048);
  };
  return grid_of(std::min<int64_t>(image_count(problem), 512), side(kHeight), side(kWidth));
}

Pick pick(const Problem& problem, int sms) {
  if (is_grouped(problem)) return {};
  const Form form{.upsampled = problem.compiled[kUpsample] != 0 && is_plain_3x3(problem)};
  const bool folds = suits_folding(problem, form) && frame_taps_of(problem) > 1;
  const Path path(problem, form, folds ? Feed::folded : usual_feed(problem, form));
  const Grid grid = bounded_grid(path);
  const bool joins =
      frame_taps_of(path.inner) * path.inner.compiled[kStrideY] * path.inner.compiled[kStrideX] == 1;
  const bool planar = joins && !folds && !is_channels_last(problem) && grid.height * grid.width % 8 == 0;
  const auto pixel_tiles = [&](int64_t pixels, bool flat) {
    if (!flat) return patches_in(grid, pixels);
    if (planar) return planar_tiles_in(grid, pixels);
    if (joins) return ceil_div(int64_t{grid.images} * grid.height * grid.width, pixels);
    return boxes_in(grid, box_for(path.inner, grid, pixels, 1));
  };

  // With one tap nothing is read twice, so the images' bytes count.
  const auto& has = problem.compiled;
  const int64_t streamed_bytes = joins && taps_of(problem) == 1
                                     ? int64_t{grid.images} * grid.height * grid.width *
                                           element_size(problem) *
                                           (has[kInChannels] + (1 + has[kResidual]) * has[kOutChannels])
                                     : 0;

  Pick best;
  for (const bool flat : {false, true}) {
    int64_t rows = 0;
    int64_t tiles = 0;
    for (const Tile tile : kHopperTiles) {
      if (!is_worth_trying(problem, tile, flat)) continue;
      if (std::exchange(rows, tile.rows) != tile.rows) tiles = pixel_tiles(rows, flat);
      Gemm gemm = hopper_gemm(path, {rows, even_columns(problem, tile.columns)}, flat, tiles);
      if (planar || (is_channels_last(problem) && form.is_direct() && (joins || !flat)))
        gemm.store = Gemm::Store::tma;
      if (!form.is_direct() || (tally_run(problem) != 0 && !flat)) gemm.most_splits = 1;
      // After flat tiles, a kernel of its own reads the output back for the statistics.
      constexpr int64_t kMeasureCycles = 4000;
      const int64_t measure = tally_run(problem) != 0 && flat
                                  ? kMeasureCycles + gemm.tiles * rows * gemm.tile.columns / 4 / sms
                                  : 0;
      const int64_t cycles =
          measure + (streamed_bytes != 0 ? gemm.streaming_cycles(sms, streamed_bytes) : gemm.cycles(sms));
      if (cycles < best.cycles) best = {cycles, tile, flat};
    }
  }
  return best;
}

}  // namespace

bool is_worth_trying(const Problem& problem, Tile tile, bool flat) {
  constexpr int64_t kWideMap = 64;  // there, patches waste little, and their halo saves much
  const bool pointwise = frame_taps_of(problem) == 1;
  if (!flat) return tile.rows >= 128 && (!pointwise || tally_run(problem) != 0);
  if (tile.rows * tile.columns > 128 * 256) return false;  // without a halo, it leaves room for few stages
  return pointwise || problem.sizes[kWidth] <= kWideMap || problem.compiled[kStrideX] > 1;
}

double wave_tile(const Problem& problem, int sms) { return pick(problem, sms).tile.code(); }
double wave_flat(const Problem& problem, int sms) { return pick(problem, sms).flat ? 1 : 0; }

double wave_tile_of(const Choice& recipe) {
  const bool is_direct = kind_of(recipe) == Kind::hopper && recipe.params[kWinograd] == 0;
  return is_direct ? Tile{recipe.params[kBlockM], recipe.params[kBlockN]}.code() : 0;
}
double wave_flat_of(const Choice& recipe) { return recipe.params[kFlat] == 1 ? 1 : 0; }

Gemm hopper_gemm(const Path& path, Tile tile, bool flat, int64_t tiles) {
  const Problem& problem = path.inner;
  const int64_t chunks = ceil_div(path.padded_channels() * dtype_size(operand_dtype(problem)), kSwizzleBytes);
  const int64_t steps = chunks * taps_of(problem);
  const bool halo = !flat && has_halo(problem);
  const int64_t patch_pixels = (tile.rows / kj::conv::kTileWidth + span_of(problem, 0) - 1) *
                               (kj::conv::kTileWidth + span_of(problem, 1) - 1);
  // A halo keeps a frame's taps together.
  const int64_t most_splits = halo ? chunks * setting_of(problem, kKernelDepth) : steps;
  return {
      .tile = tile,
      .tiles = tiles * path.phases() * ceil_div(problem.compiled[kOutChannels], tile.columns),
      .steps = steps,
      .most_splits = std::min({most_splits, steps / kLeastStepsToSplit, kMaxSplits}),
      .halo_rows = halo ? patch_pixels / frame_taps_of(problem) : 0,
      .store = is_channels_last(problem) || tile.rows == 256 ? Gemm::Store::runs : Gemm::Store::half_sectors};
}

}  // namespace kjit::conv
