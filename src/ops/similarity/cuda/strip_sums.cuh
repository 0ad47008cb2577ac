// How one segment of a piece of the tuned kernel reaches its result. A warp adds up the block's
// sums and leaves them among the partial sums. The warp that leaves the last of a result's adds
// those up too, in an order that does not depend on which warp that is.
#pragma once

#include "ops/similarity/cuda/strip_segments.cuh"
#include "ops/similarity/reduce.h"

namespace halofuse::similarity {

__device__ __forceinline__ Pair<float> warp_sum(Pair<float> sums) {
  HF_UNROLL
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
    sums.first += __shfl_xor_sync(~0U, sums.first, distance);
    sums.second += __shfl_xor_sync(~0U, sums.second, distance);
  }
  return sums;
}

// One thread does this well before the sums are handed in, since it waits for memory.
template <class Shape>
__device__ SumPlace place_of(const Segments<Shape>& segments, int index, const Buffers& buffers,
                             float range) {
  const auto& [problem, grid, strip] = segments;
  const Segment segment = segments[index];
  const auto plane = static_cast<unsigned>(index_of(problem.extents, segment.plane));
  const unsigned result = plane / static_cast<unsigned>(problem.planes_per_result);
  if (grid.countdowns) grid.countdowns.join(buffers.at[kPartials], result);
  const int first = segments.strips_before(index) * grid.pieces + strip.piece;
  const bool ends_plane = segment.owned.first + segment.owned.count == problem.extents.columns;
  const bool ends_strip = strip.top + strip.height == problem.extents.rows;
  const int to_end =
      ends_plane ? static_cast<int>(problem.l1_sums.per_plane) - first : grid.pieces - strip.piece;
  return {plane, result, first, ends_strip ? to_end : 1, range};
}

template <class Shape>
class SumWarp {
 public:
  __device__ SumWarp(const Problem<float>& problem, const Buffers& buffers, const StripGrid& grid,
                     typename Shape::Shared& shared, int segment, int lane)
      : problem_(problem),
        buffers_(buffers),
        grid_(grid),
        shared_(shared),
        segment_(segment),
        lane_(lane) {}

  // The lane's share of the segment's columns. `left` is the segment's.
  __device__ ColumnSums of_columns(int left) const {
    ColumnSums sums = {};
    HF_UNROLL
    for (int step = 0; step < kColumnWarps; ++step) {
      const int i = lane_ + step * kWarpSize;
      const ColumnSums column = shared_.column_sums[i];
      const bool belongs = Shape::kSideBySide
                               ? within(left + i, problem_.extents.columns)
                               : Shape::kChannels == 1 || i % Shape::kChannels == segment_;
      if (!belongs) continue;
      sums.dissimilarity += column.dissimilarity;
      sums.doubts.first += column.doubts.first;
      sums.doubts.second += column.doubts.second;
    }
    return sums;
  }

  // Likewise of |x - y|. The row warps have a sum for each lane, whose channel follows from its
  // index; or for each of the inputs.
  __device__ float of_rows(const Segment& segment) const {
    float sum = 0;
    HF_UNROLL
    for (int warp = 0; warp < kMostRowGroups * kBatchRows; ++warp) {
      if (warp >= Shape::Known::row_groups() * kBatchRows) break;
      const RunningSum<float>* sums = shared_.l1_sums[warp];
      if constexpr (Shape::kSideBySide) {
        const int first = segment.owned.first - segment.left + Shape::kRadius;
        for (int i = lane_; needs_l1(problem_) && i < segment.owned.count; i += kWarpSize)
          sum += sums[first + i].value();
      } else if (lane_ % Shape::kChannels == segment_) {
        sum += sums[lane_].total;
      }
    }
    return sum;
  }

  __device__ void hand_in(const SumPlace& place, Pair<float> sums) const {
    HF_NO_UNROLL
    for (int i = lane_; i < place.count; i += kWarpSize)
      write_partials(problem_, buffers_, place.plane, place.first + i,
                     i == 0 ? sums : Pair<float>{0, 0});
    __syncwarp();
    if (!grid_.countdowns) return;
    const int is_last =
        lane_ == 0 && grid_.countdowns.count(buffers_.at[kPartials], place.result, place.count) ? 1
                                                                                                : 0;
    __syncwarp();
    if (__shfl_sync(~0U, is_last, 0) != 0) finish(place.result);
  }

 private:
  __device__ void finish(unsigned result) const {
    using Terms = ResultTerms<float>;
    const Pair<float> sums = warp_sum(Terms::sum(problem_, buffers_, result, lane_, kWarpSize));
    if (lane_ == 0) Terms::write(problem_, buffers_, result, sums);
  }

  const Problem<float>& problem_;
  const Buffers& buffers_;
  const StripGrid& grid_;
  typename Shape::Shared& shared_;
  int segment_;
  int lane_;
};

}  // namespace halofuse::similarity
