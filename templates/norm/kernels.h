// The norm kernels: each variant of the row skeleton, over a NormRow.
#pragma once

#include "norm/norm.h"
#include "rows/looped.h"
#include "rows/resident.h"

namespace kj {

template <class Config>
using ResidentNorm = ResidentRows<NormRow<Config>, Config::kTeamSize, Config::kRowsPerBlock, Config::kX>;

template <class Config>
using LoopedNorm = LoopedRow<NormRow<Config>, Config::kTeamSize, Config::kSlots, Config::kX>;

template <class Config>
using GenericNorm = GenericRow<NormRow<Config>, Config::kTeamSize, Config::kSlots>;

}  // namespace kj
