// Spreads numbered tasks over threads.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string_view>

#include "halofuse/context.h"

namespace halofuse::cpu {

// Scratch memory is aligned for the widest vectors, and starts zeroed.
using Task = std::function<void(std::int64_t index, void* scratch)>;

// Runs task(0) to task(count - 1), each thread with its own scratch memory. `work` is a rough count
// of the arithmetic in all of them: a small job is not worth waking threads for. Threads take tasks
// as they come free, so a task's result must not depend on which thread runs it, nor on what an
// earlier task left in the scratch memory. A task must not throw.
void run_tasks(const Context& context, std::string_view kernel, std::int64_t count, double work,
               std::size_t scratch_bytes, const Task& task);

}  // namespace halofuse::cpu
