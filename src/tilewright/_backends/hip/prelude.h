// The hardware, as generated code sees it. It needs no header, so that hiprtc and a bare clang both build it.
// The emulator defines the same names, and takes numbers.h and products.h as they are.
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
template <class T, int N> using Vector = T __attribute__((ext_vector_type(N)));

#define TW_FN __attribute__((device, always_inline)) inline
#define TW_UNROLL _Pragma("unroll")
#define TW_ROLLED _Pragma("unroll 1")
#define TW_AT(line_index)
#define TW_PTX(result, fallback, ...) result = fallback
// With room for two waves, accumulators stay in ordinary registers, and are not copied out of the others for arithmetic.
#define TW_KERNEL(name, threads, resident_blocks)                                 \
  extern "C" __attribute__((global, amdgpu_flat_work_group_size(threads, threads), \
                            amdgpu_waves_per_eu(TW_HAS_PRODUCTS ? 2 : 1))) void name(const Params params)

template <class To, class From> TW_FN To bit_cast(From x) { return __builtin_bit_cast(To, x); }

// ---- Threads and blocks

TW_FN u32 thread_index() { return __builtin_amdgcn_workitem_id_x(); }
TW_FN u32 block_index(int axis) {
  return axis == 0 ? __builtin_amdgcn_workgroup_id_x() : axis == 1 ? __builtin_amdgcn_workgroup_id_y() : __builtin_amdgcn_workgroup_id_z();
}
TW_FN u32 block_count() { return __builtin_amdgcn_grid_size_x() / __builtin_amdgcn_workgroup_size_x(); }
TW_FN u32 cluster_size() { return 1; }
TW_FN u32 cluster_rank() { return 0; }

#define TW_MEET(SCOPE, BARRIER) __builtin_amdgcn_fence(__ATOMIC_RELEASE, SCOPE), BARRIER(), __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, SCOPE)
TW_FN void sync_warp() { TW_MEET("wavefront", __builtin_amdgcn_wave_barrier); }
// A block has one barrier, which is for all its threads. Loads from global memory stay in flight across it.
TW_FN void sync_threads(u32, u32) { TW_MEET("workgroup", __builtin_amdgcn_s_barrier); }

TW_FN u32 shuffle_word(u32 word, u32 lane) {
  return __builtin_constant_p(lane) ? __builtin_amdgcn_readlane(word, lane) : __builtin_amdgcn_ds_bpermute(4 * lane, word);
}
// Within 16 lanes most patterns are a modifier of the next instruction (DPP), and within 32 they need no address.
TW_FN u32 shuffle_xor_word(u32 word, u32 lanes) {
  switch (lanes) {
    case 1: return __builtin_amdgcn_mov_dpp(word, 0xb1, 15, 15, true);   // quad_perm:[1,0,3,2]
    case 2: return __builtin_amdgcn_mov_dpp(word, 0x4e, 15, 15, true);   // quad_perm:[2,3,0,1]
    case 8: return __builtin_amdgcn_mov_dpp(word, 0x128, 15, 15, true);  // row_ror:8
    case 4: return __builtin_amdgcn_ds_swizzle(word, 4 << 10 | 31);
    case 16: return __builtin_amdgcn_ds_swizzle(word, 16 << 10 | 31);
    default: return shuffle_word(word, thread_index() % 64 ^ lanes);
  }
}

// The launch itself waits.
TW_FN void await_previous_grid() {}
TW_FN void admit_next_grid() {}

// ---- Memory. T is a scalar or a Words<N>, and addresses are aligned to its size.

template <int N> struct alignas(4 * N) Words { u32 word[N]; };
template <class T> struct AsOne { typedef T Type; };
template <int N> struct AsOne<Words<N>> { typedef Vector<u32, N> Type; };
template <class T> using InGlobal = typename AsOne<T>::Type __attribute__((address_space(1)));

template <class T> TW_FN T load_global(const void* address) { return bit_cast<T, typename AsOne<T>::Type>(*(const InGlobal<T>*)u64(address)); }
template <class T> TW_FN void store_global(void* address, T x) { *(InGlobal<T>*)u64(address) = bit_cast<typename AsOne<T>::Type>(x); }

// As vectors, and not with the generic shifts, the compiler sorts the halves of two words in one instruction.
template <int N> TW_FN void pack_words(u32* words, const u16* x) {
  TW_UNROLL for (int i = 0; i < N; i += 2) words[i / 2] = bit_cast<u32>(Vector<u16, 2>{x[i], i + 1 < N ? x[i + 1] : u16(0)});
}
template <int N> TW_FN void unpack_words(u16* x, const u32* words) {
  TW_UNROLL for (int i = 0; i < N; i++) x[i] = bit_cast<Vector<u16, 2>>(words[i / 2])[i % 2];
}

template <class T> TW_FN bool is_zero(T x) { return x == 0; }
template <int N> TW_FN bool is_zero(Words<N> x) { return __builtin_reduce_or(bit_cast<Vector<u32, N>>(x)) == 0; }
__attribute__((device)) Words<4> zeros;
enum Caching { PLAIN, CONSTANT, WITH_NEIGHBOURS, BYPASSING };
// A guard is a branch, which the scheduler cannot move work across. So padding of zeros is loaded like the rest.
template <Caching, class T> TW_FN void load_global_if(bool wanted, T& x, const void* address) {
  const bool pads_with_zero = is_zero(x);
  if (__builtin_constant_p(pads_with_zero) && pads_with_zero) x = load_global<T>(wanted ? address : &zeros);
  else if (wanted) x = load_global<T>(address);
  // To save registers, LLVM 19 would start the loads of a pipeline only after the products that should hide them.
  if (TW_HAS_PRODUCTS) __builtin_amdgcn_sched_barrier(0);
}
template <Caching, class T> TW_FN void store_global_if(bool wanted, void* address, T x) { if (wanted) store_global(address, x); }
template <class T> TW_FN T load_relaxed(const void* address) { return __atomic_load_n((const InGlobal<T>*)u64(address), __ATOMIC_RELAXED); }
template <class T> TW_FN void store_relaxed(void* address, T x) { __atomic_store_n((InGlobal<T>*)u64(address), x, __ATOMIC_RELAXED); }
TW_FN void prefetch_global(const void*) {}  // there is no such instruction

// The launch gives the size. If LLVM knew how few waves fit, it would schedule up to the last register, and spill.
extern __attribute__((shared, aligned(16))) u8 shared_memory[];
TW_FN u32 shared_base() { return 0; }
template <class T> TW_FN T load_shared(u32 address) { return bit_cast<T>(*(const typename AsOne<T>::Type*)(shared_memory + address)); }
template <class T> TW_FN void store_shared(u32 address, T x) { *(typename AsOne<T>::Type*)(shared_memory + address) = bit_cast<typename AsOne<T>::Type>(x); }

// A pinned register is computed before any later access to memory.
template <class T> TW_FN void pin(T x) { asm volatile("" ::"v"(x)); }
