// How one segment of a piece of the tuned kernel reaches its result. A warp adds up the block's
// sums and leaves them among the partial sums. The warp that leaves the last of a result's adds
// those up too, in an order that does not depend on which warp that is.
#pragma once

#include "ops/ssim/cuda/strip_segments.cuh"
#include "ops/ssim/reduce.h"

namespace halofuse::ssim {

__device__ __forceinline__ float warp_sum(float term) {
  HF_UNROLL
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2)
    term += __shfl_xor_sync(~0U, term, distance);
  return term;
}

__device__ __forceinline__ Pair<float> warp_sum(Pair<float> terms) {
  return {warp_sum(terms.first), warp_sum(terms.second)};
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

  // One lane does this before the piece is walked, when the block is waiting for memory anyway.
  __device__ void prepare(const Segments<Shape>& segments) const {
    const Strip& strip = segments.strip;
    const Segment segment = segments[segment_];
    const auto plane = static_cast<unsigned>(index_of(problem_.extents, segment.plane));
    const unsigned result = plane / static_cast<unsigned>(problem_.planes_per_result);
    const int first = segments.strips_before(segment_) * grid_.pieces + strip.piece;
    const bool ends_plane = segment.owned.first + segment.owned.count == problem_.extents.columns;
    const bool ends_strip = strip.top + strip.height == problem_.extents.rows;
    const int to_end = ends_plane ? static_cast<int>(problem_.l1_sums.per_plane) - first
                                  : grid_.pieces - strip.piece;
    shared_.sum_places[segment_] = {plane, result, first, ends_strip ? to_end : 1};
    if (grid_.countdowns) grid_.countdowns.join(result);
  }

  // Of one number for each column thread. `left` is the segment's.
  __device__ float sum_of_columns(const float* terms, int left) const {
    float sum = 0;
    HF_UNROLL
    for (int i = lane_; i < lane_ + kStripColumns; i += kWarpSize) {
      const bool belongs = Shape::kSideBySide ? within(left + i, problem_.extents.columns)
                                              : i % Shape::kChannels == segment_;
      if (belongs) sum += terms[i];
    }
    return warp_sum(sum);
  }

  // Of |x - y| / data_range. The row warps have a sum for each lane, whose channel follows from its
  // index; or for each of the inputs.
  __device__ float sum_of_rows(const Segment& segment) const {
    float sum = 0;
    for (int warp = 0; warp < grid_.crews * kBatchRows; ++warp) {
      const float* sums = shared_.l1_sums[warp];
      if constexpr (Shape::kSideBySide) {
        const int first = segment.owned.first - segment.left + Shape::kRadius;
        for (int i = lane_; needs_l1(problem_) && i < segment.owned.count; i += kWarpSize)
          sum += sums[first + i];
      } else if (lane_ % Shape::kChannels == segment_) {
        sum += sums[lane_];
      }
    }
    return warp_sum(sum) / shared_.facts[segment_].range;
  }

  __device__ void hand_in(Pair<float> sums) const {
    const SumPlace place = shared_.sum_places[segment_];
    HF_NO_UNROLL
    for (int i = lane_; i < place.count; i += kWarpSize)
      write_partials(problem_, buffers_, place.plane, place.first + i,
                     i == 0 ? sums : Pair<float>{0, 0});
    __syncwarp();
    if (!grid_.countdowns) return;
    const int is_last = lane_ == 0 && grid_.countdowns.count(place.result, place.count) ? 1 : 0;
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

}  // namespace halofuse::ssim
