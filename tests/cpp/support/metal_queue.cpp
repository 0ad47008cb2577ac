#include "metal_queue.h"

#include <stdexcept>

#ifdef HALOFUSE_TEST_EMULATION

#include <cstdint>
#include <string>

#include "emulation/metal/executor.h"

namespace halofuse::test {

bool has_metal_executor() { return true; }

void encode_and_wait(const std::vector<MetalLaunch>& launches) {
  for (const MetalLaunch& launch : launches) {
    // An unused slot stays null, so that a kernel which touched it would crash.
    std::vector<const void*> arguments = {launch.parameters.data()};
    for (const void* handle : launch.buffers) {
      const auto* buffer = static_cast<const MetalBuffer*>(handle);
      arguments.push_back(buffer == nullptr ? nullptr : buffer->contents);
    }
    const std::string name(launch.kernel);
    const char* error =
        emulated_dispatch(std::string(launch.source).c_str(), name.c_str(), arguments.data(),
                          static_cast<int>(arguments.size()), MetalLaunch::kGroupSize,
                          static_cast<std::uint32_t>(launch.groups));
    if (error != nullptr) throw std::runtime_error(name + ": " + error);
  }
}

}  // namespace halofuse::test

#else

bool halofuse::test::has_metal_executor() { return false; }

void halofuse::test::encode_and_wait(const std::vector<MetalLaunch>& /*launches*/) {
  throw std::logic_error("this build has no Metal executor");
}

#endif
