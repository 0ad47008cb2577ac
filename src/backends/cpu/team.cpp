#include "backends/cpu/team.h"

#include <algorithm>
#include <atomic>
#include <memory>
#include <system_error>
#include <thread>
#include <vector>

#include "backends/cpu/instruction_sets.h"
#include "backends/explain.h"
#include "halofuse/backends.h"
#include "halofuse/error.h"

namespace halofuse::cpu {
namespace {

// About 50 microseconds of arithmetic, which is what starting a thread costs.
constexpr double kLeastWorkPerThread = 1e6;

struct alignas(64) CacheLine {
  std::byte bytes[64];
};

struct Team {
  const Task& task;
  std::int64_t count;
  std::size_t lines_each;
  std::unique_ptr<CacheLine[]> scratch;
  std::atomic<std::int64_t> next{0};

  static void work(std::int64_t worker, std::int64_t /*last*/, void* state) {
    Team& team = *static_cast<Team*>(state);
    // Each thread clears its own: for one thread to clear them all can take as long as the work.
    CacheLine* scratch = team.scratch.get() + worker * team.lines_each;
    std::fill_n(scratch, team.lines_each, CacheLine{});
    for (std::int64_t index = team.next++; index < team.count; index = team.next++) {
      team.task(index, scratch);
    }
  }
};

// No thread outlives the call, so a forked child inherits no pool in an unknown state.
void work_on_new_threads(Team& team, std::int64_t workers) {
  std::vector<std::thread> threads;
  threads.reserve(workers);
  for (std::int64_t worker = 1; worker < workers; ++worker) {
    try {
      threads.emplace_back(Team::work, worker, worker + 1, &team);
    } catch (const std::system_error&) {
      break;  // The threads that did start take all the tasks between them.
    }
  }
  Team::work(0, 1, &team);
  for (std::thread& thread : threads) thread.join();
}

}  // namespace

void run_tasks(const Context& context, std::string_view kernel, std::int64_t count, double work,
               std::size_t scratch_bytes, const Task& task) {
  if (count == 0) return;
  static const std::int64_t cores = std::thread::hardware_concurrency();
  const std::int64_t workers =
      std::max<std::int64_t>(1, std::min({context.threads > 0 ? context.threads : cores, count,
                                          static_cast<std::int64_t>(work / kLeastWorkPerThread)}));
  note_launch(context, kernel, name_of(instruction_set(context)), workers, "thread");
  const std::size_t lines = (scratch_bytes + sizeof(CacheLine) - 1) / sizeof(CacheLine);
  Team team{task, count, lines, std::unique_ptr<CacheLine[]>(new CacheLine[workers * lines])};
  if (workers == 1 || context.parallel_for == nullptr) return work_on_new_threads(team, workers);
  if (context.parallel_for(0, workers, 1, Team::work, &team) != 0) {
    throw BackendError("halofuse: the caller's parallel_for reported a failure");
  }
}

}  // namespace halofuse::cpu
