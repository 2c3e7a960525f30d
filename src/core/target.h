// What a kernel is compiled for. A target is plain data, so it needs no GPU.
#pragma once

#include <kernjit/kernjit.h>

#include <string>
#include <string_view>

namespace kjit {

// The same on every supported target.
inline constexpr int kMaxBlockThreads = 1024;
// The most that every whole GPU with clusters can place.
inline constexpr int kMaxClusterBlocks = 8;

struct Target {
  kj_backend backend = KJ_BACKEND_HOST;
  std::string arch;  // "sm_90", "gfx942", "host" or "host_wave64"
  int wave_size = 32;
  std::string gpu;            // the driver's name for it, or empty; it only selects tuning tables
  int multiprocessors = 128;  // the GPU's, once it is known; no kernel depends on it
  // A power of two. A MIG slice or a green context may place fewer, and 1 means none.
  int max_cluster_blocks = kMaxClusterBlocks;

  // The host emulates these two.
  [[nodiscard]] bool has_clusters() const { return backend == KJ_BACKEND_HOST || is_nvidia_from(90); }
  [[nodiscard]] bool has_tensor_cores() const {
    return backend == KJ_BACKEND_HOST ? wave_size == 32 : is_nvidia_from(80);
  }
  // Hopper's matrix instruction, which later archs do not have.
  [[nodiscard]] bool has_warpgroups() const { return arch == "sm_90"; }
  // Of AMD's matrix instructions, as templates/mma/mfma.h and wmma.h count them, or 0 without any. The host
  // emulates all of its wave size, and this one unless a choice names another.
  [[nodiscard]] int mfma_generation() const;
  [[nodiscard]] int wmma_generation() const;
  [[nodiscard]] bool has_mfma() const { return mfma_generation() != 0; }
  [[nodiscard]] bool has_wmma() const { return wmma_generation() != 0; }
  // Why a cluster of this many blocks cannot run, or "" if it can.
  [[nodiscard]] std::string refuse_cluster(int64_t blocks) const;
  // The most shared memory that a block can have.
  [[nodiscard]] int64_t shared_bytes() const;
  [[nodiscard]] bool is_nvidia_from(int version) const;
};

// Takes the suffixes that vendors' tools print, as in "sm_90a" and "gfx942:sramecc+:xnack-", and drops them.
Target parse_target(std::string_view text);

std::string_view backend_name(kj_backend backend);

// "cuda:0", "hip:1", "host", or a back end alone for its current device.
kj_device parse_device(std::string_view text);

}  // namespace kjit
