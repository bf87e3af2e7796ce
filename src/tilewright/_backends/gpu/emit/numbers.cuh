// Arithmetic in plain C++, for every target.

// ---- Integers wrap, and division follows Python.

template <int BYTES> struct Unsigned;
template <> struct Unsigned<1> { typedef u8 Exact; typedef u32 Promoted; };
template <> struct Unsigned<2> { typedef u16 Exact; typedef u32 Promoted; };
template <> struct Unsigned<4> { typedef u32 Exact; typedef u32 Promoted; };
template <> struct Unsigned<8> { typedef u64 Exact; typedef u64 Promoted; };
template <class T> using Bits = typename Unsigned<sizeof(T)>::Exact;
template <class T> using Wrapping = typename Unsigned<sizeof(T)>::Promoted;

template <class T> TW_FN T int_add(T a, T b) { return T(Wrapping<T>(a) + Wrapping<T>(b)); }
template <class T> TW_FN T int_sub(T a, T b) { return T(Wrapping<T>(a) - Wrapping<T>(b)); }
template <class T> TW_FN T int_mul(T a, T b) { return T(Wrapping<T>(a) * Wrapping<T>(b)); }
template <class T> TW_FN T int_neg(T a) { return int_sub(T(0), a); }
template <class T> TW_FN T int_abs(T a) { return a > 0 ? a : int_neg(a); }
template <class T> TW_FN T int_min(T a, T b) { return a < b ? a : b; }
template <class T> TW_FN T int_max(T a, T b) { return a < b ? b : a; }
template <class T> TW_FN bool is_negative(T a) { return !(a > 0 || a == 0); }
// One unsigned division and no branch, so that elements with one divisor share its reciprocal.
template <class T> TW_FN T int_floordiv(T a, T b) {
  const Wrapping<T> flip = a != 0 && is_negative(a) != is_negative(b) ? -1 : 0;
  const Wrapping<T> quotient = (Bits<T>(int_abs(a)) + flip) / (b == 0 ? 1u : Bits<T>(int_abs(b)));
  return b == 0 ? T(0) : T(quotient ^ flip);
}
template <class T> TW_FN T int_floordiv_by_positive(T a, T b) {
  const Wrapping<T> flip = is_negative(a) ? -1 : 0;
  return T((Wrapping<T>(a) ^ flip) / Wrapping<T>(b) ^ flip);
}
template <class T> TW_FN T int_mod(T a, T b) { return b == 0 ? T(0) : int_sub(a, int_mul(int_floordiv(a, b), b)); }
template <class T> TW_FN T int_mod_by_positive(T a, T b) { return int_sub(a, int_mul(int_floordiv_by_positive(a, b), b)); }
template <class T> TW_FN T int_mulhi(T a, T b) {
  if constexpr (sizeof(T) < 8) return T(u64(a) * u64(b) >> 8 * sizeof(T));
  else return T(high_product(a, b) - (is_negative(a) ? b : 0) - (is_negative(b) ? a : 0));
}
template <class T> TW_FN T int_pow(T a, T n) {
  if (is_negative(n) && int_abs(a) != 1) return 0;
  T power = 1;
  for (Bits<T> rest = n; rest; rest >>= 1, a = int_mul(a, a)) power = rest & 1 ? int_mul(power, a) : power;
  return power;
}
template <class T> TW_FN T int_shl(T a, T n) { return Bits<T>(n) < 8 * sizeof(T) ? T(Wrapping<T>(a) << n) : T(0); }
template <class T> TW_FN T int_shr(T a, T n) { return Bits<T>(n) < 8 * sizeof(T) ? T(a >> n) : T(is_negative(a) ? -1 : 0); }
// How often `for (i = start; i < stop; i += step)` runs, without the overflow that this loop can have.
template <class T> TW_FN Wrapping<T> trip_count(T start, T stop, T step) {
  return start < stop && step > 0 ? Bits<T>(Wrapping<T>(stop) - Wrapping<T>(start) - 1) / Wrapping<T>(step) + 1 : 0;
}

// ---- Floats

TW_FN f32 float_remainder(f32 a, f32 b) { return fmodf(a, b); }
TW_FN f64 float_remainder(f64 a, f64 b) { return fmod(a, b); }
template <class T> TW_FN T float_mod(T a, T b) {
  T rest = float_remainder(a, b);
  return rest == 0 ? T(copysignf(0, b)) : (rest < 0) != (b < 0) ? rest + b : rest;
}
template <class T> TW_FN T float_floordiv(T a, T b) {
  if (b == 0) return a / b;
  T rest = float_remainder(a, b), quotient = (a - rest) / b - T(rest != 0 && (rest < 0) != (b < 0));
  return quotient == 0 ? T(copysignf(0, a / b)) : T(rint(f64(quotient)));
}
TW_FN f64 min_or_nan(f64 a, f64 b) { return a != a || b != b ? a + b : fmin(a, b); }
TW_FN f64 max_or_nan(f64 a, f64 b) { return a != a || b != b ? a + b : fmax(a, b); }

// Correctly rounded quotients, with one branch for all N where `/` has one each and leaves its fast path at every zero.
// Markstein's correction is exact unless something overflows, or the quotient or the remainder underflows.
template <int N> TW_FN void divide(f32* quotient, const f32* a, const f32* b) {
  f32 largest_divisor = 0x1p24f, nan_if_not_finite = 0;
  u32 least = ~0u;  // of the dividends without their signs, less one so that zero does not count
  TW_UNROLL for (int i = 0; i < N; i++) {
    const f32 rough = reciprocal_approx(b[i]), reciprocal = fmaf(fmaf(-b[i], rough, 1), rough, rough);
    const f32 guess = a[i] * reciprocal, corrected = fmaf(fmaf(-b[i], guess, a[i]), reciprocal, guess);
    quotient[i] = copysignf(corrected, guess);
    nan_if_not_finite = fmaf(corrected, 0, nan_if_not_finite);
    largest_divisor = fmaxf(largest_divisor, fabsf(b[i]));
    least = int_min(least, bit_cast<u32>(a[i]) * 2 - 1);
  }
  const bool is_exact = (largest_divisor + nan_if_not_finite < 0x1p124f) & (least / 2 >= bit_cast<u32>(largest_divisor * 0x1p-124f));
  if (__builtin_expect(!is_exact, 0)) { TW_UNROLL for (int i = 0; i < N; i++) quotient[i] = a[i] / b[i]; }
}

// Rounding to odd leaves enough behind for a second rounding, to a narrower format, to be right.
TW_FN f32 round_to_odd(f64 x) {
  f32 nearest = f32(x);
  if (f64(nearest) == x || x != x) return nearest;
  return bit_cast<f32>((bit_cast<u32>(nearest) - (fabs(f64(nearest)) > fabs(x))) | 1u);
}
template <class T> TW_FN f32 round_to_odd(T x) {
  constexpr int EXACT_BITS = sizeof(T) == 8 ? 53 : 24;
  constexpr T LOW = (T(1) << (8 * sizeof(T) - EXACT_BITS)) - 1;
  if (Bits<T>(int_abs(x)) >> EXACT_BITS) x = (x | ((x & LOW) + LOW)) & ~LOW;
  if constexpr (sizeof(T) == 8) return round_to_odd(f64(x));
  else return f32(x);
}
TW_FN f32 fma_to_odd(f32 a, f32 b, f32 c) {
  const f32 below = fma_rm(a, b, c);
  return bit_cast<u32>(below) & 1 ? below : fma_rp(a, b, c);
}

// ---- Formats that the hardware does not convert

TW_FN u32 pair_of(u16 low, u16 high) { return low | u32(high) << 16; }
TW_FN i32 from_int4(u8 x) { return i32(u32(x) << 28) >> 28; }
TW_FN i32 from_uint4(u8 x) { return x & 15; }
TW_FN u8 to_int4(u8 x) { return x & 15; }
TW_FN u8 to_uint4(u8 x) { return x & 15; }
TW_FN f32 from_bfloat16(u16 x) { return bit_cast<f32>(u32(x) << 16); }
TW_FN u32 from_float8_e5m2_pair(u16 x) { return (x & 0xffu) << 8 | (x & 0xff00u) << 16; }
TW_FN f32 from_float8_e5m2(u8 x) { return from_float16(x << 8); }
TW_FN f32 from_float8_e8m0fnu(u8 x) { return bit_cast<f32>(x == 0 ? 0x00400000u : x == 255 ? 0x7fc00000u : u32(x) << 23); }
// With their bits lined up with those of an f32, these are off only by the bias, subnormals included.
TW_FN f32 from_float8_e5m3fnu(u8 x) { return bit_cast<f32>(x == 255 ? 0x7fc00000u : u32(x) << 20) * 0x1p112f; }
TW_FN f32 from_float4_e2m1fn(u8 x) { return bit_cast<f32>(i32(u32(x) << 28) >> 6 & 0x81c00000u) * 0x1p126f; }
TW_FN u8 to_float8_e8m0fnu(f32 x, bool upward) {
  u32 bits = bit_cast<u32>(x) & 0x7fffffff;
  return x != x ? 255 : bits <= 0x00400000 ? 0 : int_min((bits + (upward ? 0x7fffff : 0)) >> 23, 254u);
}
// Adding a float whose last bit weighs as much as the format's rounds, and leaves the code in the lowest bits.
TW_FN u8 to_float8_e5m3fnu(f32 x) {
  const f32 size = fminf(fabsf(x), 114688);
  const u32 power = bit_cast<u32>(fmaxf(size, 0x1p-14f)) & 0x7f800000u;
  return x != x ? 255 : bit_cast<u32>(fmaf(bit_cast<f32>(power), 0x1p20f, size)) + ((power - bit_cast<u32>(0x1p-14f)) >> 20);
}
// The code follows the lowest of three lines, one for each spacing of the values.
TW_FN u8 to_float4_e2m1fn(f32 x) {
  const f32 size = fabsf(x), zero = 0x1p23f;
  const f32 code = fminf(fminf(fmaf(size, 2, zero), size + (zero + 2)), fminf(fmaf(size, 0.5f, zero + 4), zero + 7));
  return bit_cast<u32>(code) | (bit_cast<u32>(fminf(x, 0)) >> 28 & 8);
}
