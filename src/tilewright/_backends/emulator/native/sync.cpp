// Warp collectives, named barriers, register hand-over and mbarriers.
namespace tw_machine {

// ---- Warp collectives. Lanes meet only here, so code that counts on lockstep goes wrong.

void perform_if_complete(Warp& warp) {
  if (!warp.joined || warp.joined != warp.alive) return;
  if (warp.collective->needs_every_lane && warp.alive != ~0ull >> (64 - lane_count()))
    fail_at(warp.leader().line, "%s needs all %u lanes of the warp, but only %d are left", warp.collective->name, lane_count(),
            __builtin_popcountll(warp.alive));
  warp.joined = 0;
  for (u64 lanes = warp.alive; lanes; lanes &= lanes - 1) wake(warp.lanes[__builtin_ctzll(lanes)]);
  if (warp.collective->perform) warp.collective->perform(warp);
}

void join(const Collective& collective, void* operands) {
  Thread& thread = *current;
  Warp& warp = *thread.warp;
  if (warp.joined && warp.collective != &collective)
    fail("the lanes of a warp have diverged: this one calls %s while others wait in %s", collective.name, warp.collective->name);
  warp.collective = &collective;
  warp.joined |= thread.lane_bit;
  thread.operands = operands;
  thread.wait = {Wait::other_lanes};
  perform_if_complete(warp);
  if (thread.wait.kind != Wait::nothing) sleep_for(thread.wait);
}

// The operands of a collective that every lane must call alike.
template <class T> static const T& uniform_operands(Warp& warp) {
  const T& first = *(const T*)warp.leader().operands;
  for (u64 lanes = warp.alive; lanes; lanes &= lanes - 1)
    if (memcmp(&first, &warp.operands<T>(__builtin_ctzll(lanes)), sizeof first))
      fail("the lanes of a warp pass different arguments to %s", warp.collective->name);
  return first;
}

static void hold_warp(Warp& warp, Wait wait) {
  for (u64 lanes = warp.alive; lanes; lanes &= lanes - 1) warp.lanes[__builtin_ctzll(lanes)].wait = wait;
  warp.runnable = 0;
}

static void wake_warps(Block& block, Wait::Kind kind, u32 barrier) {
  for (Warp& warp : block.warps)
    if (warp.alive && warp.leader().wait.kind == kind && warp.leader().wait.barrier == barrier)
      for (u64 lanes = warp.alive; lanes; lanes &= lanes - 1) wake(warp.lanes[__builtin_ctzll(lanes)]);
}

struct Shuffle { u32 word, source, result; };

static void perform_shuffle(Warp& warp) {
  for (u64 lanes = warp.alive; lanes; lanes &= lanes - 1) {
    Shuffle& own = warp.operands<Shuffle>(__builtin_ctzll(lanes));
    own.result = warp.alive >> own.source & 1 ? warp.operands<Shuffle>(own.source).word : POISON * 0x01010101u;
  }
}

// ---- Named barriers, which count whole warps

struct Arrival { u32 barrier, threads, waits; };

static void perform_arrival(Warp& warp) {
  const Arrival& arrival = uniform_operands<Arrival>(warp);
  Block& block = *current->block;
  if (arrival.barrier >= NAMED_BARRIERS) fail("there is no named barrier %u; a block has %u", arrival.barrier, NAMED_BARRIERS);
  if (arrival.threads == 0 || arrival.threads % lane_count()) fail("a named barrier counts whole warps, not %u threads", arrival.threads);
  if (lane_count() > LANES && arrival.threads != block.threads.size())
    fail("a block of waves has one barrier, which is for all its %zu threads and not for %u", block.threads.size(), arrival.threads);
  NamedBarrier& barrier = block.named_barriers[arrival.barrier];
  if (barrier.arrived && barrier.expected != arrival.threads)
    fail("named barrier %u is used for %u threads while it is still in use for %u", arrival.barrier, arrival.threads, barrier.expected);
  barrier.expected = arrival.threads;
  barrier.arrived += lane_count();
  if (barrier.arrived == barrier.expected) {
    barrier = {};
    wake_warps(block, Wait::named_barrier, arrival.barrier);
  } else if (arrival.waits) {
    hold_warp(warp, {Wait::named_barrier, arrival.barrier});
  }
}

static void arrive_at_named_barrier(Arrival arrival) {
  static const Collective collective = {"a named barrier", perform_arrival, false};
  join(collective, &arrival);
}

// ---- setmaxnreg. A block starts with all that its launch bounds allow, and only what one warp frees can another take.

static void perform_set_registers(Warp& warp) {
  const u32 count = uniform_operands<u32>(warp);
  Block& block = *current->block;
  if (count < 24 || count > 256 || count % 8) fail("a register count must be a multiple of 8 from 24 to 256, not %u", count);
  if (count > warp.registers + block.free_registers) return hold_warp(warp, {Wait::registers});
  block.free_registers += warp.registers - count;
  warp.registers = count;
  wake_warps(block, Wait::registers, 0);
}

void set_registers(u32 count) {
  static const Collective collective = {"setmaxnreg", perform_set_registers, true};
  do join(collective, &count);
  while (current->warp->registers != count);
}

// ---- Mbarriers. Their state is kept aside; a signature in shared memory shows that nothing has overwritten them.

constexpr u64 MBARRIER_SIGNATURE = 0xFFBAFFBAFFBAFFBA;
constexpr i32 MBARRIER_LIMIT = (1 << 20) - 1;

static u8* mbarrier_memory(Block& block, u32 address) { return check_shared(block, address, 8, 8, "mbarrier"); }

Mbarrier& find_mbarrier(Block& block, u32 address) {
  if (memcmp(mbarrier_memory(block, address), &MBARRIER_SIGNATURE, 8) == 0)
    for (Mbarrier& barrier : block.mbarriers)
      if (shared_offset(barrier.address) == shared_offset(address)) return barrier;
  fail("the mbarrier at shared offset %u is not initialised, or has been overwritten", (u32)shared_offset(address));
}

// Waiters look again when they next run, so one that sleeps through two phases misses both, as on the card.
static void end_phase_if_complete(Mbarrier& barrier) {
  if (barrier.pending_arrivals || barrier.pending_bytes) return;
  barrier.parity ^= 1;
  barrier.pending_arrivals = barrier.arrivals;
  for (Thread* waiter : barrier.waiters) wake(*waiter);
  barrier.waiters.clear();
}

void complete_bytes(Mbarrier& barrier, u32 bytes) {
  barrier.pending_bytes -= bytes;
  end_phase_if_complete(barrier);
}

static void arrive_at_mbarrier(Block& block, u32 address, u32 bytes) {
  Mbarrier& barrier = find_mbarrier(block, address);
  if ((i64)barrier.pending_bytes + bytes > MBARRIER_LIMIT) fail("an mbarrier can expect %d bytes at most", MBARRIER_LIMIT);
  if (barrier.pending_arrivals == 0)
    fail("one arrival too many at the mbarrier at shared offset %u, whose phase has all %u and lacks only %d bytes",
         (u32)shared_offset(address), barrier.arrivals, barrier.pending_bytes);
  barrier.pending_bytes += bytes;
  barrier.pending_arrivals--;
  end_phase_if_complete(barrier);
}

// ---- Clusters

Block& block_of_rank(u32 rank) {
  if (rank == tw_hardware::cluster_rank()) return *current->block;
  if (rank >= tw_hardware::cluster_size()) fail("a cluster of %u has no block of rank %u", tw_hardware::cluster_size(), rank);
  if (!current->block->partner) fail("the other block of the cluster has exited, and its shared memory with it");
  return *current->block->partner;
}

}  // namespace tw_machine

namespace tw_hardware {
using namespace tw_machine;

void sync_cluster() {
  Block& first = block_of_rank(0);
  if (++first.threads_at_cluster_barrier < cluster_size() * first.threads.size()) return sleep_for({Wait::cluster});
  first.threads_at_cluster_barrier = 0;
  for (u32 rank = 0; rank < cluster_size(); rank++)
    for (Thread& thread : block_of_rank(rank).threads) wake(thread);
}

void sync_warp() {
  static const Collective collective = {"sync_warp", nullptr, false};
  join(collective, nullptr);
}

void sync_threads(u32 barrier, u32 threads) { arrive_at_named_barrier({barrier, threads, true}); }
void arrive_threads(u32 barrier, u32 threads) { arrive_at_named_barrier({barrier, threads, false}); }

u32 shuffle_word(u32 word, u32 lane) {
  static const Collective collective = {"a shuffle", perform_shuffle, false};
  Shuffle shuffle = {word, lane % lane_count(), 0};
  join(collective, &shuffle);
  return shuffle.result;
}

u32 shuffle_xor_word(u32 word, u32 lanes) { return shuffle_word(word, current->index ^ lanes); }

void barrier_init(u32 address, u32 arrivals) {
  Block& block = *current->block;
  if (arrivals < 1 || arrivals > MBARRIER_LIMIT) fail("an mbarrier counts 1 to %d arrivals, not %u", MBARRIER_LIMIT, arrivals);
  memcpy(mbarrier_memory(block, address), &MBARRIER_SIGNATURE, 8);
  block.mbarriers.remove_if([&](const Mbarrier& barrier) { return barrier.address == address; });
  block.mbarriers.push_back({address, arrivals, arrivals, 0, 0, {}});
}

void barrier_arrive_expecting(u32 address, u32 bytes) {
  step();
  arrive_at_mbarrier(*current->block, address, bytes);
}

void barrier_arrive_in_block(u32 address, u32 rank) {
  step();
  arrive_at_mbarrier(block_of_rank(rank), address, 0);
}

void barrier_arrive(u32 address) { barrier_arrive_expecting(address, 0); }

void barrier_wait(u32 address, u32 parity) {
  if (parity > 1) fail("the parity of a phase is 0 or 1, not %u", parity);
  for (step();; sleep_for({Wait::mbarrier, address, parity})) {
    Mbarrier& barrier = find_mbarrier(*current->block, address);
    if (barrier.parity != parity) return;
    barrier.waiters.push_back(current);
  }
}

}  // namespace tw_hardware
