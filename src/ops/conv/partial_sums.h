// The last step of the parameters' gradients: their partial sums are added in a fixed order, and
// stored in each gradient's own dtype and layout.
//
// Correlations fill their tiles with zeros, where there is padding or no position, and zero times
// an infinity is NaN. So a depthwise weight's sum that is NaN is made again from its true terms.
#pragma once

#include "ops/conv/channelwise.h"

namespace halofuse {
namespace conv {

// The second gradient follows the first.
enum PartsSlot : int32_t { kParts, kGradient, kTermsInput = kGradient + 2, kTermsUpstream };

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
  Channelwise terms;  // of the first target; with no channels, unless that is a depthwise weight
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
HF_FUNCTION bool needs_recount(HF_CONSTANT Parts& parts, int64_t index, Real sum) {
  return is_nan(sum) && index < start_of_totals(parts.terms);
}

// The terms of one tap, in every step'th row of the upstream gradient from `line` on.
template <class Real>
HF_FUNCTION Real sum_of_terms(HF_CONSTANT Channelwise& pass, HF_THREAD const Buffers& buffers,
                              int64_t index, int64_t line, int step) {
  HF_CONSTANT Axis& rows = pass.rows;
  HF_CONSTANT Axis& columns = pass.columns;
  const int top = rows.start + int(index / columns.taps % rows.taps) * rows.dilation;
  const int left = columns.start + int(index % columns.taps) * columns.dilation;
  Total<Real> total = {0, 0};
  for (; line < pass.images * rows.size && !is_nan(total.high); line += step) {
    const Plane plane = {line / rows.size, index / tap_count(pass)};
    const int row = int(line % rows.size);
    const int source_row = row * rows.stride + top;
    for (int column = 0; column < columns.size && within(source_row, rows.source_size); ++column) {
      const int source_column = column * columns.stride + left;
      if (!within(source_column, columns.source_size)) continue;
      const int64_t input = offset_of(pass.source, plane, 0, source_row, source_column);
      const int64_t upstream = offset_of(pass.target, plane, 0, row, column);
      accumulate(total, load<Real>(buffers.at[kTermsInput], pass.source.type, input) *
                            load<Real>(buffers.at[kTermsUpstream], pass.target.type, upstream));
    }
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
    Real recounts[kSlices][kElements];
  };

  static HF_FUNCTION Real sum_of_slices(HF_SHARED const Real (&sums)[kSlices][kElements],
                                        int lane) {
    Real sum = 0;
    for (int slice = 0; slice < kSlices; ++slice) sum += sums[slice][lane];
    return sum;
  }

  static HF_FUNCTION void run(HF_CONSTANT Parts& parts, HF_THREAD const Buffers& buffers,
                              HF_SHARED Shared& shared, Place place) {
    const int slice = place.thread_id / kElements;
    const int lane = place.thread_id % kElements;
    const int64_t element = int64_t(place.group) * kElements + lane;
    const bool active = element < element_count(parts);
    if (active)
      shared.sums[slice][lane] = sum_of_parts<Real>(parts, buffers, element, slice, kSlices);
    group_barrier();
    const Real sum = active ? sum_of_slices(shared.sums, lane) : 0;
    const bool recounts = needs_recount(parts, element, sum);
    if (recounts) {
      shared.recounts[slice][lane] =
          sum_of_terms<Real>(parts.terms, buffers, element, slice, kSlices);
    }
    group_barrier();
    if (!active || slice != 0) return;
    store_gradient(parts, buffers, element, recounts ? sum_of_slices(shared.recounts, lane) : sum);
  }
};

}  // namespace conv
}  // namespace halofuse
