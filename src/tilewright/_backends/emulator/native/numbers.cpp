// Conversions between f32 and the narrow floats, and the host's rounding mode.
#include <fenv.h>

namespace tw_machine {

struct FloatFormat {
  u32 exponent_bits, mantissa_bits;
  u32 largest;  // The code of the largest finite value. Infinity follows it, if the format has one.
  bool has_infinity, saturates;

  u32 sign_bit() const { return 1u << (exponent_bits + mantissa_bits); }
  i32 bias() const { return (1 << (exponent_bits - 1)) - 1; }
};

constexpr FloatFormat FLOAT16 = {5, 10, 0x7BFF, true, false}, BFLOAT16 = {8, 7, 0x7F7F, true, false};
constexpr FloatFormat E4M3 = {4, 3, 0x7E, false, true}, E5M2 = {5, 2, 0x7B, true, true};

static f32 widen(u32 code, const FloatFormat& format) {
  const u32 magnitude = code & (format.sign_bit() - 1), exponent = magnitude >> format.mantissa_bits;
  const u32 one = 1u << format.mantissa_bits, mantissa = magnitude % one + (exponent ? one : 0);
  f32 value = ldexpf(mantissa, (i32)(exponent ? exponent : 1) - format.bias() - (i32)format.mantissa_bits);
  if (magnitude > format.largest) value = format.has_infinity && magnitude == format.largest + 1 ? INFINITY : NAN;
  return code & format.sign_bit() ? -value : value;
}

// Rounds to nearest even. Every NaN becomes the positive one with all bits set, as on the card.
static u32 narrow(f32 value, const FloatFormat& format) {
  if (value != value) return format.sign_bit() - 1;
  u32 bits;
  memcpy(&bits, &value, sizeof bits);
  const u32 stored_exponent = bits >> 23 & 0xFF, mantissa = (bits & 0x7FFFFF) | (stored_exponent ? 1 << 23 : 0);
  // `exponent` is one less than the format would store, because the leading bit of the mantissa adds one.
  const i32 exponent = (i32)(stored_exponent ? stored_exponent : 1) - 127 + format.bias() - 1;
  const u32 dropped = 23 - format.mantissa_bits + (exponent < 0 ? -exponent : 0);
  u32 code = dropped > 24 ? 0 : (mantissa + (1u << (dropped - 1)) - 1 + (mantissa >> dropped & 1)) >> dropped;
  if (exponent > 0) code += exponent << format.mantissa_bits;
  if (code > format.largest) code = format.largest + !format.saturates;
  return code | (bits >> 31 ? format.sign_bit() : 0);
}

// The value of every code.
const f32* float_table(Element element) {
  static std::vector<f32> tables[float8_e5m2 + 1];
  std::vector<f32>& table = tables[element];
  if (table.empty()) {
    const FloatFormat& format = element == float16 ? FLOAT16 : element == bfloat16 ? BFLOAT16 : element == float8_e5m2 ? E5M2 : E4M3;
    for (u32 code = 0; code < 2 * format.sign_bit(); code++) table.push_back(widen(code, format));
  }
  return table.data();
}

void set_rounding(char direction) {
  fesetround(direction == 'z' ? FE_TOWARDZERO : direction == 'm' ? FE_DOWNWARD : direction == 'p' ? FE_UPWARD : FE_TONEAREST);
}

}  // namespace tw_machine

namespace tw_hardware {
using namespace tw_machine;

f32 from_float16(u16 x) { return float_table(float16)[x]; }
u32 to_float16_pair(f32 low, f32 high) { return narrow(low, FLOAT16) | narrow(high, FLOAT16) << 16; }

}  // namespace tw_hardware

namespace tw_nvidia {
using namespace tw_machine;

f32 from_float8_e4m3fn(u8 x) { return float_table(float8_e4m3fn)[x]; }
u16 to_float8_e4m3fn_pair(f32 low, f32 high) { return narrow(low, E4M3) | narrow(high, E4M3) << 8; }
u16 to_float8_e5m2_pair(f32 low, f32 high) { return narrow(low, E5M2) | narrow(high, E5M2) << 8; }

}  // namespace tw_nvidia
