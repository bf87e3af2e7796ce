// Starts and ends blocks, and decides which thread runs next.
//
// Warps stand in an order of precedence, and the first that can run does. A warp goes to the back when its turn,
// of very random length, is over. So some warps run far ahead while others starve, as is allowed on the card.
// The lanes of a warp take turns in random order, each until it has to wait.
namespace tw_machine {

Machine* machine;
Thread* current;

constexpr u32 REGISTER_FILE = 65536;
// Control returns to Python this often, so that Ctrl-C works.
constexpr u64 SLICE_STEPS = 1 << 22;
// When resident blocks only poll, more are started, up to what a large card holds and the host can map stacks for.
constexpr u32 MOST_BLOCKS = 132, MOST_THREADS = 20000, POLLS_BEFORE_ANOTHER_BLOCK = 64;
// A poll is strong evidence of a hang, so it uses up more patience than an ordinary step.
constexpr u64 POLL_STEPS = 4096;

u32 random_below(u32 limit) {
  u64 x = machine->random_state += 0x9E3779B97F4A7C15;  // SplitMix64
  x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9;
  x = (x ^ x >> 27) * 0x94D049BB133111EB;
  return (x >> 32) * limit >> 32;
}

void step() {
  if (++machine->steps >= machine->turn_end) suspend_fiber(current->stack);
}

void at_line(int index) {
  current->line = index;
  step();
}

void sleep_for(Wait wait) {
  current->wait = wait;
  current->warp->runnable &= ~current->lane_bit;
  suspend_fiber(current->stack);
}

void wake(Thread& thread) {
  thread.wait = {};
  thread.warp->runnable |= thread.lane_bit;
}

void note_progress() {
  machine->last_progress = machine->steps;
  machine->polls = 0;
}

void note_poll() {
  machine->polls++;
  machine->turn_end = machine->steps += POLL_STEPS;
  step();
}

static void run_thread() {
  machine->launch.kernel->entry(machine->launch.params);
  Thread& thread = *current;
  if (!thread.products.items.empty())
    fail_at(thread.products.items[0].read.line, "the thread exits with a matrix product in flight; it needs mma_commit and mma_wait");
  thread.warp->alive &= ~thread.lane_bit;
  thread.block->running_threads--;
  perform_if_complete(*thread.warp);
  sleep_for({});
}

static bool blocks_remain() {
  const u32* grid = machine->launch.grid;
  return machine->blocks_started < (u64)grid[0] * grid[1] * grid[2];
}

static Block& start_block() {
  const Launch& launch = machine->launch;
  const u32 threads = launch.kernel->threads, chunks = (launch.shared_bytes + CHUNK_BYTES - 1) / CHUNK_BYTES;
  Block& block = machine->blocks.emplace_back();
  u64 number = machine->blocks_started++;
  for (int axis = 0; axis < 3; number /= launch.grid[axis++]) block.index[axis] = number % launch.grid[axis];
  block.running_threads = threads;
  block.threads.resize(threads);
  block.warps.resize((threads + launch.lanes - 1) / launch.lanes);
  block.shared.resize(chunks);
  block.writes.resize(chunks);
  if (chunks) memset(block.shared.data(), POISON, chunks * CHUNK_BYTES);
  for (u32 index = 0; index < threads; index++) {
    Thread& thread = block.threads[index];
    Warp& warp = block.warps[index / launch.lanes];
    thread.block = &block, thread.warp = &warp, thread.index = index, thread.lane_bit = 1ull << index % launch.lanes;
    warp.runnable = warp.alive |= thread.lane_bit;
    if (index % launch.lanes) continue;
    warp.lanes = &thread;
    warp.registers = REGISTER_FILE / (threads * (launch.kernel->resident_blocks ?: 1)) / 8 * 8;
    machine->warps.insert(machine->warps.begin() + random_below(machine->warps.size() + 1), &warp);
  }
  return block;
}

static void start_cluster() {
  Block& first = start_block();
  if (machine->launch.cluster_blocks == 1) return;
  first.partner = &start_block();
  first.partner->partner = &first;
}

static void remove_from_order(Warp* warp) {
  auto place = machine->warps.begin();
  while (*place != warp) ++place;
  machine->warps.erase(place);
}

static void end_block(Block& block) {
  finish_copies(block);
  if (block.partner) block.partner->partner = nullptr;
  for (Warp& warp : block.warps) remove_from_order(&warp);
  machine->blocks.remove_if([&](const Block& other) { return &other == &block; });
  note_progress();
}

static void admit_blocks() {
  while (blocks_remain() && machine->blocks.size() < machine->launch.resident_blocks) start_cluster();
  const size_t wanted = machine->blocks.size() + 1;
  if (machine->polls >= POLLS_BEFORE_ANOTHER_BLOCK && blocks_remain() && wanted <= MOST_BLOCKS &&
      wanted * machine->launch.kernel->threads <= MOST_THREADS) {
    start_cluster();
    note_progress();
  }
}

static Warp& choose_warp() {
  for (;;) {
    for (Warp* warp : machine->warps)
      if (warp->runnable) return *warp;
    bool landed = false;
    for (Block& block : machine->blocks) landed |= land_a_load(block, true);
    if (!landed) fail_with_thread_states("deadlock: every thread that is left waits for something that cannot happen");
  }
}

static Thread& choose_lane(Warp& warp) {
  const u32 shift = random_below(lane_count());
  const u64 from_there = warp.runnable >> shift << shift;
  return warp.lanes[__builtin_ctzll(from_there ?: warp.runnable)];
}

static void end_turn(Warp& warp) {
  if (machine->steps - machine->last_progress > machine->launch.patience_steps)
    fail_with_thread_states(machine->polls ? "deadlock: blocks poll for a change that none of the resident blocks makes"
                                           : "endless loop: the kernel has run for very long without changing any array");
  remove_from_order(&warp);
  machine->warps.push_back(&warp);
  machine->turn_end = machine->steps + (16u << random_below(15));
  if (random_below(2))
    for (Block& block : machine->blocks) land_a_load(block, false);
}

static void run_warp(Warp& warp) {
  Block& block = *warp.lanes->block;
  while (warp.runnable && machine->steps < machine->turn_end) {
    Thread& thread = *(current = &choose_lane(warp));
    if (!thread.stack) thread.stack = start_fiber(run_thread);
    machine->steps++;
    resume_fiber(thread.stack);
    if (warp.alive & thread.lane_bit) continue;
    release_fiber(thread.stack);
    thread.stack = nullptr;
  }
  if (machine->steps >= machine->turn_end) end_turn(warp);
  if (block.running_threads == 0) end_block(block);
  current = nullptr;
}

static void run_slice() {
  for (const u64 slice_end = machine->steps + SLICE_STEPS; machine->steps < slice_end;) {
    admit_blocks();
    if (machine->blocks.empty()) break;
    run_warp(choose_warp());
  }
  if (blocks_remain() || !machine->blocks.empty()) return;
  for (u32 count : machine->tile_counters)
    if (count) fail("the kernel leaves its tile counter at %u, so its next launch would skip tiles", count);
}

}  // namespace tw_machine

namespace tw_hardware {
using namespace tw_machine;

u32 thread_index() { return current->index; }
u32 block_index(int axis) { return current->block->index[axis]; }
u32 block_count() { return machine->launch.grid[0]; }
u32 cluster_size() { return machine->launch.cluster_blocks; }
u32 cluster_rank() { return block_index(0) % cluster_size(); }

u32 draw_tile(i32 counter, u32 last) {
  step();
  if ((u32)counter >= TILE_COUNTERS) fail("there is no tile counter number %d", counter);
  u32 &count = machine->tile_counters[counter], drawn = count;
  count = drawn >= last ? 0 : drawn + 1;
  return drawn;
}

}  // namespace tw_hardware

// A launch is one call of begin, calls of run until it gives 0 (done) or -1 (see the report), and one of end.
extern "C" void tw_machine_begin(const tw_machine::Launch* launch) {
  using namespace tw_machine;
  machine = new Machine();
  machine->launch = *launch;
  machine->random_state = launch->seed;
}

extern "C" int tw_machine_run() {
  using namespace tw_machine;
  return survives(run_slice) ? blocks_remain() || !machine->blocks.empty() : -1;
}

extern "C" void tw_machine_end() {
  using namespace tw_machine;
  if (!machine) return;
  for (Block& block : machine->blocks)
    for (Thread& thread : block.threads)
      if (thread.stack) release_fiber(thread.stack);
  delete machine;
  machine = nullptr;
  current = nullptr;
}
