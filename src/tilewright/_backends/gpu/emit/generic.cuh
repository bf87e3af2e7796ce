// What the files in common/ need of C++. There, a generic function has the one parameter T.

template <int BYTES> struct Unsigned;
template <> struct Unsigned<1> { typedef u8 Exact; typedef u32 Promoted; };
template <> struct Unsigned<2> { typedef u16 Exact; typedef u32 Promoted; };
template <> struct Unsigned<4> { typedef u32 Exact; typedef u32 Promoted; };
template <> struct Unsigned<8> { typedef u64 Exact; typedef u64 Promoted; };
template <class T> using Bits = typename Unsigned<sizeof(T)>::Exact;
template <class T> using Wrapping = typename Unsigned<sizeof(T)>::Promoted;

#define TW_GENERIC template <class T> TW_FN
#define OF_T(name) name
#define BITS Bits<T>
#define WRAPPING Wrapping<T>

TW_FN f32 as_f32(u32 x) { return bit_cast<f32>(x); }
TW_FN f64 as_f64(u64 x) { return bit_cast<f64>(x); }
TW_FN u32 as_u32(f32 x) { return bit_cast<u32>(x); }
TW_FN f32 float_remainder(f32 a, f32 b) { return fmodf(a, b); }
TW_FN f64 float_remainder(f64 a, f64 b) { return fmod(a, b); }
TW_FN f64 nearest_integer(f64 x) { return rint(x); }
