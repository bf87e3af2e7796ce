// The hardware, as generated code sees it. The emulator defines the same names in plain C++.
// Shared memory is addressed by u32. Floats narrower than 32 bits travel as their bits.
typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;

// The card whose instructions the code may use. It is an older one if another card stands in for that.
#ifndef TW_GENERATION
#define TW_GENERATION (__CUDA_ARCH__ / 10)
#endif

#define TW_FN __device__ __forceinline__
#define TW_UNROLL _Pragma("unroll")
#define TW_ROLLED _Pragma("unroll 1")
#define TW_AT(line_index)
#define TW_LIST(...) __VA_ARGS__
#define TW_KERNEL(name, threads, resident_blocks) \
  extern "C" __global__ void __launch_bounds__(threads, resident_blocks) name(const __grid_constant__ Params params)

struct alignas(64) TensorMap { u8 bytes[128]; };

// ---- Threads and blocks

TW_FN u32 thread_index() { return threadIdx.x; }
TW_FN u32 block_index(int axis) { return axis == 0 ? blockIdx.x : axis == 1 ? blockIdx.y : blockIdx.z; }
TW_FN u32 block_count() { return gridDim.x; }

// A launch with no clusters has clusters of one. The high bits of a shared address hold the block's rank.
TW_FN u32 cluster_size() { u32 size; asm("mov.u32 %0, %%cluster_nctarank;" : "=r"(size)); return size; }
TW_FN u32 cluster_rank() { u32 rank; asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank)); return rank; }
// It also makes the barriers that were initialised before it visible to the other block.
TW_FN void sync_cluster() {
  asm volatile("fence.mbarrier_init.release.cluster; barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

TW_FN void sync_warp() { __syncwarp(); }
TW_FN void sync_threads(u32 barrier, u32 threads) { asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory"); }
TW_FN void arrive_threads(u32 barrier, u32 threads) { asm volatile("bar.arrive %0, %1;" ::"r"(barrier), "r"(threads) : "memory"); }
TW_FN u32 shuffle_xor_word(u32 word, u32 lanes) { return __shfl_xor_sync(~0u, word, lanes); }
TW_FN u32 shuffle_word(u32 word, u32 lane) { return __shfl_sync(~0u, word, lane); }
// Within a basic block, ptxas 13.0 moves arithmetic across barriers. It cannot see that this branch is never taken.
TW_FN void end_basic_block(u32 warp) { asm volatile("{.reg .pred p; setp.eq.u32 p, %0, 0xffffffff; @p trap;}" ::"r"(warp) : "memory"); }
template <int COUNT> TW_FN void shrink_registers() { asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT)); }
template <int COUNT> TW_FN void grow_registers() { asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT)); }
#if __CUDA_ARCH__ >= 900
TW_FN void await_previous_grid() { asm volatile("griddepcontrol.wait;" ::: "memory"); }
TW_FN void admit_next_grid() { asm volatile("griddepcontrol.launch_dependents;" ::: "memory"); }
#else  // the launch itself waits
TW_FN void await_previous_grid() {}
TW_FN void admit_next_grid() {}
#endif

// Counts 0, 1, ..., last and starts again, so a launch that draws last + 1 times leaves the counter ready.
__device__ u32 tw_tile_counters[1024];
TW_FN u32 draw_tile(i32 counter, u32 last) { return atomicInc(&tw_tile_counters[counter], last); }

// ---- Memory. T is a scalar or a Words<N>, and addresses are aligned to its size.

template <int N> struct alignas(4 * N) Words { u32 word[N]; };
template <class T> TW_FN T load_global(const void* address) { return *(const T*)address; }
template <class T> TW_FN void store_global(void* address, T value) { *(T*)address = value; }
// Nothing may write a CONSTANT address during the launch, which lets ptxas move a load up past stores and barriers.
// WITH_NEIGHBOURS is such a load that also brings the 256 bytes around it into L2. A BYPASSING store takes no room in L1.
enum Caching { PLAIN, CONSTANT, WITH_NEIGHBOURS, BYPASSING };
// As single instructions, since NVVM 13.0 turns the condition into a branch and may split a vector into words.
#define TW_IF(N, INSTRUCTION) "{.reg .pred p; setp.ne.u32 p, %" #N ", 0; @p " INSTRUCTION ";}"
#define TW_GUARDED_ACCESSES(T, TYPE, SLOTS, N, M, OUTPUTS, INPUTS)                                                        \
  template <Caching HOW> TW_FN void load_global_if(bool wanted, T& x, const void* address) {                              \
    if (HOW == PLAIN) asm volatile(TW_IF(N, "ld.global" TYPE " " SLOTS ", [%" #M "]") : TW_LIST OUTPUTS : TW_GUARD : "memory"); \
    else if (HOW == CONSTANT) asm volatile(TW_IF(N, "ld.global.nc" TYPE " " SLOTS ", [%" #M "]") : TW_LIST OUTPUTS : TW_GUARD); \
    else asm volatile(TW_IF(N, "ld.global.nc.L2::256B" TYPE " " SLOTS ", [%" #M "]") : TW_LIST OUTPUTS : TW_GUARD);       \
  }                                                                                                                       \
  template <Caching HOW> TW_FN void store_global_if(bool wanted, void* address, T x) {                                    \
    if (HOW == PLAIN) asm volatile(TW_IF(N, "st.global" TYPE " [%" #M "], " SLOTS) ::TW_LIST INPUTS, TW_GUARD : "memory"); \
    else asm volatile(TW_IF(N, "st.global.L1::no_allocate" TYPE " [%" #M "], " SLOTS) ::TW_LIST INPUTS, TW_GUARD : "memory"); \
  }
#define TW_GUARD "r"(+wanted), "l"(address)
TW_GUARDED_ACCESSES(u16, ".b16", "%0", 1, 2, ("+h"(x)), ("h"(x)))
TW_GUARDED_ACCESSES(Words<1>, ".b32", "%0", 1, 2, ("+r"(x.word[0])), ("r"(x.word[0])))
TW_GUARDED_ACCESSES(Words<2>, ".v2.b32", "{%0, %1}", 2, 3, ("+r"(x.word[0]), "+r"(x.word[1])), ("r"(x.word[0]), "r"(x.word[1])))
TW_GUARDED_ACCESSES(Words<4>, ".v4.b32", "{%0, %1, %2, %3}", 4, 5, ("+r"(x.word[0]), "+r"(x.word[1]), "+r"(x.word[2]), "+r"(x.word[3])),
                    ("r"(x.word[0]), "r"(x.word[1]), "r"(x.word[2]), "r"(x.word[3])))
template <Caching> TW_FN void load_global_if(bool wanted, u8& x, const void* address) { if (wanted) x = *(const u8*)address; }
template <Caching> TW_FN void store_global_if(bool wanted, void* address, u8 x) { if (wanted) *(u8*)address = x; }
template <class T> TW_FN T load_relaxed(const void* address) { return *(const volatile T*)address; }
template <class T> TW_FN void store_relaxed(void* address, T value) { *(volatile T*)address = value; }
TW_FN void prefetch_global(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

TW_FN u32 shared_base() {
  extern __shared__ __align__(1024) u8 shared_memory[];
  return __cvta_generic_to_shared(shared_memory);
}
template <class T> TW_FN T load_shared(u32 address) { return *(const T*)__cvta_shared_to_generic(address); }
template <class T> TW_FN void store_shared(u32 address, T value) { *(T*)__cvta_shared_to_generic(address) = value; }

// Four 8x8 matrices of 16-bit elements. Lane l gives the address of row l % 8 of matrix l / 8.
#define TW_MATRIX_MOVES(SUFFIX, MODIFIER)                                                                       \
  TW_FN void load_matrices##SUFFIX(u32* w, u32 address) {                                                       \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" MODIFIER ".shared.b16 {%0, %1, %2, %3}, [%4];"                 \
                 : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3]) : "r"(address) : "memory");                   \
  }                                                                                                             \
  TW_FN void store_matrices##SUFFIX(u32 address, const u32* w) {                                                \
    asm volatile("stmatrix.sync.aligned.m8n8.x4" MODIFIER ".shared.b16 [%0], {%1, %2, %3, %4};"                 \
                 ::"r"(address), "r"(w[0]), "r"(w[1]), "r"(w[2]), "r"(w[3]) : "memory");                        \
  }
TW_MATRIX_MOVES(, "")
TW_MATRIX_MOVES(_transposed, ".trans")

// ---- Barriers in shared memory. A phase ends when its arrivals and its expected bytes are all in.

TW_FN void barrier_init(u32 barrier, u32 arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}
TW_FN void barrier_arrive(u32 barrier) { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory"); }
// At the barrier that has the same offset in the cluster's block of this rank.
TW_FN void barrier_arrive_in_block(u32 barrier, u32 rank) {
  asm volatile("{.reg .b32 there; mapa.shared::cluster.u32 there, %0, %1; mbarrier.arrive.shared::cluster.b64 _, [there];}"
               ::"r"(barrier), "r"(rank) : "memory");
}
TW_FN void barrier_arrive_expecting(u32 barrier, u32 bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}
// Passes once the phase of this parity is over. A fresh barrier passes parity 1.
TW_FN void barrier_wait(u32 barrier, u32 parity) {
  asm volatile("{.reg .pred p; W: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra W;}" ::"r"(barrier), "r"(parity) : "memory");
}

// ---- Asynchronous copies

// Makes this thread's writes to shared memory visible to the copy engine and the tensor cores.
TW_FN void fence_async_shared() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
TW_FN void fence_async() { asm volatile("fence.proxy.async;" ::: "memory"); }
TW_FN void prefetch_tensor_map(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory"); }

// tensor_load(to, map, barrier, coordinates...) and tensor_store(map, from, coordinates...), innermost first.
// tensor_load_for_pair writes, and signals, at the same offsets in both blocks of a cluster.
// L2 drops the lines of a tensor_load_once before any others.
#define TW_EVICT_FIRST "0x12F0000000000000"
// tensor_add is a store that adds each element atomically.
#define TW_TENSOR_COPIES(RANK, PARAMETERS, SLOTS, OPERANDS)                                                           \
  TW_FN void tensor_load(u32 to, const TensorMap& map, u32 barrier, TW_LIST PARAMETERS) {                             \
    asm volatile("cp.async.bulk.tensor." RANK ".shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {" SLOTS "}], [%2];" \
                 ::"r"(to), "l"(&map), "r"(barrier), TW_LIST OPERANDS : "memory");                                    \
  }                                                                                                                   \
  TW_FN void tensor_load_once(u32 to, const TensorMap& map, u32 barrier, TW_LIST PARAMETERS) {                        \
    asm volatile("cp.async.bulk.tensor." RANK ".shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"   \
                 " [%0], [%1, {" SLOTS "}], [%2], " TW_EVICT_FIRST ";"                                                \
                 ::"r"(to), "l"(&map), "r"(barrier), TW_LIST OPERANDS : "memory");                                    \
  }                                                                                                                   \
  TW_FN void tensor_load_for_pair(u32 to, const TensorMap& map, u32 barrier, TW_LIST PARAMETERS) {                    \
    asm volatile("{.reg .b16 both; mov.b16 both, 3; cp.async.bulk.tensor." RANK ".shared::cluster.global"             \
                 ".mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1, {" SLOTS "}], [%2], both;}"             \
                 ::"r"(to), "l"(&map), "r"(barrier), TW_LIST OPERANDS : "memory");                                    \
  }                                                                                                                   \
  TW_FN void tensor_store(const TensorMap& map, u32 from, TW_LIST PARAMETERS) {                                       \
    asm volatile("cp.async.bulk.tensor." RANK ".global.shared::cta.bulk_group [%1, {" SLOTS "}], [%0];"               \
                 ::"r"(from), "l"(&map), "n"(0), TW_LIST OPERANDS : "memory");                                        \
  }                                                                                                                   \
  TW_FN void tensor_add(const TensorMap& map, u32 from, TW_LIST PARAMETERS) {                                         \
    asm volatile("cp.reduce.async.bulk.tensor." RANK ".global.shared::cta.add.tile.bulk_group [%1, {" SLOTS "}], [%0];" \
                 ::"r"(from), "l"(&map), "n"(0), TW_LIST OPERANDS : "memory");                                        \
  }
TW_TENSOR_COPIES("1d", (i32 a), "%3", ("r"(a)))
TW_TENSOR_COPIES("2d", (i32 a, i32 b), "%3, %4", ("r"(a), "r"(b)))
TW_TENSOR_COPIES("3d", (i32 a, i32 b, i32 c), "%3, %4, %5", ("r"(a), "r"(b), "r"(c)))
TW_TENSOR_COPIES("4d", (i32 a, i32 b, i32 c, i32 d), "%3, %4, %5, %6", ("r"(a), "r"(b), "r"(c), "r"(d)))
TW_TENSOR_COPIES("5d", (i32 a, i32 b, i32 c, i32 d, i32 e), "%3, %4, %5, %6, %7", ("r"(a), "r"(b), "r"(c), "r"(d), "r"(e)))
// True in one lane of a whole warp, always the same. After a test of the lane's number instead, ptxas would take the
// warp to be divergent, and give up its uniform registers.
TW_FN bool is_elected() { u32 is; asm volatile("{.reg .pred p; elect.sync _|p, -1; selp.u32 %0, 1, 0, p;}" : "=r"(is)); return is; }
TW_FN void tensor_store_commit() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }
// All but this thread's newest PENDING groups have left shared memory, or have reached global memory.
template <int PENDING> TW_FN void tensor_store_wait_read() { asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(PENDING) : "memory"); }
template <int PENDING> TW_FN void tensor_store_wait() { asm volatile("cp.async.bulk.wait_group %0;" ::"n"(PENDING) : "memory"); }

// Copies `valid` bytes and fills the rest of BYTES (4, 8 or 16) with zeros.
template <int BYTES> TW_FN void copy_async(u32 to, const void* from, u32 valid) {
  if constexpr (BYTES == 16) asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(valid) : "memory");
  else asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(to), "l"(from), "n"(BYTES), "r"(valid) : "memory");
}
// Arrives once this thread's copies so far have landed.
TW_FN void barrier_arrive_after_copies(u32 barrier) { asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(barrier) : "memory"); }
TW_FN void copy_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int PENDING> TW_FN void copy_wait() { asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory"); }

// ---- Asynchronous matrix products. The instructions themselves are generated for each kernel.

TW_FN void mma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
TW_FN void mma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int PENDING> TW_FN void mma_wait() { asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory"); }
// Keeps the compiler from moving a register's definition or use across a fence or a wait.
TW_FN void pin(f32& x) { asm volatile("" : "+f"(x)::"memory"); }
TW_FN void pin(i32& x) { asm volatile("" : "+r"(x)::"memory"); }
TW_FN void pin(u32& x) { asm volatile("" : "+r"(x)::"memory"); }
