// The state of the modelled GPU, and what the parts of the model ask of each other.
// The model is built as one unit: hardware.h, this file, then every .cpp file in this folder.
#include <math.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include <list>
#include <vector>

namespace tw_machine {

// LANES is for the instructions that only NVIDIA has. All else goes by `lane_count()`.
constexpr u32 LANES = 32, NAMED_BARRIERS = 16, TILE_COUNTERS = 1024;
// The card keeps the first KiB of a block's shared memory for itself.
constexpr u32 SHARED_BASE = 1024;
// The shared addresses of a cluster's second block lie this much higher.
constexpr u32 RANK_STRIDE = 1 << 24;
inline i64 shared_offset(u32 address) { return (i64)(address & ~RANK_STRIDE) - SHARED_BASE; }
// The unit of swizzles, of ldmatrix rows and of the copy engine.
constexpr u32 CHUNK_BYTES = 16;
// Repeated, this is a NaN in every float format and -1 in every integer.
constexpr u8 POISON = 0xFF;

// ---- What Python passes in. machine.py declares the same structs.

struct ByteRange { u64 start, stop; };

struct Launch {
  const Kernel* kernel;
  const void* params;
  const ByteRange* arrays;
  u64 seed, patience_steps;
  u32 array_count, shared_bytes, resident_blocks, cluster_blocks, lanes, grid[3];
};

// What the emulator keeps in a TensorMap. Axes run innermost first.
struct TensorView {
  u64 address, extents[5], stride_bytes[5];
  u32 box[5], rank, itemsize;
  u16 swizzle_bytes;
  bool to_tfloat32, adds;
  u32 signature;
};

// ---- Asynchronous work. Times are readings of `Machine::clock`.

struct Thread;

// Where and when a read of shared memory through the asynchronous proxy was started.
struct AsyncRead {
  const char* name;
  int line;
  u64 started, last_fence;
};

struct Box {
  TensorView view;
  i32 start[5];
  u32 shared_address;
};

struct Copy { u32 to, bytes, valid, group; const void* from; };
// What an mbarrier waits for: a box, or else the copies of a thread.
struct Load {
  Box box;
  u32 barrier;
  int line;
  bool is_box;
  std::vector<Copy> copies;
};
struct TensorStore {
  Box box;
  AsyncRead read;
  u32 group;
  std::vector<u8> data;  // Empty until the store has read shared memory.
};
struct Product {
  const MatrixShape* shape;
  void* acc;
  bool a_in_registers, accumulate;
  u32 a_registers[4], group;
  u64 a, b;
  AsyncRead read;
};

// Work in the order of its start. `open_group` counts the commits so far.
template <class Work> struct Queue {
  std::vector<Work> items;
  u32 open_group = 0;

  // How many items a wait that leaves the newest `pending` groups in flight must finish.
  u32 due(u32 pending) const {
    u32 count = 0;
    while (count < items.size() && items[count].group + pending < open_group) count++;
    return count;
  }
  void drop(u32 count) { items.erase(items.begin(), items.begin() + count); }
};

// ---- Threads, warps and blocks

struct Block;
struct Warp;
struct Stack;

// What the lanes of a warp do together. The last lane to come runs `perform` for all.
struct Collective {
  const char* name;
  void (*perform)(Warp&);
  bool needs_every_lane;
};

struct Wait {
  enum Kind { nothing, other_lanes, named_barrier, mbarrier, registers, cluster } kind = nothing;
  u32 barrier = 0, parity = 0;
};

struct Thread {
  Block* block;
  Warp* warp;
  u32 index;
  u64 lane_bit;
  Stack* stack = nullptr;
  int line = -1;
  Wait wait;
  void* operands = nullptr;  // Of the collective that this thread has joined.
  u64 last_fence = 0;
  u64 idle_atomics = 0, remembered_atomic = 0;
  Queue<Copy> copies;
  Queue<TensorStore> stores;
  Queue<Product> products;
};

struct Warp {
  Thread* lanes;
  u64 alive = 0, runnable = 0, joined = 0;  // Masks of lanes.
  const Collective* collective = nullptr;
  u32 registers = 0;

  template <class T> T& operands(u32 lane) { return *(T*)lanes[lane].operands; }
  Thread& leader() { return lanes[__builtin_ctzll(alive)]; }
};

struct NamedBarrier { u32 expected = 0, arrived = 0; };

struct Mbarrier {
  u32 address, arrivals, pending_arrivals, parity;
  i32 pending_bytes;
  std::vector<Thread*> waiters;
};

// The last write to one chunk of shared memory. `writer` is null for the copy engine, which needs no fence.
struct ChunkWrite { u64 time; Thread* writer; };

struct Block {
  u32 index[3], running_threads, free_registers = 0, threads_at_cluster_barrier = 0;
  Block* partner = nullptr;  // The other block of its cluster, for as long as that runs.
  std::vector<Thread> threads;
  std::vector<Warp> warps;
  struct alignas(CHUNK_BYTES) Chunk { u8 bytes[CHUNK_BYTES]; };
  std::vector<Chunk> shared;
  std::vector<ChunkWrite> writes;
  NamedBarrier named_barriers[NAMED_BARRIERS];
  std::list<Mbarrier> mbarriers;
  std::vector<Load> loads;
};

struct Machine {
  Launch launch;
  std::list<Block> blocks;
  std::vector<Warp*> warps;  // In order of precedence.
  u64 blocks_started = 0, random_state = 0, clock = 0;
  u64 steps = 0, turn_end = 0, last_progress = 0, polls = 0;
  u32 tile_counters[TILE_COUNTERS] = {};
};

extern Machine* machine;
inline u32 lane_count() { return machine->launch.lanes; }
// The thread that is running, or that the scheduler acts for.
extern Thread* current;

// ---- fibers.cpp
Stack* start_fiber(void (*entry)());
void release_fiber(Stack* stack);
void resume_fiber(Stack* stack);
void suspend_fiber(Stack* stack);

// ---- faults.cpp
[[noreturn]] __attribute__((format(printf, 1, 2))) void fail(const char* format, ...);
[[noreturn]] __attribute__((format(printf, 2, 3))) void fail_at(int line, const char* format, ...);
[[noreturn]] void fail_with_thread_states(const char* headline);
// Runs `work`, and says whether it ended without a fault.
bool survives(void (*work)());

// ---- scheduler.cpp
u32 random_below(u32 limit);
void step();
void sleep_for(Wait wait);
void wake(Thread& thread);
void note_progress();
void note_poll();

// ---- sync.cpp
void join(const Collective& collective, void* operands);
void perform_if_complete(Warp& warp);
Mbarrier& find_mbarrier(Block& block, u32 address);
Block& block_of_rank(u32 rank);
void complete_bytes(Mbarrier& barrier, u32 bytes);

// ---- memory.cpp
void check_global(const void* address, u64 bytes, u32 alignment, const char* access);
u8* check_shared(Block& block, u32 address, u32 bytes, u32 alignment, const char* access);
void note_shared_write(Block& block, u32 address, Thread* writer);
AsyncRead begin_async_read(const char* name);
const u8* read_chunk_async(Block& block, u32 address, const AsyncRead& read);
inline u32 swizzled(u32 address, u32 swizzle_bytes) {
  return swizzle_bytes ? address ^ (address >> 3 & (swizzle_bytes - CHUNK_BYTES)) : address;
}

// ---- copies.cpp
bool land_a_load(Block& block, bool only_if_awaited);
void finish_copies(Block& block);

// ---- numbers.cpp
const f32* float_table(Element element);

}  // namespace tw_machine
