// What generated kernels call. RANK is the most axes that any of their arrays has.
#include <fenv.h>
#include <math.h>
#include <stdint.h>
#include <string.h>

typedef __int128 wide;
typedef struct { char *data; int64_t shape[RANK], strides[RANK]; } View;
typedef struct { int64_t length; View items[]; } List;

static int64_t clamp(int64_t x, int64_t low, int64_t high) { return x < low ? low : x > high ? high : x; }

static View slice(View view, int axis, int64_t start, int64_t stop, int itemsize) {
    start = clamp(start, 0, view.shape[axis]);
    view.data += start * view.strides[axis] * itemsize;
    view.shape[axis] = clamp(stop, start, view.shape[axis]) - start;
    return view;
}

// The element at `index`, or null if that is outside the array.
static void *element(const View *view, int rank, const int64_t *index, int itemsize) {
    char *address = view->data;
    for (int axis = 0; axis < rank; axis++) {
        if (index[axis] < 0 || index[axis] >= view->shape[axis]) return 0;
        address += index[axis] * view->strides[axis] * itemsize;
    }
    return address;
}

static wide integer_mod(wide a, wide b) { return b ? (a % b + b) % b : 0; }
static wide integer_floordiv(wide a, wide b) { return b ? (a - integer_mod(a, b)) / b : 0; }

static uint64_t integer_pow(wide base, wide exponent) {
    if (exponent < 0) return base == 1 || base == -1 ? (exponent & 1 ? base : 1) : 0;
    uint64_t result = 1;
    for (uint64_t factor = base; exponent; exponent >>= 1, factor *= factor)
        if (exponent & 1) result *= factor;
    return result;
}

static double float_mod(double a, double b) {
    double rest = fmod(a, b);
    return rest == 0 ? copysign(0, b) : (rest < 0) != (b < 0) ? rest + b : rest;
}

static double float_floordiv(double a, double b) {
    if (b == 0) return a / b;
    double rest = fmod(a, b), quotient = rint((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0));
    return quotient == 0 ? copysign(0, a / b) : quotient;
}

static double float_min(double a, double b) { return a == b ? (signbit(a) ? a : b) : a < b || b != b ? a : b; }
static double float_max(double a, double b) { return a == b ? (signbit(a) ? b : a) : a > b || b != b ? a : b; }
static float flush(float x) { return fabsf(x) < 0x1p-126f ? copysignf(0, x) : x; }

// A float that C lacks. Tiles hold its bits. `sign` is a mask; the last three are codes, and `infinity` may be 0.
typedef struct { int fraction_bits, least_exponent; uint32_t sign, largest, infinity, nan; } Format;
static const Format float16 = {10, -14, 0x8000, 0x7BFF, 0x7C00, 0x7E00};
static const Format bfloat16 = {7, -126, 0x8000, 0x7F7F, 0x7F80, 0x7FC0};
static const Format tfloat32 = {10, -126, 0x40000, 0x3FBFF, 0x3FC00, 0x3FE00};
static const Format float8_e4m3fn = {3, -6, 0x80, 0x7E, 0, 0x7F};
static const Format float8_e5m2 = {2, -14, 0x80, 0x7B, 0x7C, 0x7E};
static const Format float8_e5m3fnu = {3, -14, 0, 0xFE, 0, 0xFF};
static const Format float4_e2m1fn = {1, 0, 0x8, 0x7, 0, 0x7};

static float decode(uint32_t code, const Format *format) {
    uint32_t size = code & ~format->sign, one = 1u << format->fraction_bits, steps = size < one ? 0 : size / one - 1;
    float x = size <= format->largest ? ldexpf(size - steps * one, steps + format->least_exponent - format->fraction_bits)
              : size == format->infinity ? INFINITY : NAN;
    return code & format->sign ? -x : x;
}

// A long double holds any integer or double exactly, so this rounds only once.
static uint32_t encode(long double x, const Format *format, int saturates) {
    if (x != x) return format->nan;
    int exponent = clamp(ilogbl(x), format->least_exponent, 200);
    long double code = ((exponent - format->least_exponent) << format->fraction_bits)
                       + rintl(ldexpl(fabsl(x), format->fraction_bits - exponent));
    uint32_t size = code <= format->largest ? (uint32_t)code : saturates ? format->largest : format->infinity;
    return size | (signbit(x) ? format->sign : 0);
}

static float decode_e8m0(uint8_t code) { return code == 255 ? NAN : ldexpf(1, code - 127); }

static uint8_t encode_e8m0(long double x, int rounds_up) {
    int exponent = clamp(ilogbl(x), -127, 127);
    return x != x ? 255 : clamp(exponent + (rounds_up && fabsl(x) > ldexpl(1, exponent)), -127, 127) + 127;
}
