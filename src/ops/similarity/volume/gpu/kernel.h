// The kernel around a walk: which planes a group has, and their partial sums.
#pragma once

#include "ops/similarity/volume/gpu/steps.h"

namespace halofuse {
namespace similarity {
namespace volume {

// Only a kernel with extras has more than one turn.
template <class Walk, int GroupsPerCore>
struct Kernel {
  using Shape = typename Walk::Shape;
  using Real = typename Shape::Real;
  using Parameters = Pass<Real>;
  using Shared = typename Walk::Shared;
  enum : int32_t { kGroupsPerCore = GroupsPerCore, kHasExtras = Shape::Calls::kExtras };
  static_assert(!Walk::kEvaluates || sizeof(Shared) >= sizeof(SumScratch<Real>),
                "room for the sums");

  static HF_FUNCTION void run(HF_CONSTANT Parameters& pass, HF_THREAD const Buffers& buffers,
                              HF_SHARED Shared& shared, Place place) {
    HF_CONSTANT Problem<Real>& problem = pass.problem;
    const int64_t bundle = place.group / uint32_t(pass.shares.parts);
    const int index = int(place.group % uint32_t(pass.shares.parts));
    const int64_t turns = kHasExtras ? channels_in_turn(problem) : 1;
    HF_NO_UNROLL
    for (int64_t turn = 0; turn < turns; ++turn) {
      const int64_t plane_index = (pass.first_bundle + bundle) * turns + turn;
      const Plane plane = plane_at(problem.extents, plane_index);
      const Real range = range_of(problem, buffers, plane);
      Steps<Shape> steps = {&pass,
                            {&problem, &buffers, plane, range, Image(Shape::Facts::image())},
                            weights_of(problem, buffers, plane, range),
                            buffer_of<Real>(buffers, kFieldsOut) +
                                (bundle * turns + turn) * problem.extents.rows * pass.kept_in_row,
                            {{0, 0}, {0, 0}}};
      if (steps.recounts() &&
          !(magnitude(buffer_of<Real>(buffers, kFieldsIn)[pass.first_mean + plane_index]) <
            pass.limit))
        return;
      Walk{&steps, &shared}.run(part_of(pass.shares, index), place.thread_id);
      if (!Walk::kEvaluates || pass.records == 0 || problem.l1_sums.per_plane == 0) continue;
      // A relay's other threads have nothing to add, but come to the barriers.
      HF_SHARED SumScratch<Real>* scratch = reinterpret_cast<HF_SHARED SumScratch<Real>*>(&shared);
      group_barrier();
      const Pair<Real> sums =
          group_sum(&scratch[place.thread_id / kGroupSize].terms[0], place.thread_id % kGroupSize,
                    Pair<Real>{rounded(steps.sums[0]),
                               rounded(steps.sums[1]) / (steps.recounts() ? 1 : range)});
      if (place.thread_id == 0) write_partials(problem, buffers, plane_index, index, sums);
      if (kHasExtras) group_barrier();
    }
  }
};

}  // namespace volume
}  // namespace similarity
}  // namespace halofuse
