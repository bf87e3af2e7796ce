// For a float type T: what common/floats.h needs, and what OpenCL's own functions leave open.

// These put -0 before +0, and skip a signalling NaN too.
TW_GENERIC T OF_T(larger)(T x, T y) { return y != y || x > y || (x == y && signbit(y)) ? x : y; }
TW_GENERIC T OF_T(smaller)(T x, T y) { return y != y || x < y || (x == y && signbit(x)) ? x : y; }
TW_GENERIC T OF_T(max_or_nan)(T x, T y) { return x != x || y != y ? x + y : OF_T(larger)(x, y); }
TW_GENERIC T OF_T(min_or_nan)(T x, T y) { return x != x || y != y ? x + y : OF_T(smaller)(x, y); }
TW_GENERIC T OF_T(float_remainder)(T a, T b) { return fmod(a, b); }
TW_GENERIC T OF_T(nearest_integer)(T x) { return rint(x); }

// C's names for f32, by which the files in common/ call them.
#define copysignf(x, y) copysign(f32(x), f32(y))
#define fmaf(x, y, z) fma(f32(x), f32(y), f32(z))
#define fabsf fabs
#define fmaxf larger_f32
#define fminf smaller_f32
