#include "core/target.h"

#include <array>
#include <limits>

#include "core/error.h"

namespace kjit {
namespace {

constexpr int kOldestNvidiaArch = 75;

// Indexed by kj_backend.
constexpr std::array<std::string_view, 4> kBackendNames{"default", "cuda", "hip", "host"};

std::optional<Target> nvidia_target(std::string_view number) {
  if (number.ends_with('a') || number.ends_with('f')) number.remove_suffix(1);
  const auto version = parse_integer(number);
  if (!version || *version < kOldestNvidiaArch || *version > 999) return std::nullopt;
  return Target{KJ_BACKEND_CUDA, format("sm_{}", *version), 32, {}};
}

// The number is a decimal generation, then one hexadecimal digit each for the minor version and stepping.
std::optional<Target> amd_target(std::string_view text) {
  const std::vector<std::string> parts = split(text, ":");
  if (parts.empty() || parts[0].size() < 3) return std::nullopt;
  for (size_t i = 1; i < parts.size(); ++i) {
    const std::string& mode = parts[i];
    if (mode != "xnack+" && mode != "xnack-" && mode != "sramecc+" && mode != "sramecc-") return std::nullopt;
  }
  const std::string& number = parts[0];
  const int64_t generation = parse_integer(number.substr(0, number.size() - 2)).value_or(0);
  if (generation < 9 || number.find_first_not_of("0123456789abcdef") != std::string::npos) {
    return std::nullopt;
  }
  return Target{KJ_BACKEND_HIP, "gfx" + number, generation == 9 ? 64 : 32, {}};
}

}  // namespace

Target parse_target(std::string_view text) {
  const std::string name = lowercase(text);
  const std::string_view view = name;
  std::optional<Target> target;
  if (name == "host") target = {KJ_BACKEND_HOST, name, 32, {}};
  if (name == "host_wave64") target = {KJ_BACKEND_HOST, name, 64, {}};
  if (name.starts_with("sm")) target = nvidia_target(view.substr(name.starts_with("sm_") ? 3 : 2));
  if (name.starts_with("gfx")) target = amd_target(view.substr(3));
  if (!target) {
    refuse(
        "{} is not a target (sm_75 or later such as sm_90, gfx9 or later such as gfx942, host, host_wave64)",
        quote(text));
  }
  return *target;
}

bool Target::is_nvidia_from(int version) const {
  return backend == KJ_BACKEND_CUDA && parse_integer(arch.substr(arch.find('_') + 1)) >= version;
}

int Target::mfma_generation() const {
  if (arch == "gfx90a") return 2;
  if (arch.starts_with("gfx94") || arch == "host_wave64") return 3;
  return arch == "gfx950" ? 4 : 0;
}

int Target::wmma_generation() const {
  if (arch.starts_with("gfx110") || arch.starts_with("gfx115")) return 3;
  if (arch.starts_with("gfx120") || arch == "host") return 4;
  return arch.starts_with("gfx125") ? 5 : 0;
}

std::string Target::refuse_cluster(int64_t blocks) const {
  if (!has_clusters()) return format("{} has no clusters", arch);
  if (blocks <= max_cluster_blocks) return "";
  return format("a cluster of {} blocks is above the {} that this part of the GPU can place", blocks,
                max_cluster_blocks);
}

int64_t Target::shared_bytes() const {
  if (arch == "host" || (is_nvidia_from(90) && !is_nvidia_from(120))) return 227 << 10;
  if (arch == "sm_80" || arch == "sm_87") return 163 << 10;
  return is_nvidia_from(80) ? 99 << 10 : 64 << 10;
}

std::string_view backend_name(kj_backend backend) { return kBackendNames.at(backend); }

kj_device parse_device(std::string_view text) {
  const size_t colon = text.find(':');
  const bool indexed = colon != std::string_view::npos;
  const int64_t index = indexed ? parse_integer(text.substr(colon + 1)).value_or(-1) : 0;
  for (size_t backend = 0; backend < kBackendNames.size(); ++backend) {
    if (text.substr(0, colon) == kBackendNames[backend] && index >= 0 &&
        index <= std::numeric_limits<int>::max()) {
      return {static_cast<kj_backend>(backend), indexed ? static_cast<int32_t>(index) : KJ_CURRENT_DEVICE};
    }
  }
  refuse("{} is not a device (cuda:N, hip:N, host, or host:1 for waves of 64)", quote(text));
}

}  // namespace kjit
