// `hopper`: a block stays on its multiprocessor and works through items, while a producer feeds it.
//
// Each consumer warpgroup has 64 rows. It starts one tile's dot products together with the product of the
// tile before with its values, and takes the softmax while those run. The consumers start in turns, so one's
// softmax also runs under the other's products. The pipeline does not drain between items.
#pragma once

#include "attention/hopper_producer.h"

namespace kj::attention {

template <class Config, class OwnScores>
class Consumer {
  using OwnBuffers = Buffers<Config, OwnScores::kMasked>;

 public:
  KJ_DEVICE Consumer(const Args& args, OwnBuffers& buffers, int index)
      : args_(args), buffers_(buffers), index_(index) {}

  KJ_DEVICE void run() {
    if (!begin_item()) return;
    if (index_ == Config::kConsumers - 1) end_turn();
    start_scores();
    end_turn();
    wgmma_wait<0>();
    weigh_scores();
    round_to_operand<T>(scores_, weights_);

    bool continues = false;  // whether the weights in hand add to an output that has begun
    WorkTile<Config> ended;
    Softmax ended_softmax;
    KJ_NO_UNROLL
    while (true) {
      const bool ends = tile_ + 1 == item_.tiles.end;
      if (ends) {
        ended = item_;
        ended_softmax = softmax_;
        if (!begin_item()) break;
      }
      start_scores();
      start_mixing(continues);
      end_turn();
      wgmma_wait<1>();
      const Rescale rescale = weigh_scores();
      await_mixing();
      round_to_operand<T>(scores_, weights_);
      if (ends) {
        store(ended, ended_softmax);
      } else {
        rescale.apply(out_);
      }
      continues = !ends;
    }
    start_mixing(continues);
    await_mixing();
    store(ended, ended_softmax);
  }

 private:
  using T = typename Config::Operand;
  using Softmax = OnlineSoftmax<Config, OwnScores>;
  static constexpr int kSlabColumns = OwnBuffers::kSlabColumns;
  static constexpr bool kTakesTurns = Config::kConsumers > 1;

  KJ_DEVICE void await_turn() const {
    if constexpr (kTakesTurns) named_barrier_sync(1 + index_, 2 * kWarpgroupSize);
  }
  KJ_DEVICE void end_turn() const {
    if constexpr (kTakesTurns)
      named_barrier_arrive(index_ + 1 == Config::kConsumers ? 1 : 2 + index_, 2 * kWarpgroupSize);
  }

  KJ_DEVICE int first_query(const WorkTile<Config>& item) const {
    return item.sequence.first_row + index_ * kWarpgroupRows;
  }

  KJ_DEVICE Row row_of(const WorkTile<Config>& item, int half) const {
    return {first_query(item) + warp_index() % 4 * kFragmentRows + fragment_row(half), item.head};
  }

  KJ_DEVICE bool begin_item() {
    buffers_.query_ring.await_filled(queries_);
    item_ = buffers_.items[queries_.stage];
    item_.tiles = {uniform(item_.tiles.begin), uniform(item_.tiles.end)};
    whole_ =
        item_.sequence.whole_tiles_of(args_, first_query(item_), first_query(item_) + kWarpgroupRows - 1);
    whole_ = {uniform(whole_.begin), uniform(whole_.end)};
    tile_ = item_.tiles.begin - 1;
    softmax_ = {};
    return item_.tiles.end != 0;
  }

  KJ_DEVICE void start_scores() {
    const SmemDescriptor queries(buffers_.queries[queries_.stage][0].at[index_ * kWarpgroupRows]);
    const SmemDescriptor keys(buffers_.keys[keys_.stage]);
    buffers_.key_ring.await_filled(keys_);
    tile_ = OwnScores::kMasked ? uniform(buffers_.tiles[keys_.stage]) : tile_ + 1;
    await_turn();
    wgmma_fence();
    KJ_UNROLL
    for (int depth = 0; depth < Config::kHeadDim; depth += 16) {
      const u32 slab = depth / kSlabColumns;
      const u32 within = depth % kSlabColumns * sizeof(T);
      wgmma_ss<T>(scores_, queries + (slab * sizeof buffers_.queries[0][0] + within),
                  keys + (slab * sizeof buffers_.keys[0][0] + within), depth != 0);
    }
    wgmma_commit();
  }

  KJ_DEVICE Rescale weigh_scores() {
    pin(scores_);
    buffers_.key_ring.release(keys_);
    if (tile_ + 1 == item_.tiles.end) buffers_.query_ring.release(queries_);
    OwnScores{args_, item_.sequence}.adjust(scores_, {row_of(item_, 0), row_of(item_, 1)}, tile_,
                                            tile_ >= whole_.begin && tile_ < whole_.end,
                                            item_.rows_from(first_query(item_), kWarpgroupRows));
    const Rescale rescale = softmax_.weigh(args_, scores_);
    pin(scores_);
    pin_order();
    return rescale;
  }

  KJ_DEVICE void start_mixing(bool continues) {
    const SmemDescriptor values(buffers_.values[values_.stage], sizeof buffers_.values[0][0]);
    buffers_.value_ring.await_filled(values_);
    pin(out_);
    wgmma_fence();
    KJ_UNROLL
    for (int key = 0; key < Config::kBlockN; key += 16) {
      wgmma_rs<T>(out_, weights_ + key / 4, values + key * kSlabColumns * sizeof(T), continues || key != 0);
    }
    wgmma_commit();
  }

  KJ_DEVICE void await_mixing() {
    wgmma_wait<0>();
    pin(out_);
    buffers_.value_ring.release(values_);
  }

  KJ_DEVICE void store(const WorkTile<Config>& item, const Softmax& softmax) const {
    softmax.template store<FragmentRuns>(args_, item.sequence, {row_of(item, 0), row_of(item, 1)}, out_,
                                         WorkTile<Config>::kSlices == 1 ? 0 : item.first_column, 0);
  }

  const Args& args_;
  OwnBuffers& buffers_;
  const int index_;
  PipelineState<Config::kQueryStages> queries_;
  PipelineState<Config::kStages> keys_;
  PipelineState<Config::kStages> values_;
  WorkTile<Config> item_;
  Range whole_;
  int tile_;
  Softmax softmax_;
  // Before NVRTC 13, accumulators that start undefined make ptxas serialize every wgmma.
  float scores_[Config::kBlockN / 2] = {};
  u32 weights_[Config::kBlockN / 4];
  float out_[Config::kBlockDv / 2] = {};
};

template <class Config, class Expression>
struct Hopper {
  using Args = HopperArgs;
  static constexpr int kThreads = (1 + Config::kConsumers) * kWarpgroupSize;

  static KJ_DEVICE void run(const Args& args) {
    using OwnScores = Scores<Config, Expression>;
    auto& buffers = large_shared<Buffers<Config, OwnScores::kMasked>, Config::kSharedBytes>();
    if (thread_index() == 0) {
      prefetch(args.q);
      prefetch(args.k);
      prefetch(args.v);
      buffers.query_ring.open(Config::kConsumers);
      buffers.key_ring.open(Config::kConsumers);
      buffers.value_ring.open(Config::kConsumers);
      buffers.last_values.open(1);
    }
    sync_block();
    pdl_wait();

    const int warpgroup = uniform(thread_index() / kWarpgroupSize);
    if (warpgroup == 0) {
      set_max_registers<Config::kConsumers, true>();
      Producer<Config, OwnScores>(args, buffers).run();
    } else {
      set_max_registers<Config::kConsumers, false>();
      Consumer<Config, OwnScores>(args.rest, buffers, warpgroup - 1).run();
    }
  }
};

}  // namespace kj::attention
