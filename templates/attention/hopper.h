// `hopper`: persistent and warp-specialized, with a producer warpgroup that feeds the consumers by TMA.
//
// Each consumer issues QKᵀ for KV tile j and PV for tile j − 1, waits for QKᵀ alone, and runs softmax j while
// PV is in flight. Consumers ping-pong, so one's softmax also runs under the other's MMAs. The pipeline does
// not drain between work tiles.
#pragma once

#include "attention/epilogue.h"
#include "attention/hopper_producer.h"

namespace kj::attention {

template <class Config, class Atom, class Storage, class OwnScores>
class Consumer {
 public:
  KJ_DEVICE Consumer(const Args& args, Storage& storage, int index)
      : args_(args), storage_(storage), index_(index) {}

  KJ_DEVICE void run() {
    if (!begin_work()) return;
    if (index_ == Config::kConsumers - 1) ping_pong_arrive();
    issue_qk();
    ping_pong_arrive();
    Atom::template wait<0>();
    softmax();
    Layout::template to_operand<T>(scores_, p_);

    bool continues = false;  // whether the P in hand adds to an output that has begun
    WorkTile ended;
    Softmax ended_softmax;
    KJ_NO_UNROLL
    while (true) {
      const bool ends = tile_ + 1 == work_.tiles.end;
      if (ends) {
        ended = work_;
        ended_softmax = softmax_;
        if (!begin_work()) break;
      }
      issue_qk();
      issue_pv(continues);
      ping_pong_arrive();
      Atom::template wait<1>();
      const auto rescale = softmax();
      wait_pv();
      Layout::template to_operand<T>(scores_, p_);
      if (ends) {
        store(ended, ended_softmax);
      } else {
        rescale.apply(out_);
      }
      continues = !ends;
    }
    issue_pv(continues);
    wait_pv();
    store(ended, ended_softmax);
  }

 private:
  using T = typename Config::Operand;
  using Layout = typename Atom::Layout;
  using Descriptor = typename Atom::Descriptor;
  using WorkTile = typename Storage::WorkTile;
  using Softmax = OnlineSoftmax<Layout, OwnScores>;
  static constexpr int kColumns = Storage::kSwizzleColumns;
  static constexpr int kMmaK = Atom::kKBytes / sizeof(T);
  static constexpr bool kPingPong = Config::kConsumers > 1;

  KJ_DEVICE void ping_pong_sync() const {
    if constexpr (kPingPong) named_barrier_sync(1 + index_, 2 * kWarpgroupSize);
  }
  KJ_DEVICE void ping_pong_arrive() const {
    if constexpr (kPingPong)
      named_barrier_arrive(index_ + 1 == Config::kConsumers ? 1 : 2 + index_, 2 * kWarpgroupSize);
  }

  KJ_DEVICE int first_query(const WorkTile& work) const {
    return work.sequence.first_row + index_ * Atom::kM;
  }

  KJ_DEVICE LaneRows<Layout> rows_of(const WorkTile& work) const {
    LaneRows<Layout> rows;
    KJ_UNROLL
    for (int nth = 0; nth < Layout::kRowsPerLane; ++nth)
      rows.at[nth] = {first_query(work) + Atom::row(nth), work.head};
    return rows;
  }

  KJ_DEVICE bool begin_work() {
    storage_.q_pipeline.wait_full(q_state_);
    work_ = storage_.work[q_state_.stage];
    work_.tiles = {uniform(work_.tiles.begin), uniform(work_.tiles.end)};
    unmasked_ =
        work_.sequence.unmasked_tiles_of(args_, first_query(work_), first_query(work_) + Atom::kM - 1);
    unmasked_ = {uniform(unmasked_.begin), uniform(unmasked_.end)};
    tile_ = work_.tiles.begin - 1;
    softmax_ = {};
    return work_.tiles.end != 0;
  }

  KJ_DEVICE void issue_qk() {
    const Descriptor q(storage_.q[q_state_.stage][0].at[index_ * Atom::kM]);
    const Descriptor k(storage_.k[k_state_.stage]);
    storage_.k_pipeline.wait_full(k_state_);
    tile_ = OwnScores::kMasked ? uniform(storage_.kv_tile[k_state_.stage]) : tile_ + 1;
    ping_pong_sync();
    Atom::fence();
    KJ_UNROLL
    for (int column = 0; column < Config::kHeadDim; column += kMmaK) {
      const u32 swizzled = column / kColumns;
      const u32 within = column % kColumns * sizeof(T);
      Atom::mma_ss(scores_, q + (swizzled * sizeof storage_.q[0][0] + within),
                   k + (swizzled * sizeof storage_.k[0][0] + within), column != 0);
    }
    Atom::commit();
  }

  KJ_DEVICE Rescale<Layout> softmax() {
    Atom::fence_operand(scores_);
    storage_.k_pipeline.release(k_state_);
    if (tile_ + 1 == work_.tiles.end) storage_.q_pipeline.release(q_state_);
    OwnScores{args_, work_.sequence}.adjust(scores_, rows_of(work_), tile_,
                                            tile_ >= unmasked_.begin && tile_ < unmasked_.end,
                                            Rows::of_head(work_.head, first_query(work_), Atom::kM));
    const auto rescale = softmax_.update(args_, scores_);
    Atom::fence_operand(scores_);
    pin_loads();  // or ptxas lifts the wait for PV above the arithmetic that is meant to run under it
    return rescale;
  }

  KJ_DEVICE void issue_pv(bool continues) {
    const Descriptor v(storage_.v[v_state_.stage], sizeof storage_.v[0][0]);
    storage_.v_pipeline.wait_full(v_state_);
    Atom::fence_operand(out_);
    Atom::fence();
    KJ_UNROLL
    for (int key = 0; key < Config::kBlockN; key += kMmaK)
      Atom::mma_rs(out_, p_, key, v + key * kColumns * sizeof(T), continues || key != 0);
    Atom::commit();
  }

  KJ_DEVICE void wait_pv() {
    Atom::template wait<0>();
    Atom::fence_operand(out_);
    storage_.v_pipeline.release(v_state_);
  }

  KJ_DEVICE void store(const WorkTile& work, const Softmax& softmax) const {
    Epilogue<Config, Atom>::store(args_, work.sequence, rows_of(work), softmax, out_,
                                  Storage::Scheduler::kDvBlocks == 1 ? 0 : work.first_column, 0);
  }

  const Args& args_;
  Storage& storage_;
  const int index_;
  PipelineState<Config::kQueryStages> q_state_;
  PipelineState<Config::kStages> k_state_;
  PipelineState<Config::kStages> v_state_;
  WorkTile work_;
  Range unmasked_;
  int tile_;
  Softmax softmax_;
  // Before NVRTC 13, accumulators that start undefined make ptxas serialize every wgmma.
  float scores_[Layout::values_in(Config::kBlockN)] = {};
  u32 p_[Layout::values_in(Config::kBlockN) / 2];
  float out_[Layout::values_in(Config::kBlockDv)] = {};
};

template <class Config, class Expression, class Atom>
struct Hopper {
  using Args = HopperArgs;
  static constexpr int kThreads = (1 + Config::kConsumers) * kWarpgroupSize;
  static constexpr int kBlocksPerSm = 1;

  static KJ_DEVICE void run(const Args& args) {
    using OwnScores = Scores<Config, Expression>;
    using Storage = HopperStorage<Config, Atom, OwnScores::kMasked>;
    auto& storage = large_shared<Storage, Config::kSharedBytes>();
    if (thread_index() == 0) {
      prefetch_tensor_map(args.q);
      prefetch_tensor_map(args.k);
      prefetch_tensor_map(args.v);
      storage.q_pipeline.init(Config::kConsumers);
      storage.k_pipeline.init(Config::kConsumers);
      storage.v_pipeline.init(Config::kConsumers);
      storage.last_v.init(1);
    }
    sync_block();
    pdl_wait();

    const int warpgroup = uniform(thread_index() / kWarpgroupSize);
    if (warpgroup == 0) {
      set_max_registers<Config::kConsumers, true>();
      Producer<Config, Storage, OwnScores>(args, storage).run();
    } else {
      set_max_registers<Config::kConsumers, false>();
      Consumer<Config, Atom, Storage, OwnScores>(args.rest, storage, warpgroup - 1).run();
    }
  }
};

}  // namespace kj::attention
