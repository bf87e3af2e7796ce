// Formats that no hardware converts.

TW_FN u32 pair_of(u16 low, u16 high) { return low | u32(high) << 16; }
TW_FN i32 from_int4(u8 x) { return i32(u32(x) << 28) >> 28; }
TW_FN i32 from_uint4(u8 x) { return x & 15; }
TW_FN u8 to_int4(u8 x) { return x & 15; }
TW_FN u8 to_uint4(u8 x) { return x & 15; }
TW_FN f32 from_bfloat16(u16 x) { return as_f32(u32(x) << 16); }
TW_FN u32 from_float8_e5m2_pair(u16 x) { return (x & 0xffu) << 8 | (x & 0xff00u) << 16; }
TW_FN f32 from_float8_e5m2(u8 x) { return from_float16(x << 8); }
TW_FN f32 from_float8_e8m0fnu(u8 x) { return as_f32(x == 0 ? 0x00400000u : x == 255 ? 0x7fc00000u : u32(x) << 23); }
// With their bits lined up with those of an f32, these are off only by the bias, subnormals included.
TW_FN f32 from_float8_e5m3fnu(u8 x) { return as_f32(x == 255 ? 0x7fc00000u : u32(x) << 20) * 0x1p112f; }
TW_FN f32 from_float4_e2m1fn(u8 x) { return as_f32(i32(u32(x) << 28) >> 6 & 0x81c00000u) * 0x1p126f; }
TW_FN u8 to_float8_e8m0fnu(f32 x, bool upward) {
  const u32 bits = as_u32(x) & 0x7fffffff, exponent = (bits + (upward ? 0x7fffff : 0)) >> 23;
  return x != x ? 255 : bits <= 0x00400000 ? 0 : exponent < 254 ? exponent : 254;
}
// Adding a float whose last bit weighs as much as the format's rounds, and leaves the code in the lowest bits.
TW_FN u8 to_float8_e5m3fnu(f32 x) {
  const f32 size = fminf(fabsf(x), 114688);
  const u32 power = as_u32(fmaxf(size, 0x1p-14f)) & 0x7f800000u;
  return x != x ? 255 : as_u32(fmaf(as_f32(power), 0x1p20f, size)) + ((power - as_u32(0x1p-14f)) >> 20);
}
// The code follows the lowest of three lines, one for each spacing of the values.
TW_FN u8 to_float4_e2m1fn(f32 x) {
  const f32 size = fabsf(x), zero = 0x1p23f;
  const f32 code = fminf(fminf(fmaf(size, 2, zero), size + (zero + 2)), fminf(fmaf(size, 0.5f, zero + 4), zero + 7));
  return as_u32(code) | (as_u32(fminf(x, 0)) >> 28 & 8);
}
