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
constexpr std::size_t kArguments = 31;  // the most that Metal binds
using Arguments = std::array<const void*, kArguments>;

// A shader's first two lines declare its buffers, and how many there are follows from its facts.
// With as many as any has, it too shares a binary. The others are null either way.
std::string with_every_buffer(std::string_view source) {
  constexpr std::string_view kMost = "kMaxBuffers = ";
  const int most = std::stoi(std::string(source.substr(source.find(kMost) + kMost.size(), 4)));
  std::string arguments = "#define HF_BUFFER_ARGUMENTS";
  std::string names = "\n#define HF_BUFFER_NAMES";
  for (int index = 1; index <= most; ++index) {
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

struct Call {
  void* kernel;
  const Arguments& arguments;
  std::uint32_t group;
};

// The position travels in a vector register, so a kernel finds it after any number of buffers.
template <std::size_t... Index>
void run_thread(const Call& call, std::index_sequence<Index...> /*indices*/) {
  const Position position = {static_cast<std::uint32_t>(emulation::current_thread()), call.group};
  using Entry = void (*)(std::tuple_element_t<Index, Arguments>..., Position);
  reinterpret_cast<Entry>(call.kernel)(call.arguments[Index]..., position);
}

void run(const emulation::Program& program, const char* name, const Arguments& arguments,
         int group_size, std::uint32_t groups) {
  void* const kernel = dlsym(program.library, name);
  if (kernel == nullptr) throw std::runtime_error("the shader has no kernel " + std::string(name));
  auto* const begin = static_cast<char*>(dlsym(program.library, "__bss_start"));
  auto* const end = static_cast<char*>(dlsym(program.library, "_end"));
  if (begin == nullptr || end == nullptr) throw std::runtime_error("no threadgroup memory");
  const auto thread = [](void* call) {
    run_thread(*static_cast<const Call*>(call), std::make_index_sequence<kArguments>());
  };
  const auto lock = program.take_effect();
  for (Call call = {kernel, arguments, 0}; call.group < groups; ++call.group) {
    std::memset(begin, 0xff, end - begin);  // NaN
    emulation::run_block(group_size, thread, &call);
  }
}

}  // namespace

extern "C" void emulated_threadgroup_barrier() { emulation::block_barrier(); }

const char* emulated_dispatch(const char* source, const char* kernel, const void* const* arguments,
                              int count, int group_size, std::uint32_t groups) try {
  static std::mutex mutex;  // for the table of programs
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
