// A test double of the HIP runtime and of hipRTC, in one library that is never installed. It runs no
// kernel: it keeps what it is handed, and fails or stalls when a test tells it to.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <thread>

struct HipDouble {
  static constexpr int kDevices = 2;  // a gfx942 and a gfx1100

  struct Launch {
    const char* kernel;  // its name
    int kernel_device;   // where it was loaded
    int current_device;
    std::array<unsigned, 6> geometry;
    void* stream;
    size_t args_size;
    alignas(16) std::array<std::byte, 1024> args;
  };

  // Read once, when the runtime is opened.
  int release = 60342134;
  int count_status = 0;

  // Statuses to answer with, until they are set back to 0.
  std::atomic<int> load_status;
  std::atomic<int> launch_status;
  std::atomic<int> compile_status;
  std::atomic<bool> refuses_next_load;
  // A compile whose kernel's name has this text waits until it is null again.
  std::atomic<const char*> stalled_text;
  std::atomic<void*> capturing_stream;

  // Every compile, load and launch takes this long.
  std::atomic<int> delay_milliseconds;

  std::atomic<int> calls_in_flight;          // compiles, loads and launches
  std::atomic<bool> skipped_builtin_header;  // in the last compile
  std::atomic<int> stream_waits;
  std::atomic<int> stalled_compiles;
  std::atomic<int> compiles;
  std::atomic<int> loads;
  std::atomic<int> launches;
  std::atomic<int> allocations;
  std::atomic<int> open_handles;  // streams, events and graphs
};

#pragma GCC visibility push(default)
HipDouble& hip_double();
// Of the calling thread.
const HipDouble::Launch& last_launch();
int compiles_and_loads_on_this_thread();
extern "C" int hipGetLastError();
extern "C" int hipSetDevice(int device);
extern "C" int hipGetDevice(int* device);
#pragma GCC visibility pop
