// The check_indices setting: what the kernels would clamp, found on the host and named.
#include <algorithm>

#include "core/error.h"
#include "ops/attention/attention.h"

namespace kjit::attention {
namespace {

using Args = kj::attention::Args;

std::vector<int> read_ints(const ReadDevice& read, const int* source, int64_t count) {
  std::vector<int> values(count);
  read(values.data(), source, values.size() * sizeof(int));
  return values;
}

// Each sequence's length, from cumulative ones.
std::vector<int> read_varlen(const ReadDevice& read, std::string_view name, const int* source, int batch,
                             std::string_view tensor, int tokens) {
  const std::vector<int> starts = read_ints(read, source, batch + 1);
  std::vector<int> lengths;
  for (int i = 0; i <= batch; ++i) {
    if (starts[i] < 0 || starts[i] > tokens) {
      refuse("{}[{}] is {}, outside the {} tokens of {}", name, i, starts[i], tokens, tensor);
    }
    if (i == 0) continue;
    if (starts[i] < starts[i - 1])
      refuse("{}[{}] is {}, below the {} before it", name, i, starts[i], starts[i - 1]);
    lengths.push_back(starts[i] - starts[i - 1]);
  }
  return lengths;
}

std::vector<int> query_counts(const Args& args, const ReadDevice& read) {
  std::vector<int> queries(args.batch, args.max_seqlen_q);
  if (args.cu_seqlens_q != nullptr)
    queries = read_varlen(read, "q_starts", args.cu_seqlens_q, args.batch, "q", args.q_tokens);
  for (int i = 0; i < args.batch; ++i) {
    if (queries[i] <= args.max_seqlen_q) continue;
    refuse("q_starts gives sequence {} a length of {}, above max_queries, which is {}", i, queries[i],
           args.max_seqlen_q);
  }
  return queries;
}

// How many keys the tensors hold for each sequence.
std::vector<int> key_capacities(const CheckedCall& checked, const Args& args, const ReadDevice& read) {
  if (args.cu_seqlens_k != nullptr)
    return read_varlen(read, "kv_starts", args.cu_seqlens_k, args.batch, "k", args.kv_extent);
  int64_t held = args.kv_extent;
  if (const kj_tensor* table = checked.call.tensors[kBlockTable]; table != nullptr && args.kv_extent != 0) {
    held = std::min(table->shape[1], kMaxLength) * checked.problem.compiled[kPageSize];
  }
  std::vector<int> capacities(args.batch, static_cast<int>(std::min(held, kMaxLength)));
  return capacities;
}

// Pages before the first query's sliding window may have been freed, so their entries can be anything.
void check_pages(const Args& args, const ReadDevice& read, int sequence, int queries, int keys,
                 int page_size) {
  const int first_key = args.window == 0 ? 0 : std::max(keys - queries - args.window + 1, 0);
  const std::vector<int> pages = read_ints(read, args.block_table + sequence * args.block_table_stride,
                                           (keys + page_size - 1) / page_size);
  for (size_t i = first_key / page_size; i < pages.size(); ++i) {
    if (pages[i] >= 0 && pages[i] < args.kv_extent) continue;
    refuse("block_table[{}, {}] is {}, outside the {} pages of k", sequence, i, pages[i], args.kv_extent);
  }
}

}  // namespace

void AttentionOp::check_indices(CheckedCall& checked, const ReadDevice& read) const {
  const Args& args = checked.notes<Args>();
  if (checked.problem.compiled[kVarlen] == 0) return;
  const std::vector<int> queries = query_counts(args, read);
  const std::vector<int> held = key_capacities(checked, args, read);
  const bool has_lengths = args.seqused_k != nullptr;
  const std::vector<int> keys = has_lengths ? read_ints(read, args.seqused_k, args.batch) : held;
  for (int i = 0; i < args.batch; ++i) {
    if (queries[i] == 0) continue;  // padding: none of its keys is used
    if (keys[i] < 0 || keys[i] > held[i]) {
      refuse("kv_lengths[{}] is {}, outside the {} keys that {} holds for it", i, keys[i], held[i],
             args.block_table != nullptr ? "block_table" : "k");
    }
    if (keys[i] > args.max_seqlen_k) {
      if (has_lengths)
        refuse("kv_lengths[{}] is {}, above max_keys, which is {}", i, keys[i], args.max_seqlen_k);
      refuse("kv_starts gives sequence {} a length of {}, above max_keys, which is {}", i, keys[i],
             args.max_seqlen_k);
    }
    if (args.block_table != nullptr) {
      check_pages(args, read, i, queries[i], keys[i], checked.problem.compiled[kPageSize]);
    }
  }
}

}  // namespace kjit::attention
