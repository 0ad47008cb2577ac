#include "ops/conv/passes.h"

#include <algorithm>
#include <string_view>
#include <type_traits>

#include "backends/cpu/team.h"
#include "backends/gpu.h"
#include "ops/conv/cpu/stencil.h"
#include "ops/conv/cuda/mma.h"
#include "ops/conv/cuda/tiled.h"
#include "ops/conv/gpu/stencil_direct.h"
#include "ops/conv/partial_sums.h"

namespace halofuse::conv {
namespace {

// How finely a sum is shared out.
constexpr int64_t kGpuGroups = 2048;

template <class Formula>
constexpr std::string_view kMetalName =
    std::is_same_v<Formula, Integrated>    ? "conv_integrated"
    : std::is_same_v<Formula, SrcGradient> ? "conv_src_gradient"
                                           : "conv_dest_gradient";

template <class Formula>
constexpr std::string_view kTypeName =
    std::is_same_v<Formula, Integrated>    ? "conv::Integrated"
    : std::is_same_v<Formula, SrcGradient> ? "conv::SrcGradient"
                                           : "conv::DestGradient";

// Rows do not interact under a kernel of one row, so a batch of 1-D signals can be tiled as the
// rows of one image.
Stencil with_images_as_rows(Stencil stencil) {
  if (stencil.size.rows != 1 || stencil.window_size.rows != 1 || stencil.taps.rows != 1 ||
      stencil.images > kLongestSide) {
    return stencil;
  }
  stencil.size.rows = stencil.window_size.rows = static_cast<int32_t>(stencil.images);
  stencil.images = 1;
  for (Field* field : {stencil.windows, stencil.windows + 1, stencil.centres, stencil.centres + 1,
                       &stencil.output}) {
    field->layout.row = field->layout.image;
  }
  return stencil;
}

bool is_empty(const Stencil& stencil) { return stencil.channels * position_count(stencil) == 0; }

[[maybe_unused]] [[maybe_unused]] bool is_tuned(const Stencil& stencil, const Candidate& tuned) {
  return tuned.may_run_on_cuda() &&
         tuned.needs(!is_double(stencil), "a dtype narrower than float64");
}

PartsTarget target_for(const std::optional<OutputView>& gradient, int64_t first) {
  if (!gradient) return {};
  const Dims& shape = gradient->shape;
  const Dims& strides = gradient->strides;
  const int rank = shape.rank();
  const auto size = [&](int back) { return back <= rank ? shape[rank - back] : 1; };
  const auto stride = [&](int back) { return back <= rank ? strides[rank - back] : 0; };
  return {first,
          shape.product(),
          size(3),
          {static_cast<int32_t>(size(2)), static_cast<int32_t>(size(1))},
          {stride(4), stride(3), 0, stride(2), stride(1), element_of(gradient->dtype)}};
}

}  // namespace

void add_parts(const PartialSums& sums, const std::optional<OutputView>& first,
               const std::optional<OutputView>& second, int64_t second_start,
               const Context& context, const Terms& terms) {
  const Parts parts = {sums.count,
                       sums.stride,
                       {target_for(first, 0), target_for(second, second_start)},
                       terms.pass};
  const Buffers buffers = {
      {sums.memory, bytes_of(first), bytes_of(second), terms.input, terms.upstream}};
  const int64_t elements = element_count(parts);
  with_real(sums.is_double, [&]<class Real>(Real) {
    if (context.device != Device::cpu) {
      const auto groups = ceil_div<int64_t>(elements, PartsKernel<Real>::kElements);
      return launch(context,
                    KernelSpec("conv_parts", "ops/conv/partial_sums.h", "conv::PartsKernel<Real>")
                        .with_real<Real>(),
                    groups, parts, buffers);
    }
    constexpr int64_t kChunk = 1024;
    const auto work = static_cast<double>(32 * elements * (parts.count + 4));
    cpu::run_tasks(
        context, "conv_parts", ceil_div(elements, kChunk), work, 0, [&](int64_t task, void*) {
          for (int64_t i = task * kChunk; i < std::min((task + 1) * kChunk, elements); ++i) {
            Real sum = sum_of_parts<Real>(parts, buffers, i, 0, 1);
            if (needs_recount(parts, i, sum))
              sum = sum_of_terms<Real>(parts.terms, buffers, i, 0, 1);
            store_gradient(parts, buffers, i, sum);
          }
        });
  });
}

StencilPass::StencilPass(int64_t images, int64_t channels, Size size, Size kernel) {
  stencil.images = images;
  stencil.channels = channels;
  stencil.size = stencil.window_size = size;
  stencil.taps = kernel;
  stencil.top = kernel.rows / 2;
  stencil.left = kernel.columns / 2;
  stencil.biases = kNoLayout;
}

void StencilPass::bind(int slot, const InputView& view, const ImageAxes& axes,
                       int64_t first_channel) {
  const Layout layout = axes.layout(view);
  const Field field = {layout, first_channel * layout.channel};
  buffers.at[slot] = bytes_of(view);
  switch (slot) {
    case kGains: stencil.gains = layout; break;
    case kShifts: stencil.shifts = layout; break;
    case kBiases: stencil.biases = layout; break;
    case kSums: stencil.output = field; break;
    default:
      (slot < kCentre ? stencil.windows[slot - kWindow] : stencil.centres[slot - kCentre]) = field;
  }
}

template <class Formula>
bool run_filter(const StencilPass& pass, const Context& context) {
  if (is_empty(pass.stencil)) return true;
  const Stencil stencil = with_images_as_rows(pass.stencil);
  if constexpr (kWithCuda) {
    if (Formula::kLinear && mma::filter(stencil, pass.buffers, context)) return true;
    if (is_tuned(stencil, {context, kTiledFilter}) &&
        filter_in_tiles<Formula>(stencil, pass.buffers, context)) {
      return true;
    }
  }
  if (context.device == Device::cpu) {
    filter_on_cpu<Formula>(stencil, pass.buffers, context);
    return true;
  }
  return with_real(is_double(stencil), [&]<class Real>(Real) {
    if constexpr (!Formula::kLinear) {
      const auto groups = ceil_div<int64_t>(stencil.channels * position_count(stencil), kGroupSize);
      launch(context,
             KernelSpec(kMetalName<Formula>, "ops/conv/gpu/stencil_direct.h",
                        "conv::DirectFilter<Formula, Real>")
                 .with_real<Real>()
                 .with_type("Formula", kTypeName<Formula>),
             groups, stencil, pass.buffers);
    }
    return !Formula::kLinear;
  });
}

template <class Formula>
std::optional<PartialSums> run_correlation(const StencilPass& pass, Workspace& workspace,
                                           const Context& context) {
  if (is_empty(pass.stencil)) return PartialSums::take<float>(workspace, 0, 0);
  const Stencil stencil = with_images_as_rows(pass.stencil);
  Buffers buffers = pass.buffers;
  if constexpr (kWithCuda) {
    if constexpr (Formula::kLinear) {
      if (auto sums = mma::correlate(stencil, buffers, workspace, context)) return sums;
    }
    if (is_tuned(stencil, {context, kTiledCorrelation})) {
      if (auto sums = correlate_in_tiles<Formula>(stencil, buffers, workspace, context))
        return sums;
    }
  }
  if (context.device == Device::cpu) {
    return correlate_on_cpu<Formula>(stencil, buffers, workspace, context);
  }
  return with_real(is_double(stencil), [&]<class Real>(Real) {
    std::optional<PartialSums> sums;
    if constexpr (!Formula::kLinear) {
      const int64_t taps = stencil.channels * tap_count(stencil);
      const int64_t parts = std::min(ceil_div(kGpuGroups, taps),
                                     ceil_div<int64_t>(position_count(stencil), 8 * kGroupSize));
      sums = PartialSums::take<Real>(workspace, parts, part_size(stencil, Formula::kSumCount));
      buffers.at[kSums] = sums->memory;
      launch(context,
             KernelSpec("conv_position_gradients", "ops/conv/gpu/stencil_direct.h",
                        "conv::DirectCorrelation<conv::PositionGradients, Real>")
                 .with_real<Real>(),
             taps * parts, typename DirectCorrelation<Formula, Real>::Parameters{stencil, parts},
             buffers);
    }
    return sums;
  });
}

template bool run_filter<Depthwise>(const StencilPass&, const Context&);
template bool run_filter<Integrated>(const StencilPass&, const Context&);
template bool run_filter<SrcGradient>(const StencilPass&, const Context&);
template bool run_filter<DestGradient>(const StencilPass&, const Context&);
template std::optional<PartialSums> run_correlation<WeightGradient>(const StencilPass&, Workspace&,
                                                                    const Context&);
template std::optional<PartialSums> run_correlation<PositionGradients>(const StencilPass&,
                                                                       Workspace&, const Context&);

}  // namespace halofuse::conv
