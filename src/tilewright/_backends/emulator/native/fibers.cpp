// One stack for each GPU thread, and the switch between it and the scheduler.
#if !defined(TW_UCONTEXT) && !(defined(__ELF__) && (defined(__x86_64__) || defined(__aarch64__)))
#define TW_UCONTEXT
#endif

#ifdef TW_UCONTEXT
#include <ucontext.h>
#else
// Pushes the callee-saved registers, stores the stack pointer in `*from`, and pops the same from `to`.
extern "C" __attribute__((visibility("hidden"))) void tw_switch_stacks(void** from, void* to);
#ifdef __x86_64__
asm(R"(
  .pushsection .text
  .globl tw_switch_stacks
  .hidden tw_switch_stacks
tw_switch_stacks:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .popsection
)");
// The last word stands for a return address, so that the entry function finds the stack aligned as after a call.
constexpr int FRAME_WORDS = 8, RETURN_WORD = 6;
#else
asm(R"(
  .pushsection .text
  .p2align 2
  .globl tw_switch_stacks
  .hidden tw_switch_stacks
tw_switch_stacks:
  sub sp, sp, #160
  stp x19, x20, [sp]; stp x21, x22, [sp, #16]; stp x23, x24, [sp, #32]; stp x25, x26, [sp, #48]
  stp x27, x28, [sp, #64]; stp x29, x30, [sp, #80]
  stp d8, d9, [sp, #96]; stp d10, d11, [sp, #112]; stp d12, d13, [sp, #128]; stp d14, d15, [sp, #144]
  mov x2, sp
  str x2, [x0]
  mov sp, x1
  ldp x19, x20, [sp]; ldp x21, x22, [sp, #16]; ldp x23, x24, [sp, #32]; ldp x25, x26, [sp, #48]
  ldp x27, x28, [sp, #64]; ldp x29, x30, [sp, #80]
  ldp d8, d9, [sp, #96]; ldp d10, d11, [sp, #112]; ldp d12, d13, [sp, #128]; ldp d14, d15, [sp, #144]
  add sp, sp, #160
  ret
  .popsection
)");
constexpr int FRAME_WORDS = 20, RETURN_WORD = 11;
#endif
#endif

namespace tw_machine {

// The card gives a thread 512 KiB at most; the host's compiler packs locals less well. Only touched pages cost memory.
constexpr size_t STACK_BYTES = 2 << 20, GUARD_BYTES = 64 << 10;

#ifdef TW_UCONTEXT
using Context = ucontext_t;
static void switch_context(Context& from, Context& to) { swapcontext(&from, &to); }
static void prepare_context(Context& context, u8* bottom, u8* top, void (*entry)()) {
  getcontext(&context);
  context.uc_stack.ss_sp = bottom;
  context.uc_stack.ss_size = top - bottom;
  context.uc_link = nullptr;
  makecontext(&context, entry, 0);
}
#else
using Context = void*;
static void switch_context(Context& from, Context& to) { tw_switch_stacks(&from, to); }
static void prepare_context(Context& context, u8*, u8* top, void (*entry)()) {
  void** frame = (void**)top - FRAME_WORDS;
  memset(frame, 0, FRAME_WORDS * sizeof *frame);
  frame[RETURN_WORD] = (void*)entry;
  context = frame;
}
#endif

struct Stack {
  u8 *bottom, *top;
  Context context;
};

static Context scheduler_context;
static std::vector<Stack*> spare_stacks;

static Stack* map_stack() {
  static u32 count;
  void* memory = mmap(nullptr, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED || mprotect(memory, GUARD_BYTES, PROT_NONE))
    fail_at(-1, "the host has no address space left for a thread's stack; raise `ulimit -v` or vm.max_map_count");
#ifdef MADV_NOHUGEPAGE
  madvise(memory, STACK_BYTES, MADV_NOHUGEPAGE);
#endif
  // Staggered, so that the tops of the stacks do not compete for one set of the host's cache.
  return new Stack{(u8*)memory + GUARD_BYTES, (u8*)memory + STACK_BYTES - count++ % 256 * 320, {}};
}

Stack* start_fiber(void (*entry)()) {
  if (spare_stacks.empty()) spare_stacks.push_back(map_stack());
  Stack* stack = spare_stacks.back();
  spare_stacks.pop_back();
  prepare_context(stack->context, stack->bottom, stack->top, entry);
  return stack;
}

void release_fiber(Stack* stack) { spare_stacks.push_back(stack); }
void resume_fiber(Stack* stack) { switch_context(scheduler_context, stack->context); }
void suspend_fiber(Stack* stack) { switch_context(stack->context, scheduler_context); }

}  // namespace tw_machine
