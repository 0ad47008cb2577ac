#include "backends/gpu.h"

#include "backends/cuda/backend.h"
#include "backends/metal/backend.h"
#include "halofuse/backends.h"
#include "halofuse/explain.h"

namespace halofuse {

GpuLimits limits_of(const Context& context) {
  return context.device == Device::cuda ? cuda::limits_of(context.device_index) : metal::kLimits;
}

bool can_read_back(const Context& context) {
  return context.device == Device::cuda ? cuda_capture(context.stream) == 0
                                        : static_cast<bool>(context.read_back);
}

void read_back(const Context& context, const void* workspace, void* host, std::size_t bytes) {
  context.device == Device::cuda ? cuda::read_back(context, workspace, host, bytes)
                                 : context.read_back(workspace, host, bytes);
}

void submit(const Context& context, const Launch& launch) {
  if (launch.grid.blocks == 0) return;
  const bool is_cuda = context.device == Device::cuda;
  if (context.explanation != nullptr) {
    note_launch(context, launch.kernel.name, is_cuda ? "CUDA" : "Metal", launch.grid.blocks,
                is_cuda ? "block" : "threadgroup");
    context.explanation->choices.back().configuration = launch.kernel.configuration();
  }
  is_cuda ? cuda::submit(context, launch) : metal::submit(context, launch);
}

}  // namespace halofuse
