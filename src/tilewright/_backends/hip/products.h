// One step of a product: 16 rows and 16 columns, and four words of each lane along K. The emulator runs this text.

// B goes first, which transposes the result. Which part of K an instruction gets is of no matter, if A and B agree.
template <int WORDS, auto MFMA, class Acc> TW_FN void multiply(Acc* acc, const u32* a, const u32* b) {
  TW_UNROLL for (int i = 0; i < 4; i += WORDS) MFMA(acc, b + i, a + i);
}

// ---- 8-bit floats. The language's are those of the OCP, which MFMA does not take.

// As bfloat16, since CDNA 2 would flush the smallest of them as float16. Neither loses anything.
template <auto WIDEN> TW_FN u32 float8_as_16_bits(u16 pair) {
  const u32 halves = WIDEN(pair);
  if (TW_CDNA > 2) return halves;
  return bit_cast<u32>(from_float16(halves)) >> 16 | (bit_cast<u32>(from_float16(halves >> 16)) & 0xffff0000);
}
TW_FN u32 widen_float8_e4m3fn(u16 pair) { return from_float8_e4m3fn_pair(pair); }
TW_FN u32 widen_float8_e5m2(u16 pair) { return join_halves(pair << 8, pair & 0xff00); }
template <auto WIDEN_A, auto WIDEN_B> TW_FN void multiply_widened(f32* acc, const u32* a, const u32* b) {
  TW_UNROLL for (int i = 0; i < 4; i++) {
    const u32 x[] = {float8_as_16_bits<WIDEN_A>(a[i]), float8_as_16_bits<WIDEN_A>(a[i] >> 16)};
    const u32 y[] = {float8_as_16_bits<WIDEN_B>(b[i]), float8_as_16_bits<WIDEN_B>(b[i] >> 16)};
    TW_CDNA > 2 ? mfma_f16_k16(acc, y, x) : mfma_bf16_k16(acc, y, x);
  }
}

#if TW_CDNA > 2
// In CDNA 3's E4M3 (FNUZ) the same bits mean half as much, but for two codes: its only NaN is our -0, and our NaN is
// a number. Its E5M2 has no infinities, so ours is always widened.
TW_FN u32 halved_in_fnuz(u32 bytes) {
  const u32 sizes = bytes & 0x7f7f7f7f, is_not_zero = sizes + 0x7f7f7f7f, is_nan = (sizes + 0x01010101) & 0x80808080;
  return ((bytes & (is_not_zero | 0x7f7f7f7f)) | is_nan) ^ (is_nan - (is_nan >> 7));
}
// The compiler may cancel the scaling between two steps.
TW_FN void scale_four(f32* acc, f32 factor) {
#pragma clang fp reassociate(on)
  TW_UNROLL for (int i = 0; i < 4; i++) acc[i] *= factor;
}
TW_FN void multiply_e4m3(f32* acc, const u32* a, const u32* b) {
  u32 x[4], y[4];
  TW_UNROLL for (int i = 0; i < 4; i++) x[i] = halved_in_fnuz(a[i]), y[i] = halved_in_fnuz(b[i]);
  scale_four(acc, 0.25f);
  multiply<2, mfma_fp8_k32>(acc, x, y);
  scale_four(acc, 4);
}
#endif
