#include "backend/cuda/ptxas_report.h"

#include <algorithm>

#include "core/text.h"

namespace kjit::cuda {
namespace {

constexpr std::string_view kDigits = "0123456789";

// The 40 of "Used 40 registers". A remark may have the same word with no number before it.
int64_t number_before(std::string_view unit, std::string_view text) {
  for (size_t end = text.find(unit); end != std::string_view::npos; end = text.find(unit, end + 1)) {
    const std::string_view before = text.substr(0, end);
    if (const auto number = parse_integer(before.substr(before.find_last_not_of(kDigits) + 1)))
      return *number;
  }
  return 0;
}

int64_t largest_setmaxnreg(std::string_view ptx) {
  constexpr std::string_view kInstruction = "setmaxnreg.inc.sync.aligned.u32";
  int64_t largest = 0;
  for (size_t at = ptx.find(kInstruction); at != std::string_view::npos;
       at = ptx.find(kInstruction, at + 1)) {
    largest = std::max(largest, number_before(";", ptx.substr(at)));
  }
  return largest;
}

}  // namespace

std::vector<std::string> performance_remarks(std::string_view log) {
  std::vector<std::string> remarks;
  for (const std::string& line : split(log, "\n")) {
    const size_t start = std::min(line.find("(C75"), line.find("Potential Performance Loss"));
    if (line.starts_with("ptxas") && start != std::string::npos) remarks.push_back(line.substr(start));
  }
  return remarks;
}

Resources read_resources(std::string_view log, std::string_view ptx, std::string_view entry_point) {
  std::vector<std::string> remarks = performance_remarks(log);
  const bool setmaxnreg_ignored = std::ranges::any_of(
      remarks, [](const std::string& remark) { return remark.find("setmaxnreg") != std::string::npos; });
  // Warnings that quote the source come first, and a function that was not inlined has figures of its own.
  const std::string_view report =
      log.substr(std::min(log.find(format("Function properties for {}\n", entry_point)), log.size()));
  return {.registers = number_before(" registers", report),
          .raised_registers = setmaxnreg_ignored ? 0 : largest_setmaxnreg(ptx),
          .spill_bytes = number_before(" bytes spill stores", report),
          .scratch_bytes = number_before(" bytes stack frame", report),
          .shared_bytes = number_before(" bytes smem", report),
          .remarks = std::move(remarks)};
}

}  // namespace kjit::cuda
