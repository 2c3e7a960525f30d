// A decode loop on the C API: kernels from a warmed cache, one captured graph, and a paged KV cache.
//
//   kernjit warm workload.json --output kernels
//   example-decode-loop workload.json kernels
//
// The model's matrix products are left out. Keys are 0 and a token's value is its position, so attention has
// to give the mean position.
#include <kernjit/kernjit.h>

#include <bit>
#include <cstdio>
#include <initializer_list>
#include <vector>

#include "device.h"

namespace {

constexpr int64_t kBatch = 3, kHeads = 4, kKvHeads = 2, kWidth = 64;
constexpr int64_t kPageSize = 16, kPagesOfSequence = 4, kPages = kBatch * kPagesOfSequence;
constexpr int64_t kTokenElements = kKvHeads * kWidth;
constexpr int kSteps = 41;
constexpr int kStepsBetweenArrivals = 10;

using Bf16 = uint16_t;
Bf16 to_bf16(int number) { return std::bit_cast<uint32_t>(static_cast<float>(number)) >> 16; }
float to_float(Bf16 number) { return std::bit_cast<float>(uint32_t{number} << 16); }

void check(kj_status status) {
  if (status != KJ_OK) throw std::runtime_error(kj_last_error());
}

kj_tensor zeros(Device& device, kj_dtype dtype, std::initializer_list<int64_t> shape) {
  kj_tensor tensor = kj_contiguous(nullptr, dtype, static_cast<int32_t>(shape.size()), shape.begin());
  tensor.data = device.zeros(tensor.shape[0] * tensor.strides[0] * (dtype == KJ_I32 ? 4 : 2));
  return tensor;
}

// Lengths and block tables live on the device, so one graph serves them as they change.
class KvCache {
 public:
  explicit KvCache(Device& device)
      : keys(pages(device)),
        values(pages(device)),
        lengths(zeros(device, KJ_I32, {kBatch})),
        block_table(zeros(device, KJ_I32, {kBatch, kPagesOfSequence})),
        device_(device) {}

  void append(int sequence) {
    const int position = lengths_[sequence]++;
    int32_t& page = block_table_[sequence * kPagesOfSequence + position / kPageSize];
    if (position % kPageSize == 0) page = pages_in_use_++;
    const int64_t slot = page * kPageSize + position % kPageSize;
    device_.write(static_cast<Bf16*>(values.data) + slot * kTokenElements,
                  std::vector(kTokenElements, to_bf16(position)));
    device_.write(lengths.data, lengths_);
    device_.write(block_table.data, block_table_);
  }

  const kj_tensor keys, values, lengths, block_table;

 private:
  // Stored token by token, and seen as [pages, kv_heads, page_size, width].
  static kj_tensor pages(Device& device) {
    kj_tensor tensor = zeros(device, KJ_BF16, {kPages, kPageSize, kKvHeads, kWidth});
    std::swap(tensor.shape[1], tensor.shape[2]);
    std::swap(tensor.strides[1], tensor.strides[2]);
    return tensor;
  }

  Device& device_;
  std::vector<int32_t> lengths_ = std::vector<int32_t>(kBatch);
  std::vector<int32_t> block_table_ = std::vector<int32_t>(kBatch * kPagesOfSequence);
  int32_t pages_in_use_ = 0;
};

void decode(kj_runtime* runtime, Device& device) {
  KvCache cache(device);
  const kj_tensor hidden = zeros(device, KJ_BF16, {kBatch, kHeads * kWidth});
  const kj_tensor residual = zeros(device, KJ_BF16, {kBatch, kHeads * kWidth});
  const kj_tensor weight = zeros(device, KJ_BF16, {kHeads * kWidth});
  const kj_tensor mixed = zeros(device, KJ_BF16, {kBatch, kHeads, 1, kWidth});
  const kj_tensor query = kj_contiguous(hidden.data, KJ_BF16, 4, mixed.shape);

  kj_rms_norm_args norm;
  kj_rms_norm_args_init(&norm);
  norm.x = norm.out = &hidden;
  norm.residual = norm.residual_out = &residual;
  norm.weight = &weight;

  kj_attention_args attention;
  kj_attention_args_init(&attention);
  attention.options = KJ_CAUSAL;
  attention.q = &query;
  attention.k = &cache.keys;
  attention.v = &cache.values;
  attention.kv_lengths = &cache.lengths;
  attention.block_table = &cache.block_table;
  attention.out = &mixed;

  norm.device = attention.device = Device::kId;
  norm.stream = attention.stream = device.stream();
  check(kj_attention_workspace_size(runtime, &attention, &attention.workspace_size));
  attention.workspace = device.zeros(attention.workspace_size);

  device.capture([&] {
    check(kj_rms_norm(runtime, &norm));
    check(kj_attention(runtime, &attention));
  });
  for (int step = 0; step < kSteps; ++step) {
    for (int sequence = 0; sequence < kBatch && sequence * kStepsBetweenArrivals <= step; ++sequence)
      cache.append(sequence);
    device.replay();
  }

  std::vector<Bf16> result(kBatch * kHeads * kWidth);
  device.read(result, mixed.data);
  std::printf("mean positions");
  for (int sequence = 0; sequence < kBatch; ++sequence)
    std::printf(" %.1f", to_float(result[sequence * kHeads * kWidth]));
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) throw std::runtime_error("usage: example-decode-loop WORKLOAD LAYER");
  Device device;

  kj_settings settings;
  kj_settings_init(&settings);
  settings.cache_dir = "none";
  settings.cache_layers = argv[2];
  settings.on_miss = KJ_ON_MISS_NEVER;
  kj_runtime* runtime = nullptr;
  check(kj_runtime_create(&settings, &runtime));
  check(kj_runtime_preload(runtime, Device::kId, argv[1]));
  check(kj_runtime_freeze(runtime));

  decode(runtime, device);

  kj_counters counters;
  kj_counters_init(&counters);
  check(kj_runtime_counters(runtime, &counters));
  std::printf(", with %zu compiles and %zu generic launches\n", size_t{counters.compiles},
              size_t{counters.generic_launches});
  kj_runtime_destroy(runtime);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
