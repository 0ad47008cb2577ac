// Linked with the compiled shader text; runs one dispatch of one of its kernels.
#include <cstdint>
#include <cstring>
#include <exception>
#include <utility>

#include "../fibers.h"

namespace {

using Position = std::uint32_t __attribute__((vector_size(8)));
constexpr std::size_t kArguments = 21;

template <std::size_t... Index>
void call(void (*kernel)(), void* const* arguments, Position position,
          std::index_sequence<Index...> /*indices*/) {
  using Entry = void (*)(decltype(Index, static_cast<void*>(nullptr))..., Position);
  reinterpret_cast<Entry>(kernel)(arguments[Index]..., position);
}

}  // namespace

extern "C" {

// The linker's names for the ends of a section.
extern char threadgroup_begin[] __asm__("__start_threadgroup_memory");
extern char threadgroup_end[] __asm__("__stop_threadgroup_memory");

void emulated_threadgroup_barrier() { emulation::block_barrier(); }

// Returns whether every barrier was reached by all of its threadgroup.
bool dispatch(void (*kernel)(), void* const* arguments, int group_size, std::uint32_t groups) {
  try {
    for (std::uint32_t group = 0; group < groups; ++group) {
      std::memset(threadgroup_begin, 0xff, threadgroup_end - threadgroup_begin);  // NaN
      emulation::run_block(group_size, [&] {
        const Position position = {static_cast<std::uint32_t>(emulation::current_thread()), group};
        call(kernel, arguments, position, std::make_index_sequence<kArguments>());
      });
    }
  } catch (const std::exception&) {
    return false;
  }
  return true;
}
}
