// MFMA, in the forms with one block of 16x16. It follows the formulae of AMD's Matrix Instruction Calculator for gfx9:
//
//     A[i][k]    item k % (K / 4) of lane 16 * floor(k / (K / 4)) + i;  B[k][j] the same, with j for i
//     D[i][j]    item i % 4 of lane 16 * floor(i / 4) + j;  in float64, item floor(i / 4) of lane 16 * (i % 4) + j
namespace tw_machine {

constexpr u32 WAVE_SIDE = 16, WAVE_DEPTH = 32;

struct WaveOperands { const WaveProduct* product; void* acc; const u32 *a, *b; };

// The bias is 8, there are no infinities, and the code of -0 is the only NaN.
static f32 from_e4m3fnuz(u8 code) {
  const i32 exponent = code >> 3 & 15, mantissa = code & 7;
  const f32 size = exponent ? ldexpf(8 + mantissa, exponent - 8 - 3) : ldexpf(mantissa, 1 - 8 - 3);
  return code == 0x80 ? NAN : code & 0x80 ? -size : size;
}

static f64 wave_item(const WaveProduct& product, const u32* registers, u32 item) {
  if (product.element == int8) return ((const i8*)registers)[item];
  if (product.element == float8_e4m3fnuz) return from_e4m3fnuz(((const u8*)registers)[item]);
  if (product.element == float16 || product.element == bfloat16) {
    const u16 code = ((const u16*)registers)[item], exponent = code & (product.element == float16 ? 0x7C00 : 0x7F80);
    return float_table(product.element)[product.flushes_halves && !exponent ? code & 0x8000 : code];
  }
  f64 wide;
  if (product.element == float64) return memcpy(&wide, registers, sizeof wide), wide;
  f32 single;
  const u32 bits = registers[item] & (product.element == tfloat32 ? 0xFFFFE000 : ~0u);
  return memcpy(&single, &bits, sizeof single), single;
}

// Integers are summed as u32, which wraps.
template <class Factor, class Sum> static void multiply_wave_as(Warp& wave, const WaveProduct& product) {
  Factor a[WAVE_DEPTH][WAVE_SIDE], b[WAVE_DEPTH][WAVE_SIDE];
  const u32 items = product.k / 4;
  for (u32 k = 0; k < product.k; k++)
    for (u32 i = 0; i < WAVE_SIDE; i++) {
      const WaveOperands& lane = wave.operands<WaveOperands>(WAVE_SIDE * (k / items) + i);
      a[k][i] = wave_item(product, lane.a, k % items), b[k][i] = wave_item(product, lane.b, k % items);
    }
  for (u32 i = 0; i < WAVE_SIDE; i++) {
    const u32 quarter = sizeof(Sum) == 8 ? i % 4 : i / 4, item = sizeof(Sum) == 8 ? i / 4 : i % 4;
    Sum row[WAVE_SIDE] = {};
    for (u32 k = 0; k < product.k; k++)
      for (u32 j = 0; j < WAVE_SIDE; j++) row[j] += a[k][i] * b[k][j];
    for (u32 j = 0; j < WAVE_SIDE; j++) ((Sum*)wave.operands<WaveOperands>(WAVE_SIDE * quarter + j).acc)[item] += row[j];
  }
}

static void perform_wave_product(Warp& wave) {
  const WaveProduct& product = *wave.operands<WaveOperands>(0).product;
  for (u32 lane = 0; lane < lane_count(); lane++)
    if (wave.operands<WaveOperands>(lane).product != &product) fail("the lanes of a wave call different forms of MFMA");
  if (product.element == int8) multiply_wave_as<i32, u32>(wave, product);
  else if (product.element == float64) multiply_wave_as<f64, f64>(wave, product);
  else multiply_wave_as<f32, f32>(wave, product);
}

void multiply_in_wave(const WaveProduct& product, void* acc, const u32* a, const u32* b) {
  static const Collective collective = {"MFMA", perform_wave_product, true};
  WaveOperands operands = {&product, acc, a, b};
  join(collective, &operands);
}

}  // namespace tw_machine
