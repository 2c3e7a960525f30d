#include "ops/registry.h"

#include <atomic>
#include <memory>

namespace kjit {
namespace {

// Each is kept for the runtimes that hold it. Adding takes no lock that a fork could leave held.
struct Listing {
  std::vector<const Op*> ops;
  const Listing* older;
};

std::atomic<const Listing*>& newest_listing() {
  static std::atomic<const Listing*> newest{
      new Listing{{built_in_ops().begin(), built_in_ops().end()}, nullptr}};
  return newest;
}

}  // namespace

OpList built_in_ops() {
  static const std::array ops{&rms_norm_op(),
                              &layer_norm_op(),
                              &softmax_op(),
                              &rms_norm_backward_op(),
                              &layer_norm_backward_op(),
                              &group_norm_op(),
                              &attention_op(),
                              &conv2d_op(),
                              &conv2d_weights_op(),
                              &conv3d_op(),
                              &merge_attention_op(),
                              &quantize_op(),
                              &linear_op(),
                              &linear_weights_op(),
                              &experts_op(),
                              &rope_op(),
                              &sample_op()};
  return ops;
}

bool has_reserved_name(const Op& op) {
  const OpList ops = built_in_ops();
  const auto later = std::ranges::find(ops, &merge_attention_op());
  return std::find(ops.begin(), later, &op) != later;
}

OpList all_ops() { return newest_listing().load()->ops; }

void add_op(const Op& op) {
  auto added = std::make_unique<Listing>(Listing{{}, newest_listing().load()});
  do {
    added->ops = added->older->ops;
    const auto has_its_name = [&](const Op* other) { return other->name() == op.name(); };
    std::erase_if(added->ops, [&](const Op* other) {
      return has_its_name(other) && std::ranges::count(built_in_ops(), other) == 0;
    });
    added->ops.insert(std::ranges::find_if(added->ops, has_its_name), &op);
  } while (!newest_listing().compare_exchange_strong(added->older, added.get()));
  std::ignore = added.release();
}

}  // namespace kjit
