// GroupNorm: gather each group's moments, merge them over the blocks that share its panel, and apply them.
// The variants differ only in how those blocks meet.
#pragma once

#include "group_norm/share.h"

namespace kj::group_norm {

template <class Config>
struct Panel {
  using Args = group_norm::Args;
  using Walk = Choose<Config::kPanelGroups == 0, GroupWalk<Config>, ColumnWalk<Config>>;
  using Own = Share<Config, Walk, Config::kSlots>;
  // For the rare second turn, which should cost the first no registers.
  using OwnAgain = Share<Config, Walk, 1>;
  static constexpr int kThreads = Config::kThreads;
  static constexpr int kGroups = Walk::kGroups;
  // Each group has a crew of this many lanes, which merges its partials.
  static constexpr int kCrew = lesser(kWaveSize, power_of_two_above(kThreads / kGroups + 1) / 2);
  static constexpr bool kMayOverflow =
      kSquareMayOverflow<typename Config::X> || kSquareMayOverflow<typename Config::Add>;

  static KJ_DEVICE u32 group() { return thread_index() / kCrew; }
  static KJ_DEVICE u32 lane() { return thread_index() % kCrew; }
  static KJ_DEVICE bool leads_crew() { return lane() == 0 && group() < kGroups; }

  // `parts` is a constant, or else args.parts.
  template <class Parts>
  static KJ_DEVICE Place place_of(const Args& args, const Parts& parts) {
    u32 index = block_index();
    const u32 part = take_axis(index, parts);
    const u32 panel = take_axis(index, args.panels);
    return {index, panel, part, static_cast<u32>(parts)};
  }

  // Gives each crew the total of its group's `count` partials. The whole block must call it.
  template <class PartialAt>
  static KJ_DEVICE Moments merge(u32 count, PartialAt partial_at) {
    constexpr int kAtOnce = 4;  // loads that a lane has in flight
    Moments own = Moments::empty();
    if (thread_index() / kWaveSize * kWaveSize >= kGroups * kCrew) return own;
    if (group() < kGroups && lane() < count) {
      own = partial_at(lane());
      KJ_NO_UNROLL
      for (u32 first = lane() + kCrew; first < count; first += kAtOnce * kCrew) {
        Moments others[kAtOnce];
        KJ_UNROLL
        for (int i = 0; i < kAtOnce; ++i)
          others[i] = first + i * kCrew < count ? partial_at(first + i * kCrew) : Moments::empty();
        KJ_UNROLL
        for (const Moments& other : others) own.absorb(other);
      }
      own.centre(approximate_reciprocal(greater(own.count, 1.0F)));
    }
    return own.template across_lanes<kCrew, false>();
  }

  template <class AnyShare>
  static KJ_DEVICE Moments block_total(AnyShare& share, float unit) {
    Moments pieces[Own::kPieces];
    share.gather(pieces, unit);
    Walk::deposit(pieces);
    sync_block();
    return merge(Walk::kDeposits, [](u32 i) { return Walk::deposited(group(), i); });
  }

  // `total_of(share, unit, turn)` gives each crew its group's total. The whole block must call it.
  template <class TotalOf>
  static KJ_DEVICE void normalize(const Args& args, const Place& place, TotalOf total_of) {
    Scale* scales = shared<Scales>().of;
    Own share(args, place);
    const Moments total = total_of(share, 1.0F, 0);
    if (leads_crew()) scales[group()] = scale_from(args, place, total, 1.0F);
    sync_block();
    if (!kMayOverflow || !any_overflowed(scales)) return share.store(scales);

    if constexpr (kMayOverflow) {
      sync_block();
      OwnAgain again(args, place);
      const Moments shrunk = total_of(again, kShrink, 1);
      if (leads_crew() && total.overflowed()) scales[group()] = scale_from(args, place, shrunk, kShrink);
      sync_block();
      again.store(scales);
    }
  }

  // In the workspace, one for each part.
  static KJ_DEVICE Moments* partials_of_group(const Args& args, const Place& place) {
    const u64 panel = place.image * args.panels + place.panel;
    return static_cast<Moments*>(args.workspace) + (panel * kGroups + group()) * args.parts;
  }

 private:
  struct Scales {
    Scale of[kGroups];
  };

  static KJ_DEVICE bool any_overflowed(const Scale* scales) {
    u32 found = 0;
    KJ_UNROLL
    for (int first = 0; first < kGroups; first += kWaveSize)
      found |= scales[lesser<u32>(first + thread_index() % kWaveSize, kGroups - 1)].overflowed;
    return kGroups == 1 ? found != 0 : any_in_wave(found != 0);
  }

  // Also writes the statistics that the call asks for.
  static KJ_DEVICE Scale scale_from(const Args& args, const Place& place, const Moments& total, float unit) {
    const float inverse_count = approximate_reciprocal(total.count);
    const float back = unit == kShrink ? 1.0F / kShrink : 1.0F;
    const float offset = total.sum * inverse_count;
    const float variance = max_or_nan(fma(-offset, offset, total.squares * inverse_count), 0.0F);
    const float rstd = args.scaling == Scaling::none ? back : rstd_of(args, variance, unit);
    const u32 index = (place.image * args.panels + place.panel) * kGroups + group();
    if (place.part == 0 && args.mean != nullptr) args.mean[index] = (total.pivot + offset) * back;
    if (place.part == 0 && args.rstd != nullptr) args.rstd[index] = rstd * unit;
    return {total.pivot * back, rstd * unit, -offset * rstd, kMayOverflow && total.overflowed()};
  }

  static KJ_DEVICE float rstd_of(const Args& args, float variance, float unit) {
    constexpr float kSmallestNormal = 0x1p-126F;
    if (args.scaling == Scaling::eps_inside_root) return rsqrt(variance + args.eps * unit * unit);
    return approximate_reciprocal(fma(variance, rsqrt(greater(variance, kSmallestNormal)), args.eps * unit));
  }
};

// `persistent`: one block has the whole panel.
template <class Config>
struct Persistent : Panel<Config> {
  using Base = Panel<Config>;

  static KJ_DEVICE void run(const Args& args) {
    pdl_wait();
    if (block_index() >= args.blocks) return;
    Base::normalize(args, Base::place_of(args, 1), [&](auto& share, float unit, u32 /*turn*/) {
      const Moments total = Base::block_total(share, unit);
      share.load_weights();
      return total;
    });
  }
};

// `split`, first kernel: the panels are spread over the whole GPU, and each block leaves its partials.
template <class Config>
struct Gather : Panel<Config> {
  using Base = Panel<Config>;

  static KJ_DEVICE void run(const Args& args) {
    pdl_wait();
    if (block_index() >= args.blocks) return;
    const Place place = Base::place_of(args, args.parts);
    typename Base::Own share(args, place);
    const Moments total = Base::block_total(share, 1.0F);
    if (Base::leads_crew()) Base::partials_of_group(args, place)[place.part] = total;
    if constexpr (Base::kMayOverflow) {
      const bool overflowed = Base::leads_crew() && total.overflowed();
      if (!any_in_block<Base::kThreads>(overflowed)) return;
      typename Base::OwnAgain again(args, place);
      const Moments shrunk = Base::block_total(again, kShrink);
      if (overflowed) Base::partials_of_group(args, place)[place.part] = shrunk.marked();
    }
  }
};

// `split`, second kernel. It starts while the first still runs: that one has waited for all earlier work,
// and writes nothing but the partials.
template <class Config>
struct Apply : Panel<Config> {
  using Base = Panel<Config>;

  static KJ_DEVICE void run(const Args& args) {
    if (block_index() >= args.blocks) return;
    const Place place = Base::place_of(args, args.parts);
    Base::normalize(args, place, [&](auto& share, float unit, u32 /*turn*/) {
      share.load_last_chunk();
      share.load_weights();
      pdl_wait();
      return Base::merge(args.parts, [&](u32 part) {
        const Moments stored = Base::partials_of_group(args, place)[part];
        return Base::kMayOverflow ? stored.in_unit(unit) : stored;
      });
    });
  }
};

// Of the values plus `add`. Knuth's two-sum finds what the new pivot loses to rounding.
KJ_DEVICE Moments shifted(const Moments& moments, float add) {
  const float pivot = moments.pivot + add;
  const float added = pivot - moments.pivot;
  const float lost = (moments.pivot - (pivot - added)) + (add - added);
  const float sum = fma(moments.count, lost, moments.sum);
  return {moments.count, pivot, sum, fma(lost, moments.sum + sum, moments.squares)};
}

// `split` where the call brings x's statistics: there is nothing to gather.
template <class Config>
struct ApplyGiven : Panel<Config> {
  using Base = Panel<Config>;
  using Add = typename Config::Add;

  static KJ_DEVICE void run(const Args& args) {
    pdl_wait();
    if (block_index() >= args.blocks) return;
    const Place place = Base::place_of(args, args.parts);
    const u32 first = (place.panel * Base::kGroups + Base::group()) * args.group_slices;
    const u64 slices = u64{args.panels} * Base::kGroups * args.group_slices;
    Base::normalize(args, place, [&](auto& share, float unit, u32 /*turn*/) {
      share.load_last_chunk();
      share.load_weights();
      return Base::merge(args.group_slices, [&](u32 slice) {
        Moments given = static_cast<const Moments*>(args.statistics)[place.image * slices + first + slice];
        if constexpr (kPresent<Add>) {
          const float add =
              value_at(static_cast<const Add*>(args.add) + place.image * args.add_stride + first + slice);
          given = shifted(given, add);
        }
        return Base::kMayOverflow ? given.in_unit(unit) : given;
      });
    });
  }
};

}  // namespace kj::group_norm
