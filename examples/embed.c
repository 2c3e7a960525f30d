/* A decoder layer's residual add and RMSNorm through the C API.
 *
 * It runs on the CPU, so that it needs no SDK. On a GPU, pass device pointers, set args.stream, and leave
 * args.device as it is. */
#include <kernjit/kernjit.h>
#include <stdio.h>

enum { kTokens = 3, kWidth = 1024 };

static float hidden[kTokens][kWidth];
static float residual[kTokens][kWidth];
static float weight[kWidth];

static kj_status add_and_normalize(kj_runtime* runtime, int64_t tokens) {
  const int64_t shape[] = {tokens, kWidth};
  const kj_tensor hidden_view = kj_contiguous(hidden, KJ_F32, 2, shape);
  const kj_tensor residual_view = kj_contiguous(residual, KJ_F32, 2, shape);
  const kj_tensor weight_view = kj_contiguous(weight, KJ_F32, 1, shape + 1);

  kj_rms_norm_args args;
  kj_rms_norm_args_init(&args);
  args.device.backend = KJ_BACKEND_HOST;
  args.x = args.out = &hidden_view;
  args.residual = args.residual_out = &residual_view;
  args.weight = &weight_view;
  return kj_rms_norm(runtime, &args);
}

int main(void) {
  for (int col = 0; col < kWidth; ++col) {
    weight[col] = 0.5F;
    for (int token = 0; token < kTokens; ++token) {
      hidden[token][col] = 1;
      residual[token][col] = 3;
    }
  }

  kj_runtime* runtime = NULL;
  kj_status status = kj_runtime_create(NULL, &runtime);
  if (status == KJ_OK) status = add_and_normalize(runtime, kTokens);
  if (status == KJ_OK) {
    printf("residual %.3f, hidden %.3f\n", residual[kTokens - 1][kWidth - 1],
           hidden[kTokens - 1][kWidth - 1]);
  } else {
    fprintf(stderr, "%s\n", kj_last_error());
  }
  kj_runtime_destroy(runtime);
  return status != KJ_OK;
}
