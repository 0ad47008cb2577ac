#include "backends/metal/backend.h"

#include <array>
#include <cstring>
#include <sstream>
#include <string>

#include "backends/memo.h"

namespace halofuse::metal {
namespace {

// What entry.h wants to know of a kernel that binds its first `count` slots.
std::string buffer_macros(int count) {
  std::ostringstream arguments;
  std::ostringstream names;
  for (int index = 1; index <= count; ++index) {
    const std::string number = std::to_string(index);
    arguments << " device uint8_t* buffer" << number << " [[buffer(" << number << ")]],";
    names << " buffer" << number << ",";
  }
  return "#define HF_BUFFER_ARGUMENTS" + arguments.str() + "\n#define HF_BUFFER_NAMES" +
         names.str() + "\n";
}

}  // namespace

void submit(const Context& context, const Launch& launch) {
  static_assert(kGroupSize == MetalLaunch::kGroupSize);
  auto& shaders = process_wide<std::array<KernelMemo<std::string>, kMaxBuffers + 1>>();
  int count = kMaxBuffers;
  while (count > 0 && launch.buffers.at[count - 1] == nullptr) --count;

  MetalLaunch& planned = context.launches->emplace_back();
  planned.source = shaders[count].get(launch.kernel, [&] {
    return launch.kernel.program("backends/metal/entry.h", launch.parameters.size(),
                                 buffer_macros(count));
  });
  planned.kernel = launch.kernel.name;
  planned.groups = launch.grid.blocks;
  planned.parameters.resize(launch.parameters.size() / 4);
  std::memcpy(planned.parameters.data(), launch.parameters.data(), launch.parameters.size());
  planned.buffers.assign(launch.buffers.at, launch.buffers.at + count);
}

}  // namespace halofuse::metal
