// Which calls the tuned kernel takes, and its launch.
#include <algorithm>
#include <cstdlib>

#include "backends/gpu.h"
#include "halofuse/tensor.h"
#include "ops/filter/call.h"
#include "ops/filter/cuda/columns_layout.h"

namespace halofuse::filter {
namespace {

constexpr std::string_view kName = "filter_columns";

void launch_shape(const Call<float>& call, int step, const Context& context) {
  const Problem& problem = call.problem;
  const Layout& output = problem.output;
  const int length = problem.along.outputs * step;
  const int64_t outer_strides = output.image | output.row | (step == 1 ? output.channel : 0);
  const bool packed = output.type == kFloat32 && output.column == step &&
                      (outer_strides | length) % 4 == 0 &&
                      reinterpret_cast<std::uintptr_t>(call.buffers.at[kOutput]) % 16 == 0;
  const auto element_bytes = static_cast<uint32_t>(size_of(static_cast<DType>(problem.input.type)));
  ColumnsLaunch launch = {
      problem,
      element_bytes,
      element_bytes * static_cast<uint32_t>(problem.input.row),
      static_cast<uint32_t>(ceil_div(length, owned_columns(problem.down.radius, step))),
      static_cast<uint32_t>(ceil_div(problem.down.outputs, kColumnsRows)),
      static_cast<uint32_t>(problem.channels / step),
      packed,
      {},
      {}};
  std::copy_n(call.down.values.begin(), size_of_window(problem.down), launch.down_taps);
  std::copy_n(call.along.values.begin(), size_of_window(problem.down), launch.along_taps);
  const int64_t blocks = problem.images * (problem.channels / step) * launch.bands * launch.strips;
  launch_tuned(
      context,
      KernelSpec(kName, "ops/filter/cuda/columns.cuh", "filter::ColumnsKernel<radius, step, Known>")
          .with("radius", problem.down.radius)
          .with("step", step)
          .knowing("input", problem.input.type)
          .knowing("output", output.type),
      {blocks, kColumnsThreads, sizeof(ColumnsShared)}, launch, call.buffers);
}

// The kernel keeps offsets within a plane in 32 bits.
bool fits_32_bits(int64_t stride, int64_t count) {
  return stride >= 0 && stride < (int64_t{1} << 30) / count;
}

}  // namespace

bool launch_columns(const Call<float>& call, const Context& context) {
  const Problem& problem = call.problem;
  const Layout& output = problem.output;
  const bool interleaved = problem.channels == 3 && output.column == 3 * output.channel;
  const int64_t length = int64_t{problem.along.outputs} * (interleaved ? 3 : 1);
  const int radius = problem.down.radius;
  const Candidate tuned = {context, kName};
  // Narrower images would leave most of a block idle, and other interleavings most of a sector.
  const bool serves =
      tuned.may_run_on_cuda() && tuned.needs(length >= 48, "rows of at least 48 elements") &&
      tuned.needs(interleaved || output.column == 1,
                  "planar channels, or three interleaved ones") &&
      tuned.needs(radius == problem.along.radius && radius >= 1 && radius <= kLargestRadius,
                  "a square window of 3 to 15 taps") &&
      tuned.needs(problem.input.type != kInt16 && problem.input.type != kInt32,
                  "floating point, uint8 or uint16") &&
      tuned.needs(call.down.source.type == kAbsent && call.along.source.type == kAbsent,
                  "taps on the host") &&
      tuned.needs(fits_32_bits(problem.input.row, problem.down.inputs) &&
                      fits_32_bits(output.column, length),
                  "planes of under 2^30 elements");
  if (!serves) return false;
  launch_shape(call, interleaved ? 3 : 1, context);
  return true;
}

}  // namespace halofuse::filter
