// The arithmetic of the hardware. C's own functions (expf, fmaxf, floor, ...) serve for all that is not here.

template <class To, class From> TW_FN To bit_cast(From x) {
  static_assert(sizeof(To) == sizeof(From), "a bit cast keeps the size");
  To y;
  memcpy(&y, &x, sizeof y);
  return y;
}

// Sets `result` by a user's PTX. Other targets assign the fallback.
#define TW_PTX(result, fallback, ...) asm(__VA_ARGS__)

TW_FN u64 high_product(u64 x, u64 y) { return __umul64hi(x, y); }
// Opaque, or NVVM takes the bytes apart and joins them again, at two instructions for each.
TW_FN u32 join_halves(u16 low, u16 high) { u32 y; asm("mov.b32 %0, {%1, %2};" : "=r"(y) : "h"(low), "h"(high)); return y; }
// Not a maximum with zero, which ptxas before 13.4 fuses into VIMNMX.RELU, and gets wrong where one feeds another.
TW_FN i32 non_negative(i32 x) { asm("{.reg .b32 s; shr.s32 s, %0, 31; not.b32 s, s; and.b32 %0, %0, s;}" : "+r"(x)); return x; }

#define TW_UNARY(NAME, INSTRUCTION) TW_FN f32 NAME(f32 x) { asm(INSTRUCTION " %0, %0;" : "+f"(x)); return x; }
#define TW_BINARY(NAME, INSTRUCTION) TW_FN f32 NAME(f32 x, f32 y) { asm(INSTRUCTION " %0, %0, %1;" : "+f"(x) : "f"(y)); return x; }
TW_UNARY(exp2_ftz, "ex2.approx.ftz.f32")
TW_UNARY(rsqrt_ftz, "rsqrt.approx.ftz.f32")
TW_UNARY(reciprocal_approx, "rcp.approx.ftz.f32")
TW_UNARY(sqrt_ftz, "sqrt.rn.ftz.f32")
TW_UNARY(sqrt_approx, "sqrt.approx.f32")
TW_UNARY(sqrt_approx_ftz, "sqrt.approx.ftz.f32")
TW_UNARY(tanh_approx, "tanh.approx.f32")
TW_BINARY(add_ftz, "add.ftz.f32")
TW_BINARY(sub_ftz, "sub.ftz.f32")
TW_BINARY(mul_ftz, "mul.ftz.f32")
TW_BINARY(div_ftz, "div.rn.ftz.f32")
TW_BINARY(div_approx_ftz, "div.approx.ftz.f32")
TW_BINARY(min_ftz, "min.ftz.f32")
TW_BINARY(max_ftz, "max.ftz.f32")
TW_BINARY(min_or_nan, "min.NaN.f32")
TW_BINARY(max_or_nan, "max.NaN.f32")
TW_FN f32 fma_ftz(f32 x, f32 y, f32 z) { asm("fma.rn.ftz.f32 %0, %0, %1, %2;" : "+f"(x) : "f"(y), "f"(z)); return x; }
TW_FN f32 exp_approx(f32 x) { return __expf(x); }
TW_FN f32 div_approx(f32 x, f32 y) { return __fdividef(x, y); }
TW_FN f32 flush_to_zero(f32 x) { return mul_ftz(x, 1); }

#define TW_DIRECTED(T, MODE, ADD, MUL, DIV, SQRT, FMA) \
  TW_FN T add_##MODE(T x, T y) { return ADD(x, y); }   \
  TW_FN T sub_##MODE(T x, T y) { return ADD(x, -y); }  \
  TW_FN T mul_##MODE(T x, T y) { return MUL(x, y); }   \
  TW_FN T div_##MODE(T x, T y) { return DIV(x, y); }   \
  TW_FN T sqrt_##MODE(T x) { return SQRT(x); }         \
  TW_FN T fma_##MODE(T x, T y, T z) { return FMA(x, y, z); }
#define TW_DIRECTION(MODE, R)                                                         \
  TW_DIRECTED(f32, MODE, __fadd_##R, __fmul_##R, __fdiv_##R, __fsqrt_##R, __fmaf_##R) \
  TW_DIRECTED(f64, MODE, __dadd_##R, __dmul_##R, __ddiv_##R, __dsqrt_##R, __fma_##R)
TW_DIRECTION(rz, rz) TW_DIRECTION(rm, rd) TW_DIRECTION(rp, ru)

// Through the low bits of 1.5 * 2**23, since the instructions that convert 8 and 16 bits run at an eighth of the rate.
TW_FN f32 from_small_integer(i32 x) { return __fadd_rn(bit_cast<f32>(x + 0x4B400000), -12582912.0f); }

// Rounding is to nearest even. `low` goes to the lower half of a pair. The 8-bit formats saturate, and their
// pairs widen to pairs of float16.
TW_FN f32 from_float16(u16 x) { f32 y; asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x)); return y; }
TW_FN u32 to_float16_pair(f32 low, f32 high) { u32 y; asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(y) : "f"(high), "f"(low)); return y; }
TW_FN u32 to_bfloat16_pair(f32 low, f32 high) { u32 y; asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(y) : "f"(high), "f"(low)); return y; }
#define TW_PAIRED(NAME, INSTRUCTION) TW_FN u32 NAME(u32 x, u32 y) { asm(INSTRUCTION " %0, %0, %1;" : "+r"(x) : "r"(y)); return x; }
#define TW_PAIRS(FORMAT, TYPE) TW_PAIRED(add_##FORMAT, "add" TYPE) TW_PAIRED(sub_##FORMAT, "sub" TYPE) TW_PAIRED(mul_##FORMAT, "mul" TYPE)
TW_PAIRS(float16_pair, ".rn.f16x2")
// x ^ (bits & mask). Left to itself, ptxas takes two instructions if x and the mask are both constants.
TW_FN u32 flip_bits(u32 x, u32 bits, u32 mask) { asm("lop3.b32 %0, %0, %1, %2, 0x78;" : "+r"(x) : "r"(bits), "r"(mask)); return x; }
// To the lowest byte of each half. The other bytes are anything.
TW_FN u32 spread_bytes(u8 low, u8 high) { return __byte_perm(low | u32(high) << 8, 0, 0x4140); }

// ---- What older cards do in several instructions

#if TW_GENERATION >= 90
TW_FN f32 to_tfloat32(f32 x) { u32 y; asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(y) : "f"(x)); return bit_cast<f32>(y); }
TW_PAIRS(bfloat16_pair, ".rn.bf16x2")
#else
// Their own conversion rounds ties away from zero.
TW_FN f32 to_tfloat32(f32 x) {
  const u32 bits = bit_cast<u32>(x);
  return bit_cast<f32>((x != x ? 0x7fffffffu : bits + 0xfff + (bits >> 13 & 1)) & ~0x1fffu);
}
TW_FN u32 fma_bfloat16_pair(u32 x, u32 y, u32 z) { asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(x) : "r"(y), "r"(z)); return x; }
TW_FN u32 add_bfloat16_pair(u32 x, u32 y) { return fma_bfloat16_pair(y, 0x3f803f80, x); }  // y * 1 + x
TW_FN u32 sub_bfloat16_pair(u32 x, u32 y) { return fma_bfloat16_pair(y, 0xbf80bf80, x); }  // y * -1 + x
TW_FN u32 mul_bfloat16_pair(u32 x, u32 y) { return fma_bfloat16_pair(x, y, 0x80008000); }  // x * y + -0
#endif

#if TW_GENERATION >= 89  // older cards take gpu/software/float8.h
TW_FN u32 from_float8_e4m3fn_pair(u16 x) { u32 y; asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(y) : "h"(x)); return y; }
TW_FN u16 to_float8_e4m3fn_pair(f32 low, f32 high) { u16 y; asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(y) : "f"(high), "f"(low)); return y; }
TW_FN u16 to_float8_e5m2_pair(f32 low, f32 high) { u16 y; asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(y) : "f"(high), "f"(low)); return y; }
TW_FN f32 from_float8_e4m3fn(u8 x) { return from_float16(from_float8_e4m3fn_pair(x)); }
#endif
