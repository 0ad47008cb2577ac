// The streaming kernel, for CUDA and Metal: images with a window of up to 25,
// and any padding, mask, dtype and strides. A pass writes a map, or sums and a gradient.
//
// A group walks down a strip of up to 255 window centres, a batch of a few rows at a time. Its
// threads take in turn a column of the batch each, and a run of one row each:
//
//   column   stage the shifted s and d of the inputs, which were loaded a batch ahead
//   run      filter their moments along the row
//   column   filter the moments down, evaluate the windows, and filter their slopes down
//   run      filter the slopes along the row
//   column   combine them with the pixels, which are read again, and store the gradient
//
// The vertical filters keep their state in registers, so a strip pays for its top and bottom halos
// once however tall it is. Only column steps touch device memory, so every access coalesces. The
// steps are parted by plain barriers: nothing depends on the width of a warp or SIMD group.
#pragma once

#include "ops/similarity/gpu/stream_thread.h"

namespace halofuse {
namespace similarity {

template <class Shape>
struct StreamKernel {
  using Real = typename Shape::Real;
  using Parameters = StreamPass<Real>;
  using Shared = typename Shape::Shared;
  enum : int32_t { kGroupsPerCore = Shape::kGroupsPerCore };

  // Piece `index` of a plane. Its columns are spread evenly over the strips, so that no strip is
  // too narrow to hold both the padding and its sources.
  static HF_FUNCTION StreamStrip strip_of(HF_CONSTANT StreamPass<Real>& pass, Plane plane,
                                          uint32_t index) {
    const uint32_t strips = uint32_t(pass.columns.parts);
    const Span padded = part_of(pass.columns, int(index % strips));
    const int first = padded.first - pass.folded;
    return {plane, part_of(pass.rows, int(index / strips)),
            clipped_span(first, padded.count, pass.problem.extents.columns),
            first - Shape::kCentreHalo,
            ceil_div(padded.count + 2 * Shape::kCentreHalo, int(Shape::kRows)) * Shape::kRows};
  }

  // Maps lack the image's margin, but are addressed by its coordinates all the same.
  static HF_FUNCTION void locate_plane(HF_CONSTANT StreamPass<Real>& pass, HF_SHARED Shared& shared,
                                       Plane plane, int slot) {
    HF_CONSTANT ByteStrides& strides = pass.tensors[slot];
    const bool is_map =
        slot == kErrorMap || (slot >= kUpstream && (slot <= kSsimTerm || Shape::kHasDerivatives));
    shared.planes[slot].row = strides.row;
    shared.planes[slot].column = strides.column;
    shared.planes[slot].origin =
        plane.image * strides.image + plane.channel * strides.channel -
        (is_map ? pass.problem.margin : 0) * (int64_t(strides.row) + strides.column);
  }

  // Works out what is the same for every thread. Threads far apart load the samples and the
  // weights, so that neither waits for the other.
  static HF_FUNCTION void prepare(HF_CONSTANT StreamPass<Real>& pass,
                                  HF_THREAD const Buffers& buffers, HF_SHARED Shared& shared,
                                  HF_THREAD const StreamStrip& strip, int thread_id) {
    HF_CONSTANT Problem<Real>& problem = pass.problem;
    HF_SHARED Real* samples = reinterpret_cast<HF_SHARED Real*>(shared.cells);
    const Real range = range_of(problem, buffers, strip.plane);
    if (thread_id < kShiftSamples) {
      store_sample(samples, thread_id,
                   take_sample<typename Shape::Calls>(problem, buffers, range, strip.plane,
                                                      strip.rows, strip.columns, thread_id));
    } else if (thread_id == kGroupSize / 2) {
      const Stabilisers<Real> stabilisers = stabilisers_of(problem, range);
      const Weights<Real> weights = weights_of(problem, buffers, strip.plane, range);
      shared.stabilisers.luminance = stabilisers.luminance;
      shared.stabilisers.contrast = stabilisers.contrast;
      shared.weights.ssim = weights.ssim;
      shared.weights.l1 = pass.sign * weights.l1;
      const int last = problem.extents.columns - 1;
      shared.edges[0] = strip.columns.first == 0 ? -strip.left : -1;
      shared.edges[1] = strip.columns.first + strip.columns.count > last ? last - strip.left : -1;
      shared.range = range;
      shared.inverse_range = 1 / range;
    } else if (thread_id == kGroupSize / 4) {
      const Guard<Real> guard = guard_of(problem, buffers, strip.plane, range);
      shared.guard.most_reach = guard.most_reach;
      shared.guard.share = guard.share;
      shared.guard.clipped_share = guard.clipped_share;
      shared.guard.first_doubt = guard.first_doubt;
    }
    group_barrier();
    if (thread_id == 0) {
      const Sampled<Real> sampled = summary_of<Real>(samples);
      const Shift<Real> shift = shift_of(sampled, range);
      shared.shift.sum = shift.sum;
      shared.shift.difference = pass.sign * shift.difference;
      shared.guard.first_doubt += doubt_of_samples(problem, sampled, range);
    }
    group_barrier();
  }

  static HF_FUNCTION void run_strip(HF_CONSTANT StreamPass<Real>& pass,
                                    HF_THREAD const Buffers& buffers, HF_SHARED Shared& shared,
                                    Plane plane, uint32_t piece, int thread_id) {
    HF_CONSTANT Problem<Real>& problem = pass.problem;
    if (thread_id < kStreamTensors) locate_plane(pass, shared, plane, thread_id);
    group_barrier();

    const StreamStrip strip = strip_of(pass, plane, piece);
    StreamThread<Shape> worker = {};
    worker.io = decltype(worker.io){&pass, &buffers, &shared, plane};
    worker.thread_id = thread_id;
    worker.take_up(strip);
    const int first = strip.rows.first - Shape::kInputHalo;
    const int end = strip.rows.first + strip.rows.count + Shape::kInputHalo;
    if (Shape::kFetchesAhead && !Shape::kComposites) worker.fetch_inputs(first);
    prepare(pass, buffers, shared, strip, thread_id);
    if (Shape::kFetchesAhead && Shape::kComposites) worker.fetch_inputs(first);  // with the range
    HF_NO_UNROLL
    for (int row = first; row < end; row += Shape::kRows) {
      worker.thread_id = compiler_no_hoist(worker.thread_id);
      worker.flags = compiler_no_hoist(worker.flags);
      worker.run_batch(row);
    }

    if (pass.sign < 0) return;
    group_barrier();
    record_tile(problem, buffers, reinterpret_cast<HF_SHARED Real*>(shared.cells), thread_id, plane,
                piece,
                Pair<Real>{2 * worker.half_dissimilarity.value(), worker.l1.value() / shared.range},
                Pair<Real>{worker.doubts.first + shared.guard.first_doubt,
                           Shape::kHasGradient ? worker.doubts.second : 0});
  }

  static HF_FUNCTION void run(HF_CONSTANT StreamPass<Real>& pass, HF_THREAD const Buffers& buffers,
                              HF_SHARED Shared& shared, Place place) {
    // Channels vary fastest: where they share cache lines, their groups run at the same time.
    const int turns = Shape::kHasExtras ? int(channels_in_turn(pass.problem)) : 1;
    const uint32_t channels = uint32_t(pass.problem.extents.channels) / uint32_t(turns);
    const uint32_t pieces = uint32_t(pass.rows.parts * pass.columns.parts);
    HF_NO_UNROLL
    for (int turn = 0; turn < turns; ++turn) {
      if (turn > 0) group_barrier();
      const Plane plane = {place.group / channels / pieces, place.group % channels + turn};
      run_strip(pass, buffers, shared, plane, place.group / channels % pieces, place.thread_id);
    }
  }
};

}  // namespace similarity
}  // namespace halofuse
