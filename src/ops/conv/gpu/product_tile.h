// The general GPU kernel of conv2d.
//
// A thread owns one column of the target's tile, and reads the source itself: neighbours read
// neighbouring elements. The factors and the depth's sites, which all threads need, pass through
// shared memory. A narrow tile, as of a depthwise kernel's gradient, leaves threads over; they form
// slices that share out the depth.
#pragma once

#include "ops/conv/product.h"

namespace halofuse {
namespace conv {

template <class Real>
struct ProductKernel {
  enum : int32_t { kHeight = 64 / sizeof(Real) };

  using Parameters = Product;
  struct Shared {
    alignas(16) Real factors[kGroupSize][kHeight + 4];  // in the end, each thread's sums
    int64_t offsets[kGroupSize];
    int32_t rows[kGroupSize];
    int32_t columns[kGroupSize];
  };

  static HF_FUNCTION void stage(HF_CONSTANT Product& product, HF_THREAD const Buffers& buffers,
                                HF_SHARED Shared& shared, HF_THREAD const ProductTile& tile,
                                int64_t index, int slot) {
    const Stop stop = stop_at(product.depth, product.factors, index);
    shared.offsets[slot] = stop.site.offset;
    shared.rows[slot] = stop.site.row;
    shared.columns[slot] = stop.site.column;
    for (int m = 0; m < ceil_div(tile.height, 4) * 4; ++m) {
      shared.factors[slot][m] =
          m < tile.height ? factor_at<Real>(product, buffers, tile, m, stop.offset) : Real(0);
    }
  }

  static HF_FUNCTION void run(HF_CONSTANT Product& product, HF_THREAD const Buffers& buffers,
                              HF_SHARED Shared& shared, Place place) {
    const ProductTile tile = product_tile(product, place.group);
    const int width = product.tile_width;
    const int slices = kGroupSize / width;
    const int slice = place.thread_id / width;
    const int64_t a = tile.a + place.thread_id % width;
    const bool active = slice < slices && a < product.across.count;
    const Stop mine = stop_at(product.across, product.target, active ? a : 0);

    Real sums[kHeight] = {};
    for (int64_t first = tile.depth_begin; first < tile.depth_end; first += kGroupSize) {
      const int count = int(min<int64_t>(kGroupSize, tile.depth_end - first));
      if (place.thread_id < count) {
        stage(product, buffers, shared, tile, first + place.thread_id, place.thread_id);
      }
      group_barrier();
      for (int d = slice; active && d < count; d += slices) {
        const Site site = {shared.offsets[d], shared.rows[d], shared.columns[d]};
        const Real value = source_at<Real>(product, buffers, tile.group, mine.site, site);
        HF_UNROLL
        for (int m = 0; m < kHeight; ++m) {
          if (m % 4 == 0 && m >= tile.height) break;
          sums[m] += shared.factors[d][m] * value;
        }
      }
      group_barrier();
    }

    HF_UNROLL
    for (int m = 0; m < kHeight; ++m) shared.factors[place.thread_id][m] = sums[m];
    group_barrier();
    for (int m = slice; active && m < tile.height; m += slices) {
      Real sum = 0;
      for (int other = place.thread_id % width; other < slices * width; other += width) {
        sum += shared.factors[other][m];
      }
      store_target(product, buffers, tile, m, mine.offset, sum);
    }
  }
};

}  // namespace conv
}  // namespace halofuse
