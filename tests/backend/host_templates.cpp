// The templates as the host back end sees them, so that the compiler's warnings and clang-tidy reach them.
#define KJ_WAVE_SIZE 32
#include "device/host.h"
// The rest needs a back end's primitives first.
#include "attention/combine.h"
#include "attention/portable.h"
#include "attention/tensor_core.h"
#include "conv/finish.h"
#include "conv/portable.h"
#include "conv/prepare.h"
#include "conv/stage.h"
#include "conv/tensor_core.h"
#include "copy/copy.h"
#include "group_norm/cluster.h"
#include "norm/norm.h"
#include "norm_backward/kernels.h"
#include "rows/cluster.h"
#include "rows/split.h"
#include "softmax/softmax.h"
