#include "metal_queue.h"

#include <stdexcept>

#ifdef HALOFUSE_METAL_EXECUTOR

#include <dlfcn.h>

#include <array>
#include <cstdint>
#include <string>

namespace halofuse::test {
namespace {

template <class Function>
Function* function_named(const std::string& name) {
  static void* const library = dlopen(HALOFUSE_METAL_EXECUTOR, RTLD_NOW);
  void* const function = library == nullptr ? nullptr : dlsym(library, name.c_str());
  if (function == nullptr) throw std::runtime_error(dlerror());
  return reinterpret_cast<Function*>(function);
}

}  // namespace

bool has_metal_executor() { return true; }

void encode_and_wait(const std::vector<MetalLaunch>& launches) {
  const auto dispatch =
      function_named<bool(void (*)(), const void* const*, int, std::uint32_t)>("dispatch");
  for (const MetalLaunch& launch : launches) {
    // An unused slot stays null, so that a kernel which touched it would crash.
    std::array<const void*, 1 + MetalLaunch::kBuffers> arguments = {launch.parameters.data()};
    for (int slot = 0; slot < MetalLaunch::kBuffers; ++slot) {
      const auto* buffer = static_cast<const MetalBuffer*>(launch.buffers[slot]);
      if (buffer != nullptr) arguments[1 + slot] = buffer->contents;
    }
    const std::string name(launch.kernel);
    if (!dispatch(function_named<void()>(name), arguments.data(), MetalLaunch::kGroupSize,
                  static_cast<std::uint32_t>(launch.groups))) {
      throw std::runtime_error(name + ": only some of a threadgroup reached a barrier");
    }
  }
}

}  // namespace halofuse::test

#else

bool halofuse::test::has_metal_executor() { return false; }

void halofuse::test::encode_and_wait(const std::vector<MetalLaunch>& /*launches*/) {
  throw std::logic_error("this build has no Metal executor");
}

#endif
