#include "ops/conv/general.h"

#include <algorithm>
#include <type_traits>

#include "backends/cpu/team.h"
#include "backends/gpu.h"
#include "ops/conv/cpu/kernels.h"
#include "ops/conv/gpu/product_tile.h"

namespace halofuse::conv {
namespace {

constexpr int64_t kGpuGroups = 2048;

template <class Real>
void choose_tile(Product& product, const Context& context) {
  const bool on_cpu = context.device == Device::cpu;
  product.tile_height = on_cpu ? kProductSide : int{ProductKernel<Real>::kHeight};
  product.tile_width = static_cast<int>(
      std::clamp<int64_t>(product.across.count, 1, on_cpu ? kProductSide : kGroupSize));
  product.parts = 1;
  product.part_depth = product.depth.count;
}

template <class Real>
void multiply(const Product& product, const Buffers& buffers, const Context& context) {
  if (context.device != Device::cpu) {
    return launch<ProductKernel<Real>>(context, "conv_product", tile_count(product), product,
                                       buffers);
  }
  const auto kernel = HF_CHOOSE(context, multiply_conv_tile<Real>);
  const double work = static_cast<double>(product.groups * (product.height + 32)) *
                      static_cast<double>(product.across.count * product.depth.count);
  cpu::run_tasks(context, "conv_product", tile_count(product), work, sizeof(ProductScratch<Real>),
                 [&](int64_t task, void* scratch) {
                   kernel(product, buffers, task, *static_cast<ProductScratch<Real>*>(scratch));
                 });
}

}  // namespace

void run_product(Product product, const Buffers& buffers, const Context& context) {
  with_real(product.factors.type == kFloat64, [&]<class Real>(Real) {
    choose_tile<Real>(product, context);
    multiply<Real>(product, buffers, context);
  });
}

PartialSums run_product_in_parts(Product product, Buffers buffers, Workspace& workspace,
                                 const Context& context) {
  return with_real(product.factors.type == kFloat64, [&]<class Real>(Real) {
    constexpr int64_t kLeastDepth = 1024;
    choose_tile<Real>(product, context);
    const int64_t wanted =
        ceil_div(context.device == Device::cpu ? kCpuTasks : kGpuGroups, tile_count(product));
    product.part_depth = std::max(kLeastDepth, ceil_div(product.depth.count, wanted));
    product.parts = ceil_div(product.depth.count, product.part_depth);

    const Size size = product.across.size;
    const int64_t width = product.across.count;
    product.target = {
        product.height * width, width, int64_t{size.rows} * size.columns,
        size.columns,           1,     std::is_same_v<Real, double> ? kFloat64 : kFloat32};
    product.part_stride = product.groups * product.target.group;
    const PartialSums sums = PartialSums::take<Real>(workspace, product.parts, product.part_stride);
    buffers.at[kTarget] = sums.memory;
    multiply<Real>(product, buffers, context);
    return sums;
  });
}

}  // namespace halofuse::conv
