// mma.sync and wgmma. In both, a warp multiplies 16 rows of A, each 32 bytes long, by all of B.
namespace tw_machine {

constexpr u32 WARP_ROWS = 16, K_BYTES = 32, MOST_COLUMNS = 256;

// The rows of A, or the columns of B, with K contiguous.
using Lines = u8 (*)[K_BYTES];
alignas(16) static u8 a_lines[WARP_ROWS][K_BYTES], b_lines[MOST_COLUMNS][K_BYTES];

static u32 element_bytes(Element element) { return element == tfloat32 ? 4 : element == float16 || element == bfloat16 ? 2 : 1; }

// ---- Operands in registers. Each register holds four consecutive bytes along K.

static void place_a_registers(u32 lane, const u32* registers) {
  for (u32 i = 0; i < 4; i++) memcpy(&a_lines[lane / 4 + i % 2 * 8][lane % 4 * 4 + i / 2 * 16], registers + i, 4);
}

static void place_b_registers(u32 lane, const u32* registers) {
  for (u32 i = 0; i < 2; i++) memcpy(&b_lines[lane / 4][lane % 4 * 4 + i * 16], registers + i, 4);
}

// ---- Operands in shared memory

struct Descriptor {
  u32 address, leading_bytes, stride_bytes, swizzle_bytes;

  explicit Descriptor(u64 bits)
      : address((bits & 0x3FFF) << 4), leading_bytes((bits >> 16 & 0x3FFF) << 4), stride_bytes((bits >> 32 & 0x3FFF) << 4),
        swizzle_bytes(bits >> 62 ? 256 >> (bits >> 62) : 0) {}

  // `line` counts along M or N.
  u32 k_major(u32 line, u32 k_byte) const {
    if (!swizzle_bytes) return address + line / 8 * stride_bytes + line % 8 * CHUNK_BYTES + k_byte / CHUNK_BYTES * leading_bytes;
    return swizzled(address + line / 8 * stride_bytes + line % 8 * swizzle_bytes + k_byte, swizzle_bytes);
  }

  u32 mn_major(u32 line_byte, u32 k) const {
    if (!swizzle_bytes) return address + line_byte / CHUNK_BYTES * stride_bytes + k % 8 * CHUNK_BYTES + k / 8 * leading_bytes;
    const u32 panel = address + line_byte / swizzle_bytes * leading_bytes;
    return swizzled(panel + k / 8 * stride_bytes + k % 8 * swizzle_bytes + line_byte % swizzle_bytes, swizzle_bytes);
  }
};

static void read_lines(Lines to, u32 first, u32 count, u64 bits, bool transposed, const AsyncRead& read) {
  const Descriptor descriptor(bits);
  Block& block = *current->block;
  if (!transposed) {
    for (u32 line = 0; line < count; line++)
      for (u32 byte = 0; byte < K_BYTES; byte += CHUNK_BYTES)
        memcpy(&to[line][byte], read_chunk_async(block, descriptor.k_major(first + line, byte), read), CHUNK_BYTES);
    return;
  }
  // Only 16-bit elements can be transposed, so a chunk holds one k of eight lines.
  for (u32 line = 0; line < count; line += 8)
    for (u32 k = 0; k < K_BYTES / 2; k++) {
      const u8* chunk = read_chunk_async(block, descriptor.mn_major(2 * (first + line), k), read);
      for (u32 i = 0; i < 8; i++) memcpy(&to[line + i][2 * k], chunk + 2 * i, 2);
    }
}

// ---- Arithmetic. Integers are summed as u32, which wraps.

// Writes element k of each line to `to[k][line]`.
template <u32 WIDTH> static void decode(u32 (*to)[WIDTH], Lines lines, u32 count, Element element) {
  for (u32 line = 0; line < count; line++)
    for (u32 k = 0; k < K_BYTES; k++) to[k][line] = element == int8 ? (u32)(i8)lines[line][k] : lines[line][k];
}

template <u32 WIDTH> static void decode(f32 (*to)[WIDTH], Lines lines, u32 count, Element element) {
  const u32 bytes = element_bytes(element);
  const f32* table = bytes < 4 ? float_table(element) : nullptr;
  for (u32 line = 0; line < count; line++) {
    if (bytes == 1) for (u32 k = 0; k < K_BYTES; k++) to[k][line] = table[lines[line][k]];
    if (bytes == 2) for (u32 k = 0; k < K_BYTES / 2; k++) to[k][line] = table[((const u16*)lines[line])[k]];
    if (bytes == 4) for (u32 k = 0; k < K_BYTES / 4; k++) ((u32*)to[k])[line] = ((const u32*)lines[line])[k] & 0xFFFFE000;
  }
}

// Register i of lane l is row l / 4 + 8 (i / 2 % 2), column 8 (i / 4) + 2 (l % 4) + i % 2.
template <class T> static void multiply_as(const MatrixShape& shape, void* const* accumulators, bool accumulate) {
  typedef T Four __attribute__((vector_size(16)));
  alignas(16) static T a[K_BYTES][WARP_ROWS], b[K_BYTES][MOST_COLUMNS];
  const u32 depth = K_BYTES / element_bytes(shape.a);
  decode(a, a_lines, WARP_ROWS, shape.a);
  decode(b, b_lines, shape.n, shape.b);
  for (u32 row = 0; row < 8; row++)
    for (u32 column = 0; column < shape.n; column += 8) {
      Four upper_left = {}, upper_right = {}, lower_left = {}, lower_right = {};
      for (u32 k = 0; k < depth; k++) {
        const Four left = *(const Four*)&b[k][column], right = *(const Four*)&b[k][column + 4];
        upper_left += a[k][row] * left, upper_right += a[k][row] * right;
        lower_left += a[k][row + 8] * left, lower_right += a[k][row + 8] * right;
      }
      const Four by_lane[4] = {{upper_left[0], upper_left[1], lower_left[0], lower_left[1]},
                               {upper_left[2], upper_left[3], lower_left[2], lower_left[3]},
                               {upper_right[0], upper_right[1], lower_right[0], lower_right[1]},
                               {upper_right[2], upper_right[3], lower_right[2], lower_right[3]}};
      for (u32 lane = 0; lane < 4; lane++) {
        T* registers = (T*)accumulators[4 * row + lane] + column / 2;
        Four sum = {};
        if (accumulate) memcpy(&sum, registers, sizeof sum);
        sum += by_lane[lane];
        memcpy(registers, &sum, sizeof sum);
      }
    }
}

static void multiply_lines(const MatrixShape& shape, void* const* accumulators, bool accumulate) {
  (shape.a == int8 || shape.a == uint8 ? multiply_as<u32> : multiply_as<f32>)(shape, accumulators, accumulate);
}

// ---- mma.sync

struct Fragments { const MatrixShape* shape; void* acc; const u32 *a, *b; };

// Lane l has step l % 4 of K: for rows l / 4 and l / 4 + 8 of A, and for column l / 4 of B.
static void multiply_doubles(Warp& warp) {
  for (u32 lane = 0; lane < LANES; lane++)
    for (u32 i = 0; i < 4; i++)
      for (u32 k = 0; k < 4; k++) {
        f64 a, b, &sum = ((f64*)warp.operands<Fragments>(lane).acc)[i];
        memcpy(&a, warp.operands<Fragments>(lane / 4 * 4 + k).a + i / 2 * 2, sizeof a);
        memcpy(&b, warp.operands<Fragments>((lane % 4 * 2 + i % 2) * 4 + k).b, sizeof b);
        sum = __builtin_fma(a, b, sum);
      }
}

static void perform_multiply(Warp& warp) {
  const MatrixShape* shape = warp.operands<Fragments>(0).shape;
  void* accumulators[LANES];
  for (u32 lane = 0; lane < LANES; lane++) {
    const Fragments& fragments = warp.operands<Fragments>(lane);
    if (fragments.shape != shape) fail("the lanes of a warp call different forms of mma.sync");
    place_a_registers(lane, fragments.a);
    place_b_registers(lane, fragments.b);
    accumulators[lane] = fragments.acc;
  }
  shape->a == float64 ? multiply_doubles(warp) : multiply_lines(*shape, accumulators, true);
}

void multiply(const MatrixShape& shape, void* acc, const u32* a, const u32* b) {
  static const Collective collective = {"mma.sync", perform_multiply, true};
  Fragments fragments = {&shape, acc, a, b};
  join(collective, &fragments);
}

// ---- wgmma. Nothing happens until the wait, where each warp of the group does its own rows.

void start_product(const MatrixShape& shape, void* acc, const u32* a_registers, u64 a, u64 b, bool accumulate) {
  constexpr u64 MODELLED_BITS = 0xC0003FFF3FFF3FFF;
  step();
  if (machine->launch.kernel->threads < (current->index | 127) + 1) fail("wgmma needs a whole group of four warps");
  if ((a | b) & ~MODELLED_BITS) fail("the wgmma descriptor 0x%llx has a base offset or reserved bits set", a & ~MODELLED_BITS ? a : b);
  Queue<Product>& products = current->products;
  Product product = {&shape, acc, a_registers != nullptr, accumulate, {}, products.open_group, a, b, begin_async_read("wgmma")};
  if (a_registers) memcpy(product.a_registers, a_registers, sizeof product.a_registers);
  products.items.push_back(product);
}

static void finish_product(Warp& warp, u32 index) {
  const Product& first = warp.lanes[0].products.items[index];
  // The card issues the instruction once for the whole warp, when its last lane has come.
  AsyncRead read = first.read;
  void* accumulators[LANES];
  for (u32 lane = 0; lane < LANES; lane++) {
    const Product& product = warp.lanes[lane].products.items[index];
    if (product.shape != first.shape || product.a != first.a || product.b != first.b || product.accumulate != first.accumulate)
      fail_at(read.line, "the lanes of a warp pass different descriptors or flags to wgmma");
    if (product.a_in_registers) place_a_registers(lane, product.a_registers);
    if (product.read.started > read.started) read.started = product.read.started;
    if (product.read.last_fence > read.last_fence) read.last_fence = product.read.last_fence;
    accumulators[lane] = product.acc;
  }
  const u32 first_row = warp.lanes[0].index / LANES % 4 * WARP_ROWS;
  if (!first.a_in_registers) read_lines(a_lines, first_row, WARP_ROWS, first.a, first.shape->a_transposed, read);
  read_lines(b_lines, 0, first.shape->n, first.b, first.shape->b_transposed, read);
  multiply_lines(*first.shape, accumulators, first.accumulate);
  machine->steps += first.shape->n;
}

static void perform_wait(Warp& warp) {
  auto due_in = [&](u32 lane) { return warp.lanes[lane].products.due(warp.operands<u32>(lane)); };
  const u32 due = due_in(0);
  for (u32 lane = 1; lane < LANES; lane++)
    if (due_in(lane) != due) fail("the lanes of a warp wait for different numbers of matrix products");
  for (u32 index = 0; index < due; index++) finish_product(warp, index);
  for (u32 lane = 0; lane < LANES; lane++) warp.lanes[lane].products.drop(due);
}

void wait_products(u32 pending) {
  static const Collective collective = {"mma_wait", perform_wait, true};
  join(collective, &pending);
}

}  // namespace tw_machine

void tw_hardware::mma_fence() {
  static const tw_machine::Collective collective = {"mma_fence", nullptr, true};
  tw_machine::join(collective, nullptr);
}

void tw_hardware::mma_commit() { tw_machine::current->products.open_group++; }
