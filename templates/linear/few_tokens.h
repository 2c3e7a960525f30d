// The kernel for a few tokens, which is bound by reading the weights once. They go straight to registers, and
// the first of them are asked for before the PDL wait.
//
// A block has kBlockN rows of the weights and kBlockM tokens. Its warps take the steps of K in turn, each
// with kStages in flight, and their sums meet in shared memory. Four lanes share each row.
//
// With kStagesX, x goes through shared memory, and is normalized on the way if there is a NormWeight.
//
// A Dot multiplies a piece of a lane's rows, of every 16, by the block's tokens. It has
//   Layout                                       which rows and which of the four those are
//   kOwnTokens, own_token(nth)                   the tokens whose pieces this lane brings
//   kOwnPieces, own_piece(nth)                   and which of a step's four, for the nth of the weights
//   kSums, row_of, place_in_row, token_at        what this lane's sums are of
//   add(sums, rows, x, nth)
//   total(sum), reports(sum)                     a warp's sum, and whether this lane has it
#pragma once

#include "device/tile.h"
#include "linear/epilogue.h"
#include "linear/norm.h"

namespace kj::linear {

template <class Config, class Dot>
class FewTokens {
  using Layout = typename Dot::Layout;

 public:
  using Args = GemmArgs;
  static constexpr int kThreads = Config::kWarps * Layout::kLanes;
  static constexpr int kBlocksPerSm = Config::kBlocksPerSm;

  static KJ_DEVICE void run(const Args& args) {
    if (block_index() >= args.work_tiles) return pdl_wait();
    FewTokens(args).run();
  }

 private:
  using X = typename Config::X;
  using RowWeights = Weights<Config>;
  using Piece = typename RowWeights::Piece;
  static constexpr int kTiles = Config::kBlockN / Layout::kRows;
  static constexpr int kOwnRows = Layout::kRowsPerLane;  // of a tile
  static constexpr int kColumns = Config::kBlockN / kHalves<Config>;
  static constexpr int kRuns = Config::kBlockM * kColumns / 4;
  static constexpr bool kScalesSums = Piece::kScaled || XPiece<Config>::kScaled;

  using Sums = float[kTiles][Dot::kSums];

  struct Stage {
    RowWeights weights[kTiles][kOwnRows];
    Vector<X, kPiece> x[Dot::kOwnPieces][Dot::kOwnTokens];
    float x_scales[Dot::kSums / kOwnRows];
  };

  // The padding puts the pieces that 8 lanes read at once into different banks.
  static constexpr int kXPadding = RowWeights::k_in_step(1, 0) == kPiece ? 24 : 0;
  struct Storage {
    SharedTile<f32, Config::kWarps * Config::kBlockM, Config::kBlockN> sums;
    SharedTile<X, Config::kStagesX ? Config::kBlockM : 1,
               Config::kStagesX ? kSteps<Config> * kStepK + kXPadding : 0>
        x;
  };

  explicit KJ_DEVICE FewTokens(const Args& args)
      : args_(args), storage_(large_shared<Storage, Config::kSharedBytes>()) {
    u32 index = block_index();
    first_token_ = take_axis(index, ceil_div(args.tokens, Config::kBlockM)) * Config::kBlockM;
    first_column_ = index * kColumns;
  }

  KJ_DEVICE void run() {
    if (Config::kGrouped && !args_.starts_early) pdl_wait();
    tile_ = token_tile_at<Config>(args_, first_token_);
    if (tile_.expert < 0) return pdl_wait();
    Stage ring[Config::kStages] = {};
    for_each_stage(Layout::warp(), [&](int stage, int step) { request_weights(ring[stage], step); });
    pdl_wait();
    for_each_stage(Layout::warp(), [&](int stage, int step) { request_x(ring[stage], step); });
    OutputRun<Config> first_output{};
    if (has_run(thread_index()))
      first_output.load(args_, tile_.expert, token_of_run(thread_index()), column_of_run(thread_index()));
    if constexpr (Config::kStagesX) stage_x();

    constexpr int kRound = Config::kStages * Config::kWarps;
    Sums sums = {};
    KJ_NO_UNROLL
    for (int first = Layout::warp(); first < kSteps<Config>; first += kRound) {
      for_each_stage(first, [&](int stage, int step) {
        multiply(sums, ring[stage], step);
        if (step + kRound >= kSteps<Config>) return;
        request_weights(ring[stage], step + kRound);
        request_x(ring[stage], step + kRound);
      });
    }

    report(sums);
    sync_block();
    if (has_run(thread_index())) finish(first_output, thread_index());
    KJ_NO_UNROLL
    for (u32 run = thread_index() + kThreads; run < kRuns; run += kThreads) {
      if (!has_run(run)) continue;
      OutputRun<Config> output;
      output.load(args_, tile_.expert, token_of_run(run), column_of_run(run));
      finish(output, run);
    }
  }

  // All the ring's loads share one scoreboard, so a second wait in a round would be for the stage just asked
  // for. ptxas leaves it out because each stage runs only after the one before.
  template <class Visit>
  static KJ_DEVICE void for_each_stage(int first_step, Visit visit) {
    KJ_UNROLL
    for (int stage = 0; stage < Config::kStages; ++stage) {
      const int step = first_step + stage * Config::kWarps;
      if (step >= kSteps<Config>) return;
      visit(stage, step);
    }
  }

  // Past the last token, that one repeats.
  KJ_DEVICE u32 token(int in_block) const { return first_token_ + lesser(in_block, tile_.tokens - 1); }
  static KJ_DEVICE int k_of(int step, int nth) {
    return step * kStepK + RowWeights::k_in_step(Layout::lane_in_row(), nth);
  }

  KJ_DEVICE void request_weights(Stage& stage, int step) const {
    KJ_UNROLL
    for (int i = 0; i < kOwnRows * kTiles; ++i) {
      stage.weights[i / kOwnRows][i % kOwnRows].template load<Reuse::streamed>(
          args_, weight_row_in_tile<Config, Config::kBlockN>(tile_.expert, first_column_, Layout::row(i)),
          step, Layout::lane_in_row());
    }
  }

  // Loads return in order, so x must travel with its weights, or it would wait for the later ones.
  KJ_DEVICE void request_x(Stage& stage, int step) const {
    KJ_UNROLL
    for (int i = 0; !Config::kStagesX && i < Dot::kOwnPieces * Dot::kOwnTokens; ++i) {
      const X* row = row_in<const X>(args_.x, token(Dot::own_token(i / Dot::kOwnPieces)));
      stage.x[i % Dot::kOwnPieces][i / Dot::kOwnPieces] =
          load_along_k<Config>(row, k_of(step, Dot::own_piece(i % Dot::kOwnPieces)));
    }
    KJ_UNROLL
    for (int place = 0; XPiece<Config>::kScaled && place < Dot::kSums / kOwnRows; ++place)
      stage.x_scales[place] = scale_at(args_.x_scales, token(Dot::token_at(place)), step);
  }

  KJ_DEVICE void stage_x() const {
    constexpr int kTeams = lesser(Config::kBlockM, Config::kWarps);
    constexpr int kTeamSize = kThreads / kTeams;
    KJ_NO_UNROLL
    for (int turn = 0; turn < Config::kBlockM / kTeams; ++turn) {
      const int row = turn * kTeams + thread_index() / kTeamSize;
      const auto write = [&](int k, const Vector<X, kPiece>& piece) { storage_.x.write(row, k, piece); };
      if constexpr (kPresent<typename Config::NormWeight>) {
        const bool owns_sum = first_column_ == 0 && first_token_ + row < args_.tokens;
        TokenNorm<Config, kTeamSize, kTeams>(args_, token(row), owns_sum).run(turn, write);
      } else {
        KJ_UNROLL_BY_4
        for (int k = thread_index() % kTeamSize * kPiece; k < kSteps<Config> * kStepK;
             k += kTeamSize * kPiece)
          write(k, load_along_k<Config>(row_in<const X>(args_.x, token(row)), k));
      }
    }
    sync_block();
  }

  // Scales go on each group's sums, which keeps the operands exact and takes far fewer products.
  KJ_DEVICE void multiply(Sums& sums, const Stage& stage, int step) const {
    KJ_UNROLL
    for (int first = 0; first < kQuadPieces; first += RowWeights::kPiecesPerScale) {
      Sums of_group = {};
      KJ_UNROLL
      for (int nth = first; nth < first + RowWeights::kPiecesPerScale; ++nth)
        add_piece(kScalesSums ? of_group : sums, stage, step, nth);
      KJ_UNROLL
      for (int i = 0; kScalesSums && i < kTiles * Dot::kSums; ++i) {
        const int tile = i / Dot::kSums;
        const int sum = i % Dot::kSums;
        const float scale = stage.weights[tile][Dot::row_of(sum)].piece(first).scale() *
                            (XPiece<Config>::kScaled ? stage.x_scales[Dot::place_in_row(sum)] : 1.0F);
        sums[tile][sum] = fma(of_group[tile][sum], scale, sums[tile][sum]);
      }
    }
  }

  KJ_DEVICE void add_piece(Sums& sums, const Stage& stage, int step, int nth) const {
    FloatPiece<X, false> x[Dot::kOwnTokens];
    KJ_UNROLL
    for (int i = 0; i < Dot::kOwnTokens; ++i) {
      x[i].elements = Config::kStagesX ? storage_.x.template read<kPiece>(Dot::own_token(i),
                                                                          k_of(step, Dot::own_piece(nth)))
                                       : stage.x[nth % Dot::kOwnPieces][i];
    }
    KJ_UNROLL
    for (int tile = 0; tile < kTiles; ++tile) {
      Piece rows[kOwnRows];
      KJ_UNROLL
      for (int row = 0; row < kOwnRows; ++row) rows[row] = stage.weights[tile][row].piece(nth);
      Dot::add(sums[tile], rows, x, nth);
    }
  }

  KJ_DEVICE void report(const Sums& sums) const {
    KJ_UNROLL
    for (int i = 0; i < kTiles * Dot::kSums; ++i) {
      const int tile = i / Dot::kSums;
      const int sum = i % Dot::kSums;
      const float total = Dot::total(sums[tile][sum]);
      const int row = Layout::warp() * Config::kBlockM + Dot::token_at(Dot::place_in_row(sum));
      if (Dot::reports(sum)) storage_.sums.at[row][Layout::row(kOwnRows * tile + Dot::row_of(sum))] = total;
    }
  }

  // The block's output, as runs of 4 columns.
  KJ_DEVICE u32 token_of_run(u32 run) const { return first_token_ + run / (kColumns / 4); }
  KJ_DEVICE u32 column_of_run(u32 run) const { return first_column_ + run % (kColumns / 4) * 4; }
  KJ_DEVICE bool has_run(u32 run) const {
    return token_of_run(run) < first_token_ + tile_.tokens && column_of_run(run) < Config::kOutFeatures;
  }

  KJ_DEVICE void finish(const OutputRun<Config>& output, u32 run) const {
    typename OutputRun<Config>::Sums sums = {};
    KJ_UNROLL
    for (int i = 0; i < Config::kWarps * kHalves<Config>; ++i) {
      const int half = i % kHalves<Config>;
      const int row = i / kHalves<Config> * Config::kBlockM + token_of_run(run) - first_token_;
      epilogue::add(
          sums[half],
          storage_.sums.template read<4>(row, half * kColumns + column_of_run(run) - first_column_).floats());
    }
    output.store(args_, token_of_run(run), column_of_run(run), sums);
  }

  const Args& args_;
  Storage& storage_;
  u32 first_token_;
  u32 first_column_;
  TokenTile tile_{};
};

}  // namespace kj::linear
