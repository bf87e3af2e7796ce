// Turns every fault of a kernel, the host's signals included, into a report that leaves the process alive.
#include <pthread.h>

namespace tw_machine {

// Each line is an index into the kernel's source lines (or -1), a tab and a sentence. The first is the headline.
static char report[8192];
static size_t report_length;
static sigjmp_buf escape;

__attribute__((format(printf, 1, 0))) static void append_list(const char* format, va_list values) {
  report_length += vsnprintf(report + report_length, sizeof report - report_length, format, values);
  if (report_length >= sizeof report) report_length = sizeof report - 1;
}

__attribute__((format(printf, 1, 2))) static void append(const char* format, ...) {
  va_list values;
  va_start(values, format);
  append_list(format, values);
  va_end(values);
}

static void append_block(const Block& block) { append("block (%u, %u, %u)", block.index[0], block.index[1], block.index[2]); }

__attribute__((format(printf, 2, 0))) static void append_fault(int line, const char* format, va_list values) {
  append("%d\t", line);
  append_list(format, values);
  if (!current) return;
  append(" [thread %u of ", current->index);
  append_block(*current->block);
  append("]");
}

void fail(const char* format, ...) {
  va_list values;
  va_start(values, format);
  append_fault(current ? current->line : -1, format, values);
  va_end(values);
  siglongjmp(escape, 1);
}

void fail_at(int line, const char* format, ...) {
  va_list values;
  va_start(values, format);
  append_fault(line, format, values);
  va_end(values);
  siglongjmp(escape, 1);
}

static void append_state(Thread& thread) {
  const Wait& wait = thread.wait;
  if (!(thread.warp->alive & thread.lane_bit)) return append("exited");
  switch (wait.kind) {
    case Wait::nothing: return append("running");
    case Wait::other_lanes: return append("in %s, waiting for the rest of the warp", thread.warp->collective->name);
    case Wait::registers: return append("in grow_registers, waiting for other warps to give registers up");
    case Wait::cluster: return append("in sync_cluster, waiting for the rest of the cluster");
    case Wait::named_barrier: {
      const NamedBarrier& barrier = thread.block->named_barriers[wait.barrier];
      return append("at named barrier %u, which %u of %u threads have reached", wait.barrier, barrier.arrived, barrier.expected);
    }
    case Wait::mbarrier:
      for (const Mbarrier& barrier : thread.block->mbarriers)
        if (barrier.address == wait.barrier)
          append("waiting for parity %u of the mbarrier at shared offset %u, which lacks %u of %u arrivals and %d bytes",
                 wait.parity, (u32)shared_offset(wait.barrier), barrier.pending_arrivals, barrier.arrivals, barrier.pending_bytes);
  }
}

static int live_line(const Thread& thread) { return thread.warp->alive & thread.lane_bit ? thread.line : -1; }

static bool in_same_state(const Thread& a, const Thread& b) {
  return live_line(a) == live_line(b) && a.wait.kind == b.wait.kind && a.wait.barrier == b.wait.barrier && a.wait.parity == b.wait.parity;
}

void fail_with_thread_states(const char* headline) {
  Block& block = current ? *current->block : machine->blocks.front();
  std::vector<Thread>& threads = block.threads;
  int line = -1;
  for (const Thread& thread : threads)
    if (line < 0) line = live_line(thread);
  append("%d\t%s; in ", current ? current->line : line, headline);
  append_block(block);
  append(":");
  for (u32 first = 0, last = 0, runs = 0; first < threads.size() && runs < 24; first = ++last, runs++) {
    while (last + 1 < threads.size() && in_same_state(threads[first], threads[last + 1])) last++;
    append("\n%d\t", live_line(threads[first]));
    first == last ? append("thread %u: ", first) : append("threads %u-%u: ", first, last);
    append_state(threads[first]);
  }
  siglongjmp(escape, 1);
}

constexpr int FATAL_SIGNALS[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP};
static struct sigaction outer_actions[NSIG];
static pthread_t emulating_thread;

static void on_signal(int number) {
  if (!pthread_equal(pthread_self(), emulating_thread)) {
    // Another host thread's fault is not ours to hide.
    sigaction(number, &outer_actions[number], nullptr);
    raise(number);
  } else if (number == SIGFPE) {
    fail("integer division by zero, or of the lowest integer by -1");
  } else {
    fail("the thread crashed (%s): its locals may exceed the stack, or an index may be outside a local array", strsignal(number));
  }
}

bool survives(void (*work)()) {
  // The handler needs a stack of its own, for the case in which a thread has overrun its.
  alignas(64) static u8 signal_memory[256 << 10];
  static stack_t outer_stack;
  stack_t signal_stack = {};
  signal_stack.ss_sp = signal_memory;
  signal_stack.ss_size = sizeof signal_memory;
  sigaltstack(&signal_stack, &outer_stack);
  struct sigaction action = {};
  action.sa_handler = on_signal;
  action.sa_flags = SA_ONSTACK;
  emulating_thread = pthread_self();
  for (int number : FATAL_SIGNALS) sigaction(number, &action, &outer_actions[number]);

  report_length = 0;
  if (sigsetjmp(escape, 1) == 0) work();

  for (int number : FATAL_SIGNALS) sigaction(number, &outer_actions[number], nullptr);
  sigaltstack(&outer_stack, nullptr);
  return report_length == 0;
}

}  // namespace tw_machine

extern "C" const char* tw_machine_report() { return tw_machine::report; }
