// The copy engine (TMA) and cp.async. A copy poisons its destination when it starts, and lands as late as it may.
namespace tw_machine {

constexpr u32 TENSOR_VIEW_SIGNATURE = 0x70616D74;

// ---- Boxes

static u32 box_bytes(const TensorView& view) {
  u32 bytes = view.itemsize;
  for (u32 axis = 0; axis < view.rank; axis++) bytes *= view.box[axis];
  return bytes;
}

// Calls visit(shared address, global address, bytes within the array) for each chunk of the box, innermost axis first.
template <class Visit> static void for_each_chunk(const Box& box, Visit visit) {
  const TensorView& view = box.view;
  const u32 row_bytes = view.box[0] * view.itemsize, rows = box_bytes(view) / row_bytes;
  for (u32 row = 0; row < rows; row++) {
    u64 row_address = view.address;
    bool inside = true;
    for (u32 axis = 1, rest = row; axis < view.rank; rest /= view.box[axis++]) {
      const i64 position = (i64)box.start[axis] + rest % view.box[axis];
      inside &= (u64)position < view.extents[axis];
      row_address += position * view.stride_bytes[axis];
    }
    for (u32 byte = 0; byte < row_bytes; byte += CHUNK_BYTES) {
      const i64 offset = (i64)box.start[0] * view.itemsize + byte, left = (i64)view.extents[0] * view.itemsize - offset;
      const u32 valid = !inside || offset < 0 || left < 0 ? 0 : left < CHUNK_BYTES ? left : CHUNK_BYTES;
      visit(swizzled(box.shared_address + row * row_bytes + byte, view.swizzle_bytes), (u8*)(row_address + offset), valid);
    }
  }
}

static Box checked_box(const char* name, const TensorMap& map, u32 shared_address, u32 rank, const i32* start) {
  Box box = {{}, {}, shared_address};
  memcpy(&box.view, &map, sizeof box.view);
  const u64 place = (u64)&map - (u64)machine->launch.params;
  if (place >= machine->launch.kernel->params_bytes || box.view.signature != TENSOR_VIEW_SIGNATURE)
    fail("%s needs one of the tensor maps in the kernel's parameters, not a copy or other data", name);
  if (rank != box.view.rank) fail("%s has %u coordinates for a tensor map of rank %u", name, rank, box.view.rank);
  memcpy(box.start, start, rank * sizeof *start);
  if ((i64)start[0] * box.view.itemsize % CHUNK_BYTES)
    fail("misaligned %s: the inner coordinate %d, of %u-byte elements, is not at a multiple of 16 bytes", name, start[0], box.view.itemsize);
  check_shared(*current->block, shared_address, box_bytes(box.view), 128, name);
  for_each_chunk(box, [&](u32 shared, u8*, u32) { check_shared(*current->block, shared, CHUNK_BYTES, CHUNK_BYTES, name); });
  return box;
}

// ---- Tensor loads

static u8* overwrite_chunk(Block& block, u32 address) {
  note_shared_write(block, address, nullptr);
  return (u8*)block.shared.data() + shared_offset(address);
}

void start_tensor_load(u32 to, const TensorMap& map, u32 barrier, u32 rank, const i32* start, bool for_pair) {
  step();
  const Box box = checked_box("tensor_load", map, to, rank, start);
  check_global((const void*)box.view.address, 1, CHUNK_BYTES, "tensor_load's padding");  // the card reads there for it
  auto send = [&](Block& block) {
    for_each_chunk(box, [&](u32 shared, u8*, u32) { memset(overwrite_chunk(block, shared), POISON, CHUNK_BYTES); });
    find_mbarrier(block, barrier);
    block.loads.push_back({box, barrier, current->line, true, {}});
  };
  if (for_pair) send(block_of_rank(0)), send(block_of_rank(1));
  else send(block_of_rank(to / RANK_STRIDE));
}

// If its thread waits for a copy, it needs the fence that an ordinary store does. If a barrier does, it needs none.
static void land_copy(Block& block, const Copy& copy, Thread* waiter) {
  u8* to = check_shared(block, copy.to, copy.bytes, copy.bytes, "copy_async");
  memset(to, 0, copy.bytes);
  if (copy.valid) memcpy(to, copy.from, copy.valid);
  note_shared_write(block, copy.to, waiter);
}

static void land_box(Block& block, const Box& box) {
  for_each_chunk(box, [&](u32 shared, const u8* global, u32 valid) {
    u8* chunk = overwrite_chunk(block, shared);
    memset(chunk, 0, CHUNK_BYTES);
    if (valid) memcpy(chunk, global, valid);
    for (u32* word = (u32*)chunk; box.view.to_tfloat32 && word < (u32*)(chunk + valid); word++)
      if (*word << 1 < 0xff000000) *word = (*word + 0xfff + (*word >> 13 & 1)) & ~0x1fffu;  // NaN stays as it is
  });
}

bool land_a_load(Block& block, bool only_if_awaited) {
  const u32 count = block.loads.size(), first = count ? random_below(count) : 0;
  for (u32 i = 0; i < count; i++) {
    const auto load = block.loads.begin() + (first + i) % count;
    Mbarrier& barrier = find_mbarrier(block, load->barrier);
    if (only_if_awaited && barrier.waiters.empty()) continue;
    for (const Copy& copy : load->copies) land_copy(block, copy, nullptr);
    if (load->is_box) land_box(block, load->box);
    complete_bytes(barrier, load->is_box ? box_bytes(load->box.view) : 1);
    block.loads.erase(load);
    return true;
  }
  return false;
}

// ---- Tensor stores

void start_tensor_store(const TensorMap& map, u32 from, u32 rank, const i32* start, bool adds) {
  step();
  const Box box = checked_box("tensor_store", map, from, rank, start);
  if (adds != box.view.adds) fail("tensor_add needs a tensor map of floats, and tensor_store one of bits");
  for (u32 axis = 0; axis < rank; axis++)
    if (start[axis] < 0) fail("tensor_store cannot start at the negative coordinate %d", start[axis]);
  // The card clips in whole chunks, so it writes past an inner extent that is not a multiple of 16 bytes.
  for_each_chunk(box, [](u32, u8* global, u32 valid) {
    if (valid) check_global(global, CHUNK_BYTES, CHUNK_BYTES, "tensor_store");
  });
  current->stores.items.push_back({box, begin_async_read("tensor_store"), current->stores.open_group, {}});
}

static void read_for_store(Block& block, TensorStore& store) {
  if (!store.data.empty()) return;
  store.data.resize(box_bytes(store.box.view));
  u8* next = store.data.data();
  for_each_chunk(store.box, [&](u32 shared, u8*, u32 valid) {
    if (valid) memcpy(next, read_chunk_async(block, shared, store.read), CHUNK_BYTES);
    next += CHUNK_BYTES;
  });
}

static void land_store(const TensorStore& store) {
  const u8* next = store.data.data();
  for_each_chunk(store.box, [&](u32, u8* global, u32 valid) {
    if (valid && !store.box.view.adds) memcpy(global, next, CHUNK_BYTES);
    for (u32 i = 0; valid && store.box.view.adds && i < CHUNK_BYTES / sizeof(f32); i++) ((f32*)global)[i] += ((const f32*)next)[i];
    next += CHUNK_BYTES;
  });
}

void wait_tensor_stores(u32 pending, bool until_written) {
  step();
  Queue<TensorStore>& stores = current->stores;
  const u32 due = stores.due(pending);
  for (u32 i = 0; i < due; i++) {
    if (stores.items[i].data.empty()) note_progress();
    read_for_store(*current->block, stores.items[i]);
    if (until_written) land_store(stores.items[i]);
  }
  if (until_written) stores.drop(due);
}

void finish_copies(Block& block) {
  if (!block.loads.empty()) fail_at(block.loads[0].line, "the block exits while a tensor_load still writes its shared memory");
  for (Thread& thread : block.threads)
    for (const TensorStore& store : thread.stores.items) {
      current = &thread;
      if (store.data.empty())
        fail_at(store.read.line, "the block exits while a tensor_store still reads its shared memory; it needs a commit and a wait");
      land_store(store);
    }
}

// ---- cp.async

void start_copy(u32 to, const void* from, u32 bytes, u32 valid) {
  step();
  Block& block = *current->block;
  if (valid > bytes) fail("copy_async cannot take %u valid bytes out of %u", valid, bytes);
  if (valid) check_global(from, valid, bytes, "copy_async");
  memset(check_shared(block, to, bytes, bytes, "copy_async"), POISON, bytes);
  note_shared_write(block, to, nullptr);
  current->copies.items.push_back({to, bytes, valid, current->copies.open_group, from});
}

void wait_copies(u32 pending) {
  step();
  Queue<Copy>& copies = current->copies;
  const u32 due = copies.due(pending);
  for (u32 i = 0; i < due; i++) land_copy(*current->block, copies.items[i], current);
  copies.drop(due);
}

}  // namespace tw_machine

void tw_hardware::tensor_store_commit() { tw_machine::current->stores.open_group++; }
void tw_hardware::copy_commit() { tw_machine::current->copies.open_group++; }

void tw_hardware::barrier_arrive_after_copies(u32 barrier) {
  using namespace tw_machine;
  barrier_arrive_expecting(barrier, 1);
  current->block->loads.push_back({{}, barrier, current->line, false, std::move(current->copies.items)});
  current->copies.items.clear();
}
