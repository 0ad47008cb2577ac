// Adds up a mask that hides or selects, ahead of the kernel whose gradients are divided by that
// sum.
#pragma once

#include "ops/similarity/reduce.h"

namespace halofuse {
namespace similarity {

// One group a chunk. A plane is cut into patches, and chunk k of n takes patches k, k + n, ...
// Channels that share the mask share their groups too.
template <class Real, class Known = NoFacts>
struct SurveyMask {
  using Parameters = Problem<Real>;
  using Shared = SumScratch<Real>;
  enum : int32_t { kPatchRows = 16, kGroupsPerCore = sizeof(Real) == 4 ? 5 : 3 };

  struct Findings {
    Total<Real> centres;
    Total<Real> pixels;
  };

  static HF_FUNCTION int64_t patches_in_plane(HF_CONSTANT Extents& extents) {
    return int64_t(ceil_div(extents.rows, int(kPatchRows))) *
           ceil_div(extents.columns, kGroupSize) * extents.slices;
  }

  static HF_FUNCTION int64_t sharing_channels(HF_CONSTANT Parameters& problem) {
    return surveyed_mask(problem).channel == 0 ? problem.extents.channels : 1;
  }

  // One column of a patch.
  static HF_FUNCTION void scan(HF_CONSTANT Parameters& problem, HF_THREAD const Buffers& buffers,
                               Plane plane, int slice, int top, int column,
                               HF_THREAD Findings& found) {
    const int height = problem.extents.rows;
    int rows[kPatchRows];
    Real weights[kPatchRows];
    HF_UNROLL
    for (int i = 0; i < kPatchRows; ++i) rows[i] = min(top + i, height - 1);
    read_factors(buffers, kMask, Element(Known::mask()), surveyed_mask(problem), plane,
                 column_of(slice, rows, column), weights);
    const uint32_t inside = bits_within(top, kPatchRows, height);
    const int margin = problem.window.rows.margin;
    const uint32_t counts = bits_within(top - margin, kPatchRows, height - 2 * margin);
    Real pixels = 0;
    Real centres = 0;
    HF_UNROLL
    for (int i = 0; i < kPatchRows; ++i) {
      if (has_bit(inside, i)) pixels += weights[i];
      if (has_bit(counts, i)) centres += weights[i];
    }
    accumulate(found.pixels, pixels);
    if (is_centre(column, problem.extents.columns, problem.window.columns.margin) &&
        is_centre(slice, problem.extents.slices, problem.window.slices.margin)) {
      accumulate(found.centres, centres);
    }
  }

  static HF_FUNCTION void run(HF_CONSTANT Parameters& problem, HF_THREAD const Buffers& buffers,
                              HF_SHARED Shared& shared, Place place) {
    const int64_t sharing = sharing_channels(problem);
    const int64_t plane_index = place.group / uint32_t(problem.survey_chunks) * sharing;
    const int chunk = int(place.group % uint32_t(problem.survey_chunks));
    const Plane plane = plane_at(problem.extents, plane_index);
    const uint32_t across = uint32_t(ceil_div(problem.extents.columns, kGroupSize));
    const uint32_t down = uint32_t(ceil_div(problem.extents.rows, int(kPatchRows)));
    const uint32_t patches = uint32_t(patches_in_plane(problem.extents));
    Findings found = {{0, 0}, {0, 0}};
    for (uint32_t patch = uint32_t(chunk); patch < patches;
         patch += uint32_t(problem.survey_chunks)) {
      const int column = int(patch % across) * kGroupSize + place.thread_id;
      if (column >= problem.extents.columns) continue;
      scan(problem, buffers, plane, int(patch / across / down),
           int(patch / across % down) * kPatchRows, column, found);
    }
    const Pair<Real> weights = group_sum(shared.terms, place.thread_id,
                                         Pair<Real>{rounded(found.centres), rounded(found.pixels)});
    for (int64_t channel = 0; place.thread_id == 0 && channel < sharing; ++channel)
      write_survey(problem, buffers, plane_index + channel, chunk, weights);
  }
};

}  // namespace similarity
}  // namespace halofuse
