// Mean and variance in two passes, for references.
#pragma once

#include <numeric>
#include <span>

namespace kjit {

struct Spread {
  double mean;
  double variance;
};

inline Spread spread_of(std::span<const double> values) {
  const auto count = static_cast<double>(values.size());
  Spread spread{std::accumulate(values.begin(), values.end(), 0.0) / count, 0};
  for (const double value : values) spread.variance += (value - spread.mean) * (value - spread.mean) / count;
  return spread;
}

}  // namespace kjit
