// The twin of the CUDA prelude's arithmetic, beside that of gpu/software/.
using namespace tw_nvidia;

TW_FN f32 exp_approx(f32 x) { return expf(x); }
// The hardware multiplies by a reciprocal, which it flushes to zero.
TW_FN f32 div_approx(f32 x, f32 y) { return fabsf(y) > 0x1p126f ? x * copysignf(0, y) : x / y; }
TW_FLUSHING(rsqrt, rsqrtf(x)) TW_FLUSHING(exp2, exp2f(x)) TW_FLUSHING(div_approx, div_approx(x, y)) TW_FLUSHING(sqrt_approx, sqrtf(x))
TW_FN f32 reciprocal_approx(f32 x) { return div_approx_ftz(1, x); }

TW_FN u32 from_float8_e4m3fn_pair(u16 x) { return to_float16_pair(from_float8_e4m3fn(x), from_float8_e4m3fn(x >> 8)); }
TW_FN u32 spread_bytes(u8 low, u8 high) { return low | high << 16 | 0xff00ff00; }

#define TW_DIRECTED(NAME, DIRECTION, RESULT) \
  template <class T> TW_FN T NAME##_r##DIRECTION(T a, T b = 0, T c = 0) { TW_ROUNDED(*#DIRECTION, RESULT); }
#define TW_DIRECTIONS(NAME, RESULT) TW_DIRECTED(NAME, z, RESULT) TW_DIRECTED(NAME, m, RESULT) TW_DIRECTED(NAME, p, RESULT)
TW_DIRECTIONS(add, x + y) TW_DIRECTIONS(sub, x - y) TW_DIRECTIONS(mul, x * y) TW_DIRECTIONS(div, x / y)
TW_DIRECTIONS(sqrt, sizeof(T) == 4 ? sqrtf(x) : sqrt(x)) TW_DIRECTIONS(fma, sizeof(T) == 4 ? fmaf(x, y, z) : fma(x, y, z))
