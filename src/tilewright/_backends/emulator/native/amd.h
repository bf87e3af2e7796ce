// The twin of hip/instructions.h.

TW_FLUSHING(exp2, exp2f(x)) TW_FLUSHING(rsqrt, rsqrtf(x)) TW_FLUSHING(sqrt_approx, sqrtf(x))
TW_FN f32 reciprocal_approx(f32 x) { return div_ftz(1, x); }
template <char DIRECTION, class T> TW_FN T rounded_fma(T a, T b, T c) { TW_ROUNDED(DIRECTION, sizeof(T) == 4 ? fmaf(x, y, z) : fma(x, y, z)); }

#define TW_MFMA(NAME, ELEMENT, K)                                                                         \
  TW_FN void mfma_##NAME##_k##K(void* acc, const u32* a, const u32* b) {                                  \
    static const tw_machine::WaveProduct product = {tw_machine::ELEMENT, K, TW_CDNA == 2};                \
    tw_machine::multiply_in_wave(product, acc, a, b);                                                     \
  }
TW_MFMA(f16, float16, 16) TW_MFMA(bf16, bfloat16, 16) TW_MFMA(f32, float32, 4) TW_MFMA(f64, float64, 4)
#if TW_CDNA == 2
TW_MFMA(i8, int8, 16)
#else
TW_MFMA(i8, int8, 32) TW_MFMA(xf32, tfloat32, 8) TW_MFMA(fp8, float8_e4m3fnuz, 32)
#endif
