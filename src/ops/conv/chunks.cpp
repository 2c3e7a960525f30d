#include "ops/conv/chunks.h"

namespace kjit::conv {
namespace {

// A video's chunk has up to so many frames before it gets whole ones, since their windows overlap.
constexpr int64_t kFramesAtOnce = 8;

int64_t least_rows(Form form) { return std::max<int64_t>(form.winograd, 1); }

double aligned_part(double bytes) { return std::ceil(bytes / kPartAlignment) * kPartAlignment; }

// Equal parts of `total`, in multiples of `step`, that are as few as `fits` allows. It is `step` if none
// fits.
template <class Fits>
int64_t even_part(int64_t total, int64_t step, Fits fits) {
  int64_t good = 1;
  for (int64_t bad = ceil_div(total, step) + 1; bad - good > 1;) {
    const int64_t middle = (good + bad) / 2;
    (fits(middle * step) ? good : bad) = middle;
  }
  return round_up(ceil_div(total, ceil_div(total, good * step)), step);
}

int64_t bytes_beside_weights(const Problem& problem, Form form, Feed feed) {
  const Path path(problem, form, feed);
  const double all = Scratch(path, {image_count(problem), problem.sizes[kHeight]}).bytes();
  const double least = Scratch(path, {1, std::min(problem.sizes[kHeight], least_rows(form))}).bytes();
  return static_cast<int64_t>(std::max(std::min<double>(all, kChunkBytes), least)) +
         (form.winograd == 0 ? split_bytes(problem) : 0) + 2 * kPartAlignment;
}

// Whether a call with plain weights may bring them into this form.
bool may_take(const Problem& problem, const Target& target, Form form) {
  const bool splits_tf32 = operand_dtype(problem) == KJ_F32 && (target.has_mfma() || target.has_wmma());
  if (form.bf16x3 && !needs_all_of_f32(problem) && !splits_tf32) return false;
  if (form.winograd == 4 && operand_dtype(problem) != KJ_F32 && problem.compiled[kAllows4x4] == 0)
    return false;
  return form.is_direct() || (is_plain_3x3(problem) && (!form.upsampled || problem.compiled[kUpsample] != 0));
}

// The workspace, whichever path a choice takes.
size_t most_for_any_path(const Problem& problem, const Target& target, bool with_fewer_channels) {
  Problem stem = problem;
  if (with_fewer_channels)
    stem.compiled[kInChannels] = std::min(stem.compiled[kInChannels], kMaxFoldedChannels);
  int64_t size = 0;
  for (int64_t code = KJ_FORM_DIRECT; code < std::ssize(kFormWords); ++code) {
    const Form form = Form::of(code);
    if (is_prepared(problem) ? code != problem.compiled[kForm] : !may_take(problem, target, form)) continue;
    int64_t weight_bytes = is_prepared(problem) ? 0 : prepared_bytes(problem, form);
    if (form.winograd != 0) {
      if (weight_bytes > kMaxWinogradWeightBytes && !with_fewer_channels) continue;
      weight_bytes = std::min(weight_bytes, kMaxWinogradWeightBytes);
    }
    size = std::max(size, weight_bytes + bytes_beside_weights(problem, form, usual_feed(problem, form)));
    if (suits_folding(stem, form)) size = std::max(size, bytes_beside_weights(stem, form, Feed::folded));
  }
  return size;
}

}  // namespace

Scratch::Scratch(const Path& path, Chunk chunk) : frames(window_of(path.inner, kDepthAxis, chunk.images)) {
  constexpr int64_t kTileWidth = kj::conv::kTileWidth;
  const Problem& problem = path.inner;
  const Form form = path.form;
  std::array grid{chunk.rows, problem.sizes[kWidth]};
  for (const int axis : {0, 1}) {
    if (form.upsampled) grid[axis] = grid[axis] / 2 + 1;
    sides[axis] = form.winograd != 0 ? ceil_div(grid[axis], form.winograd)
                                     : window_of(problem, axis, grid[axis] + (form.upsampled ? 1 : 0));
  }
  places = static_cast<double>(frames) * static_cast<double>(sides[0] * sides[1]);
  if (form.winograd != 0) places = std::ceil(places / kTileWidth) * kTileWidth;
  const auto bytes_for = [&](int64_t of_a_place) {
    return places * static_cast<double>((form.winograd != 0 ? form.positions(1) : 1) * of_a_place);
  };
  if (path.feed != Feed::in_place)
    staged_bytes =
        bytes_for(path.padded_channels() * problem.compiled[kGroups] * dtype_size(operand_dtype(problem)));
  if (form.winograd != 0) partial_bytes = bytes_for(4 * round_up(problem.compiled[kOutChannels], 4));
  if (path.feed == Feed::folded)
    folded_weight_bytes =
        aligned_part(static_cast<double>(std::min(prepared_bytes(problem, form), kMaxFoldedWeightBytes)));
  if (const int64_t run = tally_run(problem); run != 0) {
    // No way has more parts than `hopper` with its smallest tiles: one for each of a tile's 8 warps.
    const int64_t parts = path.phases() * 8 * ceil_div(grid[0], 8) * ceil_div(grid[1], kTileWidth);
    const int64_t part_bytes = 16 * (problem.compiled[kOutChannels] / run);
    tally_bytes = aligned_part(static_cast<double>(chunk.images) * static_cast<double>(parts * part_bytes));
  }
}

Chunk chunk_of(const Path& path) {
  const Problem& problem = path.inner;
  const auto fits = [&](int64_t images, int64_t rows) {
    // Kernels count pixels and blocks in 31 bits. Even the smallest image has a block for each phase.
    const int64_t most_pixels = (int64_t{1} << 30) / ceil_div(problem.compiled[kOutChannels], 16);
    return images <= most_pixels / std::max<int64_t>(rows * problem.sizes[kWidth], path.phases()) &&
           Scratch(path, {images, rows}).bytes() <= kChunkBytes;
  };
  const int64_t count = image_count(problem);
  const int64_t height = problem.sizes[kHeight];
  if (fits(count, height)) return {count, height};
  int64_t few = 1;
  if (span_of(problem, kDepthAxis) > 1)
    few = even_part(count, 1, [&](int64_t frames) {
      return frames <= kFramesAtOnce && fits(frames, std::min<int64_t>(height, 16));
    });
  if (fits(few, height))
    return {even_part(count, 1, [&](int64_t images) { return fits(images, height); }), height};
  return {few, even_part(height, fits(few, 16) ? 16 : least_rows(path.form),
                         [&](int64_t rows) { return fits(few, rows); })};
}

int64_t split_bytes(const Problem& problem) {
  const int64_t in_image = std::min(problem.sizes[kHeight] * problem.sizes[kWidth], kMaxSplitBytes);
  const int64_t pixels = std::min(image_count(problem) * in_image, kMaxSplitBytes);
  return std::min(pixels * 4 * round_up(problem.compiled[kOutChannels], 4) * kMaxSplits, kMaxSplitBytes);
}

size_t ConvOp::workspace_size(const Problem& problem, const Target& target) const {
  return most_for_any_path(problem, target, /*with_fewer_channels=*/false);
}

// A smaller call may be staged or folded where this one is not, and may suit Winograd where this one does
// not.
size_t ConvOp::workspace_bound(const Problem& problem, const Target& target) const {
  Problem staged = problem;
  auto& has = staged.compiled;
  has[kAligned] = 0;
  if (has[kStatistics] != kNoStatistics) has[kStatistics] = kOfChannels;
  const size_t size = most_for_any_path(staged, target, /*with_fewer_channels=*/true);
  if (is_prepared(problem)) return size;
  has[kKernelHeight] = std::min(has[kKernelHeight], 3);
  has[kKernelWidth] = std::min(has[kKernelWidth], 3);
  return std::max(size, most_for_any_path(staged, target, /*with_fewer_channels=*/true));
}

}  // namespace kjit::conv
