// A fiber is entered once through ucontext, and from then on through _setjmp, which makes no system
// call. A fortified longjmp refuses to change stacks.
#undef _FORTIFY_SOURCE

#include "fibers.h"

#include <ucontext.h>

#include <algorithm>
#include <csetjmp>
#include <cstddef>
#include <memory>
#include <stdexcept>
#include <vector>

namespace emulation {
namespace {

constexpr int kWarpSize = 32;
constexpr std::size_t kStackBytes = std::size_t{256} * 1024;

enum class State { at_warp_barrier, at_block_barrier, done };

struct Fiber {
  std::unique_ptr<char[]> stack{new char[kStackBytes]};
  std::jmp_buf resume{};
  State state = State::done;
  bool started = false;
};

struct Scheduler {
  std::vector<std::unique_ptr<Fiber>> fibers;
  std::jmp_buf resume{};
  const std::function<void()>* body = nullptr;
  int current = 0;
  bool backwards = false;
};

thread_local Scheduler scheduler;

// NOLINTBEGIN(cert-err52-cpp): switching stacks is the point.
__attribute__((noinline)) void pause_in(State state) {
  Fiber& fiber = *scheduler.fibers[scheduler.current];
  fiber.state = state;
  if (_setjmp(fiber.resume) == 0) _longjmp(scheduler.resume, 1);
}

[[noreturn]] void fiber_main() {
  for (;;) {
    (*scheduler.body)();
    pause_in(State::done);
  }
}

__attribute__((noinline)) void enter(int member) {
  scheduler.current = member;
  if (_setjmp(scheduler.resume) != 0) return;
  Fiber& fiber = *scheduler.fibers[scheduler.current];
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

// The state that these members share.
State common_state(int first, int count) {
  const auto begin = scheduler.fibers.begin() + first;
  const State state = (*begin)->state;
  if (std::any_of(begin, begin + count, [&](const auto& fiber) { return fiber->state != state; })) {
    scheduler.fibers.clear();
    throw std::runtime_error("only some of the threads reached a barrier");
  }
  return state;
}

int in_order(int index, int count) { return scheduler.backwards ? count - 1 - index : index; }

}  // namespace

void run_block(int members, const std::function<void()>& body) {
  while (static_cast<int>(scheduler.fibers.size()) < members) {
    scheduler.fibers.push_back(std::make_unique<Fiber>());
  }
  scheduler.body = &body;
  scheduler.backwards = !scheduler.backwards;
  const int warps = (members + kWarpSize - 1) / kWarpSize;
  do {
    for (int warp = 0; warp < warps; ++warp) {
      const int first = in_order(warp, warps) * kWarpSize;
      const int count = std::min(kWarpSize, members - first);
      do {
        for (int lane = 0; lane < count; ++lane) enter(first + in_order(lane, count));
      } while (common_state(first, count) == State::at_warp_barrier);
    }
  } while (common_state(0, members) == State::at_block_barrier);
}

int current_member() { return scheduler.current; }
void block_barrier() { pause_in(State::at_block_barrier); }
void warp_barrier() { pause_in(State::at_warp_barrier); }

}  // namespace emulation
