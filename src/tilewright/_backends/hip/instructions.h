// The arithmetic that the hardware or AMD's math library does for us. The emulator has a twin of each.

// ---- C's functions. These hide any that hiprtc's own header declares.

#define TW_MATH(NAME, F32, F64)                                          \
  template <class... T> TW_FN f32 NAME##f(T... x) { return F32(x...); }  \
  template <class... T> TW_FN f64 NAME(T... x) { return F64(x...); }
#define TW_BUILT_IN(NAME) TW_MATH(NAME, __builtin_##NAME##f, __builtin_##NAME)
TW_BUILT_IN(fabs) TW_BUILT_IN(floor) TW_BUILT_IN(ceil) TW_BUILT_IN(rint) TW_BUILT_IN(trunc) TW_BUILT_IN(sqrt)
TW_BUILT_IN(fmin) TW_BUILT_IN(fmax) TW_BUILT_IN(copysign) TW_BUILT_IN(fma)

#define TW_LIBRARY(NAME, OF_F32, OF_F64)                                    \
  extern "C" __attribute__((device)) f32 __ocml_##NAME##_f32 OF_F32;        \
  extern "C" __attribute__((device)) f64 __ocml_##NAME##_f64 OF_F64;        \
  TW_MATH(NAME, __ocml_##NAME##_f32, __ocml_##NAME##_f64)
#define TW_UNARY(NAME) TW_LIBRARY(NAME, (f32), (f64))
#define TW_BINARY(NAME) TW_LIBRARY(NAME, (f32, f32), (f64, f64))
TW_UNARY(exp) TW_UNARY(exp2) TW_UNARY(log) TW_UNARY(log2) TW_UNARY(log1p) TW_UNARY(rsqrt) TW_UNARY(erf)
TW_UNARY(sin) TW_UNARY(cos) TW_UNARY(tan) TW_UNARY(sinh) TW_UNARY(cosh) TW_UNARY(tanh)
TW_BINARY(pow) TW_BINARY(fmod) TW_BINARY(atan2)

// ---- Single instructions. The special functions flush subnormals.

TW_FN f32 exp2_ftz(f32 x) { return __builtin_amdgcn_exp2f(x); }
TW_FN f32 rsqrt_ftz(f32 x) { return __builtin_amdgcn_rsqf(x); }
TW_FN f32 sqrt_approx_ftz(f32 x) { return __builtin_amdgcn_sqrtf(x); }
TW_FN f32 reciprocal_approx(f32 x) { return __builtin_amdgcn_rcpf(x); }

typedef Vector<_Float16, 2> Halves;
TW_FN f32 from_float16(u16 x) { return bit_cast<_Float16>(x); }
TW_FN u32 to_float16_pair(f32 low, f32 high) { return bit_cast<u32>(Halves{_Float16(low), _Float16(high)}); }
#define TW_HALVES(NAME, SIGN) \
  TW_FN u32 NAME##_float16_pair(u32 x, u32 y) { return bit_cast<u32>(bit_cast<Halves>(x) SIGN bit_cast<Halves>(y)); }
TW_HALVES(add, +) TW_HALVES(sub, -) TW_HALVES(mul, *)

// The rounding is a mode of the wave, with two bits for each width. The compiler adds no wait states for what an asm
// reads or writes, so it starts with as many as the slowest MFMA needs.
#define TW_ROUNDED_FMA(T, FIRST_BIT)                                                         \
  template <char DIRECTION> TW_FN T rounded_fma(T x, T y, T z) {                             \
    asm("s_nop 15\n s_nop 3\n s_setreg_imm32_b32 hwreg(HW_REG_MODE, " #FIRST_BIT ", 2), %3\n s_nop 1\n" \
        "v_fma_" #T " %0, %0, %1, %2\n s_setreg_imm32_b32 hwreg(HW_REG_MODE, " #FIRST_BIT ", 2), 0\n s_nop 3" \
        : "+v"(x) : "v"(y), "v"(z), "n"(DIRECTION == 'p' ? 1 : DIRECTION == 'm' ? 2 : 3));   \
    return x;                                                                                \
  }
TW_ROUNDED_FMA(f32, 0) TW_ROUNDED_FMA(f64, 2)

// ---- MFMA, named by the operands' format and K. Each takes the words of its operands, and four accumulators.

#define TW_MFMA(NAME, INSTRUCTION, ACC, OPERAND)                                             \
  TW_FN void mfma_##NAME(ACC* acc, const u32* a, const u32* b) {                             \
    OPERAND x, y;                                                                            \
    __builtin_memcpy(&x, a, sizeof x), __builtin_memcpy(&y, b, sizeof y);                    \
    const auto sum = __builtin_amdgcn_mfma_##INSTRUCTION(x, y, Vector<ACC, 4>{acc[0], acc[1], acc[2], acc[3]}, 0, 0, 0); \
    acc[0] = sum[0], acc[1] = sum[1], acc[2] = sum[2], acc[3] = sum[3];                      \
  }
typedef Vector<_Float16, 4> FourHalves;
typedef Vector<i16, 4> FourShorts;
typedef Vector<f32, 2> TwoFloats;
TW_MFMA(f16_k16, f32_16x16x16f16, f32, FourHalves)
TW_MFMA(bf16_k16, f32_16x16x16bf16_1k, f32, FourShorts)
TW_MFMA(f32_k4, f32_16x16x4f32, f32, f32)
TW_MFMA(f64_k4, f64_16x16x4f64, f64, f64)
#if TW_CDNA == 2
TW_MFMA(i8_k16, i32_16x16x16i8, i32, i32)
#else
TW_MFMA(i8_k32, i32_16x16x32_i8, i32, long)
TW_MFMA(xf32_k8, f32_16x16x8_xf32, f32, TwoFloats)
TW_MFMA(fp8_k32, f32_16x16x32_fp8_fp8, f32, long)
#endif
