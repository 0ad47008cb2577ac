#include "backends/gpu.h"

#include "backends/metal/backend.h"
#include "backends/rehearsal.h"
#include "backends/vendor.h"
#include "halofuse/explain.h"

namespace halofuse {
namespace {

bool is_metal(const Context& context) { return context.device == Device::metal; }
Vendor& vendor_of(const Context& context) {
  return context.device == Device::cuda ? nvidia() : amd();
}

void refuse_rehearsal() {
  if (Rehearsal::current() != nullptr) throw Rehearsal::Spoiled();
}

}  // namespace

GpuLimits limits_of(const Context& context) {
  return is_metal(context) ? metal::kLimits : vendor_of(context).limits_of(context.device_index);
}

bool can_read_back(const Context& context) {
  refuse_rehearsal();
  if (is_metal(context)) return static_cast<bool>(context.read_back);
  return context.stream == nullptr || vendor_of(context).capture_of(context.stream) == 0;
}

void read_back(const Context& context, const void* workspace, void* host, std::size_t bytes) {
  refuse_rehearsal();
  is_metal(context) ? context.read_back(workspace, host, bytes)
                    : vendor_of(context).read_back(context, workspace, host, bytes);
}

void submit(const Context& context, const Launch& launch) {
  if (launch.grid.blocks == 0) return;
  if (context.explanation != nullptr) {
    const char* place = is_metal(context)                ? "Metal"
                        : context.device == Device::cuda ? "CUDA"
                                                         : "HIP";
    note_launch(context, launch.kernel.name, place, launch.grid.blocks,
                is_metal(context) ? "threadgroup" : "block");
    context.explanation->choices.back().configuration = launch.kernel.configuration();
  }
  if (is_metal(context)) return metal::submit(context, launch);
  const Vendor::Ready kernel = vendor_of(context).kernel_of(launch, context.device_index);
  const std::span parameters = launch.parameters;
  Rehearsal* const rehearsal = Rehearsal::current();
  if (rehearsal == nullptr)
    return kernel.start(launch.grid, parameters.data(), launch.buffers, context.stream);
  rehearsal->launches.push_back(
      {kernel, launch.grid, {parameters.begin(), parameters.end()}, launch.buffers});
}

}  // namespace halofuse
