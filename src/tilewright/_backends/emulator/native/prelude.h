// The threads and memory of both vendors' preludes, in plain C++.
#define TW_AT(line_index) tw_machine::at_line(line_index);
#define TW_KERNEL(name, threads, resident_blocks)                                                    \
  static void tw_kernel_body(const Params& params);                                                  \
  static void tw_kernel_entry(const void* params) { tw_kernel_body(*(const Params*)params); }        \
  extern "C" __attribute__((visibility("default"))) const tw_machine::Kernel tw_emulated_kernel = {  \
      tw_kernel_entry, sizeof(Params), threads, resident_blocks};                                    \
  static void tw_kernel_body(const Params& params)

// ---- Threads and memory

template <int COUNT> TW_FN void shrink_registers() { tw_machine::set_registers(COUNT); }
template <int COUNT> TW_FN void grow_registers() { tw_machine::set_registers(COUNT); }

template <int N> struct alignas(4 * N) Words { u32 word[N]; };
template <class T> TW_FN T load_global(const void* address) { return *(const T*)tw_machine::read_global(address, sizeof(T)); }
template <class T> TW_FN void store_global(void* address, T value) { tw_machine::write_global(address, &value, sizeof(T)); }
enum Caching { PLAIN, CONSTANT, WITH_NEIGHBOURS, BYPASSING };
template <Caching, class T> TW_FN void load_global_if(bool wanted, T& x, const void* address) { if (wanted) x = load_global<T>(address); }
template <Caching, class T> TW_FN void store_global_if(bool wanted, void* address, T x) { if (wanted) store_global(address, x); }
template <class T> TW_FN T load_relaxed(const void* address) {
  const T value = load_global<T>(address);
  tw_machine::finish_atomic((void*)address, &value, sizeof(T));  // so that a thread that polls gives way
  return value;
}
template <class T> TW_FN void store_relaxed(void* address, T value) { store_global(address, value); }
TW_FN void prefetch_global(const void* address) { load_global<u8>(address); }
template <class T> TW_FN T load_shared(u32 address) { return *(const T*)tw_machine::read_shared(address, sizeof(T)); }
template <class T> TW_FN void store_shared(u32 address, T value) { tw_machine::write_shared(address, &value, sizeof(T)); }

// One launch runs at a time.
TW_FN void await_previous_grid() {}
TW_FN void admit_next_grid() {}

// ---- Asynchronous copies and products

TW_FN void fence_async() { fence_async_shared(); }
TW_FN void prefetch_tensor_map(const TensorMap&) {}
TW_FN void end_basic_block(u32) {}

template <class... Start> TW_FN void tensor_load(u32 to, const TensorMap& map, u32 barrier, Start... start) {
  const i32 coordinates[] = {(i32)start...};
  tw_machine::start_tensor_load(to, map, barrier, sizeof...(start), coordinates, false);
}
#define tensor_load_once tensor_load
template <class... Start> TW_FN void tensor_load_for_pair(u32 to, const TensorMap& map, u32 barrier, Start... start) {
  const i32 coordinates[] = {(i32)start...};
  tw_machine::start_tensor_load(to, map, barrier, sizeof...(start), coordinates, true);
}
template <class... Start> TW_FN void tensor_store(const TensorMap& map, u32 from, Start... start) {
  const i32 coordinates[] = {(i32)start...};
  tw_machine::start_tensor_store(map, from, sizeof...(start), coordinates, false);
}
template <class... Start> TW_FN void tensor_add(const TensorMap& map, u32 from, Start... start) {
  const i32 coordinates[] = {(i32)start...};
  tw_machine::start_tensor_store(map, from, sizeof...(start), coordinates, true);
}
TW_FN bool is_elected() { return thread_index() % 32 == 0; }
template <int PENDING> TW_FN void tensor_store_wait_read() { tw_machine::wait_tensor_stores(PENDING, false); }
template <int PENDING> TW_FN void tensor_store_wait() { tw_machine::wait_tensor_stores(PENDING, true); }

template <int BYTES> TW_FN void copy_async(u32 to, const void* from, u32 valid) {
  static_assert(BYTES == 4 || BYTES == 8 || BYTES == 16, "cp.async moves 4, 8 or 16 bytes");
  tw_machine::start_copy(to, from, BYTES, valid);
}
template <int PENDING> TW_FN void copy_wait() { tw_machine::wait_copies(PENDING); }

template <int PENDING> TW_FN void mma_wait() { tw_machine::wait_products(PENDING); }
template <class T> TW_FN void pin(T&) {}
