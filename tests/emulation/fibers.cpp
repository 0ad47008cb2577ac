// A fiber is entered once through ucontext, and from then on through _setjmp, which makes no system
// call. A fortified longjmp refuses to change stacks.
#undef _FORTIFY_SOURCE

#include "fibers.h"

#include <ucontext.h>

#include <algorithm>
#include <array>
#include <csetjmp>
#include <cstddef>
#include <memory>
#include <stdexcept>
#include <utility>
#include <vector>

// Both are null unless the program has AddressSanitizer.
// NOLINTBEGIN: the names are the sanitizer's.
extern "C" {
[[gnu::weak]] void __sanitizer_start_switch_fiber(void** frames, const void* bottom, size_t size);
[[gnu::weak]] void __sanitizer_finish_switch_fiber(void* frames, const void** bottom, size_t* size);
}
// NOLINTEND

namespace emulation {
namespace {

constexpr int kWarpSize = 32;
constexpr int kBarriers = 16;
constexpr std::size_t kStackBytes = std::size_t{256} * 1024;

enum class State { running, at_warp_barrier, waiting, done };

// Where a fiber has paused. The last two fields are for the block's barriers.
struct Stop {
  State state = State::running;
  int barrier = 0;
  int threads = 0;

  bool operator==(const Stop&) const = default;
};

struct Fiber {
  std::unique_ptr<char[]> stack{new char[kStackBytes]};
  std::jmp_buf resume{};
  Stop stop;
  void* frames = nullptr;
  bool started = false;
};

struct Scheduler {
  std::vector<std::unique_ptr<Fiber>> fibers;
  std::jmp_buf resume{};
  const std::function<void()>* body = nullptr;
  int threads = 0;
  void* frames = nullptr;
  const void* stack = nullptr;
  std::size_t stack_bytes = 0;
  int current = 0;
  bool backwards = false;
  std::array<bool, kBarriers> votes = {};
  std::array<bool, kBarriers> outcomes = {};
};

thread_local Scheduler scheduler;

// AddressSanitizer must be told of each change of stack, before and after it. Meanwhile `frames`
// holds its record of the stack that was left.
void leave_for(const void* stack, std::size_t bytes, void** frames) {
  if (__sanitizer_start_switch_fiber != nullptr) {
    __sanitizer_start_switch_fiber(frames, stack, bytes);
  }
}

void arrive(void* frames, const void** from = nullptr, std::size_t* bytes = nullptr) {
  if (__sanitizer_finish_switch_fiber != nullptr) {
    __sanitizer_finish_switch_fiber(frames, from, bytes);
  }
}

Fiber& current_fiber() { return *scheduler.fibers[scheduler.current]; }

// NOLINTBEGIN(cert-err52-cpp): switching stacks is the point.
__attribute__((noinline)) void pause_at(Stop stop) {
  current_fiber().stop = stop;
  leave_for(scheduler.stack, scheduler.stack_bytes, &current_fiber().frames);
  if (_setjmp(current_fiber().resume) == 0) _longjmp(scheduler.resume, 1);
  arrive(current_fiber().frames);
}

[[noreturn]] void fiber_main() {
  arrive(nullptr, &scheduler.stack, &scheduler.stack_bytes);
  for (;;) {
    (*scheduler.body)();
    pause_at({State::done});
  }
}

__attribute__((noinline)) void enter(int thread_id) {
  scheduler.current = thread_id;
  if (_setjmp(scheduler.resume) != 0) return arrive(scheduler.frames);
  Fiber& fiber = current_fiber();
  leave_for(fiber.stack.get(), kStackBytes, &scheduler.frames);
  if (fiber.started) _longjmp(fiber.resume, 1);
  fiber.started = true;
  static thread_local ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = fiber.stack.get();
  context.uc_stack.ss_size = kStackBytes;
  makecontext(&context, fiber_main, 0);
  setcontext(&context);
}
// NOLINTEND(cert-err52-cpp)

[[noreturn]] void fail() {
  scheduler.fibers.clear();
  throw std::runtime_error("only some of the threads reached a barrier");
}

int in_order(int index, int count) { return scheduler.backwards ? count - 1 - index : index; }

// Runs a warp to the next of the block's barriers, or to its end.
Stop run_warp(int first, int count) {
  const auto begin = scheduler.fibers.begin() + first;
  for (;;) {
    for (int lane = 0; lane < count; ++lane) enter(first + in_order(lane, count));
    const Stop stop = (*begin)->stop;
    if (std::any_of(begin, begin + count, [&](const auto& fiber) { return fiber->stop != stop; })) {
      fail();
    }
    if (stop.state != State::at_warp_barrier) return stop;
  }
}

}  // namespace

void run_block(int threads, const std::function<void()>& body) {
  while (static_cast<int>(scheduler.fibers.size()) < threads) {
    scheduler.fibers.push_back(std::make_unique<Fiber>());
  }
  scheduler.body = &body;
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
