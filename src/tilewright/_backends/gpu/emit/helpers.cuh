// Plain C++ that generated code uses on every target.

// ---- Integers wrap, and division follows Python.

template <int BYTES> struct Unsigned;
template <> struct Unsigned<1> { typedef u8 Exact; typedef u32 Promoted; };
template <> struct Unsigned<2> { typedef u16 Exact; typedef u32 Promoted; };
template <> struct Unsigned<4> { typedef u32 Exact; typedef u32 Promoted; };
template <> struct Unsigned<8> { typedef u64 Exact; typedef u64 Promoted; };
template <class T> using Bits = typename Unsigned<sizeof(T)>::Exact;
template <class T> using Wrapping = typename Unsigned<sizeof(T)>::Promoted;

template <class T> TW_FN T int_add(T a, T b) { return T(Wrapping<T>(a) + Wrapping<T>(b)); }
template <class T> TW_FN T int_sub(T a, T b) { return T(Wrapping<T>(a) - Wrapping<T>(b)); }
template <class T> TW_FN T int_mul(T a, T b) { return T(Wrapping<T>(a) * Wrapping<T>(b)); }
template <class T> TW_FN T int_neg(T a) { return int_sub(T(0), a); }
template <class T> TW_FN T int_abs(T a) { return a > 0 ? a : int_neg(a); }
template <class T> TW_FN T int_min(T a, T b) { return a < b ? a : b; }
template <class T> TW_FN T int_max(T a, T b) { return a < b ? b : a; }
template <class T> TW_FN bool is_negative(T a) { return !(a > 0 || a == 0); }
template <class T> TW_FN T int_floordiv(T a, T b) {
  if (b == 0) return 0;
  if (is_negative(b) && b == T(-1)) return int_neg(a);
  return a / b - (a % b != 0 && is_negative(a) != is_negative(b));
}
template <class T> TW_FN T int_mod(T a, T b) { return b == 0 ? T(0) : int_sub(a, int_mul(int_floordiv(a, b), b)); }
template <class T> TW_FN T int_shl(T a, T n) { return Bits<T>(n) < 8 * sizeof(T) ? T(Wrapping<T>(a) << n) : T(0); }
template <class T> TW_FN T int_shr(T a, T n) { return Bits<T>(n) < 8 * sizeof(T) ? T(a >> n) : T(is_negative(a) ? -1 : 0); }
// How often `for (i = start; i < stop; i += step)` runs, without the overflow that this loop can have.
template <class T> TW_FN Wrapping<T> trip_count(T start, T stop, T step) {
  return start < stop && step > 0 ? Bits<T>(Wrapping<T>(stop) - Wrapping<T>(start) - 1) / Wrapping<T>(step) + 1 : 0;
}

// ---- Floats

TW_FN f32 float_remainder(f32 a, f32 b) { return fmodf(a, b); }
TW_FN f64 float_remainder(f64 a, f64 b) { return fmod(a, b); }
template <class T> TW_FN T float_mod(T a, T b) {
  T rest = float_remainder(a, b);
  return rest == 0 ? T(copysignf(0, b)) : (rest < 0) != (b < 0) ? rest + b : rest;
}
template <class T> TW_FN T float_floordiv(T a, T b) {
  if (b == 0) return a / b;
  T rest = float_remainder(a, b), quotient = (a - rest) / b - T(rest != 0 && (rest < 0) != (b < 0));
  return quotient == 0 ? T(copysignf(0, a / b)) : T(rint(f64(quotient)));
}
template <class T> TW_FN T min_or_nan(T a, T b) { return a < b || a != a ? a : b; }
template <class T> TW_FN T max_or_nan(T a, T b) { return a > b || a != a ? a : b; }

// Rounding to odd leaves enough behind for a second rounding, to a narrower format, to be right.
TW_FN f32 round_to_odd(f64 x) {
  f32 nearest = f32(x);
  if (f64(nearest) == x || x != x) return nearest;
  return bit_cast<f32>((bit_cast<u32>(nearest) - (fabs(f64(nearest)) > fabs(x))) | 1u);
}
template <class T> TW_FN f32 round_to_odd(T x) {
  bool is_large = sizeof(T) == 8 && u64(int_abs(x)) >> 53;
  return round_to_odd(f64(is_large && (x & 0x7ff) ? T((x & ~T(0x7ff)) | 0x800) : x));
}

TW_FN f32 from_bfloat16(u16 x) { return bit_cast<f32>(u32(x) << 16); }
TW_FN f32 from_float8_e5m2(u8 x) { return from_float16(x << 8); }
TW_FN f32 from_float8_e8m0fnu(u8 x) { return bit_cast<f32>(x == 0 ? 0x00400000u : x == 255 ? 0x7fc00000u : u32(x) << 23); }
TW_FN f32 from_float4_e2m1fn(u8 x) { return from_float16((x & 8) << 12 | (x & 7) << 9) * 16384.0f; }
TW_FN f32 to_tfloat32(f32 x) {
  u32 bits = bit_cast<u32>(x);
  return bit_cast<f32>(x != x ? 0x7fc00000u : (bits + 0xfff + (bits >> 13 & 1)) & ~0x1fffu);
}
TW_FN u8 to_float8_e8m0fnu(f32 x, bool upward) {
  u32 bits = bit_cast<u32>(x) & 0x7fffffff;
  return x != x ? 255 : bits <= 0x00400000 ? 0 : int_min((bits + (upward ? 0x7fffff : 0)) >> 23, 254u);
}
TW_FN u8 to_float4_e2m1fn(f32 x) {
  f32 size = fabsf(x);  // each bound is a midpoint, and belongs to the side with the even code
  u8 code = (size > 0.25f) + (size >= 0.75f) + (size > 1.25f) + (size >= 1.75f) + (size > 2.5f) + (size >= 3.5f) + (size > 5.0f);
  return x != x ? 7 : code | bit_cast<u32>(x) >> 31 << 3;
}

// ---- Runs of N elements, moved as one

template <int BYTES> struct Packed { typedef Words<BYTES / 4> Type; };
template <> struct Packed<1> { typedef u8 Type; };
template <> struct Packed<2> { typedef u16 Type; };
template <int N, class T> using Run = typename Packed<N * sizeof(T)>::Type;

template <class T> TW_FN T from_bits(Bits<T> bits) { return bit_cast<T>(bits); }
template <> TW_FN bool from_bits<bool>(u8 bits) { return bits != 0; }

template <int N, class T> TW_FN void pack_words(u32* words, const T* x) {
  TW_UNROLL for (int i = 0; i < N; i++) {
    const int word = i * sizeof(T) / 4, shift = i * sizeof(T) % 4 * 8;
    const Wrapping<T> bits = bit_cast<Bits<T>>(x[i]);
    words[word] = shift ? words[word] | u32(bits) << shift : u32(bits);
    if constexpr (sizeof(T) == 8) words[word + 1] = bits >> 32;
  }
}
template <int N, class T> TW_FN void unpack_words(T* x, const u32* words) {
  TW_UNROLL for (int i = 0; i < N; i++) {
    const int word = i * sizeof(T) / 4, shift = i * sizeof(T) % 4 * 8;
    if constexpr (sizeof(T) == 8) x[i] = from_bits<T>(words[word] | u64(words[word + 1]) << 32);
    else x[i] = from_bits<T>(Bits<T>(words[word] >> shift));
  }
}
template <int N, class T> TW_FN Run<N, T> pack(const T* x) {
  u32 words[(N * sizeof(T) + 3) / 4];
  pack_words<N>(words, x);
  Run<N, T> run;
  if constexpr (N * sizeof(T) < 4) run = words[0];
  else { TW_UNROLL for (u32 i = 0; i < N * sizeof(T) / 4; i++) run.word[i] = words[i]; }
  return run;
}
template <int N, class T> TW_FN void unpack(T* x, Run<N, T> run) {
  if constexpr (N * sizeof(T) < 4) { const u32 word = run; unpack_words<N>(x, &word); }
  else unpack_words<N>(x, run.word);
}

template <int N, class T> TW_FN void load_run(T* x, const T* address, bool inside, T padding) {
  TW_UNROLL for (int i = 0; i < N; i++) x[i] = padding;
  Run<N, T> run = pack<N>(x);
  if (inside) run = load_global<Run<N, T>>(address);
  unpack<N>(x, run);
}
template <int N, class T> TW_FN void store_run(T* address, const T* x, bool inside) {
  if (inside) store_global(address, pack<N>(x));
}
// For a row that may end within the run: only `valid` elements are inside.
template <int N, class T> TW_FN void load_ragged_run(T* x, const T* address, i64 valid, T padding) {
  load_run<N>(x, address, valid >= N, padding);
  if (valid > 0 && valid < N) { TW_UNROLL for (int i = 0; i < N - 1; i++) load_run<1>(x + i, address + i, i < valid, padding); }
}
template <int N, class T> TW_FN void store_ragged_run(T* address, const T* x, i64 valid) {
  store_run<N>(address, x, valid >= N);
  if (valid > 0 && valid < N) { TW_UNROLL for (int i = 0; i < N - 1; i++) store_run<1>(address + i, x + i, i < valid); }
}

template <class T> TW_FN T shuffle_xor(T x, u32 lanes) {
  u32 words[(sizeof(T) + 3) / 4];
  pack_words<1>(words, &x);
  TW_UNROLL for (u32& word : words) word = shuffle_xor_word(word, lanes);
  unpack_words<1>(&x, words);
  return x;
}

// ---- Arrays that are chosen or sliced at run time

template <class T, class Index, int RANK> struct View {
  T* address;
  Index extent[RANK ? RANK : 1];
  i64 stride[RANK ? RANK : 1];

  TW_FN View slice(int axis, i64 start, i64 stop) const {
    View part = *this;
    start = int_min<i64>(int_max<i64>(start, 0), extent[axis]);
    part.extent[axis] = int_min<i64>(int_max(stop, start), extent[axis]) - start;
    part.address += start * stride[axis];
    return part;
  }
};

// ---- Shared memory

// Where a byte lies in a tile of ROWS rows that is cut into swizzled panels, WIDTH bytes wide.
template <u32 ROWS, u32 WIDTH> TW_FN u32 swizzled_offset(u32 row, u32 byte) {
  return byte / WIDTH * (ROWS * WIDTH) + row * WIDTH + (byte % WIDTH ^ row % 8 * WIDTH / 128 * 16);
}
TW_FN u64 descriptor(u64 base, u32 address_over_16) { return base >> 32 << 32 | (u32(base) + address_over_16); }

// One role's position in a ring. The full barriers come first, then the empty ones.
template <u32 SLOTS> struct Ring {
  u32 barriers, slot = 0, phase = 0, oldest = 0;

  TW_FN u32 full(u32 index) const { return barriers + 8 * index; }
  TW_FN u32 empty(u32 index) const { return barriers + 8 * (SLOTS + index); }
  TW_FN void init(u32 consumer_warps) const {
    TW_UNROLL for (u32 i = 0; i < SLOTS; i++) barrier_init(full(i), 1), barrier_init(empty(i), consumer_warps);
  }
  TW_FN u32 advance() {
    const u32 taken = slot;
    if (++slot == SLOTS) slot = 0, phase ^= 1;
    return taken;
  }
  TW_FN u32 reserve() { return barrier_wait(empty(slot), phase ^ 1), advance(); }
  TW_FN u32 acquire() { return barrier_wait(full(slot), phase), advance(); }
  // Every warp releases for itself: one that lags must not find its slot refilled and its phase gone.
  TW_FN void release(u32 lane, bool held = true) {
    if (held && lane == 0) barrier_arrive(empty(oldest));
    if (held) oldest = oldest + 1 == SLOTS ? 0 : oldest + 1;
  }
};

// ---- Persistent blocks

struct Cell { u32 row, column; };
// Counts down a band of rows, then on to the next column, and so through band after band.
TW_FN Cell banded(u32 index, u32 rows, u32 columns, u32 band) {
  const u32 top = index / (band * columns) * band, within = index - top * columns, height = int_min(rows - top, band);
  return {top + within % height, within / height};
}
