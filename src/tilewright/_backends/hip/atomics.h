// Atomics on global memory. All are relaxed, and generated code adds the fences.

#define TW_FENCES(NAME, SCOPE)                                                    \
  TW_FN void fence_release_##NAME() { __builtin_amdgcn_fence(__ATOMIC_RELEASE, SCOPE); } \
  TW_FN void fence_acquire_##NAME() { __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, SCOPE); }
TW_FENCES(block, "workgroup") TW_FENCES(device, "agent") TW_FENCES(sys, "")

#define TW_SCOPE (SYS ? __HIP_MEMORY_SCOPE_SYSTEM : __HIP_MEMORY_SCOPE_AGENT)
#define TW_ATOMIC(NAME, OPERATION)                                                \
  template <bool SYS, class T> TW_FN T atomic_##NAME(T* address, T x) {           \
    return __hip_atomic_##OPERATION((InGlobal<T>*)u64(address), x, __ATOMIC_RELAXED, TW_SCOPE); \
  }
TW_ATOMIC(add, fetch_add) TW_ATOMIC(min, fetch_min) TW_ATOMIC(max, fetch_max) TW_ATOMIC(xchg, exchange)
TW_ATOMIC(and, fetch_and) TW_ATOMIC(or, fetch_or) TW_ATOMIC(xor, fetch_xor)
template <bool SYS, class T> TW_FN T atomic_cas(T* address, T expected, T x) {
  __hip_atomic_compare_exchange_strong((InGlobal<T>*)u64(address), &expected, x, __ATOMIC_RELAXED, __ATOMIC_RELAXED, TW_SCOPE);
  return expected;
}

// T holds one 16-bit float, or a pair.
template <bool SYS, auto ADD, class T> TW_FN T add_by_swapping(T* address, T x) {
  T old = load_relaxed<T>(address), expected;
  do expected = old, old = atomic_cas<SYS, T>(address, old, ADD(old, x));
  while (old != expected);
  return old;
}
// In a run, each element is atomic by itself.
#define TW_RUNS(NAME, T, OLD_WORD)                                                \
  template <bool SYS, int N> TW_FN Words<N> atomic_##NAME(T* address, Words<N> x) { \
    TW_UNROLL for (int i = 0; i < N; i++) x.word[i] = OLD_WORD;                   \
    return x;                                                                     \
  }
#define TW_NARROW(NAME)                                                           \
  template <bool SYS> TW_FN u16 atomic_##NAME(u16* address, u16 x) { return add_by_swapping<SYS, NAME##_pair>(address, x); } \
  TW_RUNS(NAME, u16, (add_by_swapping<SYS, NAME##_pair>((u32*)address + i, x.word[i])))
TW_RUNS(add, f32, bit_cast<u32>(atomic_add<SYS>(address + i, bit_cast<f32>(x.word[i]))))
TW_NARROW(add_float16) TW_NARROW(add_bfloat16)

#define TW_REDUCTION(NAME) \
  template <bool SYS, class T, class X> TW_FN void reduce_##NAME(bool wanted, T* address, X x) { if (wanted) atomic_##NAME<SYS>(address, x); }
TW_REDUCTION(add) TW_REDUCTION(add_float16) TW_REDUCTION(add_bfloat16) TW_REDUCTION(min) TW_REDUCTION(max)
TW_REDUCTION(and) TW_REDUCTION(or) TW_REDUCTION(xor)
