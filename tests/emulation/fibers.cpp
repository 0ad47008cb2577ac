// Small kernels spend most of their time changing fibers. So a change saves only what a call must,
// and each lane hands over to the next itself.
#include "fibers.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <stdexcept>
#include <utility>
#include <vector>

// NOLINTBEGIN: the names are the sanitizer's.
extern "C" {
// Both are null unless the program has AddressSanitizer.
[[gnu::weak]] void __sanitizer_start_switch_fiber(void** frames, const void* bottom, size_t size);
[[gnu::weak]] void __sanitizer_finish_switch_fiber(void* frames, const void** bottom, size_t* size);
}
// NOLINTEND

// Pushes the six registers that a callee keeps, and pops them from the other stack.
extern "C" [[gnu::visibility("hidden")]] void switch_stacks(void** own_top, void* other_top);
asm(R"(
  .pushsection .text
switch_stacks:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .popsection
)");

namespace emulation {
namespace {

constexpr int kWarpSize = 32;
constexpr int kMostThreads = 1024;
constexpr int kBarriers = 16;
constexpr std::size_t kStackBytes = std::size_t{256} * 1024;

enum class State { running, at_warp_barrier, waiting, done };

// Where a warp has paused. The last two fields are for the block's barriers.
struct Stop {
  State state = State::running;
  int barrier = 0;
  int threads = 0;

  bool operator==(const Stop&) const = default;
};

struct Fiber {
  void* top = nullptr;  // of its stack, while it is paused
  const void* stack = nullptr;
  std::size_t stack_bytes = 0;
};

// It has no destructor, since a thread may still run a kernel while the process exits.
struct Scheduler {
  std::array<Fiber, kMostThreads> fibers = {};
  Fiber caller;
  void (*body)(void*) = nullptr;
  void* state = nullptr;
  int threads = 0;
  int current = 0;
  int first_lane = 0;
  int last_lane = 0;
  Stop stop;  // of the first lane
  bool has_diverged = false;
  bool backwards = false;
  std::array<bool, kBarriers> votes = {};
  std::array<bool, kBarriers> outcomes = {};
};

constinit Scheduler scheduler;

// AddressSanitizer must be told of each change of stack, before and after it. The first lane comes
// from the caller's, and so learns where that is.
void arrive(void* frames) {
  if (__sanitizer_finish_switch_fiber == nullptr) return;
  Fiber unread;
  Fiber& from = scheduler.current == scheduler.first_lane ? scheduler.caller : unread;
  __sanitizer_finish_switch_fiber(frames, &from.stack, &from.stack_bytes);
}

void change(Fiber& from, const Fiber& to) {
  void* frames = nullptr;
  if (__sanitizer_start_switch_fiber != nullptr) {
    __sanitizer_start_switch_fiber(&frames, to.stack, to.stack_bytes);
  }
  switch_stacks(&from.top, to.top);
  arrive(frames);
}

void pause_at(Stop stop) {
  const int lane = scheduler.current;
  if (lane == scheduler.first_lane) scheduler.stop = stop;
  scheduler.has_diverged |= stop != scheduler.stop;
  const bool is_last = lane == scheduler.last_lane;
  scheduler.current = is_last ? -1 : lane + (scheduler.backwards ? -1 : 1);
  change(scheduler.fibers[lane], is_last ? scheduler.caller : scheduler.fibers[scheduler.current]);
}

[[noreturn]] void fiber_main() {
  arrive(nullptr);
  for (;;) {
    scheduler.body(scheduler.state);
    pause_at({State::done});
  }
}

// As if it had paused just before `fiber_main`. Stacks start at different places in a page, or all
// would compete for the same few lines of the cache.
Fiber new_fiber(std::size_t index) {
  constexpr std::size_t kWords = kStackBytes / sizeof(void*);
  void** const stack = new void*[kWords];
  void** const top = stack + kWords - 8 - index % 64 * 40;
  top[6] = reinterpret_cast<void*>(fiber_main);
  top[7] = nullptr;  // where a backtrace ends
  return {static_cast<void*>(top), static_cast<void*>(stack), kStackBytes};
}

[[noreturn]] void fail() {
  for (Fiber& fiber : scheduler.fibers) {
    delete[] static_cast<void* const*>(std::exchange(fiber, {}).stack);
  }
  throw std::runtime_error("only some of the threads reached a barrier");
}

int in_order(int index, int count) { return scheduler.backwards ? count - 1 - index : index; }

// Runs a warp to the next of the block's barriers, or to its end.
Stop run_warp(int first, int count) {
  scheduler.first_lane = first + in_order(0, count);
  scheduler.last_lane = first + in_order(count - 1, count);
  do {
    scheduler.current = scheduler.first_lane;
    change(scheduler.caller, scheduler.fibers[scheduler.current]);
    if (std::exchange(scheduler.has_diverged, false)) fail();
  } while (scheduler.stop.state == State::at_warp_barrier);
  return scheduler.stop;
}

}  // namespace

void run_block(int threads, void (*body)(void*), void* state) {
  for (int index = 0; index < threads; ++index) {
    if (scheduler.fibers.at(index).stack == nullptr) scheduler.fibers[index] = new_fiber(index);
  }
  scheduler.body = body;
  scheduler.state = state;
  scheduler.threads = threads;
  scheduler.backwards = !scheduler.backwards;
  const int warps = (threads + kWarpSize - 1) / kWarpSize;
  std::vector<Stop> stops(warps);
  std::array<int, kBarriers> arrived = {};
  for (int index = 0; index < warps;) {
    const int warp = in_order(index, warps);
    if (stops[warp].state == State::waiting || stops[warp].state == State::done) {
      ++index;
      continue;
    }
    const int count = std::min(kWarpSize, threads - warp * kWarpSize);
    const Stop stop = stops[warp] = run_warp(warp * kWarpSize, count);
    if (stop.state == State::done || (arrived.at(stop.barrier) += count) < stop.threads) continue;
    arrived[stop.barrier] = 0;
    scheduler.outcomes[stop.barrier] = std::exchange(scheduler.votes[stop.barrier], false);
    std::replace(stops.begin(), stops.end(), Stop{State::waiting, stop.barrier, stop.threads},
                 Stop{});
    index = 0;
  }
  if (arrived != std::array<int, kBarriers>{}) fail();
}

int current_thread() { return scheduler.current; }
void warp_barrier() { pause_at({State::at_warp_barrier}); }
void block_barrier() { wait_at(0, scheduler.threads); }
void wait_at(int barrier, int threads) { pause_at({State::waiting, barrier, threads}); }

bool vote_at(int barrier, int threads, bool condition) {
  scheduler.votes.at(barrier) |= condition;
  wait_at(barrier, threads);
  return scheduler.outcomes[barrier];
}

}  // namespace emulation
