// Which plane a column of a strip belongs to. A segment is the part of a strip that one plane has:
// all of it; every third column, say, if channels are interleaved; or a stretch, if planes lie side
// by side. Then each has its own padding, so that no window of one sees a pixel of the next.
#pragma once

#include "ops/similarity/cuda/strip_shape.cuh"

namespace halofuse::similarity {

struct Segment {
  Plane plane;
  int left;    // the plane's column at the strip's first centre
  Span owned;  // the plane's columns that the strip answers for; perhaps none
};

template <class Shape>
struct Segments {
  const Problem<float>& problem;
  const StripGrid& grid;
  const Strip& strip;

  __device__ int count() const {
    if (Shape::kSideBySide) return at_pixel(kStripColumns + Shape::kRadius - 1) + 1;
    if (Shape::kChannels == 1 || !Shape::Known::ragged()) return Shape::kChannels;
    return min<int>(Shape::kChannels, problem.extents.channels - strip.plane.channel);
  }

  __device__ int first_plane() const { return grid.pitch.quotient(strip.left); }

  // For planes side by side, from a place that counts from the strip's first centre.
  __device__ int at_pixel(int pixel) const {
    const int plane = grid.pitch.quotient(strip.left + pixel + Shape::kRadius);
    return min(plane, grid.planes - 1) - first_plane();
  }

  __device__ int of_thread(int thread) const {
    return Shape::kSideBySide ? at_pixel(thread) : thread % Shape::kChannels;
  }

  __device__ int left_of(int index) const {
    return Shape::kSideBySide ? strip.left - (first_plane() + index) * grid.pitch.value
                              : strip.left;
  }

  __device__ Segment operator[](int index) const {
    const int left = left_of(index);
    const int first = max(left + strip.owned.first, 0);
    const int end = min(left + strip.owned.first + strip.owned.count, problem.extents.columns);
    const Span owned = {first, max(end - first, 0)};
    if (!Shape::kSideBySide) return {{strip.plane.image, strip.plane.channel + index}, left, owned};
    int image = first_plane() + index;
    const int channel = grid.channel_groups.split(image);
    return {{image, channel}, left, owned};
  }

  // How many strips answer for columns of the segment's plane before this one does.
  __device__ int strips_before(int index) const {
    const int first = strip.left - left_of(index);
    return (strip.left + Shape::kInset) / Shape::kStride -
           min(max(first - Shape::kCentreHalo, 0) / Shape::kStride, grid.strips.value - 1);
  }
};

}  // namespace halofuse::similarity
