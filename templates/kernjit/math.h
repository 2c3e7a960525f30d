// Stable: the functions of <cmath>, in f32, from each vendor's own math library.
#pragma once

#include "device/convert.h"

#if defined(__CUDA_ARCH__)
#define KJ_MATH(name, parameters, arguments) \
  KJ_DEVICE float name parameters { return ::name##f arguments; }
#elif defined(__HIP__)
#define KJ_MATH(name, parameters, arguments)                               \
  extern "C" __attribute__((device)) float __ocml_##name##_f32 parameters; \
  KJ_DEVICE float name parameters { return __ocml_##name##_f32 arguments; }
#else
#define KJ_MATH(name, parameters, arguments) \
  inline float name parameters { return __builtin_##name##f arguments; }
#endif
#define KJ_UNARY(name) KJ_MATH(name, (float x), (x))
#define KJ_BINARY(name) KJ_MATH(name, (float x, float y), (x, y))

namespace kj {

KJ_UNARY(sin)
KJ_UNARY(cos)
KJ_UNARY(tan)
KJ_UNARY(asin)
KJ_UNARY(acos)
KJ_UNARY(atan)
KJ_UNARY(sinh)
KJ_UNARY(cosh)
KJ_UNARY(tanh)
KJ_UNARY(exp)
KJ_UNARY(exp2)
KJ_UNARY(expm1)
KJ_UNARY(log)
KJ_UNARY(log2)
KJ_UNARY(log1p)
KJ_UNARY(sqrt)
KJ_UNARY(erf)
KJ_UNARY(erfc)
KJ_UNARY(floor)
KJ_UNARY(ceil)
KJ_UNARY(trunc)
KJ_UNARY(rint)
KJ_BINARY(atan2)
KJ_BINARY(pow)
KJ_BINARY(fmod)
KJ_BINARY(copysign)

KJ_DEVICE float sigmoid(float x) { return 1.0F / (1.0F + exp(-x)); }
KJ_DEVICE float infinity() { return float_from_bits(0x7F800000); }

}  // namespace kj

#undef KJ_MATH
#undef KJ_UNARY
#undef KJ_BINARY
