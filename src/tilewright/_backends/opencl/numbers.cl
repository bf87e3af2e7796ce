// The arithmetic that other targets have instructions for. Nothing here needs cl_khr_fp16 or cl_khr_fp64.

// ---- Approximations. OpenCL sets no limit to the errors of its native_ functions, so these are the exact ones.

#define exp_approx exp
#define sqrt_approx sqrt
#define tanh_approx tanh
TW_FN f32 div_approx(f32 x, f32 y) { return x / y; }

TW_FN f32 flush_to_zero(f32 x) { return fabs(x) < FLT_MIN ? copysign(0.0f, x) : x; }
#define TW_FLUSHED(x) flush_to_zero(x)
#define TW_UNARY(NAME, RESULT) TW_FN f32 NAME##_ftz(f32 x) { x = TW_FLUSHED(x); return TW_FLUSHED(RESULT); }
#define TW_BINARY(NAME, RESULT) TW_FN f32 NAME##_ftz(f32 x, f32 y) { x = TW_FLUSHED(x), y = TW_FLUSHED(y); return TW_FLUSHED(RESULT); }
TW_UNARY(sqrt, sqrt(x)) TW_UNARY(sqrt_approx, sqrt(x)) TW_UNARY(rsqrt, rsqrt(x)) TW_UNARY(exp2, exp2(x))
TW_BINARY(add, x + y) TW_BINARY(sub, x - y) TW_BINARY(mul, x * y) TW_BINARY(div, x / y) TW_BINARY(div_approx, x / y)
TW_BINARY(min, smaller_f32(x, y)) TW_BINARY(max, larger_f32(x, y))
TW_FN f32 fma_ftz(f32 x, f32 y, f32 z) { return TW_FLUSHED(fma(TW_FLUSHED(x), TW_FLUSHED(y), TW_FLUSHED(z))); }

// ---- Narrow floats. Rounding is to nearest even. `low` goes to the lower half of a pair.

TW_FN f32 from_small_integer(i32 x) { return x; }
TW_FN f32 from_float16(u16 x) { return vload_half(0, (const private half*)&x); }
TW_FN u16 to_float16(f32 x) { u16 y; vstore_half_rte(x, 0, (private half*)&y); return y; }
// Drops the lowest `count` bits.
TW_FN u32 rounded_bits(f32 x, u32 count) {
  return (x != x ? 0x7fffffff : as_u32(x) + (1 << (count - 1)) - 1 + (as_u32(x) >> count & 1)) >> count;
}
TW_FN u16 to_bfloat16(f32 x) { return rounded_bits(x, 16); }
TW_FN f32 to_tfloat32(f32 x) { return as_f32(rounded_bits(x, 13) << 13); }

// It saturates. Adding a float whose last bit weighs as much as the format's rounds, and leaves the code in the lowest bits.
TW_FN u8 to_float8(f32 x, u32 mantissa_bits, f32 least_normal, f32 largest) {
  const f32 size = fmin(fabs(x), largest);
  const u32 power = as_u32(fmax(size, least_normal)) & 0x7f800000, dropped = 23 - mantissa_bits;
  const u8 code = as_u32(as_f32(power + (dropped << 23)) + size) + ((power - as_u32(least_normal)) >> dropped);
  return x != x ? 0x7f : code | (as_u32(x) >> 24 & 0x80);
}
TW_FN u8 to_float8_e4m3fn(f32 x) { return to_float8(x, 3, 0x1p-6f, 448); }
TW_FN u8 to_float8_e5m2(f32 x) { return to_float8(x, 2, 0x1p-14f, 57344); }
TW_FN f32 from_float8_e4m3fn(u8 x) { return (x & 0x7f) == 0x7f ? NAN : from_float16((x & 0x7f) << 7 | (x & 0x80) << 8) * 256; }

#define TW_PAIR(FORMAT, R) TW_FN R to_##FORMAT##_pair(f32 low, f32 high) { return upsample(to_##FORMAT(high), to_##FORMAT(low)); }
TW_PAIR(float16, u32) TW_PAIR(bfloat16, u32) TW_PAIR(float8_e4m3fn, u16) TW_PAIR(float8_e5m2, u16)
TW_FN u32 from_float8_e4m3fn_pair(u16 x) { return to_float16_pair(from_float8_e4m3fn(x), from_float8_e4m3fn(x >> 8)); }

TW_FN f32 from_bfloat16(u16 x);
#define TW_PAIRED(NAME, SIGN, PAIR, WIDEN) \
  TW_FN u32 NAME(u32 x, u32 y) { return PAIR(WIDEN(x) SIGN WIDEN(y), WIDEN(x >> 16) SIGN WIDEN(y >> 16)); }
#define TW_PAIRS(OP, SIGN)                                              \
  TW_PAIRED(OP##_float16_pair, SIGN, to_float16_pair, from_float16)     \
  TW_PAIRED(OP##_bfloat16_pair, SIGN, to_bfloat16_pair, from_bfloat16)
TW_PAIRS(add, +) TW_PAIRS(sub, -) TW_PAIRS(mul, *)

// Rounding to odd leaves enough behind for a second rounding, to a narrower format, to be right.
TW_FN f32 odd_one(f32 below, f32 above) { return as_u32(below) & 1 ? below : above; }
TW_FN f32 fma_to_odd(f32 a, f32 b, f32 c) { return odd_one(fma_rm_f32(a, b, c), fma_rp_f32(a, b, c)); }
