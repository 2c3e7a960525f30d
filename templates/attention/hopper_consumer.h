// A consumer warpgroup of the Hopper kernels. Consumers ping-pong, so that one's softmax runs under the
// other's MMAs.
#pragma once

#include "attention/epilogue.h"
#include "attention/hopper_storage.h"

namespace kj::attention {

template <class Config, class Atom, class Storage, class OwnScores>
class Consumer {
 public:
  KJ_DEVICE Consumer(const HopperArgs& args, Storage& storage, int index)
      : all_(args), args_(args.rest), storage_(storage), index_(index) {}

  KJ_DEVICE void run() {
    Storage::sync_after_init();
    if (index_ == Config::kConsumers - 1) ping_pong_arrive();
    bool has_rows = begin_work();
    KJ_NO_UNROLL
    while (end_ != 0) {
      if (kSitsOut && !has_rows) {
        sit_out();
        has_rows = begin_work();
      } else if constexpr (!Config::kOverlaps) {
        attend_tile_by_tile();
        has_rows = begin_work();
      } else {
        attend_overlapped();
        if constexpr (!kSitsOut) return;
        has_rows = false;
      }
    }
  }

 private:
  using Layout = typename Atom::Layout;
  using Descriptor = typename Atom::Descriptor;
  using Work = typename Storage::Work;
  using Softmax = OnlineSoftmax<Layout, OwnScores>;
  using V = typename Storage::V;
  static constexpr int kColumns = Storage::kSwizzleColumns;
  static constexpr int kMmaK = Atom::kKBytes / sizeof(V);
  static constexpr bool kPingPong = Config::kConsumers > 1;
  // A decode among prefills has rows for the first consumer alone, and so may a part of a work tile.
  static constexpr bool kSitsOut = (Config::kVarlen || Config::kHasParts) && Storage::kBlockM > Atom::kM;

  // wgmma takes all four warps, but in decoding only some have rows that need a softmax.
  static constexpr bool kWarpsIdle = Storage::kBlockM == Atom::kM && !Storage::kStagesMask;

  // Issues QKᵀ for KV tile j and PV for tile j − 1, waits for QKᵀ alone, and runs softmax j while PV is in
  // flight. It goes on through the work tiles without draining, until one has no rows for this consumer.
  KJ_DEVICE void attend_overlapped() {
    issue_qk();
    ping_pong_arrive();
    Atom::template wait<0>();
    softmax();
    Layout::template to_operand<V>(scores_, p_);

    bool continues = false;  // whether the P in hand adds to an output that has begun
    Softmax ended;
    KJ_NO_UNROLL
    while (true) {
      const bool ends = tile_ + 1 == end_;
      if (ends) {
        ended = softmax_;
        if (!begin_work()) break;
      }
      issue_qk();
      issue_pv(continues);
      ping_pong_arrive();
      Atom::template wait<1>();
      const auto rescale = softmax();
      wait_pv();
      Layout::template to_operand<V>(scores_, p_);
      if (ends) finish_work(ended);
      continues = !ends && carries_on(rescale);
    }
    issue_pv(continues);
    wait_pv();
    finish_work(ended);
  }

  // It holds one stage and no earlier P, which leaves room for larger tiles.
  KJ_DEVICE void attend_tile_by_tile() {
    KJ_NO_UNROLL
    for (bool continues = false; tile_ + 1 != end_; continues = true) {
      issue_qk();
      ping_pong_arrive();
      Atom::template wait<0>();
      const auto rescale = softmax();
      Layout::template to_operand<V>(scores_, p_);
      issue_pv(continues && carries_on(rescale));
      wait_pv();
    }
    finish_work(softmax_);
  }

  // Between KV tiles: whether the next PV adds to `out_`.
  KJ_DEVICE bool carries_on(const Rescale<Layout>& rescale) {
    rescale.apply(out_);
    if constexpr (Storage::kFp8) return !long_sum_.takes(storage_.long_sums[index_], out_, rescale, tile_);
    return true;
  }

  // Keeps its turns, and hands back each stage unread.
  KJ_DEVICE void sit_out() {
    KJ_NO_UNROLL
    while (tile_ + 1 != end_) {
      wait_k();
      ping_pong_arrive();
      release_k();
      if (stages_mask()) {
        storage_.mask_pipeline.wait_full(mask_state_);
        storage_.mask_pipeline.release(mask_state_);
      }
      storage_.v_pipeline.wait_full(v_state_);
      storage_.v_pipeline.release(v_state_);
    }
    storage_.work_pipeline.release(oldest_work_);
  }

  KJ_DEVICE void ping_pong_sync() const {
    if constexpr (kPingPong) named_barrier_sync(1 + index_, 2 * kWarpgroupSize);
  }
  KJ_DEVICE void ping_pong_arrive() const {
    if constexpr (kPingPong)
      named_barrier_arrive(index_ + 1 == Config::kConsumers ? 1 : 2 + index_, 2 * kWarpgroupSize);
  }

  KJ_DEVICE int first_row() const { return Config::kOneRing ? 0 : index_ * Atom::kM; }
  KJ_DEVICE int last_row() const { return lesser(first_row() + Atom::kM, Storage::kRows) - 1; }
  KJ_DEVICE int first_column() const { return Config::kOneRing ? index_ * Config::kBlockDv : 0; }

  KJ_DEVICE Rows all_rows(const Work& work) const {
    return {{work.row(first_row()).query, work.row(last_row()).query},
            {work.first_head, work.first_head + Config::kPack - 1}};
  }

  KJ_DEVICE LaneRows<Layout> lane_rows(const Work& work) const {
    LaneRows<Layout> rows;
    KJ_UNROLL
    for (int nth = 0; nth < Layout::kRowsPerLane; ++nth) {
      const int row = first_row() + Atom::row(nth);
      rows.at[nth] = work.row(row);
      if (Storage::kRows < Storage::kBlockM && row >= Storage::kRows)
        rows.at[nth].query = work.sequence.queries;
    }
    return rows;
  }

  // Whether there is one, and it has rows for this consumer.
  KJ_DEVICE bool begin_work() {
    storage_.work_pipeline.wait_full(next_work_);
    work_ = storage_.work[next_work_.stage];
    next_work_.advance();
    tile_ = uniform(work_.tiles.begin) - 1;
    end_ = uniform(work_.tiles.end);
    unmasked_ =
        work_.sequence.unmasked_tiles_of(args_, work_.row(first_row()).query, work_.row(last_row()).query);
    unmasked_ = {uniform(unmasked_.begin), uniform(unmasked_.end)};
    softmax_ = {};
    if constexpr (kWarpsIdle)
      warp_idles_ = uniform(work_.has_row(Atom::row(0) / Layout::kRows * Layout::kRows)) == 0;
    if (end_ == 0) return false;
    if constexpr (kHasKvScales<Config>) scale_ = OwnScores::scale_of(args_, work_.kv_head());
    storage_.q_pipeline.wait_full(q_state_);
    return !kSitsOut ||
           uniform(work_.has_row(first_row()) && (!Config::kHasParts || index_ < work_.consumers)) != 0;
  }

  KJ_DEVICE void finish_work(const Softmax& softmax) {
    if constexpr (Storage::kFp8) long_sum_.return_to(storage_.long_sums[index_], out_);
    const Work& done = storage_.work[oldest_work_.stage];
    Epilogue<Config, Atom>::store(args_, done.sequence, done.split, lane_rows(done), softmax, out_,
                                  Storage::kDvBlocks == 1 ? first_column() : done.first_column);
    storage_.work_pipeline.release(oldest_work_);
  }

  // cp.async writes through the generic proxy, and wgmma reads through the async one.
  template <class OwnPipeline>
  static KJ_DEVICE void wait_stage(OwnPipeline& pipeline, const PipelineState<Config::kStages>& state) {
    pipeline.wait_full(state);
    if constexpr (Config::kGathers && !Storage::kConverts) fence_proxy_async();
  }

  KJ_DEVICE void wait_k() {
    wait_stage(storage_.k_pipeline, k_state_);
    tile_ = Storage::kSkips ? uniform(storage_.notes[k_state_.stage].tile) : tile_ + 1;
    if constexpr (Storage::kSkips) is_mixed_ = uniform(storage_.notes[k_state_.stage].is_mixed) != 0;
    ping_pong_sync();
  }

  KJ_DEVICE void release_k() {
    if (!Config::kOneRing || !all_.v_in_k) storage_.k_pipeline.release(k_state_);
    if (tile_ + 1 == end_) storage_.q_pipeline.release(q_state_);
  }

  KJ_DEVICE void issue_qk() {
    const Descriptor q = Descriptor(storage_.q[q_state_.stage][0].at[first_row()]).unhoisted();
    const Descriptor k(storage_.k[k_state_.stage]);
    wait_k();
    Atom::fence();
    KJ_UNROLL
    for (int column = 0; column < Config::kHeadDim; column += kMmaK) {
      const u32 swizzled = column / kColumns;
      const u32 within = column % kColumns * sizeof(V);
      Atom::mma_ss(scores_, q + (swizzled * sizeof storage_.q[0][0] + within),
                   k + (swizzled * sizeof storage_.k[0][0] + within), column != 0);
    }
    Atom::commit();
  }

  KJ_DEVICE Rescale<Layout> softmax() {
    Atom::fence_operand(scores_);
    release_k();
    Rescale<Layout> rescale{};
    if (!kWarpsIdle || !warp_idles_) {
      const float rest = OwnScores{args_, work_.sequence}.adjust(
          scores_, kHasKvScales<Config> ? scale_ : args_.scale, lane_rows(work_), tile_,
          tile_ >= unmasked_.begin && tile_ < unmasked_.end, all_rows(work_), [&] { add_mask(); });
      rescale = softmax_.update(scores_, rest);
    }
    Atom::fence_operand(scores_);
    pin_loads();  // or ptxas lifts the wait for PV above the arithmetic that is meant to run under it
    return rescale;
  }

  KJ_DEVICE bool stages_mask() const { return Storage::kStagesMask && is_mixed_ && all_.stages_mask; }

  KJ_DEVICE void add_mask() {
    if constexpr (Storage::kStagesMask) {
      if (stages_mask()) return add_staged_mask();
    }
    if constexpr (kPresent<typename Config::Mask>) {
      if (is_mixed_) OwnScores{args_, work_.sequence}.add_mask_from_tensor(scores_, lane_rows(work_), tile_);
    }
  }

  KJ_DEVICE void add_staged_mask() {
    const auto& stage = storage_.mask[mask_state_.stage];
    storage_.mask_pipeline.wait_full(mask_state_);
    OwnScores::template add_mask<Layout>(scores_, [&](int nth, int column) {
      return stage.value(first_row() + Atom::row(nth), Layout::first_column(), column);
    });
    storage_.mask_pipeline.release(mask_state_);
  }

  KJ_DEVICE Descriptor wait_v() {
    constexpr u32 kTileBytes = sizeof(typename Storage::KvTile);
    if constexpr (Config::kOneRing) {
      if (!all_.v_in_k) wait_stage(storage_.k_pipeline, k_state_);
      return Descriptor(storage_.k[k_state_.stage] + first_column() / kColumns, kTileBytes);
    } else {
      const Descriptor v(storage_.v[v_state_.stage], Storage::kFp8 ? 16 : kTileBytes);
      wait_stage(storage_.v_pipeline, v_state_);
      return v;
    }
  }

  // In bytes. A transposed V has its keys along the rows.
  static KJ_DEVICE constexpr u32 v_offset(int key) {
    return Storage::kFp8 ? key / kColumns * Config::kBlockDv * kColumns + key % kColumns
                         : key * kColumns * sizeof(V);
  }

  KJ_DEVICE void issue_pv(bool continues) {
    const Descriptor v = wait_v();
    Atom::fence_operand(out_);
    Atom::fence();
    KJ_UNROLL
    for (int key = 0; key < Config::kBlockN; key += kMmaK)
      Atom::template Of<V>::mma_rs(out_, p_, key, v + v_offset(key), continues || key != 0);
    Atom::commit();
  }

  KJ_DEVICE void wait_pv() {
    Atom::template wait<0>();
    Atom::fence_operand(out_);
    if constexpr (Config::kOneRing) {
      storage_.k_pipeline.release(k_state_);
    } else {
      storage_.v_pipeline.release(v_state_);
    }
  }

  const HopperArgs& all_;
  const Args& args_;
  Storage& storage_;
  const int index_;
  PipelineState<Storage::kWorkStages> next_work_;
  PipelineState<Storage::kWorkStages> oldest_work_;  // which is held until its output is stored
  PipelineState<Config::kQueryStages> q_state_;
  PipelineState<Config::kStages> k_state_;
  PipelineState<Config::kStages> v_state_;
  Work work_;
  PipelineState<Storage::kMaskStages> mask_state_;
  Range unmasked_;
  float scale_ = 0;  // with an fp8 cache
  bool is_mixed_ = true;
  bool warp_idles_ = false;
  int tile_;
  int end_;  // of the work tile's KV tiles, and 0 after the last work tile
  Softmax softmax_;
  LongSum<Layout, Config::kBlockN> long_sum_;
  // Before NVRTC 13, accumulators that start undefined make ptxas serialize every wgmma.
  float scores_[Layout::values_in(Config::kBlockN)] = {};
  u32 p_[Layout::values_in(Config::kBlockN) * sizeof(V) / 4];
  float out_[Layout::values_in(Config::kBlockDv)] = {};
};

}  // namespace kj::attention
