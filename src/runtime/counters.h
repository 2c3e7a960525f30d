#pragma once

#include <kernjit/kernjit.h>

#include <array>
#include <atomic>
#include <utility>

namespace kjit {

inline constexpr std::array kCounterNames{
    std::pair("launches", &kj_counters::launches),
    std::pair("generic_launches", &kj_counters::generic_launches),
    std::pair("compiles", &kj_counters::compiles),
    std::pair("compile_failures", &kj_counters::compile_failures),
    std::pair("compile_nanoseconds", &kj_counters::compile_nanoseconds),
    std::pair("memory_hits", &kj_counters::memory_hits),
    std::pair("directory_hits", &kj_counters::directory_hits),
    std::pair("layer_hits", &kj_counters::layer_hits),
    std::pair("loaded_kernels", &kj_counters::loaded_kernels),
};

// kj_counters, safe to raise from any thread.
class Counters {
 public:
  using Member = uint64_t kj_counters::*;

  void add(Member counter, uint64_t amount = 1) {
    std::atomic_ref(values_.*counter).fetch_add(amount, std::memory_order_relaxed);
  }

  [[nodiscard]] uint64_t get(Member counter) const {
    return std::atomic_ref(values_.*counter).load(std::memory_order_relaxed);
  }

  [[nodiscard]] kj_counters snapshot() const {
    kj_counters copy{};
    for (const auto& [name, counter] : kCounterNames) copy.*counter = get(counter);
    return copy;
  }

 private:
  mutable kj_counters values_{};
};

}  // namespace kjit
