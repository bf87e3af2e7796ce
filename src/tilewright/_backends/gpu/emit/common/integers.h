// For an integer type T. Integers wrap, and division follows Python.
// BITS is the unsigned type of its size, and WRAPPING is that or u32, whichever is wider.

TW_GENERIC T OF_T(int_add)(T a, T b) { return T(WRAPPING(a) + WRAPPING(b)); }
TW_GENERIC T OF_T(int_sub)(T a, T b) { return T(WRAPPING(a) - WRAPPING(b)); }
TW_GENERIC T OF_T(int_mul)(T a, T b) { return T(WRAPPING(a) * WRAPPING(b)); }
TW_GENERIC T OF_T(int_neg)(T a) { return OF_T(int_sub)(T(0), a); }
TW_GENERIC T OF_T(int_abs)(T a) { return a > 0 ? a : OF_T(int_neg)(a); }
TW_GENERIC T OF_T(int_min)(T a, T b) { return a < b ? a : b; }
TW_GENERIC T OF_T(int_max)(T a, T b) { return a < b ? b : a; }
TW_GENERIC bool OF_T(is_negative)(T a) { return !(a > 0 || a == 0); }
// One unsigned division and no branch, so that elements with one divisor share its reciprocal.
TW_GENERIC T OF_T(int_floordiv)(T a, T b) {
  const WRAPPING flip = a != 0 && OF_T(is_negative)(a) != OF_T(is_negative)(b) ? -1 : 0;
  const WRAPPING quotient = (BITS(OF_T(int_abs)(a)) + flip) / (b == 0 ? 1u : BITS(OF_T(int_abs)(b)));
  return b == 0 ? T(0) : T(quotient ^ flip);
}
TW_GENERIC T OF_T(int_floordiv_by_positive)(T a, T b) {
  const WRAPPING flip = OF_T(is_negative)(a) ? -1 : 0;
  return T((WRAPPING(a) ^ flip) / WRAPPING(b) ^ flip);
}
TW_GENERIC T OF_T(int_mod)(T a, T b) { return b == 0 ? T(0) : OF_T(int_sub)(a, OF_T(int_mul)(OF_T(int_floordiv)(a, b), b)); }
TW_GENERIC T OF_T(int_mod_by_positive)(T a, T b) { return OF_T(int_sub)(a, OF_T(int_mul)(OF_T(int_floordiv_by_positive)(a, b), b)); }
TW_GENERIC T OF_T(int_mulhi)(T a, T b) {
  if (sizeof(T) < 8) return T(u64(a) * u64(b) >> 8 * sizeof(T) % 64);
  return T(high_product(a, b) - (OF_T(is_negative)(a) ? b : 0) - (OF_T(is_negative)(b) ? a : 0));
}
TW_GENERIC T OF_T(int_pow)(T a, T n) {
  if (OF_T(is_negative)(n) && OF_T(int_abs)(a) != 1) return 0;
  T power = 1;
  for (BITS rest = n; rest; rest >>= 1, a = OF_T(int_mul)(a, a)) power = rest & 1 ? OF_T(int_mul)(power, a) : power;
  return power;
}
TW_GENERIC T OF_T(int_shl)(T a, T n) { return BITS(n) < 8 * sizeof(T) ? T(WRAPPING(a) << n) : T(0); }
TW_GENERIC T OF_T(int_shr)(T a, T n) { return BITS(n) < 8 * sizeof(T) ? T(a >> n) : T(OF_T(is_negative)(a) ? -1 : 0); }
// How often `for (i = start; i < stop; i += step)` runs, without the overflow that this loop can have.
TW_GENERIC WRAPPING OF_T(trip_count)(T start, T stop, T step) {
  return start < stop && step > 0 ? BITS(WRAPPING(stop) - WRAPPING(start) - 1) / WRAPPING(step) + 1 : 0;
}
