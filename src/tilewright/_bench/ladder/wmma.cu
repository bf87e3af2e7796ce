// c = a @ b as it is usually written with WMMA: padded tiles in shared memory, loaded one step ahead.
// The matrices are row-major, and their sizes are multiples of the tile's.

constexpr int BM = 128, BN = 128, BK = 32, PAD = 8, THREADS = 256;

extern "C" __global__ void __launch_bounds__(THREADS, 2) matmul(const bf16* a, const bf16* b, bf16* c, int n, int k) {
  __shared__ __align__(32) bf16 a_tiles[2][BM][BK + PAD], b_tiles[2][BK][BN + PAD];
  __shared__ __align__(32) float staging[THREADS / 32][16 * 16];
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, row = warp / 4 * 64, column = warp % 4 * 32;
  a += size_t(blockIdx.y) * BM * k;
  b += blockIdx.x * BN;
  c += size_t(blockIdx.y * BM + row) * n + blockIdx.x * BN + column;

  auto fetch = [&](int step) {
#pragma unroll
    for (int first = 0; first < BM * BK; first += THREADS * 8) {
      const int at = first + threadIdx.x * 8;
      copy_16_bytes(&a_tiles[step % 2][at / BK][at % BK], a + size_t(at / BK) * k + step * BK + at % BK);
      copy_16_bytes(&b_tiles[step % 2][at / BN][at % BN], b + size_t(step * BK + at / BN) * n + at % BN);
    }
  };

  Sums sums[4][2] = {};
  fetch(0);
  for (int step = 0; step < k / BK; step++) {
    await_copies();
    __syncthreads();
    if (step + 1 < k / BK) fetch(step + 1);
#pragma unroll
    for (int depth = 0; depth < BK; depth += 16) {
      Factor left[4], right[2];
      for (int i = 0; i < 4; i++) load_a(left[i], &a_tiles[step % 2][row + 16 * i][depth], BK + PAD);
      for (int j = 0; j < 2; j++) load_b(right[j], &b_tiles[step % 2][depth][column + 16 * j], BN + PAD);
      for (int i = 0; i < 4; i++)
        for (int j = 0; j < 2; j++) mma(sums[i][j], left[i], right[j]);
    }
  }

  // A fragment's layout is secret, so it is narrowed by way of shared memory.
#pragma unroll
  for (int at = 0; at < 8; at++) {
    store_sums(staging[warp], sums[at / 2][at % 2], 16);
    __syncwarp();
    const float* x = staging[warp] + lane * 8;
    const uint4 run = {two_bf16(x[0], x[1]), two_bf16(x[2], x[3]), two_bf16(x[4], x[5]), two_bf16(x[6], x[7])};
    *(uint4*)(c + size_t(at / 2 * 16 + lane / 2) * n + at % 2 * 16 + lane % 2 * 8) = run;
    __syncwarp();
  }
}
