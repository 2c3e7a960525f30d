// A test double of NVIDIA's driver and of NVRTC, in one library that is never installed. It runs no kernel.
// Both of its devices are sm_90: cuda:0 is a whole GPU, and cuda:1 a MIG slice that places clusters of 4.
#pragma once

#include <atomic>

struct CudaDouble {
  static constexpr int kWholeMultiprocessors = 132;

  // It also stands for the context's one stream.
  struct Context {
    int device;
    int multiprocessors;
    int largest_cluster;
    bool green = true;
    unsigned long long id = 0;    // given on first use
    std::atomic<int> threads{0};  // that have it current
  };

  struct Launch {
    const char* kernel;  // its name
    int cluster;
    unsigned blocks;
  };

  // Read once, when the library is opened.
  int init_status = 0;
  int version = 12080;
  int nvrtc_version = 12080;

  std::atomic<bool> compiles_ptx{true};
  std::atomic<int> green_contexts_shared;  // times that one was made current on a second thread
};

#pragma GCC visibility push(default)
CudaDouble& cuda_double();
// Of the calling thread.
const CudaDouble::Launch& last_cuda_launch();
int cuda_loads_on_this_thread();
extern "C" int cuCtxPushCurrent_v2(CudaDouble::Context* context);
extern "C" int cuCtxPopCurrent_v2(CudaDouble::Context** context);
#pragma GCC visibility pop
