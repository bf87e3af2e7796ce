// The arithmetic that these GPUs have no instruction for, beside that of gpu/software/. The emulator runs this text.

TW_FN u32 spread_bytes(u8 low, u8 high) { return join_halves(low, high); }

// The special functions would flush a subnormal, so they get it scaled.
TW_FN f32 exp_approx(f32 x) { return x < -64 ? exp2_ftz(fmaf(x, 1.442695f, 64)) * 0x1p-64f : exp2_ftz(x * 1.442695f); }
TW_FN f32 div_approx(f32 x, f32 y) {
  const f32 scale = fabsf(y) < 0x1p-126f ? 0x1p24f : 1;
  return x * scale * reciprocal_approx(y * scale);
}
TW_FLUSHING(div_approx, x * reciprocal_approx(y))

// ---- Directed rounding, all made from that of fma. 'p' is upward, 'm' downward and 'z' toward zero.

// Corrects a `nearest` result, which is too large if `nearest * positive` exceeds `wanted`.
template <char DIRECTION, class Bits, class T> TW_FN T redirect(T nearest, T positive, T wanted) {
  const bool is_low = rounded_fma<'p'>(-nearest, positive, wanted) > 0, is_high = rounded_fma<'m'>(-nearest, positive, wanted) < 0;
  const Bits bits = bit_cast<Bits>(nearest), up = bits < 0 ? -1 : 1;
  const bool rises = DIRECTION == 'p' || (DIRECTION == 'z' && bits < 0);
  return bit_cast<T>(rises ? bits + up * is_low : bits - up * is_high);
}
// A product is added to the one zero that leaves the sign of a zero as it is.
#define TW_DIRECTED(T, BITS, SQRT, MODE, DIRECTION)                                                             \
  TW_FN T fma_##MODE(T x, T y, T z) { return rounded_fma<DIRECTION>(x, y, z); }                                 \
  TW_FN T add_##MODE(T x, T y) { return fma_##MODE(x, T(1), y); }                                               \
  TW_FN T sub_##MODE(T x, T y) { return add_##MODE(x, -y); }                                                    \
  TW_FN T mul_##MODE(T x, T y) { return fma_##MODE(x, y, DIRECTION == 'm' ? T(0) : -T(0)); }                    \
  TW_FN T div_##MODE(T x, T y) { return redirect<DIRECTION, BITS>(x / y, y < 0 ? -y : y, y < 0 ? -x : x); }     \
  TW_FN T sqrt_##MODE(T x) { return redirect<DIRECTION, BITS, T>(SQRT(x), SQRT(x), x); }
#define TW_DIRECTION(MODE, DIRECTION) TW_DIRECTED(f32, i32, sqrtf, MODE, DIRECTION) TW_DIRECTED(f64, i64, sqrt, MODE, DIRECTION)
TW_DIRECTION(rz, 'z') TW_DIRECTION(rm, 'm') TW_DIRECTION(rp, 'p')
