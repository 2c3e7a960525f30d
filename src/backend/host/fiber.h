// A Boost.Context fiber whose switches are announced to the sanitizers, so that they can follow a kernel.
#pragma once

#include <boost/context/fiber.hpp>
#include <functional>
#include <span>

namespace kjit::host {

class Fiber {
 public:
  // `body` starts at the first resume. The fiber must have returned from it before it is destroyed.
  Fiber(std::span<std::byte> stack, std::function<void()> body);
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;

  // From outside: runs the fiber until it suspends or returns.
  void resume();
  // From inside.
  void suspend();

 private:
  void announce_arrival();

  std::span<std::byte> stack_;
  std::function<void()> body_;
  boost::context::fiber inside_;
  boost::context::fiber outside_;
  [[maybe_unused]] const void* outside_stack_ = nullptr;
  [[maybe_unused]] size_t outside_stack_size_ = 0;
  [[maybe_unused]] void* fake_stack_ = nullptr;
};

}  // namespace kjit::host
