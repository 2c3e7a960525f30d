// Split-KV for a few sequences of one M block each, with no plan kernel: every thread that needs the cut
// works it out. Of the schedule's shared_splits, each sequence gets one, and the rest go by the real lengths.
#pragma once

#include "attention/sequence.h"

namespace kj::attention {

struct SplitShare {
  Lengths lengths;
  u32 first;  // among the shared splits
  u32 count;

  // Among all the call's queries.
  KJ_DEVICE u32 first_token(const Args& args) const {
    return lengths.first_query + (args.cu_seqlens_q != nullptr ? 0 : lengths.batch * args.max_seqlen_q);
  }

  // Every query has room for the most splits, so no lengths can lead outside the partials.
  KJ_DEVICE Split split(const Args& args, u32 index) const {
    return {static_cast<u16>(index), static_cast<u16>(count),
            first_token(args) * args.heads * args.schedule.splits};
  }
};

// The last sequence that `matches`, or else one with no queries.
template <class Matches>
KJ_DEVICE SplitShare find_split_share(const Args& args, Matches matches) {
  const Schedule& schedule = args.schedule;
  const auto keys_of = [&](const Lengths& lengths) {
    return lengths.queries == 0 ? 0 : lesser(lengths.keys, schedule.terms.most_keys);
  };
  float keys = 1;
  KJ_UNROLL_BY_4
  for (int batch = 0; batch < args.batch; ++batch)
    keys += static_cast<float>(keys_of(lengths_of(args, batch)));
  const float per_key =
      static_cast<float>(schedule.shared_splits - args.batch) * approximate_reciprocal(keys);

  SplitShare found{};
  u32 first = 0;
  KJ_UNROLL_BY_4
  for (int batch = 0; batch < args.batch; ++batch) {
    const Lengths lengths = lengths_of(args, batch);
    const auto own_keys = static_cast<float>(keys_of(lengths));
    const float most = own_keys * approximate_reciprocal(static_cast<float>(schedule.least_keys));
    const SplitShare share{
        lengths, first,
        clamp(static_cast<u32>(lesser(fma(own_keys, per_key, 1.0F), most)), 1U, schedule.splits)};
    if (matches(share)) found = share;
    first += share.count;
  }
  return found;
}

}  // namespace kj::attention
