// ---- Printing and assertions. One thread of a block calls these.

extern "C" __attribute__((device)) int printf(const char*, ...);
#define TW_PRINT(...) printf(__VA_ARGS__)

// A tile takes many calls of printf, between which no other block may print.
__attribute__((device)) u32 print_lock;
TW_FN void print_begin() { while (__atomic_exchange_n(&print_lock, 1, __ATOMIC_ACQUIRE)) __builtin_amdgcn_s_sleep(16); }
TW_FN void print_end() { __atomic_store_n(&print_lock, 0, __ATOMIC_RELEASE); }

TW_FN void assertion_failed(const char* message, const char* file, u32 line, const char*, i32 x, i32 y, i32 z) {
  print_begin();
  printf("%s:%u: assertion failed in block (%d, %d, %d)%s%s\n", file, line, x, y, z, *message ? ": " : "", message);
  print_end();
  __builtin_trap();
}
