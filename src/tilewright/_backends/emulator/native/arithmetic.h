// The twin of the CUDA prelude's arithmetic.
using namespace tw_hardware;

#define TW_FN inline

// ---- What CUDA declares without being asked

#define TW_MATH_1(NAME) extern "C" f32 NAME##f(f32); extern "C" f64 NAME(f64);
#define TW_MATH_2(NAME) extern "C" f32 NAME##f(f32, f32); extern "C" f64 NAME(f64, f64);
TW_MATH_1(exp) TW_MATH_1(exp2) TW_MATH_1(log) TW_MATH_1(log2) TW_MATH_1(sqrt) TW_MATH_1(tanh) TW_MATH_1(sin) TW_MATH_1(cos)
TW_MATH_1(tan) TW_MATH_1(sinh) TW_MATH_1(cosh) TW_MATH_1(erf) TW_MATH_1(log1p)
TW_MATH_1(floor) TW_MATH_1(ceil) TW_MATH_1(fabs) TW_MATH_1(rint) TW_MATH_1(trunc)
TW_MATH_2(pow) TW_MATH_2(fmod) TW_MATH_2(copysign) TW_MATH_2(atan2)
extern "C" f32 fmaf(f32, f32, f32);
extern "C" f64 fma(f64, f64, f64);
extern "C" void* memcpy(void*, const void*, __SIZE_TYPE__);
static inline f32 rsqrtf(f32 x) { return (f32)(1 / sqrt(x)); }
static inline f64 rsqrt(f64 x) { return 1 / sqrt(x); }

// The GPU orders -0 before +0 and skips a signalling NaN; C promises neither.
template <class T> TW_FN T tw_larger(T x, T y) { return y != y || x > y || (x == y && __builtin_signbit(y)) ? x : y; }
template <class T> TW_FN T tw_smaller(T x, T y) { return y != y || x < y || (x == y && __builtin_signbit(x)) ? x : y; }
#define fmaxf tw_larger<f32>
#define fmax tw_larger<f64>
#define fminf tw_smaller<f32>
#define fmin tw_smaller<f64>

// ---- Numbers. The approximate functions are as exact as the host's.

template <class To, class From> TW_FN To bit_cast(From x) {
  static_assert(sizeof(To) == sizeof(From), "a bit cast keeps the size");
  To y;
  __builtin_memcpy(&y, &x, sizeof y);
  return y;
}

#define TW_PTX(result, fallback, ...) result = fallback

TW_FN u64 high_product(u64 x, u64 y) { return (unsigned __int128)x * y >> 64; }
TW_FN u32 join_halves(u16 low, u16 high) { return low | u32(high) << 16; }
TW_FN i32 non_negative(i32 x) { return x < 0 ? 0 : x; }

TW_FN f32 min_or_nan(f32 x, f32 y) { return x != x || y != y ? x + y : fminf(x, y); }
TW_FN f32 max_or_nan(f32 x, f32 y) { return x != x || y != y ? x + y : fmaxf(x, y); }
TW_FN f32 sqrt_approx(f32 x) { return sqrtf(x); }
TW_FN f32 tanh_approx(f32 x) { return tanhf(x); }
TW_FN f32 exp_approx(f32 x) { return expf(x); }
// The hardware multiplies by a reciprocal, which it flushes to zero.
TW_FN f32 div_approx(f32 x, f32 y) { return fabsf(y) > 0x1p126f ? x * copysignf(0, y) : x / y; }
TW_FN u32 from_float8_e4m3fn_pair(u16 x) { return to_float16_pair(from_float8_e4m3fn(x), from_float8_e4m3fn(x >> 8)); }
#define TW_PAIRED(OP, SIGN, FORMAT, WIDEN)                                                       \
  TW_FN u32 OP##_##FORMAT##_pair(u32 x, u32 y) {                                                 \
    return to_##FORMAT##_pair(WIDEN(x) SIGN WIDEN(y), WIDEN(x >> 16) SIGN WIDEN(y >> 16));       \
  }
TW_FN f32 upper_half(u32 x) { return bit_cast<f32>(x << 16); }
#define TW_PAIRS(OP, SIGN) TW_PAIRED(OP, SIGN, float16, from_float16) TW_PAIRED(OP, SIGN, bfloat16, upper_half)
TW_PAIRS(add, +) TW_PAIRS(sub, -) TW_PAIRS(mul, *)
TW_FN u32 flip_bits(u32 x, u32 bits, u32 mask) { return x ^ (bits & mask); }
TW_FN u32 spread_bytes(u8 low, u8 high) { return low | high << 16 | 0xff00ff00; }
TW_FN f32 from_small_integer(i32 x) { return x; }
TW_FN f32 to_tfloat32(f32 x) {
  const u32 bits = bit_cast<u32>(x);
  return bit_cast<f32>((x != x ? 0x7fffffffu : bits + 0xfff + (bits >> 13 & 1)) & ~0x1fffu);
}

TW_FN f32 flush_to_zero(f32 x) { return fabsf(x) < 0x1p-126f ? copysignf(0, x) : x; }
#define TW_FLUSHING(NAME, RESULT)                                     \
  TW_FN f32 NAME##_ftz(f32 x, f32 y = 0, f32 z = 0) {                 \
    x = flush_to_zero(x), y = flush_to_zero(y), z = flush_to_zero(z); \
    return flush_to_zero(RESULT);                                     \
  }
TW_FLUSHING(add, x + y) TW_FLUSHING(sub, x - y) TW_FLUSHING(mul, x * y) TW_FLUSHING(div, x / y)
TW_FLUSHING(fma, fmaf(x, y, z)) TW_FLUSHING(min, fminf(x, y)) TW_FLUSHING(max, fmaxf(x, y))
TW_FLUSHING(sqrt, sqrtf(x)) TW_FLUSHING(rsqrt, rsqrtf(x)) TW_FLUSHING(exp2, exp2f(x))
TW_FLUSHING(div_approx, div_approx(x, y)) TW_FLUSHING(sqrt_approx, sqrt_approx(x))
TW_FN f32 reciprocal_approx(f32 x) { return div_approx_ftz(1, x); }

namespace tw_hardware { void set_rounding(char direction); }
// Being volatile keeps the arithmetic between the two changes of mode.
#define TW_DIRECTED(NAME, DIRECTION, RESULT)                                    \
  template <class T> TW_FN T NAME##_r##DIRECTION(T a, T b = 0, T c = 0) {       \
    volatile T x = a, y = b, z = c, result;                                     \
    set_rounding(*#DIRECTION), result = RESULT, set_rounding('n');              \
    return result;                                                              \
  }
#define TW_DIRECTIONS(NAME, RESULT) TW_DIRECTED(NAME, z, RESULT) TW_DIRECTED(NAME, m, RESULT) TW_DIRECTED(NAME, p, RESULT)
TW_DIRECTIONS(add, x + y) TW_DIRECTIONS(sub, x - y) TW_DIRECTIONS(mul, x * y) TW_DIRECTIONS(div, x / y)
TW_DIRECTIONS(sqrt, sizeof(T) == 4 ? sqrtf(x) : sqrt(x)) TW_DIRECTIONS(fma, sizeof(T) == 4 ? fmaf(x, y, z) : fma(x, y, z))
