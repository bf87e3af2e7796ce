// For a float type T of PRECISION bits: rounding up (rp), down (rm) and towards zero (rz), on hardware that rounds only
// to nearest. Each takes the nearest result, and steps to its neighbour if the exact one lies on that side.

// Adds `x` to `*sum`, and gives what the rounding lost (Knuth's two-sum).
TW_GENERIC T OF_T(add_exactly)(T* sum, T x) {
  const T before = *sum, share = (*sum += x) - before;
  return (before - (*sum - share)) + (x - share);
}

// A number with the sign of the exact a * b + c - near, where `near` is zero or a * b + c rounded.
TW_GENERIC T OF_T(excess)(T a, T b, T c, T near) {
  if (!isfinite(a) || !isfinite(b) || !isfinite(c) || a == 0 || b == 0) return isfinite(a * b) ? c - near : T(0);
  if (isinf(near)) return -near;
  // Scaled so that the product is about 1, nothing overflows or underflows. Of a term that is far smaller than the
  // other, only the sign counts.
  int of_a, of_b, of_c;
  a = frexp(a, &of_a), b = frexp(b, &of_b);
  const T fraction = frexp(c, &of_c);
  const int scale = of_a + of_b, above = of_c - scale;
  if (c != 0 && above > PRECISION + 3) return near == 0 ? c : a * b;
  const T product = fma(a, b, T(0));  // so that no compiler fuses it with a sum
  T terms[4] = {fma(a, b, -product), product, ldexp(fraction, above > -3 * PRECISION ? above : -3 * PRECISION), -ldexp(near, -scale)};
  // Shewchuk's growing expansion: the terms end with the same sum, in rising order and with no bits in common.
  for (int last = 2; last < 4; last++)
    for (int i = 0; i < last; i++) terms[i] = OF_T(add_exactly)(&terms[last], terms[i]);
  return terms[3] != 0 ? terms[3] : terms[2] != 0 ? terms[2] : terms[1] != 0 ? terms[1] : terms[0];
}

TW_GENERIC T OF_T(upward)(T near, T excess) { return excess > 0 ? nextafter(near, T(INFINITY)) : near; }
TW_GENERIC T OF_T(inward)(T near, T excess) { return (near > 0 ? excess < 0 : near < 0 && excess > 0) ? nextafter(near, T(0)) : near; }

TW_GENERIC T OF_T(fma_rp)(T a, T b, T c) { return OF_T(upward)(fma(a, b, c), OF_T(excess)(a, b, c, fma(a, b, c))); }
TW_GENERIC T OF_T(fma_rz)(T a, T b, T c) { return OF_T(inward)(fma(a, b, c), OF_T(excess)(a, b, c, fma(a, b, c))); }
TW_GENERIC T OF_T(fma_rm)(T a, T b, T c) { return -OF_T(fma_rp)(-a, b, -c); }

TW_GENERIC T OF_T(quotient_excess)(T a, T b) {
  return isinf(a / b) && isfinite(a) && b != 0 ? -(a / b) : OF_T(excess)(-(a / b), b, a, 0) * copysign(T(1), b);
}
TW_GENERIC T OF_T(div_rp)(T a, T b) { return OF_T(upward)(a / b, OF_T(quotient_excess)(a, b)); }
TW_GENERIC T OF_T(div_rz)(T a, T b) { return OF_T(inward)(a / b, OF_T(quotient_excess)(a, b)); }
TW_GENERIC T OF_T(div_rm)(T a, T b) { return -OF_T(div_rp)(-a, b); }

TW_GENERIC T OF_T(sqrt_rp)(T a) { return OF_T(upward)(sqrt(a), OF_T(excess)(-sqrt(a), sqrt(a), a, 0)); }
TW_GENERIC T OF_T(sqrt_rz)(T a) { return OF_T(inward)(sqrt(a), OF_T(excess)(-sqrt(a), sqrt(a), a, 0)); }
TW_GENERIC T OF_T(sqrt_rm)(T a) { return OF_T(sqrt_rz)(a); }

#define TW_BY_FMA(MODE, ZERO)                                                        \
  TW_GENERIC T OF_T(add_##MODE)(T a, T b) { return OF_T(fma_##MODE)(a, T(1), b); }   \
  TW_GENERIC T OF_T(sub_##MODE)(T a, T b) { return OF_T(fma_##MODE)(a, T(1), -b); }  \
  TW_GENERIC T OF_T(mul_##MODE)(T a, T b) { return OF_T(fma_##MODE)(a, b, ZERO); }
TW_BY_FMA(rp, -T(0)) TW_BY_FMA(rz, -T(0)) TW_BY_FMA(rm, T(0))
