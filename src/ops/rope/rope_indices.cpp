// The check_indices setting: the positions that the kernel would clamp, and the slots that it would drop or
// race on.
#include <map>

#include "core/error.h"
#include "ops/rope/rope.h"

namespace kjit::rope {
namespace {

template <class T>
std::vector<int64_t> read_strided(const ReadDevice& read, const T* first, int64_t stride, int64_t count) {
  const int64_t reach = (count - 1) * stride;
  const int64_t lowest = std::min<int64_t>(reach, 0);
  std::vector<T> span(std::abs(reach) + 1);
  read(span.data(), first + lowest, span.size() * sizeof(T));
  std::vector<int64_t> values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = span[i * stride - lowest];
  return values;
}

std::vector<int64_t> read_integers(const ReadDevice& read, const kj::IntegerTensor& tensor, int64_t offset,
                                   int64_t count) {
  return tensor.is_wide
             ? read_strided(read, static_cast<const int64_t*>(tensor.data) + offset, tensor.stride, count)
             : read_strided(read, static_cast<const int32_t*>(tensor.data) + offset, tensor.stride, count);
}

}  // namespace

void RopeOp::check_indices(CheckedCall& checked, const ReadDevice& read) const {
  const auto& args = checked.notes<device::Args>();
  if (args.tokens == 0) return;
  std::vector<int64_t> slots(args.tokens);
  if (args.slots.data != nullptr) {
    slots = read_integers(read, args.slots, 0, args.tokens);
    std::map<int64_t, size_t> writers;
    for (size_t token = 0; token < slots.size(); ++token) {
      const int64_t slot = slots[token];
      if (slot >= args.slot_count)
        refuse("slots[{}] is {}, outside the {} slots of k_cache", token, slot, args.slot_count);
      if (slot < 0) continue;
      if (const size_t first = writers.emplace(slot, token).first->second; first != token)
        refuse("slots[{}] and slots[{}] are both {}", first, token, slot);
    }
  }
  if (args.positions.data == nullptr) return;
  const bool three = checked.problem.compiled[kSections] != device::kOnePosition;
  for (int section = 0; section < (three ? 3 : 1); ++section) {
    const std::vector<int64_t> positions =
        read_integers(read, args.positions, section * args.section_stride, args.tokens);
    for (size_t token = 0; token < positions.size(); ++token) {
      const bool is_padding = slots[token] < 0;
      if (is_padding || (positions[token] >= 0 && positions[token] < args.table_rows)) continue;
      refuse("positions[{}{}] is {}, outside the {} rows of cos", three ? format("{}, ", section) : "", token,
             positions[token], args.table_rows);
    }
  }
}

}  // namespace kjit::rope
