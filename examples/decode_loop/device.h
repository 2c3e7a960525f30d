// The engine's side of the example: memory, a stream and a graph. Without WITH_CUDA, the CPU stands in.
#pragma once

#include <kernjit/kernjit.h>

#include <functional>
#include <stdexcept>
#include <vector>

#ifdef WITH_CUDA
#include <cuda_runtime_api.h>

// What it makes lasts as long as the process.
class Device {
 public:
  static constexpr kj_device kId{KJ_BACKEND_CUDA, KJ_CURRENT_DEVICE};

  Device() { check(cudaStreamCreate(&stream_)); }
  [[nodiscard]] void* stream() const { return stream_; }

  void* zeros(size_t bytes) {
    void* memory = nullptr;
    check(cudaMalloc(&memory, bytes));
    check(cudaMemsetAsync(memory, 0, bytes, stream_));
    return memory;
  }

  template <class T>
  void write(void* to, const std::vector<T>& from) {
    check(cudaMemcpyAsync(to, from.data(), from.size() * sizeof(T), cudaMemcpyHostToDevice, stream_));
  }

  template <class T>
  void read(std::vector<T>& to, const void* from) {
    check(cudaMemcpy(to.data(), from, to.size() * sizeof(T), cudaMemcpyDeviceToHost));
  }

  void capture(const std::function<void()>& calls) {
    cudaGraph_t graph = nullptr;
    check(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeGlobal));
    calls();
    check(cudaStreamEndCapture(stream_, &graph));
    check(cudaGraphInstantiateWithFlags(&graph_, graph, 0));
  }
  void replay() { check(cudaGraphLaunch(graph_, stream_)); }

 private:
  static void check(cudaError_t status) {
    if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorName(status));
  }

  cudaStream_t stream_ = nullptr;
  cudaGraphExec_t graph_ = nullptr;
};

#else

class Device {
 public:
  static constexpr kj_device kId{KJ_BACKEND_HOST, 0};

  [[nodiscard]] void* stream() const { return nullptr; }
  void* zeros(size_t bytes) { return buffers_.emplace_back(bytes).data(); }

  template <class T>
  void write(void* to, const std::vector<T>& from) {
    memcpy(to, from.data(), from.size() * sizeof(T));
  }

  template <class T>
  void read(std::vector<T>& to, const void* from) {
    memcpy(to.data(), from, to.size() * sizeof(T));
  }

  void capture(const std::function<void()>& calls) { calls_ = calls; }
  void replay() { calls_(); }

 private:
  std::vector<std::vector<char> > buffers_;
  std::function<void()> calls_;
};

#endif
