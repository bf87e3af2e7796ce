// Arithmetic in plain C++, for preludes whose hardware has no better way.

TW_FN u64 high_product(u64 x, u64 y) { return (unsigned __int128)x * y >> 64; }
TW_FN u32 join_halves(u16 low, u16 high) { return low | u32(high) << 16; }
TW_FN i32 non_negative(i32 x) { return x < 0 ? 0 : x; }
TW_FN u32 flip_bits(u32 x, u32 bits, u32 mask) { return x ^ (bits & mask); }
TW_FN f32 from_small_integer(i32 x) { return x; }

TW_FN f32 min_or_nan(f32 x, f32 y) { return x != x || y != y ? x + y : fminf(x, y); }
TW_FN f32 max_or_nan(f32 x, f32 y) { return x != x || y != y ? x + y : fmaxf(x, y); }
TW_FN f32 sqrt_approx(f32 x) { return sqrtf(x); }
TW_FN f32 tanh_approx(f32 x) { return tanhf(x); }
TW_FN f32 to_tfloat32(f32 x) {
  const u32 bits = bit_cast<u32>(x);
  return bit_cast<f32>((x != x ? 0x7fffffffu : bits + 0xfff + (bits >> 13 & 1)) & ~0x1fffu);
}

TW_FN u16 to_bfloat16(f32 x) {
  const u32 bits = bit_cast<u32>(x);
  return (x != x ? 0x7fff0000 : bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
TW_FN u32 to_bfloat16_pair(f32 low, f32 high) { return join_halves(to_bfloat16(low), to_bfloat16(high)); }
#define TW_BFLOAT16_PAIRS(NAME, SIGN)                                                                      \
  TW_FN u32 NAME##_bfloat16_pair(u32 x, u32 y) {                                                           \
    const f32 low = bit_cast<f32>(x << 16) SIGN bit_cast<f32>(y << 16);                                    \
    return to_bfloat16_pair(low, bit_cast<f32>(x & 0xffff0000) SIGN bit_cast<f32>(y & 0xffff0000));        \
  }
TW_BFLOAT16_PAIRS(add, +) TW_BFLOAT16_PAIRS(sub, -) TW_BFLOAT16_PAIRS(mul, *)

TW_FN f32 flush_to_zero(f32 x) { return fabsf(x) < 0x1p-126f ? copysignf(0, x) : x; }
#define TW_FLUSHING(NAME, RESULT)                                     \
  TW_FN f32 NAME##_ftz(f32 x, f32 y = 0, f32 z = 0) {                 \
    x = flush_to_zero(x), y = flush_to_zero(y), z = flush_to_zero(z); \
    return flush_to_zero(RESULT);                                     \
  }
TW_FLUSHING(add, x + y) TW_FLUSHING(sub, x - y) TW_FLUSHING(mul, x * y) TW_FLUSHING(div, x / y)
TW_FLUSHING(fma, fmaf(x, y, z)) TW_FLUSHING(min, fminf(x, y)) TW_FLUSHING(max, fmaxf(x, y)) TW_FLUSHING(sqrt, sqrtf(x))
