// Multiplies matrices of small integers with an exported kernel, and counts the wrong elements: gemm_program M N K
// With ON_GPU it uses the CUDA driver. Otherwise a second exported kernel then negates the product.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gemm.h"

#define SUCCEED(call) do { const char *error = (call); if (error) return puts(error), 1; } while (0)

#ifdef ON_GPU
int cuInit(unsigned), cuDevicePrimaryCtxRetain(void **, int), cuCtxPushCurrent_v2(void *), cuCtxSynchronize(void);
int cuMemAlloc_v2(void **, size_t), cuMemcpyAsync(void *, const void *, size_t, void *);
#define DRIVE(call) SUCCEED((call) ? #call : NULL)
#else
#include "axpb.h"
#endif

static int left(int row, int step) { return (row * 7 + step * 3) % 5 - 2; }
static int right(int step, int column) { return (step * 5 + column * 11) % 7 - 3; }

static uint16_t bfloat16(float x) {
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits >> 16;
}

int main(int argc, char **argv) {
    if (argc != 4) return 2;
    const int m = atoi(argv[1]), n = atoi(argv[2]), k = atoi(argv[3]);
    uint16_t *a = malloc(2 * m * k), *b = malloc(2 * k * n);
    float *c = malloc(4 * m * n);
    for (int i = 0; i < m * k; i++) a[i] = bfloat16(left(i / k, i % k));
    for (int i = 0; i < k * n; i++) b[i] = bfloat16(right(i / n, i % n));
    memset(c, 0xFF, 4 * m * n);
    tw_grid grid = {(m + gemm_const_BM - 1) / gemm_const_BM, (n + gemm_const_BN - 1) / gemm_const_BN, 1};
    tw_array2 arrays[] = {{a, {m, k}, {k, 1}}, {b, {k, n}, {n, 1}}, {c, {m, n}, {n, 1}}};
#ifdef ON_GPU
    const int sign = 1;
    void *context, *copy = NULL;
    gemm_kernel *kernel;
    DRIVE(cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxPushCurrent_v2(context));
    for (int i = 0; i < 3; i++) {
        const size_t bytes = arrays[i].shape[0] * arrays[i].shape[1] * (i < 2 ? 2 : 4);
        DRIVE(cuMemAlloc_v2(&copy, bytes) || cuMemcpyAsync(copy, arrays[i].data, bytes, NULL));
        arrays[i].data = copy;
    }
    SUCCEED(gemm_load(&kernel));
    SUCCEED(gemm_launch(kernel, NULL, grid, arrays[0], arrays[1], arrays[2]));
    DRIVE(cuMemcpyAsync(c, copy, 4 * m * n, NULL) || cuCtxSynchronize());
    gemm_unload(kernel);
#else
    const int sign = -1;
    const tw_array1 flat = {c, {m * n}, {1}};
    SUCCEED(gemm_launch(3, grid, arrays[0], arrays[1], arrays[2]));
    SUCCEED(axpb_launch(0, (tw_grid){(m * n + 127) / 128, 1, 1}, flat, flat, -1.0f, 0));
#endif
    int wrong = 0, sums[5][7] = {{0}};  // the factors repeat with these periods
    for (int i = 0; i < 35 * k; i++) sums[i % 5][i % 7] += left(i % 5, i / 35) * right(i / 35, i % 7);
    for (int i = 0; i < m * n; i++) wrong += c[i] != sign * sums[i / n % 5][i % n % 7];
    printf("%d wrong\n", wrong);
    return 0;
}
