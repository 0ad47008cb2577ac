// The general CPU kernel of conv2d: squares of both matrices are gathered, then multiplied.
#include "backends/cpu/vec.h"
#include "ops/conv/cpu/kernels.h"

namespace halofuse::HALOFUSE_INSTRUCTION_SET {
namespace {

using conv::kProductSide;

// Adds to `Height` rows of the sums, from row m on. What lies past `width` is never stored.
template <int Height, class Real>
void multiply_rows(conv::ProductScratch<Real>& scratch, int m, int width, int depth) {
  using V = Vec<Real>;
  for (int a = 0; a < width; a += 2 * V::kLanes) {
    V sums[Height][2] = {};
    for (int d = 0; d < depth; ++d) {
      HF_UNROLL
      for (int i = 0; i < 2 * Height; ++i) {
        sums[i / 2][i % 2] +=
            V(scratch.factors[d][m + i / 2]) * V::load(&scratch.source[d][a + i % 2 * V::kLanes]);
      }
    }
    HF_UNROLL
    for (int i = 0; i < 2 * Height; ++i) {
      Real* total = &scratch.sums[m + i / 2][a + i % 2 * V::kLanes];
      (V::load(total) + sums[i / 2][i % 2]).store(total);
    }
  }
}

}  // namespace

template <class Real>
void multiply_conv_tile(const conv::Product& product, const Buffers& buffers, int64_t index,
                        conv::ProductScratch<Real>& scratch) {
  const conv::ProductTile tile = product_tile(product, index);
  const int width = int(min<int64_t>(product.tile_width, product.across.count - tile.a));
  for (int a = 0; a < width; ++a) {
    scratch.across[a] = stop_at(product.across, product.target, tile.a + a);
  }
  std::memset(scratch.sums, 0, tile.height * sizeof(scratch.sums[0]));

  for (int64_t first = tile.depth_begin; first < tile.depth_end; first += kProductSide) {
    const int depth = int(min<int64_t>(kProductSide, tile.depth_end - first));
    for (int d = 0; d < depth; ++d) {
      const conv::Stop stop = stop_at(product.depth, product.factors, first + d);
      for (int m = 0; m < tile.height; ++m) {
        scratch.factors[d][m] = conv::factor_at<Real>(product, buffers, tile, m, stop.offset);
      }
      for (int a = 0; a < width; ++a) {
        scratch.source[d][a] =
            conv::source_at<Real>(product, buffers, tile.group, scratch.across[a].site, stop.site);
      }
    }
    int m = 0;
    for (; m + 4 <= tile.height; m += 4) multiply_rows<4>(scratch, m, width, depth);
    for (; m < tile.height; ++m) multiply_rows<1>(scratch, m, width, depth);
  }

  for (int m = 0; m < tile.height; ++m) {
    for (int a = 0; a < width; ++a) {
      store_target(product, buffers, tile, m, scratch.across[a].offset, scratch.sums[m][a]);
    }
  }
}

template void multiply_conv_tile(const conv::Product&, const Buffers&, int64_t,
                                 conv::ProductScratch<float>&);
template void multiply_conv_tile(const conv::Product&, const Buffers&, int64_t,
                                 conv::ProductScratch<double>&);

}  // namespace halofuse::HALOFUSE_INSTRUCTION_SET
