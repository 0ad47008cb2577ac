#include "ops/conv/passes.h"

#include <algorithm>

#include "backends/cpu/team.h"
#include "backends/gpu.h"
#include "ops/conv/cpu/stencil.h"
#include "ops/conv/cuda/mma/launch.h"
#include "ops/conv/cuda/strip/launch.h"
#include "ops/conv/cuda/tiled/launch.h"
#include "ops/conv/gpu/stencil_direct.h"
#include "ops/conv/partial_sums.h"

namespace halofuse::conv {
namespace {

// How finely a sum is shared out.
constexpr int64_t kGpuGroups = 2048;

template <class Formula>
constexpr FormulaSpec named(Formula /*formula*/, std::string_view type,
                            std::string_view direct_kernel = {}) {
  return {type,
          direct_kernel,
          Formula::kWindows,
          Formula::kCentres,
          Formula::kTapValues,
          Formula::kSumCount,
          Formula::kLinear};
}

FormulaSpec spec_of(Depthwise of) { return named(of, "conv::Depthwise"); }
FormulaSpec spec_of(WeightGradient of) { return named(of, "conv::WeightGradient"); }
FormulaSpec spec_of(Integrated of) { return named(of, "conv::Integrated", "conv_integrated"); }
FormulaSpec spec_of(SrcGradient of) { return named(of, "conv::SrcGradient", "conv_src_gradient"); }
FormulaSpec spec_of(DestGradient of) {
  return named(of, "conv::DestGradient", "conv_dest_gradient");
}
FormulaSpec spec_of(PositionGradients of) {
  return named(of, "conv::PositionGradients", "conv_position_gradients");
}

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

KernelSpec direct_kernel(std::string_view type, const FormulaSpec& formula,
                         const Stencil& stencil) {
  return KernelSpec(formula.direct_kernel, "ops/conv/gpu/stencil_direct.h", type)
      .with_type("Formula", formula.type)
      .with_type("Real", is_double(stencil) ? "double" : "float");
}

bool filter_on_gpu(const Stencil& stencil, const FormulaSpec& formula, const Buffers& buffers,
                   const Context& context) {
  if (formula.is_linear &&
      (strip::filter(stencil, buffers, context) || mma::filter(stencil, buffers, context)))
    return true;
  if (tiled::filter(stencil, formula, buffers, context)) return true;
  if (formula.is_linear) return false;
  launch(context, direct_kernel("conv::DirectFilter<Formula, Real>", formula, stencil),
         ceil_div<int64_t>(stencil.channels * position_count(stencil), kGroupSize), stencil,
         buffers);
  return true;
}

std::optional<PartialSums> correlate_on_gpu(const Stencil& stencil, const FormulaSpec& formula,
                                            Buffers buffers, Workspace& workspace,
                                            const Context& context) {
  if (formula.is_linear) {
    if (auto sums = strip::correlate(stencil, buffers, workspace, context)) return sums;
    if (auto sums = mma::correlate(stencil, buffers, workspace, context)) return sums;
  }
  if (auto sums = tiled::correlate(stencil, formula, buffers, workspace, context)) return sums;
  if (formula.is_linear) return std::nullopt;
  const int64_t taps = stencil.channels * tap_count(stencil);
  const int64_t parts = std::min(ceil_div(kGpuGroups, taps),
                                 ceil_div<int64_t>(position_count(stencil), 8 * kGroupSize));
  const PartialSums sums = with_real(is_double(stencil), [&]<class Real>(Real) {
    return PartialSums::take<Real>(workspace, parts, part_size(stencil, formula.sums));
  });
  buffers.at[kSums] = sums.memory;
  launch(context, direct_kernel("conv::DirectCorrelation<Formula, Real>", formula, stencil),
         taps * parts, StencilInParts{stencil, parts}, buffers);
  return sums;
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
  if (context.device != Device::cpu)
    return filter_on_gpu(stencil, spec_of(Formula{}), pass.buffers, context);
  filter_on_cpu<Formula>(stencil, pass.buffers, context);
  return true;
}

template <class Formula>
std::optional<PartialSums> run_correlation(const StencilPass& pass, Workspace& workspace,
                                           const Context& context) {
  if (is_empty(pass.stencil)) return PartialSums::take<float>(workspace, 0, 0);
  const Stencil stencil = with_images_as_rows(pass.stencil);
  if (context.device != Device::cpu)
    return correlate_on_gpu(stencil, spec_of(Formula{}), pass.buffers, workspace, context);
  return correlate_on_cpu<Formula>(stencil, pass.buffers, workspace, context);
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
