// What the machine model exports to an emulated kernel. It includes no headers, because every kernel is built with it.
typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;

struct alignas(64) TensorMap { u8 bytes[128]; };

// Functions of the preludes, under their own names.
namespace tw_hardware {
u32 thread_index();
u32 block_index(int axis);
u32 block_count();
u32 cluster_size();
u32 cluster_rank();
u32 draw_tile(i32 counter, u32 last);

void sync_cluster();
void sync_warp();
void sync_threads(u32 barrier, u32 threads);
void arrive_threads(u32 barrier, u32 threads);
u32 shuffle_xor_word(u32 word, u32 lanes);
u32 shuffle_word(u32 word, u32 lane);

u32 shared_base();
void load_matrices(u32* w, u32 address);
void load_matrices_transposed(u32* w, u32 address);
void store_matrices(u32 address, const u32* w);
void store_matrices_transposed(u32 address, const u32* w);

void barrier_init(u32 barrier, u32 arrivals);
void barrier_arrive(u32 barrier);
void barrier_arrive_in_block(u32 barrier, u32 rank);
void barrier_arrive_expecting(u32 barrier, u32 bytes);
void barrier_wait(u32 barrier, u32 parity);

void fence_async_shared();
void tensor_store_commit();
void copy_commit();
void barrier_arrive_after_copies(u32 barrier);
void mma_fence();
void mma_commit();

f32 from_float16(u16 x);
u32 to_float16_pair(f32 low, f32 high);
}  // namespace tw_hardware

// The HIP prelude has its own text for these.
namespace tw_nvidia {
f32 from_float8_e4m3fn(u8 x);
u16 to_float8_e4m3fn_pair(f32 low, f32 high);
u16 to_float8_e5m2_pair(f32 low, f32 high);
}  // namespace tw_nvidia

// What the templates and macros of the prelude are made of.
namespace tw_machine {
struct Kernel {
  void (*entry)(const void* params);
  u32 params_bytes, threads, resident_blocks;
};

enum Element { float16, bfloat16, tfloat32, float8_e4m3fn, float8_e5m2, int8, uint8, float64, float32, float8_e4m3fnuz };
struct MatrixShape {
  u32 n;
  Element a, b;
  bool a_transposed, b_transposed;
};
struct WaveProduct {
  Element element;
  u32 k;
  bool flushes_halves;  // Subnormal 16-bit operands count as zero.
};

void at_line(int index);
void set_registers(u32 count);
void set_rounding(char direction);

const void* read_global(const void* address, u32 bytes);
void write_global(void* address, const void* value, u32 bytes);
const void* read_shared(u32 address, u32 bytes);
void write_shared(u32 address, const void* value, u32 bytes);
// Ends an atomic that began with `read_global`. No other thread runs in between.
void finish_atomic(void* address, const void* value, u32 bytes);

void start_tensor_load(u32 to, const TensorMap& map, u32 barrier, u32 rank, const i32* start, bool for_pair);
void start_tensor_store(const TensorMap& map, u32 from, u32 rank, const i32* start, bool adds);
void wait_tensor_stores(u32 pending, bool until_written);
void start_copy(u32 to, const void* from, u32 bytes, u32 valid);
void wait_copies(u32 pending);

void multiply(const MatrixShape& shape, void* acc, const u32* a, const u32* b);
// `a_registers` is null if the descriptor `a` names the operand.
void start_product(const MatrixShape& shape, void* acc, const u32* a_registers, u64 a, u64 b, bool accumulate);
void wait_products(u32 pending);
void multiply_in_wave(const WaveProduct& product, void* acc, const u32* a, const u32* b);
}  // namespace tw_machine
