// The hardware, as generated code sees it, in OpenCL C 1.2. Local memory is addressed by u32. Floats narrower than
// 32 bits travel as their bits. The macros that take the names of types make C++'s `u32(x)` a cast in C too.
typedef char i8;
typedef short i16;
typedef int i32;
typedef long i64;
typedef uchar u8;
typedef ushort u16;
typedef uint u32;
typedef ulong u64;
typedef float f32;
#define i8(x) ((char)(x))
#define i16(x) ((short)(x))
#define i32(x) ((int)(x))
#define i64(x) ((long)(x))
#define u8(x) ((uchar)(x))
#define u16(x) ((ushort)(x))
#define u32(x) ((uint)(x))
#define u64(x) ((ulong)(x))
#define f32(x) ((float)(x))
#define f64(x) ((double)(x))
#define as_f32(x) as_float(u32(x))
#define as_f64(x) as_double(u64(x))
#define as_u32(x) as_uint(f32(x))

#define TW_FN static inline
#ifndef TW_UNROLL
#define TW_UNROLL _Pragma("unroll")
#endif
#define TW_ROLLED _Pragma("unroll 1")
#define TW_AT(line_index)

// C has no templates, so the text of generic functions is repeated for each type T, which joins their names.
#define TW_GENERIC TW_FN
#define TW_JOINED(name, type) name##_##type
#define TW_JOIN(name, type) TW_JOINED(name, type)
#define OF_T(name) TW_JOIN(name, T)

// ---- Threads and blocks. A warp is only a group of neighbours, so every barrier is for the whole work-group.

#define thread_index() u32(get_local_id(0))
#define block_index(axis) u32(get_group_id(axis) + (axis == 0 ? passed.first_group : 0))
#define sync_warp() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define sync_threads(number, threads) sync_warp()
#define admit_next_grid()
#define await_previous_grid()

// ---- Memory. One array may be accessed in runs of any length.

#define shared_base() 0
#define prefetch_global(address) prefetch((global const u8*)(address), 1)
#define TW_ANY __attribute__((may_alias))

// OpenCL 1.2 promises no order between work-groups, so a later version's fence is used if there is one.
#if __OPENCL_C_VERSION__ == 200 || defined(__opencl_c_atomic_scope_device) && defined(__opencl_c_atomic_order_acq_rel)
#define TW_FENCE(order) atomic_work_item_fence(CLK_GLOBAL_MEM_FENCE, memory_order_##order, memory_scope_device)
#elif defined(cl_nv_pragma_unroll)  // where mem_fence serves only the work-group
#define TW_FENCE(order) do { asm volatile("membar.gl;" ::: "memory"); } while (0)
#else
#define TW_FENCE(order) mem_fence(CLK_GLOBAL_MEM_FENCE)
#endif
#define fence_release_block() mem_fence(CLK_GLOBAL_MEM_FENCE)
#define fence_acquire_block() mem_fence(CLK_GLOBAL_MEM_FENCE)
#define fence_release_device() TW_FENCE(release)
#define fence_acquire_device() TW_FENCE(acquire)
#define fence_release_sys() TW_FENCE(release)
#define fence_acquire_sys() TW_FENCE(acquire)

// ---- Offsets in local memory, as in helpers.cuh

TW_FN u32 swizzled_offset(u32 rows, u32 width, u32 row, u32 byte) {
  return byte / width * (rows * width) + row * width + (byte % width ^ row % 8 * width / 128 * 16);
}
TW_FN u32 skewed_offset(u32 period, u32 offset) { return offset ^ offset / period % 8 * 16; }
TW_FN u32 skewed_sum(u32 period, u32 offset, u32 further) { return skewed_offset(period, offset + further); }

// ---- Integers

TW_FN u64 high_product(u64 x, u64 y) { return mul_hi(x, y); }
TW_FN i32 non_negative(i32 x) { return max(x, 0); }
TW_FN u32 join_halves(u16 low, u16 high) { return upsample(high, low); }
TW_FN u32 spread_bytes(u8 low, u8 high) { return join_halves(low, high); }
TW_FN u32 flip_bits(u32 x, u32 bits, u32 mask) { return x ^ (bits & mask); }
