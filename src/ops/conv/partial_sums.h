// The last step of the parameters' gradients: their partial sums are added in a fixed order, and
// stored in each gradient's own dtype and layout.
#pragma once

#include "ops/conv/stencil.h"

namespace halofuse {
namespace conv {

// The second gradient follows the first.
enum PartsSlot : int32_t { kParts, kGradient };

// Each part holds a gradient from `first` on, as (images, channels, rows, columns) without gaps.
struct PartsTarget {
  int64_t first;
  int64_t elements;
  int64_t channels;
  Size size;
  Layout layout;
};

// An index counts the elements of one target, then those of the other.
struct Parts {
  int64_t count;
  int64_t stride;
  PartsTarget targets[2];
};

HF_FUNCTION int64_t element_count(HF_CONSTANT Parts& parts) {
  return parts.targets[0].elements + parts.targets[1].elements;
}

HF_FUNCTION int target_of(HF_CONSTANT Parts& parts, int64_t index) {
  return index < parts.targets[0].elements ? 0 : 1;
}

// Over the parts `part`, `part + step`, and so on.
template <class Real>
HF_FUNCTION Real sum_of_parts(HF_CONSTANT Parts& parts, HF_THREAD const Buffers& buffers,
                              int64_t index, int64_t part, int step) {
  const int which = target_of(parts, index);
  const int64_t first = parts.targets[which].first + index - which * parts.targets[0].elements;
  Total<Real> total = {0, 0};
  for (; part < parts.count; part += step) {
    accumulate(total, buffer_of<Real>(buffers, kParts)[first + part * parts.stride]);
  }
  return rounded(total);
}

template <class Real>
HF_FUNCTION void store_gradient(HF_CONSTANT Parts& parts, HF_THREAD const Buffers& buffers,
                                int64_t index, Real value) {
  const int which = target_of(parts, index);
  HF_CONSTANT PartsTarget& target = parts.targets[which];
  const int64_t element = index - which * parts.targets[0].elements;
  const int64_t line = element / target.size.columns;
  const int64_t plane = line / target.size.rows;
  const Plane at = {plane / target.channels, plane % target.channels};
  store(buffers.at[kGradient + which], target.layout.type,
        offset_of(target.layout, at, 0, int(line % target.size.rows),
                  int(element % target.size.columns)),
        value);
}

template <class Real>
struct PartsKernel {
  enum : int32_t { kElements = 32, kSlices = kGroupSize / kElements };

  using Parameters = Parts;
  struct Shared {
    Real sums[kSlices][kElements];
  };

  static HF_FUNCTION void run(HF_CONSTANT Parts& parts, HF_THREAD const Buffers& buffers,
                              HF_SHARED Shared& shared, Place place) {
    const int slice = place.thread_id / kElements;
    const int lane = place.thread_id % kElements;
    const int64_t element = int64_t(place.group) * kElements + lane;
    const bool active = element < element_count(parts);
    if (active)
      shared.sums[slice][lane] = sum_of_parts<Real>(parts, buffers, element, slice, kSlices);
    group_barrier();
    if (!active || slice != 0) return;
    Real sum = 0;
    for (int other = 0; other < kSlices; ++other) sum += shared.sums[other][lane];
    store_gradient(parts, buffers, element, sum);
  }
};

}  // namespace conv
}  // namespace halofuse
