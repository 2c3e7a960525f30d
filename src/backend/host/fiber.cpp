#include "backend/host/fiber.h"

#ifdef KERNJIT_ADDRESS_SANITIZER
#include <sanitizer/asan_interface.h>
#define KJ_IF_ASAN(call) call
#else
#define KJ_IF_ASAN(call)
#endif

namespace kjit::host {
namespace {

// Hands Boost a stack that somebody else owns.
struct BorrowedStack {
  std::span<std::byte> memory;

  [[nodiscard]] boost::context::stack_context allocate() const {
    boost::context::stack_context stack;
    stack.size = memory.size();
    stack.sp = memory.data() + memory.size();
    return stack;
  }
  void deallocate(boost::context::stack_context& /*stack*/) const noexcept {}
};

}  // namespace

Fiber::Fiber(std::span<std::byte> stack, std::function<void()> body) : stack_(stack), body_(std::move(body)) {
  KJ_IF_ASAN(__asan_unpoison_memory_region(stack.data(), stack.size()));
  inside_ = {std::allocator_arg, BorrowedStack{stack}, [this](boost::context::fiber&& outside) {
               outside_ = std::move(outside);
               announce_arrival();
               body_();
               KJ_IF_ASAN(__sanitizer_start_switch_fiber(nullptr, outside_stack_, outside_stack_size_));
               return std::move(outside_);
             }};
}

void Fiber::resume() {
  [[maybe_unused]] void* own_fake_stack = nullptr;
  KJ_IF_ASAN(__sanitizer_start_switch_fiber(&own_fake_stack, stack_.data(), stack_.size()));
  inside_ = std::move(inside_).resume();
  KJ_IF_ASAN(__sanitizer_finish_switch_fiber(own_fake_stack, nullptr, nullptr));
}

void Fiber::suspend() {
  KJ_IF_ASAN(__sanitizer_start_switch_fiber(&fake_stack_, outside_stack_, outside_stack_size_));
  outside_ = std::move(outside_).resume();
  announce_arrival();
}

void Fiber::announce_arrival() {
  KJ_IF_ASAN(__sanitizer_finish_switch_fiber(fake_stack_, &outside_stack_, &outside_stack_size_));
}

}  // namespace kjit::host
