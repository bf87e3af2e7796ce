// Arithmetic for every target whose language is C++.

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
