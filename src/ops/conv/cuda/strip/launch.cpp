#include "ops/conv/cuda/strip/launch.h"

#include <algorithm>
#include <cstdlib>
#include <limits>

#include "backends/cuda/formats.h"
#include "backends/gpu.h"
#include "ops/conv/cuda/strip/plan.h"

namespace halofuse::conv::strip {
namespace {

constexpr std::string_view kFilter = "conv_strip_filter";
constexpr std::string_view kCorrelation = "conv_strip_correlation";

bool is_readable(const Field& field) {
  constexpr int64_t kLongestStride = std::numeric_limits<int32_t>::max() / sizeof(float);
  const Layout& at = field.layout;
  return has_packed_channels(at) && std::max(std::abs(at.row), at.column) <= kLongestStride;
}

// Tensor cores are the quicker wherever the image fills enough of their tiles.
bool is_small(const Stencil& stencil) {
  constexpr int kMostRows = 64;
  const int side = std::min(stencil.size.rows, stencil.size.columns);
  return stencil.size.rows <= kMostRows && (stencil.windows[0].layout.type == kFloat32 ||
                                            side <= (tap_count(stencil) <= 9 ? 24 : 12));
}

// A strip is one warp's, however tall, so with few of them most of the GPU would wait.
bool fills_the_gpu(const Stencil& stencil, const Context& context) {
  const int64_t strips = stencil.images * ceil_div(stencil.size.columns, kRun);
  return strips * ceil_div<int64_t>(stencil.channels, kWarpSize) >=
         int64_t{kWarps} * core_count(context);
}

// `centre` is a filter's output, or a correlation's upstream gradient.
bool is_served(const Stencil& stencil, const Field& centre, const Candidate& candidate) {
  return candidate.may_run_on_cuda() &&
         candidate.needs(is_readable(stencil.windows[0]) && is_readable(centre) &&
                             stencil.channels >= kWarpSize,
                         "channels-last tensors of at least 32 channels") &&
         candidate.needs(!is_double(stencil), "a dtype narrower than float64") &&
         candidate.needs(std::max(stencil.taps.rows, stencil.taps.columns) <= kLongestKernelSide,
                         "a kernel of at most 7 x 7") &&
         candidate.needs(is_small(stencil) &&
                             std::max(position_count(stencil), stencil.channels) <= kLongestSide,
                         "a smaller image") &&
         candidate.needs(fills_the_gpu(stencil, candidate.context), "more images or channels");
}

// As many blocks as the GPU holds at once, since each has a fixed cost: a filter's loads its taps,
// and a correlation's leaves a part to be added up.
Parameters plan_for(const Stencil& stencil, const Context& context) {
  const int groups = ceil_div(static_cast<int>(stencil.channels), kWarpSize);
  const int across = ceil_div(stencil.size.columns, kRun);
  const int strips = static_cast<int>(stencil.images) * across;
  const int resident = core_count(context) * blocks_per_core(tap_count(stencil));
  const int turns = ceil_div(strips, kWarps * std::max(resident / groups, 1));
  return {stencil, Divisor(groups), Divisor(across), strips, ceil_div(strips, kWarps * turns)};
}

void launch_plan(const Context& context, std::string_view name, std::string_view type,
                 int warps_in_shared, const Parameters& plan, const Buffers& buffers) {
  launch_tuned(context,
               KernelSpec(name, "ops/conv/cuda/strip/kernels.cuh", type)
                   .with_type("Format", format_name(plan.stencil.windows[0].layout.type))
                   .with("tap_rows", plan.stencil.taps.rows)
                   .with("tap_columns", plan.stencil.taps.columns),
               {int64_t{plan.groups.value} * plan.parts, kWarps * kWarpSize,
                sizeof(float) * warps_in_shared * kWarpSize * row_floats(tap_count(plan.stencil))},
               plan, buffers);
}

}  // namespace

bool filter(const Stencil& stencil, const Buffers& buffers, const Context& context) {
  if (!is_served(stencil, stencil.output, {context, kFilter})) return false;
  launch_plan(context, kFilter, "conv::strip::Filter<Format, tap_rows, tap_columns>", 1,
              plan_for(stencil, context), buffers);
  return true;
}

std::optional<PartialSums> correlate(const Stencil& stencil, Buffers buffers, Workspace& workspace,
                                     const Context& context) {
  if (!is_served(stencil, stencil.centres[0], {context, kCorrelation})) return std::nullopt;
  const Parameters plan = plan_for(stencil, context);
  const auto sums = PartialSums::take<float>(workspace, plan.parts, part_size(stencil, 1));
  buffers.at[kSums] = sums.memory;
  launch_plan(context, kCorrelation, "conv::strip::Correlation<Format, tap_rows, tap_columns>",
              kWarps, plan, buffers);
  return sums;
}

}  // namespace halofuse::conv::strip
