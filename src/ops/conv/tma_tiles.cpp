#include "ops/conv/tma_tiles.h"

namespace kjit::conv {
namespace {

using kj::conv::Grid;

constexpr int64_t kMaxBoxSide = 256;  // with the elements that a stride skips

int64_t boxes_in(const Grid& view, const Grid& box) {
  return ceil_div(view.images, box.images) * ceil_div(view.height, box.height) *
         ceil_div(view.width, box.width);
}

// Where each output reads just the input at its own place, rows join up, and so do images with no gap.
Grid view_of(const Problem& problem, const kj::conv::GemmArgs& args) {
  const auto& has = problem.compiled;
  const kj::conv::Images& images = args.input.images;
  const Grid& grid = args.grid;
  if (frame_taps_of(problem) * has[kStrideY] * has[kStrideX] != 1 || args.input.top != 0 ||
      args.input.left != 0 || std::cmp_not_equal(images.width, grid.width) ||
      std::cmp_less(images.height, grid.height))
    return grid;
  const uint32_t pixels = grid.height * grid.width;
  if (is_volume(problem) || images.image_stride != int64_t{pixels} * images.pixel_stride)
    return {grid.images, 1, pixels};
  return {1, 1, grid.images * pixels};
}

// The tallest box that needs the fewest tiles. With fewer rows, it holds more images.
Grid box_for(const Problem& problem, const Grid& view, int64_t pixels) {
  const auto even = [](int64_t total, int64_t most) { return ceil_div(total, ceil_div(total, most)); };
  const int64_t widest = std::min(pixels, kMaxBoxSide / problem.compiled[kStrideX]);
  const int64_t width = view.height == 1 ? std::min<int64_t>(view.width, widest) : even(view.width, widest);
  const int64_t most_images = setting_of(problem, kStrideZ) == 1 ? view.images : 1;
  const auto with_rows = [&](int64_t rows) {
    return Grid{static_cast<uint32_t>(std::min(most_images, pixels / (rows * width))),
                static_cast<uint32_t>(rows), static_cast<uint32_t>(width)};
  };
  Grid best =
      with_rows(even(view.height, std::min(pixels / width, kMaxBoxSide / problem.compiled[kStrideY])));
  for (int64_t rows = best.height; rows > 1;) {
    rows = ceil_div(rows, 2);
    if (boxes_in(view, with_rows(rows)) < boxes_in(view, best)) best = with_rows(rows);
  }
  return best;
}

}  // namespace

TmaTiles::TmaTiles(const Path& path, const Choice& choice, const Tiling& tiling, bool planar,
                   kj::conv::HopperArgs& args) {
  const Problem& problem = path.inner;
  const kj::conv::GemmArgs& gemm = args.rest;
  const kj::conv::Images& input = gemm.input.images;
  const int64_t pixels = choice.params[kBlockM];
  const int64_t size = dtype_size(path.form.stored_dtype(operand_dtype(problem)));
  const int64_t step = tiling.step_bytes / size;
  const int64_t row = gemm.padded_channels * path.form.parts();
  const int64_t positions = path.form.positions(taps_of(problem));
  const int64_t image_stride = std::max<int64_t>(input.image_stride, 8);
  mappings_[1] = {&args.weights,
                  gemm.weights,
                  size,
                  {row, positions, gemm.output.channels, 1},
                  {row, row * positions, row},
                  {step, 1, choice.params[kBlockN], 1}};
  if (planar) {
    args.view = {gemm.grid.images, 1, gemm.grid.height * gemm.grid.width};
    count_ = ceil_div(boxes_in(args.view, {1, 1, kj::conv::kPlanarRun}), pixels / kj::conv::kPlanarRun);
    mappings_[0] = {&args.input,
                    input.data,
                    size,
                    {args.view.width, problem.compiled[kInChannels], args.view.images, 1},
                    {input.channel_stride, image_stride, image_stride},
                    {kj::conv::kPlanarRun, step, 1, 1}};
    return;
  }

  TensorMapping& map = mappings_[0];
  map = {&args.input,
         input.data,
         size,
         {row, input.width, input.height, gemm.input.frames},
         {row, row * input.width, image_stride},
         {step, tiling.patch_width, tiling.patch_height, 1},
         {1, problem.compiled[kStrideX], problem.compiled[kStrideY], 1}};
  if (choice.params[kFlat] == 0) {
    count_ =
        boxes_in(gemm.grid, {1, static_cast<uint32_t>(pixels / kj::conv::kTileWidth), kj::conv::kTileWidth});
    return;
  }
  args.view = view_of(problem, gemm);
  args.box = box_for(problem, args.view, pixels);
  count_ = boxes_in(args.view, args.box);
  map.box = {step, args.box.width, args.box.height, args.box.images};
  if (args.view.width == gemm.grid.width) return;
  map.extents = {row, args.view.width, 1, is_volume(problem) ? gemm.input.frames : int64_t{args.view.images}};
  map.strides[1] = row * args.view.width;
}

}  // namespace kjit::conv
