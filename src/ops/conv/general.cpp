#include "ops/conv/general.h"

#include <algorithm>
#include <string_view>

#include "backends/cpu/team.h"
#include "backends/gpu.h"
#include "ops/conv/cpu/kernels.h"
#include "ops/conv/gpu/channelwise.h"
#include "ops/conv/gpu/product_tile.h"

namespace halofuse::conv {
namespace {

constexpr std::string_view kProduct = "conv_product";
constexpr std::string_view kFilter = "conv_channelwise_filter";
constexpr std::string_view kCorrelation = "conv_channelwise_correlation";

bool is_cpu(const Context& context) { return context.device == Device::cpu; }

int64_t even_piece(int64_t total, int64_t most) {
  return total == 0 ? 1 : ceil_div(total, ceil_div(total, most));
}

// The GPU kernel whose tile suits the product's height.
struct GpuProduct {
  KernelSpec kernel;
  Size tile;
};

template <class Real, int Rows>
GpuProduct gpu_product(std::string_view name) {
  return {KernelSpec(name, "ops/conv/gpu/product_tile.h", "conv::ProductKernel<Real, rows>")
              .with_real<Real>()
              .with("rows", Rows),
          {ProductKernel<Real, Rows>::kHeight, ProductKernel<Real, Rows>::kWidth}};
}

GpuProduct gpu_product_for(const Product& product) {
  if (product.source.type == kFloat64) return gpu_product<double, 4>(kProduct);
  if (product.height <= ProductKernel<float, 2>::kHeight)
    return gpu_product<float, 2>("conv_short_product");
  return gpu_product<float, 8>(kProduct);
}

KernelSpec channelwise_kernel(std::string_view name, std::string_view type,
                              const Channelwise& pass) {
  const Element element = pass.target.type;
  return KernelSpec(name, "ops/conv/gpu/channelwise.h", type)
      .with_type("Real", element == kFloat64 ? "double" : "float")
      .knowing("images", element);
}

void choose_tile(Product& product, const Context& context) {
  product.parts = 1;
  product.part_depth = product.depth.count;
  if (is_cpu(context)) {
    // Whole registers down, and whole strips across.
    constexpr int64_t kMostLanes = 16;
    product.tile_height = static_cast<int>(
        ceil_div(even_piece(product.height, kCpuTileHeight), kMostLanes) * kMostLanes);
    product.tile_width = static_cast<int>(
        ceil_div<int64_t>(even_piece(product.across.count, kCpuTileWidth), kCpuStrip) * kCpuStrip);
    return;
  }
  const Size tile = gpu_product_for(product).tile;
  product.tile_height = tile.rows;
  product.tile_width = tile.columns;
}

void multiply(const Product& product, const Buffers& buffers, const Context& context) {
  if (!is_cpu(context))
    return launch(context, gpu_product_for(product).kernel, tile_count(product), product, buffers);
  with_real(product.source.type == kFloat64, [&]<class Real>(Real) {
    const auto kernel = HF_CHOOSE(context, multiply_conv_tile<Real>);
    const double work = static_cast<double>(product.groups * (product.height + 32)) *
                        static_cast<double>(product.across.count * (product.depth.count + 1));
    cpu::run_tasks(context, kProduct, tile_count(product), work,
                   sizeof(Real) * ProductScratch(product).cells,
                   [&](int64_t task, void* scratch) { kernel(product, buffers, task, scratch); });
  });
}

template <class Real>
void run_on_cpu(std::string_view name, CpuChannelwiseKernel kernel, const Channelwise& pass,
                const Buffers& buffers, const Context& context) {
  const ChannelwiseTiling tiling(pass);
  const double work = static_cast<double>(pass.images * pass.channels) * pass.rows.size *
                      pass.columns.size * static_cast<double>(tap_count(pass) + 32);
  const int lanes = HF_CHOOSE(context, stencil_lanes<Real>)();
  cpu::run_tasks(context, name, tiling.sets * pass.parts, work,
                 sizeof(Real) * tiling.scratch_cells(lanes),
                 [&](int64_t task, void* scratch) { kernel(pass, buffers, task, scratch); });
}

int64_t cpu_parts(const Channelwise& pass) {
  const ChannelwiseTiling tiling(pass);
  return std::min(tiling.tiles, ceil_div(kCpuTasks, tiling.sets));
}

}  // namespace

void run_product(Product product, const Buffers& buffers, const Context& context) {
  choose_tile(product, context);
  multiply(product, buffers, context);
}

PartialSums run_product_in_parts(Product product, Buffers buffers, Workspace& workspace,
                                 const Context& context) {
  constexpr int64_t kLeastDepth = 256;
  choose_tile(product, context);
  const int64_t tiles = is_cpu(context) ? kCpuTasks : int64_t{4} * core_count(context);
  const int64_t wanted = std::max<int64_t>(tiles / tile_count(product), 1);
  product.part_depth = std::max(kLeastDepth, ceil_div(product.depth.count, wanted));
  product.parts = ceil_div(product.depth.count, product.part_depth);

  const FlatIndex& across = product.across;
  const bool is_double = product.source.type == kFloat64;
  const int64_t column = across.has_layers_last != 0 ? across.layers : 1;
  product.target = {.first = 0,
                    .group = product.height * across.count,
                    .m = across.count,
                    .layer = across.has_layers_last != 0 ? 1 : across.count / across.layers,
                    .row = across.size.columns * column,
                    .column = column,
                    .type = is_double ? kFloat64 : kFloat32};
  product.part_stride = product.groups * product.target.group;
  const PartialSums sums = with_real(is_double, [&]<class Real>(Real) {
    return PartialSums::take<Real>(workspace, product.parts, product.part_stride);
  });
  buffers.at[kTarget] = sums.memory;
  multiply(product, buffers, context);
  return sums;
}

bool suits_channelwise(const Axis& rows, const Axis& columns, const Context& context) {
  if (std::max(rows.stride, columns.stride) > kLongestChannelwiseStride) return false;
  // The CPU copies all that a tile reaches, and a register for each tap of each channel of a set.
  constexpr int64_t kMostPixels = 1 << 16;
  constexpr int64_t kMostTaps = 1 << 13;
  const Channelwise pass = {1, 1, rows, columns, {}, {}, {}, {}, 1};
  const Size window = ChannelwiseTiling(pass).window;
  return !is_cpu(context) ||
         (int64_t{window.rows} * window.columns <= kMostPixels && tap_count(pass) <= kMostTaps);
}

void run_channelwise_filter(Channelwise pass, const Buffers& buffers, const Context& context) {
  with_real(pass.target.type == kFloat64, [&]<class Real>(Real) {
    if (is_cpu(context)) {
      pass.parts = cpu_parts(pass);
      return run_on_cpu<Real>(kFilter, HF_CHOOSE(context, filter_channels<Real>), pass, buffers,
                              context);
    }
    const auto groups = ceil_div<int64_t>(pass.channels * band_count(pass), kGroupSize);
    launch(context, channelwise_kernel(kFilter, "conv::ChannelwiseFilter<Real, Known>", pass),
           groups, pass, buffers);
  });
}

PartialSums run_channelwise_correlation(Channelwise pass, Buffers buffers, Workspace& workspace,
                                        const Context& context) {
  return with_real(pass.target.type == kFloat64, [&]<class Real>(Real) {
    using Body = BandCorrelation<Real>;
    const int64_t groups = Body::groups_in_part(pass);
    const int64_t slices = kGroupSize / Body::channels_in_set(pass);
    pass.parts = is_cpu(context)
                     ? cpu_parts(pass)
                     : std::min(ceil_div(band_count(pass), slices),
                                std::max<int64_t>(6 * int64_t{core_count(context)} / groups, 1));
    const PartialSums sums = PartialSums::take<Real>(workspace, pass.parts, part_size(pass));
    buffers.at[kPartSums] = sums.memory;
    if (is_cpu(context)) {
      run_on_cpu<Real>(kCorrelation, HF_CHOOSE(context, correlate_channels<Real>), pass, buffers,
                       context);
    } else {
      launch(context,
             channelwise_kernel(kCorrelation, "conv::ChannelwiseCorrelation<Real, Known>", pass),
             groups * pass.parts, pass, buffers);
    }
    return sums;
  });
}

}  // namespace halofuse::conv
