// What <mma.h>, <cuda_bf16.h> and <cuda_pipeline.h> would give. NVRTC comes without them.

typedef unsigned short bf16;
struct Factor { unsigned r[4]; };
struct Sums { float r[8]; };

#define FOUR(kind, x, i) kind(x.r[i]), kind(x.r[i + 1]), kind(x.r[i + 2]), kind(x.r[i + 3])

inline unsigned in_shared(const void* pointer) { return __cvta_generic_to_shared(pointer); }

inline void load_a(Factor& a, const bf16* from, int pitch) {
  asm volatile("wmma.load.a.sync.aligned.row.m16n16k16.shared.bf16 {%0, %1, %2, %3}, [%4], %5;"
               : FOUR("=r", a, 0) : "r"(in_shared(from)), "r"(pitch) : "memory");
}

inline void load_b(Factor& b, const bf16* from, int pitch) {
  asm volatile("wmma.load.b.sync.aligned.row.m16n16k16.shared.bf16 {%0, %1, %2, %3}, [%4], %5;"
               : FOUR("=r", b, 0) : "r"(in_shared(from)), "r"(pitch) : "memory");
}

inline void mma(Sums& sums, const Factor& a, const Factor& b) {
  asm volatile("wmma.mma.sync.aligned.row.row.m16n16k16.f32.bf16.bf16.f32 {%0, %1, %2, %3, %4, %5, %6, %7}, "
               "{%8, %9, %10, %11}, {%12, %13, %14, %15}, {%0, %1, %2, %3, %4, %5, %6, %7};"
               : FOUR("+f", sums, 0), FOUR("+f", sums, 4) : FOUR("r", a, 0), FOUR("r", b, 0));
}

inline void store_sums(float* to, const Sums& sums, int pitch) {
  asm volatile("wmma.store.d.sync.aligned.row.m16n16k16.shared.f32 [%0], {%1, %2, %3, %4, %5, %6, %7, %8}, %9;"
               :: "r"(in_shared(to)), FOUR("f", sums, 0), FOUR("f", sums, 4), "r"(pitch) : "memory");
}

inline void copy_16_bytes(bf16* to, const bf16* from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" :: "r"(in_shared(to)), "l"(from) : "memory");
}

inline void await_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

inline unsigned two_bf16(float low, float high) {
  unsigned both;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
  return both;
}
