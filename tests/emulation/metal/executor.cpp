#include "executor.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <exception>
#include <functional>
#include <map>
#include <mutex>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include "../fibers.h"
#include "../programs.h"

namespace {

using Position = std::uint32_t __attribute__((vector_size(8)));
constexpr std::size_t kArguments = 21;
using Arguments = std::array<const void*, kArguments>;

// A shader's first two lines declare its buffers, and how many there are follows from its facts.
// With as many as any has, it too shares a binary. The others are null either way.
std::string with_every_buffer(std::string_view source) {
  std::string arguments = "#define HF_BUFFER_ARGUMENTS";
  std::string names = "\n#define HF_BUFFER_NAMES";
  for (std::size_t index = 1; index < kArguments; ++index) {
    const std::string name = " buffer" + std::to_string(index) + ",";
    arguments += " device uint8_t*" + name;
    names += name;
  }
  return arguments + names + std::string(source.substr(source.find("\n#line")));
}

const emulation::Program& program_of(std::string_view source) {
  static std::map<std::size_t, emulation::Program> programs;
  const std::size_t key = std::hash<std::string_view>{}(source);
  if (!programs.contains(key))
    programs[key] = emulation::load_program(with_every_buffer(source), "metal");
  return programs[key];
}

template <std::size_t... Index>
void call(void* kernel, const Arguments& arguments, Position position,
          std::index_sequence<Index...> /*indices*/) {
  using Entry = void (*)(std::tuple_element_t<Index, Arguments>..., Position);
  reinterpret_cast<Entry>(kernel)(arguments[Index]..., position);
}

void run(const emulation::Program& program, const char* name, const Arguments& arguments,
         int group_size, std::uint32_t groups) {
  void* const kernel = dlsym(program.library, name);
  if (kernel == nullptr) throw std::runtime_error("the shader has no kernel " + std::string(name));
  auto* const begin = static_cast<char*>(dlsym(program.library, "__bss_start"));
  auto* const end = static_cast<char*>(dlsym(program.library, "_end"));
  if (begin == nullptr || end == nullptr) throw std::runtime_error("no threadgroup memory");
  program.take_effect();
  for (std::uint32_t group = 0; group < groups; ++group) {
    std::memset(begin, 0xff, end - begin);  // NaN
    emulation::run_block(group_size, [&] {
      const Position position = {static_cast<std::uint32_t>(emulation::current_thread()), group};
      call(kernel, arguments, position, std::make_index_sequence<kArguments>());
    });
  }
}

}  // namespace

extern "C" void emulated_threadgroup_barrier() { emulation::block_barrier(); }

const char* emulated_dispatch(const char* source, const char* kernel, const void* const* arguments,
                              int count, int group_size, std::uint32_t groups) try {
  static std::mutex mutex;  // A shader's threadgroup memory is static.
  const std::lock_guard lock(mutex);
  Arguments all = {};
  if (std::cmp_greater(count, all.size())) return "too many buffers";
  std::copy_n(arguments, count, all.begin());
  run(program_of(source), kernel, all, group_size, groups);
  return nullptr;
} catch (const std::exception& error) {
  thread_local std::string what;
  what = error.what();
  return what.c_str();
}
