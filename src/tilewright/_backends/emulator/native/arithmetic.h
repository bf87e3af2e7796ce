// The arithmetic that all emulated GPUs have. The approximate functions are as exact as the host's.
using namespace tw_hardware;

#define TW_FN inline
#define TW_UNROLL
#define TW_ROLLED

// ---- C's functions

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

// ---- Numbers

template <class To, class From> TW_FN To bit_cast(From x) {
  static_assert(sizeof(To) == sizeof(From), "a bit cast keeps the size");
  To y;
  __builtin_memcpy(&y, &x, sizeof y);
  return y;
}

#define TW_PTX(result, fallback, ...) result = fallback

#define TW_FLOAT16_PAIRS(NAME, SIGN)                                                                              \
  TW_FN u32 NAME##_float16_pair(u32 x, u32 y) {                                                                   \
    return to_float16_pair(from_float16(x) SIGN from_float16(y), from_float16(x >> 16) SIGN from_float16(y >> 16)); \
  }
TW_FLOAT16_PAIRS(add, +) TW_FLOAT16_PAIRS(sub, -) TW_FLOAT16_PAIRS(mul, *)

// Being volatile keeps the arithmetic between the two changes of mode.
#define TW_ROUNDED(DIRECTION, RESULT)                                     \
  volatile T x = a, y = b, z = c, result;                                 \
  tw_machine::set_rounding(DIRECTION), result = RESULT, tw_machine::set_rounding('n'); \
  return result
