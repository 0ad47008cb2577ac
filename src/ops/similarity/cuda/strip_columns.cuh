// What a column thread of the tuned kernel does: it takes its column of each batch through the
// vertical filters, whose state stays in its registers.
#pragma once

#include "ops/similarity/cuda/strip_rows.cuh"

namespace halofuse::similarity {

// A filter in transposed form: each multiply-add also moves its sum along, so the state needs no
// ring index and no copies.
template <class Shape>
struct ColumnFilter {
  float sums[Shape::kTaps - 1] = {};

  // Returns the output that is centred `radius` rows above this input.
  __device__ float push(const UnitTaps& taps, float value) {
    const float output = value + sums[0];
    HF_UNROLL
    for (int k = 1; k < Shape::kTaps - 1; ++k)
      sums[k - 1] = add_tap<Shape::kRadius>(taps, k, value, sums[k]);
    sums[Shape::kTaps - 2] = value;
    return output;
  }
};

// How many times the slopes of the window at `index` of an axis enter the gradient.
template <class Shape>
__device__ float centre_weight(const Problem<float>& problem, int index, int size) {
  const bool reflects = Shape::reflects();
  const bool is_edge = (index == 0) | (index == size - 1);
  const bool counts = is_centre(index, size, problem.margin);
  return (reflects & is_edge) ? 2.F : (reflects | counts) ? 1.F : 0.F;
}

// One column of the upstream map, or of ones. Each element is loaded a batch before it is wanted.
// With a small window that is less than the latency of memory, so L2 is asked for it earlier still.
template <class Shape>
class UpstreamColumn {
 public:
  __device__ UpstreamColumn(const Problem<float>& problem, const Buffers& buffers,
                            const StripGrid& grid, const Strip& strip, int pixel, int first_row)
      : problem_(problem), strides_(grid.strides[kUpstreamStream]) {
    if constexpr (Shape::kUpstreamMap) {
      const int column = strip.left + pixel;
      top_ = advanced(buffers.at[kUpstream] + strip.plane.image * strides_.image +
                          strip.plane.channel * strides_.channel,
                      column - problem.margin, strides_.column);
      const bool counts = is_centre(column, problem.extents.columns, problem.margin);
      rows_ = compiler_keep_in_register(counts ? problem.extents.rows - 2 * problem.margin : 0);
      HF_UNROLL
      for (int i = 0; i < kBatchRows; ++i) take(first_row - kBatchRows, i);
    }
  }

  // For row i of the batch that starts at this centre. Every row must be taken, in turn.
  __device__ float take(int row, int i) {
    if constexpr (!Shape::kUpstreamMap) return 1;
    const float value = held_[i];
    int next = row + i + kBatchRows;
    if (Shape::reflects()) next = mirrored(next, problem_.extents.rows);
    next -= problem_.margin;
    held_[i] = within(next, rows_) ? __ldg(at(next)) : 0;
    const int later = row + i + 4 * kBatchRows;
    if (Shape::kRadius < 3 && within(later, rows_)) prefetch_to_l2(at(later));
    return value;
  }

 private:
  __device__ const float* at(int row) const {
    return reinterpret_cast<const float*>(advanced(top_, row, strides_.row));
  }

  const Problem<float>& problem_;
  const ByteStrides& strides_;
  uint8_t* top_ = nullptr;
  int rows_ = 0;  // none, if the column is no centre
  float held_[kBatchRows] = {};
};

template <class Shape>
class ColumnThread {
  static constexpr int kRadius = Shape::kRadius;
  using Row = typename Shape::Row;

 public:
  // A thread left over when the channels do not divide the strip works on a spare cell.
  __device__ ColumnThread(const Problem<float>& problem, const Buffers& buffers,
                          const StripGrid& grid, const Strip& strip, typename Shape::Shared& shared,
                          int thread)
      : problem_(problem),
        taps_(grid.taps),
        strip_(strip),
        pixel_(thread / Shape::kChannels),
        segment_(Segments<Shape>{problem, grid, strip}.of_thread(thread)),
        column_(Segments<Shape>{problem, grid, strip}.left_of(segment_) + pixel_),
        slot_(compiler_keep_in_register(Shape::centre_slot(pixel_) + thread % Shape::kChannels)),
        moments_slot_(Shape::kSideBySide
                          ? compiler_keep_in_register(has_windows() ? slot_ : Shape::kPitch)
                          : slot_),
        facts_(shared.facts[segment_]),
        guard_(shared.guards[segment_]),
        weight_(unless_hidden(centre_weight<Shape>(problem, column_, problem.extents.columns),
                              facts_.ssim_weight)),
        sums_(shared.column_sums[thread]),
        most_reach_(compiler_keep_in_register(has_windows() ? guard_.most_reach : kNoSample)),
        furthest_(facts_.doubt_of_samples > 0 ? kNoSample : 0),
        upstream_(problem, buffers, grid, strip, pixel_, first_row(strip)) {
    sums_ = {{guard_.first_doubt, 0}, 0};
    const int margin = max(problem.margin, 1);
    const int end = min(strip.top + strip.height, problem.extents.rows - margin);
    const int first = max(strip.top, margin);
    plain_rows_ = {first, max(end - first - (kBatchRows - 1), 0)};
    if constexpr (!Shape::kMasked) {  // whose fifth filter leaves no registers for them
      plain_rows_ = {compiler_keep_in_register(first),
                     compiler_keep_in_register(plain_rows_.count)};
    }
  }

  // Of the centres that the first batch completes, long before the filters are full.
  static __device__ int first_row(const Strip& strip) {
    return strip.top - Shape::kInputHalo - kRadius;
  }

  // The batch completes the centres from this row of the image down.
  __device__ void run(Row* batch, int row) {
    float reaches[kBatchRows];
    if (within(row - plain_rows_.first, plain_rows_.count)) {
      HF_UNROLL
      for (int i = 0; i < kBatchRows; ++i) {
        const Window window = evaluate(filter_moments(batch[i]));
        finish(window, 1, upstream_.take(row, i), batch[i]);
        watch(window, true, row, i, reaches);
      }
    } else if (row + kBatchRows <= strip_.top - Shape::kCentreHalo) {
      HF_UNROLL
      for (int i = 0; i < kBatchRows; ++i) {
        filter_moments(batch[i]);
        upstream_.take(row, i);
      }
    } else {
      const int height = problem_.extents.rows;
      HF_UNROLL
      for (int i = 0; i < kBatchRows; ++i) {
        const bool is_owned = within(row + i - strip_.top, strip_.height);
        const bool exists = is_centre(row + i, height, problem_.margin) &
                            (row + i >= strip_.top - Shape::kCentreHalo);
        const Window window = evaluate(filter_moments(batch[i]));
        finish(window, (exists & is_owned) ? 1 : 0,
               centre_weight<Shape>(problem_, row + i, height) * upstream_.take(row, i), batch[i]);
        watch(window, exists, row, i, reaches);
      }
    }
    half_dissimilarity_.settle();
  }

  __device__ void leave_sums() const {
    sums_.dissimilarity = dissimilarity();
    if (has_grave_doubt()) sums_.doubts.first = kGraveDoubt;
    if (!has_windows()) sums_.doubts = {0, 0};
  }

  __device__ bool has_grave_doubt() const { return furthest_ > most_reach_; }

 private:
  __device__ bool has_windows() const {
    return pixel_ < Shape::kCentres &&
           is_centre(column_, problem_.extents.columns, problem_.margin);
  }

  // The column's sum of 1 - ssim, if it is the strip's to count.
  __device__ float dissimilarity() const {
    const bool counts = within(pixel_ - strip_.owned.first, strip_.owned.count) && has_windows();
    return counts ? 2 * half_dissimilarity_.value() : 0;
  }

  // The sums over one window, and the mask or the weight at its centre.
  struct Sums {
    float moments[Shape::kMoments];
    float mask;
  };

  // Without a mask its mean squares are left magnified by the filters' gain, as the facts are.
  struct Window {
    Similarity<float> at;
    float sum_squared;
    float difference_squared;
    float mask;
    float scale;
  };

  __device__ Sums filter_moments(const Row& row) {
    float moments[4];
    unpack(row.cells[moments_slot_], moments);
    Sums window = {{}, 1};
    HF_UNROLL
    for (int f = 0; f < 4; ++f) window.moments[f] = filters_[f].push(taps_, moments[f]);
    if constexpr (Shape::kMasked)
      window.moments[kCoverage] = filters_[kCoverage].push(taps_, row.coverage[slot_]);
    if constexpr (Shape::kScalesCentres) {
      window.mask = masks_[0];
      HF_UNROLL
      for (int i = 1; i < kRadius; ++i) masks_[i - 1] = masks_[i];
      masks_[kRadius - 1] = row.mask[slot_];
    }
    return window;
  }

  __device__ Window evaluate(const Sums& window) const {
    const float(&sums)[Shape::kMoments] = window.moments;
    float scale = taps_.scale;
    if constexpr (Shape::kMasked) scale = inverse_coverage(sums[kCoverage]);
    const float sum = sums[kSum] * scale;
    const float difference = sums[kDifference] * scale;
    const float unit = Shape::kMasked ? scale : 1;
    const float sum_squared = sums[kSumSquared] * unit;
    const float difference_squared = sums[kDifferenceSquared] * unit;
    return {similarity_about(sum, difference, sum_squared - sum * (sums[kSum] * unit),
                             difference_squared - difference * (sums[kDifference] * unit),
                             facts_.shift, facts_.stabilisers),
            sum_squared, difference_squared, window.mask, scale};
  }

  // The guard notes the reach of every window, and looks at the last row of every other batch, from
  // the strip's first own row on. Its sums are in shared memory, to spare registers.
  __device__ void watch(const Window& window, bool exists, int row, int i,
                        float (&reaches)[kBatchRows]) {
    reaches[i] = reach_of(window.sum_squared, window.difference_squared);
    if (exists) furthest_ = at_least(reaches[i], furthest_);
    if (i + 1 < kBatchRows || !exists || ((row + i - strip_.top) & kBatchRows) != 0) return;
    Pair<float> doubts = doubts_of(window.at, window.sum_squared, window.difference_squared,
                                   reaches[i] == reaches[1], guard_);
    if (Shape::kGradients == 0) doubts.second = 0;
    sums_.doubts = added(sums_.doubts, Shape::kMasked ? window.mask : 1, doubts);
  }

  __device__ void finish(const Window& window, float value_weight, float gradient_weight,
                         Row& row) {
    if (!Shape::kUpstreamMap)
      half_dissimilarity_.pending += value_weight * window.mask * window.at.half_dissimilarity;
    if constexpr (Shape::kGradients > 0) {
      float weight = weight_ * gradient_weight;
      if constexpr (Shape::kScalesCentres)
        weight *= window.mask * (Shape::kMasked ? window.scale : 1);
      float slopes[4];
      slopes_of(window.at, weight, Shape::kMasked ? weight : weight * taps_.gain, slopes);
      HF_UNROLL
      for (int f = 0; f < Shape::kSlopes; ++f) {
        slopes[f] = filters_[Shape::kMoments + f].push(taps_, slopes[f]);
      }
      row.cells[slot_] = cell_of<Shape>(slopes, Shape::kSlopes);
    }
  }

  const Problem<float>& problem_;
  const UnitTaps& taps_;
  const Strip& strip_;
  int pixel_;
  int segment_;
  int column_;  // of its plane
  int slot_;
  int moments_slot_;
  Span plain_rows_;  // where a batch may start for all of its weights to be 1
  WindowFacts facts_;
  const Guard<float>& guard_;
  float weight_;
  ColumnSums& sums_;
  float most_reach_;
  float furthest_;
  UpstreamColumn<Shape> upstream_;
  RunningSum<float> half_dissimilarity_;
  float masks_[kRadius] = {};  // of the centres that the next rows will complete
  ColumnFilter<Shape> filters_[Shape::kMoments + Shape::kSlopes];
};

}  // namespace halofuse::similarity
