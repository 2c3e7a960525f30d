#include "hip_double.h"

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <utility>

#include "backend/hip/api.h"

namespace {

constexpr int kInvalidValue = 1;
constexpr int kInvalidImage = 200;
constexpr int kCaptureInvalidated = 901;
constexpr int kRelaxedCapture = 2;

struct Module {
  std::string code;
  std::string kernel;
  int device;
  Module* earlier;  // keeps them all reachable, as a driver does
};

struct Program {
  std::string name;
  std::string code;
  std::string log;
};

std::atomic<Module*> newest_module;
thread_local int current_device = 0;
thread_local int capture_mode = 0;
thread_local int slow_calls = 0;
thread_local HipDouble::Launch launched;

thread_local int last_error = 0;

// As ROCm 7 does, which keeps it through later calls that succeed.
int fail_with(int status) { return last_error = status; }

struct InFlight {
  InFlight() {
    ++hip_double().calls_in_flight;
    std::this_thread::sleep_for(std::chrono::milliseconds(hip_double().delay_milliseconds));
  }
  InFlight(const InFlight&) = delete;
  InFlight& operator=(const InFlight&) = delete;
  ~InFlight() { --hip_double().calls_in_flight; }
};

int open_handle(void** handle) {
  *handle = &hip_double();
  ++hip_double().open_handles;
  return 0;
}

int close_handle() {
  --hip_double().open_handles;
  return 0;
}

template <class T>
int answer(T* where, T value) {
  *where = value;
  return 0;
}

int copy(void* destination, const void* source, size_t bytes) {
  std::memcpy(destination, source, bytes);
  return 0;
}

// Of a fixed size, since tests count a launch's allocations.
thread_local std::array<char, 256> stream_log;
thread_local size_t stream_log_size = 0;

void note_stream(const char* event, void* stream) {
  constexpr size_t kLongestEntry = 32;
  if (stream_log_size + kLongestEntry >= stream_log.size()) stream_log_size = 0;
  stream_log_size += std::snprintf(&stream_log.at(stream_log_size), kLongestEntry, "%s %zu;", event,
                                   reinterpret_cast<size_t>(stream));
}

}  // namespace

HipDouble& hip_double() {
  static HipDouble state{};
  return state;
}

const HipDouble::Launch& last_launch() { return launched; }
int compiles_and_loads_on_this_thread() { return slow_calls; }

#pragma GCC visibility push(default)
extern "C" {

const char* hipGetErrorName(int status) {
  return status == kInvalidImage ? "hipErrorInvalidImage" : "hipErrorLaunchFailure";
}
int hipRuntimeGetVersion(int* version) { return answer(version, hip_double().release); }
int hipGetLastError() { return std::exchange(last_error, 0); }
int hipGetDeviceCount(int* count) {
  const int status = hip_double().count_status;
  return status != 0 ? fail_with(status) : answer(count, HipDouble::kDevices);
}
int hipGetDevice(int* device) { return answer(device, current_device); }
int hipSetDevice(int device) { return answer(&current_device, device); }

int hipGetDevicePropertiesR0600(kjit::hip::DeviceProperties* properties, int device) {
  std::string("Test Double").copy(properties->name.data(), properties->name.size());
  std::string(device == 0 ? "gfx942:sramecc+:xnack-" : "gfx1100")
      .copy(properties->arch_name.data(), properties->arch_name.size());
  return answer(&properties->multiprocessors, 304);
}

int hipModuleLoadData(void** module, const void* image) {
  HipDouble& state = hip_double();
  const InFlight in_flight;
  ++slow_calls;
  if (state.capturing_stream != nullptr && capture_mode != kRelaxedCapture) return kCaptureInvalidated;
  if (state.refuses_next_load.exchange(false)) return fail_with(kInvalidImage);
  if (state.load_status != 0) return fail_with(state.load_status);
  ++state.loads;
  auto* loaded = new Module{static_cast<const char*>(image), "", current_device, nullptr};
  loaded->earlier = newest_module.exchange(loaded);
  return answer<void*>(module, loaded);
}

int hipModuleGetFunction(void** function, void* module, const char* name) {
  auto& loaded = *static_cast<Module*>(module);
  loaded.kernel = name;
  return loaded.code.starts_with(name) ? answer(function, module) : kInvalidValue;
}

int hipModuleLaunchKernel(void* function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                          unsigned bz, unsigned shared_bytes, void* stream, void** parameters, void** extra) {
  const auto marker = [&](int i) { return reinterpret_cast<uintptr_t>(extra[i]); };
  if (parameters != nullptr || shared_bytes != 0 || marker(0) != 1 || marker(2) != 2 || marker(4) != 3) {
    return kInvalidValue;
  }
  const InFlight in_flight;
  if (hip_double().launch_status != 0) return fail_with(hip_double().launch_status);
  const auto& loaded = *static_cast<Module*>(function);
  launched.kernel = loaded.kernel.c_str();
  launched.kernel_device = loaded.device;
  launched.current_device = current_device;
  launched.geometry = {gx, gy, gz, bx, by, bz};
  launched.stream = stream;
  note_stream("launch", stream);
  launched.args_size = *static_cast<size_t*>(extra[3]);
  ++hip_double().launches;
  return copy(launched.args.data(), extra[1], launched.args_size);
}

int hipStreamIsCapturing(void* stream, int* status) {
  return answer(status, stream != nullptr && stream == hip_double().capturing_stream ? 1 : 0);
}

int hipThreadExchangeStreamCaptureMode(int* mode) {
  std::swap(*mode, capture_mode);
  return 0;
}

int hipMalloc(void** memory, size_t bytes) {
  ++hip_double().allocations;
  return answer(memory, std::aligned_alloc(256, (bytes + 255) / 256 * 256));
}

int hipFree(void* memory) {
  std::free(memory);
  return 0;
}

// For tests in Python: this thread's latest launches and waits, since it last asked.
const char* hip_double_take_stream_log() {
  stream_log.at(std::exchange(stream_log_size, 0)) = '\0';
  return stream_log.data();
}

int hipDeviceSynchronize() { return 0; }
int hipMemcpyHtoD(void* destination, const void* source, size_t bytes) {
  return copy(destination, source, bytes);
}
int hipMemcpyDtoH(void* destination, const void* source, size_t bytes) {
  return copy(destination, source, bytes);
}
int hipMemcpyDtoHAsync(void* destination, const void* source, size_t bytes, void*) {
  return copy(destination, source, bytes);
}
int hipStreamSynchronize(void* stream) {
  note_stream("wait", stream);
  ++hip_double().stream_waits;
  return 0;
}
int hipStreamCreateWithFlags(void** stream, unsigned) { return open_handle(stream); }
int hipStreamDestroy(void*) { return close_handle(); }
int hipStreamBeginCapture(void* stream, int) {
  return hip_double().capturing_stream.exchange(stream) == nullptr ? 0 : kInvalidValue;
}
int hipStreamEndCapture(void*, void** graph) {
  return hip_double().capturing_stream.exchange(nullptr) == nullptr ? kInvalidValue : open_handle(graph);
}
int hipGraphInstantiateWithFlags(void** instance, void*, unsigned long long) { return open_handle(instance); }
int hipGraphLaunch(void*, void*) { return 0; }
int hipGraphDestroy(void*) { return close_handle(); }
int hipGraphExecDestroy(void*) { return close_handle(); }
int hipEventCreateWithFlags(void** event, unsigned) { return open_handle(event); }
int hipEventRecord(void*, void*) { return 0; }
int hipEventSynchronize(void*) { return 0; }
int hipEventElapsedTime(float* milliseconds, void*, void*) { return answer(milliseconds, 250.0F); }
int hipEventDestroy(void*) { return close_handle(); }

int amd_comgr_get_isa_count(size_t* count) { return answer<size_t>(count, 2); }
int amd_comgr_get_isa_name(size_t index, const char** name) {
  return answer(name, index == 0 ? "amdgcn-amd-amdhsa--gfx942" : "amdgcn-amd-amdhsa--gfx1100");
}

// The code names the kernel and the compile, so that no two binaries are the same.
int hiprtcCreateProgram(void** program, const char*, const char* name, int, const char**, const char**) {
  return answer<void*>(program, new Program{name, "", ""});
}

int hiprtcCompileProgram(void* handle, int count, const char** options) {
  HipDouble& state = hip_double();
  state.skipped_builtin_header = std::any_of(options, options + count, [](std::string_view option) {
    return option == "--hiprtc-no-builtin-header";
  });
  auto& program = *static_cast<Program*>(handle);
  const InFlight in_flight;
  ++slow_calls;
  if (const char* text = state.stalled_text;
      text != nullptr && program.name.find(text) != std::string::npos) {
    ++state.stalled_compiles;
    while (state.stalled_text != nullptr) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    --state.stalled_compiles;
  }
  program.code = program.name + " " + std::to_string(++state.compiles);
  if (state.compile_status != 0) program.log = "the double was told to fail";
  return state.compile_status;
}

int hiprtcDestroyProgram(void** program) {
  delete static_cast<Program*>(*program);
  return 0;
}

int hiprtcGetProgramLogSize(void* program, size_t* size) {
  return answer(size, static_cast<Program*>(program)->log.size());
}
int hiprtcGetCodeSize(void* program, size_t* size) {
  return answer(size, static_cast<Program*>(program)->code.size());
}

int hiprtcGetProgramLog(void* program, char* log) {
  const std::string& text = static_cast<Program*>(program)->log;
  return copy(log, text.data(), text.size());
}

int hiprtcGetCode(void* program, char* code) {
  const std::string& text = static_cast<Program*>(program)->code;
  return copy(code, text.data(), text.size());
}
}
#pragma GCC visibility pop
