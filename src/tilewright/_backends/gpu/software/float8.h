// The 8-bit floats, for preludes whose hardware does not convert them. They saturate, and widen to pairs of float16.

// With their bits lined up with those of a float16, they are off only by the bias. The carry out of a NaN fills its exponent.
TW_FN u32 from_float8_e4m3fn_pair(u16 x) {
  const u32 high = (x & 0xffu) << 8 | (x & 0xff00u) << 16, size = high & 0x7f007f00, carry = (size + 0x01000100) & 0x80008000;
  return mul_float16_pair((high & 0x80008000) | (size | carry) >> 1, 0x5c005c00);
}
// Adding a float whose last bit weighs as much as the format's rounds, and leaves the code in the lowest bits.
template <int MANTISSA_BITS> TW_FN u32 to_float8(f32 x, f32 least_normal, f32 largest) {
  const f32 size = fminf(fabsf(x), largest);
  const u32 power = bit_cast<u32>(fmaxf(size, least_normal)) & 0x7f800000u, dropped = 23 - MANTISSA_BITS;
  const u8 code = bit_cast<u32>(fmaf(bit_cast<f32>(power), 1 << dropped, size)) + ((power - bit_cast<u32>(least_normal)) >> dropped);
  return x != x ? 0x7f : code | (bit_cast<u32>(x) >> 24 & 0x80);
}
TW_FN u16 to_float8_e4m3fn_pair(f32 low, f32 high) { return to_float8<3>(low, 0x1p-6f, 448) | to_float8<3>(high, 0x1p-6f, 448) << 8; }
TW_FN u16 to_float8_e5m2_pair(f32 low, f32 high) { return to_float8<2>(low, 0x1p-14f, 57344) | to_float8<2>(high, 0x1p-14f, 57344) << 8; }
TW_FN f32 from_float8_e4m3fn(u8 x) { return from_float16(from_float8_e4m3fn_pair(x)); }
