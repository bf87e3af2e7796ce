// Atomics on global memory. All are relaxed, and generated code adds the fences.

#if TW_GENERATION >= 90
#define TW_FENCE(ORDER) "fence." ORDER "."
#else
#define TW_FENCE(ORDER) "fence.acq_rel."
#endif
#define TW_FENCES(NAME, SCOPE)                                                                                  \
  TW_FN void fence_release_##NAME() { asm volatile(TW_FENCE("release") SCOPE ";" ::: "memory"); }               \
  TW_FN void fence_acquire_##NAME() { asm volatile(TW_FENCE("acquire") SCOPE ";" ::: "memory"); }
TW_FENCES(block, "cta") TW_FENCES(device, "gpu") TW_FENCES(sys, "sys")

#define TW_SCOPED(HEAD, REST, ...)                                                                              \
  if constexpr (SYS) asm volatile(HEAD ".sys.global." REST __VA_ARGS__ : "memory");                             \
  else asm volatile(HEAD ".gpu.global." REST __VA_ARGS__ : "memory")

// atomic_NAME gives the old value, and reduce_NAME does not wait for it. X is one T, or the words of a run of them,
// in which case each element is atomic by itself. N and M are the numbers of the two operands after SLOTS.
#define TW_ATOMIC(NAME, T, X, OPERATION, SLOTS, N, OUTPUTS)                                                     \
  template <bool SYS> TW_FN X atomic_##NAME(T* address, X x) {                                                  \
    TW_SCOPED("atom", OPERATION " " SLOTS ", [%" #N "], " SLOTS ";", : TW_LIST OUTPUTS : "l"(address));         \
    return x;                                                                                                   \
  }
#define TW_REDUCTION(NAME, T, X, OPERATION, SLOTS, N, M, OUTPUTS, INPUTS)                                       \
  TW_ATOMIC(NAME, T, X, OPERATION, SLOTS, N, OUTPUTS)                                                           \
  template <bool SYS> TW_FN void reduce_##NAME(bool wanted, T* address, X x) {                                  \
    TW_SCOPED("{.reg .pred p; setp.ne.u32 p, %" #M ", 0; @p red", OPERATION " [%" #N "], " SLOTS ";}",          \
              ::TW_LIST INPUTS, "l"(address), "r"(+wanted));                                                    \
  }
#define TW_ONE(NAME, T, OPERATION, CLASS) TW_REDUCTION(NAME, T, T, OPERATION, "%0", 1, 2, ("+" CLASS(x)), (CLASS(x)))
#define TW_TWO(CLASS) CLASS(x.word[0]), CLASS(x.word[1])
#define TW_FOUR(CLASS) TW_TWO(CLASS), CLASS(x.word[2]), CLASS(x.word[3])
#define TW_WORD(NAME, T, OPERATION) TW_REDUCTION(NAME, T, Words<1>, OPERATION, "%0", 1, 2, ("+r"(x.word[0])), ("r"(x.word[0])))
#define TW_VECTORS(NAME, T, ADD, TYPE)                                                                          \
  TW_REDUCTION(NAME, T, Words<2>, ADD ".v2" TYPE, "{%0, %1}", 2, 3, (TW_TWO("+r")), (TW_TWO("r")))              \
  TW_REDUCTION(NAME, T, Words<4>, ADD ".v4" TYPE, "{%0, %1, %2, %3}", 4, 5, (TW_FOUR("+r")), (TW_FOUR("r")))
#define TW_INTEGERS(BITS, CLASS)                                                                                \
  TW_ONE(add, u##BITS, "add.u" #BITS, CLASS) TW_ONE(and, u##BITS, "and.b" #BITS, CLASS)                         \
  TW_ONE(or, u##BITS, "or.b" #BITS, CLASS) TW_ONE(xor, u##BITS, "xor.b" #BITS, CLASS)                           \
  TW_ONE(min, u##BITS, "min.u" #BITS, CLASS) TW_ONE(min, i##BITS, "min.s" #BITS, CLASS)                         \
  TW_ONE(max, u##BITS, "max.u" #BITS, CLASS) TW_ONE(max, i##BITS, "max.s" #BITS, CLASS)                         \
  TW_ATOMIC(xchg, u##BITS, u##BITS, "exch.b" #BITS, "%0", 1, ("+" CLASS(x)))                                    \
  template <bool SYS> TW_FN u##BITS atomic_cas(u##BITS* address, u##BITS expected, u##BITS x) {                 \
    TW_SCOPED("atom", "cas.b" #BITS " %0, [%1], %2, %0;", : "+" CLASS(x) : "l"(address), CLASS(expected));      \
    return x;                                                                                                   \
  }
TW_INTEGERS(32, "r")
TW_INTEGERS(64, "l")
TW_ONE(add, f64, "add.f64", "d")
// The hardware flushes subnormals in a sum of f32, and in no other.
TW_ONE(add, f32, "add.f32", "f") TW_WORD(add, f32, "add.f32")
TW_ONE(add_float16, u16, "add.noftz.f16", "h") TW_WORD(add_float16, u16, "add.noftz.f16x2")

#if TW_GENERATION >= 90
TW_ONE(add_bfloat16, u16, "add.noftz.bf16", "h") TW_WORD(add_bfloat16, u16, "add.noftz.bf16x2")
TW_VECTORS(add, f32, "add", ".f32") TW_VECTORS(add_float16, u16, "add.noftz", ".f16x2")
TW_VECTORS(add_bfloat16, u16, "add.noftz", ".bf16x2")
#else
// Older cards add no bfloat16, so its word is swapped until nobody has come in between. Only the bits of `mask` change.
template <bool SYS> TW_FN u32 add_by_swapping(u32* address, u32 pair, u32 mask) {
  u32 old = load_relaxed<u32>(address), expected;
  do expected = old, old = atomic_cas<SYS>(address, old, (add_bfloat16_pair(old, pair) & mask) | (old & ~mask));
  while (old != expected);
  return old;
}
template <bool SYS> TW_FN Words<1> atomic_add_bfloat16(u16* address, Words<1> x) { return {add_by_swapping<SYS>((u32*)address, x.word[0], ~0u)}; }
template <bool SYS> TW_FN u16 atomic_add_bfloat16(u16* address, u16 x) {
  const u32 shift = u64(address) % 4 * 8;
  return add_by_swapping<SYS>((u32*)(address - shift / 16), u32(x) << shift, 0xffffu << shift) >> shift;
}
template <bool SYS> TW_FN void reduce_add_bfloat16(bool wanted, u16* address, u16 x) { if (wanted) atomic_add_bfloat16<SYS>(address, x); }
template <bool SYS> TW_FN void reduce_add_bfloat16(bool wanted, u16* address, Words<1> x) { if (wanted) atomic_add_bfloat16<SYS>(address, x); }

// Nor have they atomics on more than a word.
#define TW_WORD_BY_WORD(NAME, T)                                                                                \
  template <bool SYS, int N> TW_FN Words<N> atomic_##NAME(T* address, Words<N> x) {                             \
    TW_UNROLL for (int i = 0; i < N; i++) x.word[i] = atomic_##NAME<SYS>(address + i * 4 / sizeof(T), Words<1>{x.word[i]}).word[0]; \
    return x;                                                                                                   \
  }                                                                                                             \
  template <bool SYS, int N> TW_FN void reduce_##NAME(bool wanted, T* address, Words<N> x) {                    \
    TW_UNROLL for (int i = 0; i < N; i++) reduce_##NAME<SYS>(wanted, address + i * 4 / sizeof(T), Words<1>{x.word[i]}); \
  }
TW_WORD_BY_WORD(add, f32) TW_WORD_BY_WORD(add_float16, u16) TW_WORD_BY_WORD(add_bfloat16, u16)
#endif
