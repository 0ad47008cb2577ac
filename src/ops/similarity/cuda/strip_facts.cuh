// What the column threads of the tuned kernel work out about each segment before a piece is walked.
// The whole block waits for it, so each job has warps of its own: half of one samples each segment,
// and the others give each a lane.
#pragma once

#include "ops/similarity/cuda/strip_sums.cuh"

namespace halofuse::similarity {

template <class Shape>
struct FactFinder {
  const Problem<float>& problem;
  const Buffers& buffers;
  const Segments<Shape>& segments;
  typename Shape::Shared& shared;

  __device__ void run(int warp, bool has_sums) const {
    constexpr int kSamplers = ceil_div(Shape::kSegments * kShiftSamples, kWarpSize);
    static_assert(kSamplers + 3 <= kColumnWarps);
    const int own = warp < kSamplers ? static_cast<int>(threadIdx.x / kShiftSamples) : lane_index();
    const int index = min(own, segments.count() - 1);
    const Segment segment = segments[index];
    WindowFacts& facts = shared.facts[index];
    const float range = range_of(problem, buffers, segment.plane);
    if (warp < kSamplers) {
      const Sampled<float> sampled = sample(segment, range);
      if (index == own && threadIdx.x % kShiftSamples == 0) {
        facts.shift = shift_of(sampled, range);
        facts.doubt_of_samples = doubt_of_samples(problem, sampled, range);
      }
    } else if (index == own) {
      if (warp == kColumnWarps - 1) weigh(segment.plane, range, facts);
      if (warp == kColumnWarps - 2) shared.guards[index] = guard_for(segment.plane, range);
      if (warp == kColumnWarps - 3 && has_sums && segment.owned.count > 0)
        shared.sum_places[index] = place_of(segments, index, buffers, range);
    }
  }

  // For planes side by side: gives each input the facts of its own plane, and each row its zeros.
  __device__ void spread() const {
    const auto thread = static_cast<int>(threadIdx.x);
    if (thread < 2 * Shape::Known::row_groups() * kBatchRows)
      shared.rows[thread].cells[Shape::kPitch] = {};
    for (int input = thread; input < Shape::kInputSteps * kWarpSize; input += kStripColumns)
      shared.facts_of_inputs[input] =
          shared.facts[segments.at_pixel(min(input, Shape::kInputs - 1) - Shape::kRadius)];
  }

 private:
  // The first lane of each half of the warp gets its summary.
  __device__ Sampled<float> sample(const Segment& segment, float range) const {
    Sampled<float> sampled = summary_of(take_sample<typename Shape::Calls>(
        problem, buffers, range, segment.plane, {segments.strip.top, segments.strip.height},
        clipped_span(segment.owned.first, segment.owned.count, problem.extents.columns),
        static_cast<int>(threadIdx.x % kShiftSamples)));
    HF_UNROLL
    for (int distance = 1; distance < kShiftSamples; distance *= 2) {
      const auto other = [&](float own) { return __shfl_xor_sync(~0U, own, distance); };
      sampled = merged(sampled, {{other(sampled.least.sum), other(sampled.least.difference)},
                                 {other(sampled.total.sum), other(sampled.total.difference)},
                                 other(sampled.count)});
    }
    return sampled;
  }

  __device__ void weigh(Plane plane, float range, WindowFacts& facts) const {
    const Weights<float> weights = weights_of(problem, buffers, plane, range);
    facts.stabilisers = stabilisers_of(problem, range);
    facts.stabilisers.contrast *= magnification();
    // Under a mask, 1 / coverage brings the scale in.
    facts.ssim_weight = Shape::kMasked ? weights.ssim / segments.grid.taps.scale : weights.ssim;
    facts.l1_weight = weights.l1;
    facts.range = range;
  }

  __device__ Guard<float> guard_for(Plane plane, float range) const {
    Guard<float> guard = guard_of(problem, buffers, plane, range);
    guard.most_reach *= magnification();
    return guard;
  }

  // Of the variances.
  __device__ float magnification() const { return Shape::kMasked ? 1 : segments.grid.taps.gain; }
};

}  // namespace halofuse::similarity
