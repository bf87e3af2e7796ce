// What generated code uses on every target whose language is C++.

// ---- Runs of N elements, moved as one

template <int BYTES> struct Packed { typedef Words<BYTES / 4> Type; };
template <> struct Packed<1> { typedef u8 Type; };
template <> struct Packed<2> { typedef u16 Type; };
template <int N, class T> using Run = typename Packed<N * sizeof(T)>::Type;

template <class T> TW_FN T from_bits(Bits<T> bits) { return bit_cast<T>(bits); }
template <> TW_FN bool from_bits<bool>(u8 bits) { return bits != 0; }

// These recurse, since NVRTC's time grows faster than the number of loops that it has to unroll.
template <int N, class T> TW_FN void pack_words(u32* words, const T* x) {
  if constexpr (N > 1) pack_words<N - 1>(words, x);
  const int word = (N - 1) * sizeof(T) / 4, shift = (N - 1) * sizeof(T) % 4 * 8;
  const Wrapping<T> bits = bit_cast<Bits<T>>(x[N - 1]);
  words[word] = shift ? words[word] | u32(bits) << shift : u32(bits);
  if constexpr (sizeof(T) == 8) words[word + 1] = bits >> 32;
}
template <int N, class T> TW_FN void unpack_words(T* x, const u32* words) {
  if constexpr (N > 1) unpack_words<N - 1>(x, words);
  const int word = (N - 1) * sizeof(T) / 4, shift = (N - 1) * sizeof(T) % 4 * 8;
  if constexpr (sizeof(T) == 8) x[N - 1] = from_bits<T>(words[word] | u64(words[word + 1]) << 32);
  else x[N - 1] = from_bits<T>(Bits<T>(words[word] >> shift));
}
template <int N, class T> TW_FN Run<N, T> pack(const T* x) {
  Words<(N * sizeof(T) + 3) / 4> run;
  pack_words<N>(run.word, x);
  if constexpr (N * sizeof(T) < 4) return run.word[0];
  else return run;
}
template <int N, class T> TW_FN void unpack(T* x, Run<N, T> run) {
  if constexpr (N * sizeof(T) < 4) { const u32 word = run; unpack_words<N>(x, &word); }
  else unpack_words<N>(x, run.word);
}

template <bool XOR, class T> TW_FN T shuffle(T x, u32 lane) {
  if constexpr (sizeof(T) == 8) {
    const u64 bits = bit_cast<u64>(x), low = shuffle<XOR>(u32(bits), lane), high = shuffle<XOR>(u32(bits >> 32), lane);
    return from_bits<T>(low | high << 32);
  } else {
    const u32 word = bit_cast<Bits<T>>(x);
    return from_bits<T>(Bits<T>(XOR ? shuffle_xor_word(word, lane) : shuffle_word(word, lane)));
  }
}
template <class T> TW_FN T shuffle_xor(T x, u32 lanes) { return shuffle<true>(x, lanes); }

// ---- Arrays that are chosen or sliced at run time

template <class T, class Index, int RANK> struct View {
  u64 address;  // not a pointer: NVVM 13.0 to 13.5 lose track of pointers that a loop swaps
  Index extent[RANK ? RANK : 1];
  i64 stride[RANK ? RANK : 1];

  // By member: NVVM 13.0 to 13.5 take a whole copy of a struct that starts with the kernel's first parameter for a
  // copy of the parameters.
  TW_FN void operator=(const View& other) {
    address = other.address;
    TW_UNROLL for (int i = 0; i < RANK; i++) extent[i] = other.extent[i], stride[i] = other.stride[i];
  }
  TW_FN static Index clamp(Index x, Index most) { return int_min<Index>(sizeof x == 4 ? non_negative(x) : int_max<Index>(x, 0), most); }
  TW_FN View slice(int axis, Index start, Index stop) const {
    View part;
    part = *this;
    start = clamp(start, extent[axis]), stop = clamp(stop, extent[axis]);
    part.extent[axis] = stop - int_min(start, stop);
    part.address += start * stride[axis] * sizeof(T);
    return part;
  }
};
template <class V, class... Rest> TW_FN V slice(const V& view, Rest... rest) { return view.slice(rest...); }

// ---- Shared memory

// Where a byte lies in a tile of ROWS rows that is cut into swizzled panels, WIDTH bytes wide.
template <u32 ROWS, u32 WIDTH> TW_FN u32 swizzled_offset(u32 row, u32 byte) {
  return byte / WIDTH * (ROWS * WIDTH) + row * WIDTH + (byte % WIDTH ^ row % 8 * WIDTH / 128 * 16);
}
template <u32 PERIOD> TW_FN u32 skewed_offset(u32 offset) { return offset ^ offset / PERIOD % 8 * 16; }
// The same for the sum of two offsets that share no bit. If the second is a constant, most of it stays an immediate.
template <u32 PERIOD> TW_FN u32 skewed_offset(u32 offset, u32 further) {
  return (skewed_offset<PERIOD>(offset) ^ skewed_offset<PERIOD>(further) % 128) + further / 128 * 128;
}
// As generated code calls them. With the sizes as plain arguments, NVVM makes longer code.
#define swizzled_offset(ROWS, WIDTH, ...) swizzled_offset<ROWS, WIDTH>(__VA_ARGS__)
#define skewed_offset(PERIOD, ...) skewed_offset<PERIOD>(__VA_ARGS__)
#define skewed_sum(PERIOD, ...) skewed_offset<PERIOD>(__VA_ARGS__)
TW_FN u64 descriptor(u64 base, u32 address_over_16) { return base >> 32 << 32 | (u32(base) + address_over_16); }

// Copies a tile whose rows may start at any element into panels of PANEL_ROWS, with zeros after `rows` of them and
// outside the `extent` along them. Each thread moves one word of rows that are aligned and swizzled alike, a batch at a
// time. Gives whether it stored any itself, as it must where a word is not aligned.
template <u32 ROWS, u32 COLUMNS, u32 PANEL_ROWS, u32 WIDTH, u32 THREADS, class T>
TW_FN bool copy_loose_rows(u32 to, const T* corner, i64 stride, i32 rows, i64 start, i64 extent, u32 thread) {
  constexpr u32 N = 4 / sizeof(T), ACROSS = WIDTH / 4, DOWN = THREADS / ACROSS, STEP = DOWN < 8 ? 8 : DOWN;
  constexpr u32 STEPS = (ROWS + STEP - 1) / STEP, BATCH = STEPS < 32 / N ? STEPS : 32 / N;
  bool stored = false;
  TW_ROLLED for (u32 panel = 0; panel < COLUMNS; panel += ACROSS * N)
    TW_ROLLED for (u32 top = 0; top < ROWS; top += BATCH * STEP)
      TW_ROLLED for (u32 pass = 0; pass < STEP / DOWN; pass++) {
        // With an odd pitch, every warp gets its share of the slow rows.
        const u32 row = top + pass * DOWN + (thread / ACROSS ^ pass), column = panel + thread % ACROSS * N;
        const u32 place = to + swizzled_offset(PANEL_ROWS, WIDTH, row, column * sizeof(T));
        const T* from = corner + row * stride + column;
        i32 room[N];
        TW_UNROLL for (u32 j = 0; j < N; j++) room[j] = u64(start) + column + j < u64(extent) ? rows - i32(row) : 0;
        const auto fits = [&](u32 i) { return ROWS % (BATCH * STEP) == 0 || row + i * STEP < ROWS; };
        if (u64(from) % 4 == 0 && room[0] == room[N - 1] && extent >= N) {
          TW_UNROLL for (u32 i = 0; i < BATCH; i++, from += STEP * stride)
            if (fits(i)) copy_async<4>(place + i * STEP * WIDTH, from, i32(i * STEP) < room[0] ? 4 : 0);
          continue;
        }
        Bits<T> elements[BATCH][N];
        TW_UNROLL for (u32 i = 0; i < BATCH; i++, from += STEP * stride)
          TW_UNROLL for (u32 j = 0; j < N; j++) elements[i][j] = i32(i * STEP) < room[j] ? load_global<Bits<T>>(from + j) : 0;
        TW_UNROLL for (u32 i = 0; i < BATCH; i++) if (fits(i)) store_shared(place + i * STEP * WIDTH, pack<N>(elements[i]));
        stored = true;
      }
  return stored;
}

// One role's position in a ring. The full barriers come first, then the empty ones.
// The blocks of a cluster fill a PAIRED ring in turns, each for both, and a slot is free once both have freed it.
template <u32 SLOTS, bool PAIRED = false> struct Ring {
  u32 barriers, slot = 0, phase = 0, oldest = 0;

  TW_FN u32 full(u32 index) const { return barriers + 8 * index; }
  TW_FN u32 empty(u32 index) const { return barriers + 8 * (SLOTS + index); }
  TW_FN u32 advance() {
    const u32 taken = slot;
    if (++slot == SLOTS) slot = 0, phase ^= 1;
    return taken;
  }
  TW_FN void await_free(bool own = true) { if (own) barrier_wait(empty(slot), phase ^ 1); }
  TW_FN u32 reserve() { return await_free(), advance(); }
  TW_FN u32 acquire() { return barrier_wait(full(slot), phase), advance(); }
  // Every warp releases for itself: one that lags must not find its slot refilled and its phase gone.
  TW_FN void release(u32 lane, bool held = true) {
    if constexpr (!PAIRED) { if (held && lane == 0) barrier_arrive(empty(oldest)); }
    else if (held && lane < cluster_size()) barrier_arrive_in_block(empty(oldest), lane);
    if (held) oldest = oldest + 1 == SLOTS ? 0 : oldest + 1;
  }
  TW_FN bool has_turn() const { return (slot + phase * SLOTS) % 2 == cluster_rank(); }
  TW_FN void drain() { TW_ROLLED for (u32 i = 0; i < SLOTS; i++) reserve(); }
};
// A ring that moves in step with an earlier one. That one does the waiting and freeing, and its barriers serve both.
template <u32 SLOTS> struct Follower : Ring<SLOTS> {
  TW_FN void await_free() {}
  TW_FN u32 acquire() { return this->advance(); }
  TW_FN void release(u32, bool = true) {}
};
