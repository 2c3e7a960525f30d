#include "cuda_double.h"

#include <array>
#include <cstring>
#include <sstream>
#include <string>

#include "backend/cuda/api.h"

namespace {

using Context = CudaDouble::Context;

constexpr int kInvalidImage = 200;
constexpr int kInvalidContext = 201;
constexpr int kJitCompilerNotFound = 221;
constexpr int kInvalidHandle = 400;
constexpr int kNotSupported = 801;
constexpr int kInvalidClusterSize = 912;

struct Module {
  std::string kernel;
  int cluster = 1;
  int device = 0;
  Module* earlier = nullptr;  // keeps them all reachable, as a driver does
};

std::array<Context, 2> primaries{{{0, CudaDouble::kWholeMultiprocessors, 8, false, 1}, {1, 14, 4, false, 2}}};
std::atomic<unsigned long long> next_id{3};
std::atomic<Module*> newest_module;
thread_local std::array<Context*, 8> context_stack;  // null at the bottom
thread_local size_t depth = 0;
thread_local int loads = 0;
thread_local CudaDouble::Launch launched;

Context* context_of(void* stream) {
  return stream != nullptr ? static_cast<Context*>(stream) : context_stack[depth];
}

template <class T>
int answer(T* where, T value) {
  *where = value;
  return 0;
}

int cluster_of(const std::string& name, const std::string& source) {
  if (name.find("_cluster_") == std::string::npos) return 1;
  const size_t constant = source.find(" kBlocks", source.rfind("struct Config {"));
  return std::stoi(source.substr(source.find('=', constant) + 1, 4));
}

}  // namespace

CudaDouble& cuda_double() {
  static CudaDouble state{};
  return state;
}

const CudaDouble::Launch& last_cuda_launch() { return launched; }
int cuda_loads_on_this_thread() { return loads; }

#pragma GCC visibility push(default)
extern "C" {

int cuInit(unsigned) { return cuda_double().init_status; }
int cuDriverGetVersion(int* version) { return answer(version, cuda_double().version); }
int cuGetErrorName(int, const char**) { return kNotSupported; }
int cuDeviceGetCount(int* count) { return answer<int>(count, primaries.size()); }

int cuDeviceGetName(char* name, int size, int) {
  std::strncpy(name, "Test Double", size);
  return 0;
}

int cuDeviceGetAttribute(int* value, int attribute, int device) {
  if (attribute == kjit::cuda::kAttributeMultiprocessors)
    return answer(value, primaries.at(device).multiprocessors);
  return answer(value, attribute == kjit::cuda::kAttributeCapabilityMajor ? 9 : 0);
}

int cuDevicePrimaryCtxRetain(Context** context, int device) { return answer(context, &primaries.at(device)); }
int cuCtxGetCurrent(Context** context) { return answer(context, context_of(nullptr)); }
int cuCtxGetDevice(int* device) { return answer(device, context_of(nullptr)->device); }
int cuStreamGetCtx(void* stream, Context** context) { return answer(context, context_of(stream)); }

int cuCtxGetId(Context* context, unsigned long long* id) {
  if (context->id == 0) context->id = next_id++;
  return answer(id, context->id);
}

int cuStreamGetGreenCtx(void* stream, Context** green) {
  Context* context = context_of(stream);
  return context == nullptr ? kInvalidContext : answer(green, context->green ? context : nullptr);
}

int cuCtxGetDevResource(Context* context, kjit::cuda::SmResource* resource, int) {
  return answer<unsigned>(&resource->multiprocessors, context->multiprocessors);
}

int cuCtxPushCurrent_v2(Context* context) {
  if (++context->threads > 1 && context->green) ++cuda_double().green_contexts_shared;
  return answer(&context_stack.at(++depth), context);
}

int cuCtxPopCurrent_v2(Context** context) {
  --context_stack[depth]->threads;
  return answer(context, context_stack[depth--]);
}

int cuModuleLoadData(Module** module, const char* image) {
  if (context_of(nullptr) == nullptr) return kInvalidContext;
  ++loads;
  Module loaded{.device = context_of(nullptr)->device};
  if (std::string_view(image).starts_with(".version")) {
    if (!cuda_double().compiles_ptx) return kJitCompilerNotFound;
  } else {
    int compiler = 0;
    std::istringstream(image) >> loaded.kernel >> loaded.cluster >> compiler;
    if (compiler / 1000 > cuda_double().version / 1000) return kInvalidImage;
  }
  *module = new Module(loaded);
  (*module)->earlier = newest_module.exchange(*module);
  return 0;
}

int cuModuleGetFunction(Module** function, Module* module, const char*) { return answer(function, module); }
int cuFuncSetAttribute(Module*, int, int) { return 0; }
int cuTensorMapEncodeTiled() { return 0; }
int cuThreadExchangeStreamCaptureMode(int*) { return 0; }
int cuStreamIsCapturing(void*, int* status) { return answer(status, 0); }

int cuOccupancyMaxPotentialClusterSize(int* blocks, Module*, const kjit::cuda::LaunchConfig* config) {
  if (context_of(nullptr) == nullptr) return kInvalidContext;
  return answer(blocks, context_of(config->stream)->largest_cluster);
}

int cuLaunchKernel(Module* function, unsigned gx, unsigned gy, unsigned, unsigned, unsigned, unsigned,
                   unsigned, void* stream, void**, void**) {
  const Context* context = context_of(stream);
  if (context == nullptr) return kInvalidContext;
  if (function->device != context->device) return kInvalidHandle;
  if (function->cluster > context->largest_cluster) return kInvalidClusterSize;
  return answer(&launched, {function->kernel.c_str(), function->cluster, gx * gy});
}

int cuLaunchKernelEx(const kjit::cuda::LaunchConfig* config, Module* function, void** parameters,
                     void** extra) {
  return cuLaunchKernel(function, config->grid[0], config->grid[1], 1, config->block[0], 1, 1,
                        config->shared_bytes, config->stream, parameters, extra);
}

int nvrtcVersion(int* major, int* minor) {
  *major = cuda_double().nvrtc_version / 1000;
  return answer(minor, cuda_double().nvrtc_version % 1000 / 10);
}
int nvrtcGetNumSupportedArchs(int* count) { return answer(count, 1); }
int nvrtcGetSupportedArchs(int* archs) { return answer(archs, 90); }

// A program is its code: the kernel's name, its cluster's size and the compiler's version.
int nvrtcCreateProgram(std::string** program, const char* source, const char* name, int, const char**,
                       const char**) {
  std::ostringstream code;
  code << name << ' ' << cluster_of(name, source) << ' ' << cuda_double().nvrtc_version << ' '
       << std::hash<std::string>()(source);
  return answer(program, new std::string(code.str()));
}
int nvrtcCompileProgram(std::string*, int, const char**) { return 0; }
int nvrtcGetCUBINSize(std::string* program, size_t* size) { return answer(size, program->size()); }

int nvrtcGetCUBIN(std::string* program, char* code) {
  program->copy(code, program->size());
  return 0;
}

int nvrtcDestroyProgram(std::string** program) {
  delete *program;
  return 0;
}

// kernjit binds these, and no test of this double needs them.
int cuCtxSynchronize() { return kNotSupported; }
int cuMemAlloc_v2() { return kNotSupported; }
int cuMemFree_v2() { return kNotSupported; }
int cuMemcpyHtoD_v2() { return kNotSupported; }
int cuMemcpyDtoH_v2() { return kNotSupported; }
int cuMemcpyDtoHAsync_v2() { return kNotSupported; }
int cuStreamSynchronize() { return kNotSupported; }
int cuStreamCreate() { return kNotSupported; }
int cuStreamDestroy_v2() { return kNotSupported; }
int cuStreamBeginCapture_v2() { return kNotSupported; }
int cuStreamEndCapture() { return kNotSupported; }
int cuGraphInstantiateWithFlags() { return kNotSupported; }
int cuGraphLaunch() { return kNotSupported; }
int cuGraphDestroy() { return kNotSupported; }
int cuGraphExecDestroy() { return kNotSupported; }
int cuEventCreate() { return kNotSupported; }
int cuEventRecord() { return kNotSupported; }
int cuEventSynchronize() { return kNotSupported; }
int cuEventElapsedTime() { return kNotSupported; }
int cuEventDestroy_v2() { return kNotSupported; }
int nvrtcGetPTXSize() { return kNotSupported; }
int nvrtcGetPTX() { return kNotSupported; }
int nvrtcGetProgramLogSize() { return kNotSupported; }
int nvrtcGetProgramLog() { return kNotSupported; }
}
#pragma GCC visibility pop
