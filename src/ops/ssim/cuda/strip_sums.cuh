// How one channel of a piece of the tuned kernel reaches its result. A warp adds up the block's
// sums and leaves them among the partial sums. The warp that leaves the last of a result's adds
// those up too, in an order that does not depend on which warp that is.
#pragma once

#include "ops/ssim/cuda/strip_shape.cuh"
#include "ops/ssim/reduce.h"

namespace halofuse::ssim {

__device__ __forceinline__ Pair<float> warp_sum(Pair<float> sums) {
  HF_UNROLL
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
    sums.first += __shfl_xor_sync(~0U, sums.first, distance);
    sums.second += __shfl_xor_sync(~0U, sums.second, distance);
  }
  return sums;
}

template <class Shape>
class SumWarp {
 public:
  __device__ SumWarp(const Problem<float>& problem, const Buffers& buffers, const StripGrid& grid,
                     typename Shape::Shared& shared, int channel, int lane)
      : problem_(problem),
        buffers_(buffers),
        grid_(grid),
        shared_(shared),
        channel_(channel),
        lane_(lane) {}

  // One lane does this before the piece is walked, when the block is waiting for memory anyway.
  __device__ void prepare(const Strip& strip) const {
    const auto plane = static_cast<unsigned>(index_of(problem_.extents, strip.plane)) + channel_;
    const unsigned result = plane / static_cast<unsigned>(problem_.planes_per_result);
    const int across = (strip.left + Shape::kInset) / Shape::kStride;
    const bool ends_strip = strip.top + strip.height == problem_.extents.rows;
    shared_.sum_places[channel_] = {plane, result, across * grid_.pieces + strip.piece,
                                    ends_strip ? grid_.pieces - strip.piece : 1};
    if (grid_.countdowns) grid_.countdowns.join(result);
  }

  __device__ void hand_in() const {
    const SumPlace place = shared_.sum_places[channel_];
    const Pair<float> sums = sums_of_piece();
    if (lane_ < place.count) {
      const int index = place.first + lane_;
      const float l1 = sums.second / shared_.channels[channel_].range;
      write_partial(problem_.dissimilarity_sums, buffers_, place.plane, index,
                    lane_ == 0 ? sums.first : 0);
      write_partial(problem_.l1_sums, buffers_, place.plane, index, lane_ == 0 ? l1 : 0);
    }
    __syncwarp();
    if (!grid_.countdowns) return;
    const int is_last = lane_ == 0 && grid_.countdowns.count(place.result, place.count) ? 1 : 0;
    __syncwarp();
    if (__shfl_sync(~0U, is_last, 0) != 0) finish(place.result);
  }

 private:
  // A column's channel follows from its index, and a row warp's sum's from its lane.
  __device__ Pair<float> sums_of_piece() const {
    Pair<float> sums = {0, 0};
    HF_UNROLL
    for (int warp = 0; warp < kStripColumns / kWarpSize; ++warp) {
      const int i = warp * kWarpSize + lane_;
      if (i % Shape::kChannels == channel_) sums.first += shared_.dissimilarities[i];
      if (warp < grid_.crews * kBatchRows && lane_ % Shape::kChannels == channel_)
        sums.second += shared_.l1_sums[i];
    }
    return warp_sum(sums);
  }

  __device__ void finish(unsigned result) const {
    using Terms = ResultTerms<float>;
    const Pair<float> sums = warp_sum(Terms::sum(problem_, buffers_, result, lane_, kWarpSize));
    if (lane_ == 0) Terms::write(problem_, buffers_, result, sums);
  }

  const Problem<float>& problem_;
  const Buffers& buffers_;
  const StripGrid& grid_;
  typename Shape::Shared& shared_;
  int channel_;
  int lane_;
};

}  // namespace halofuse::ssim
