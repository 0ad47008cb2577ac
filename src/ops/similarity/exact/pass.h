// The exact routine as a pass of its own, over whichever planes need it.
#pragma once

#include "ops/similarity/exact/walk.h"
#include "ops/similarity/guard.h"

namespace halofuse {
namespace similarity {
namespace exact {

enum Trigger : int32_t {
  kAlways,
  kIfDoubted,   // if the plane's `evidence` adds up to more than 0
  kIfNearZero,  // if that is within `limit` of 0: MS-SSIM's recount, of ssim rather than 1 - ssim
};

// A bundle of planes is one plane; several side by side; or the channels that take turns. Each has
// `groups`, which share out the pieces that its planes are cut into.
template <class Real>
struct Pass {
  Problem<Real> problem;
  Trigger trigger;
  Real limit;
  PartialSums evidence;  // in the slot kEvidence
  int32_t side_by_side;
  int32_t groups;
  EvenSplit rows;
  EvenSplit columns;
};

// No call with such a pass has any other use for this slot.
HF_CONSTEXPR int kEvidence = kFieldsIn;

template <class Real>
HF_FUNCTION int64_t planes_in_bundle(HF_CONSTANT Pass<Real>& pass) {
  return pass.side_by_side * channels_in_turn(pass.problem);
}

// Every `step`th term of a bundle's evidence, from `first` on.
template <class Real>
HF_FUNCTION Real evidence_of(HF_CONSTANT Pass<Real>& pass, HF_THREAD const Buffers& buffers,
                             int64_t bundle, int first, int step) {
  const int64_t count = planes_in_bundle(pass) * pass.evidence.per_plane;
  HF_DEVICE const Real* terms =
      buffer_of<Real>(buffers, kEvidence) + pass.evidence.first + bundle * count;
  Real sum = 0;
  for (int64_t i = first; i < count; i += step) sum += terms[i];
  return sum;
}

template <class Real>
HF_FUNCTION bool is_triggered(HF_CONSTANT Pass<Real>& pass, Real evidence) {
  return pass.trigger == kIfDoubted ? is_doubtful(evidence) : magnitude(evidence) < pass.limit;
}

// Group `index` of a bundle has every `groups`th piece of its planes, and likewise their partial
// sums. The first of those takes all that it finds.
template <class Shape, class Team, class Real>
HF_FUNCTION void run_group(Team team, HF_THREAD Lane<Shape>* lanes, HF_CONSTANT Pass<Real>& pass,
                           HF_THREAD const Buffers& buffers,
                           HF_SHARED typename Shape::Shared& shared, int64_t bundle, int index) {
  HF_CONSTANT Problem<Real>& problem = pass.problem;
  const int64_t planes = problem.extents.images * problem.extents.channels;
  const bool has_sums = problem.dissimilarity_sums.per_plane > 0;
  HF_NO_UNROLL
  for (int64_t turn = 0; turn < channels_in_turn(problem); ++turn) {
    const int64_t first = bundle * planes_in_bundle(pass) + turn;
    HF_NO_UNROLL
    for (int at = index; at < pass.rows.parts * pass.columns.parts; at += pass.groups) {
      const Piece piece = {first, int(min(int64_t(pass.side_by_side), planes - first)),
                           part_of(pass.rows, at / pass.columns.parts),
                           part_of(pass.columns, at % pass.columns.parts)};
      walk(team, lanes, problem, buffers, shared, piece, pass.trigger == kIfNearZero);
      for (int i = 0; has_sums && i < team.count(); ++i) {
        if (lanes[i].seat.index != 0) continue;
        const int64_t plane = first + lanes[i].seat.neighbour;
        for (int slot = index; at == index && slot < problem.l1_sums.per_plane; slot += pass.groups)
          write_partials(problem, buffers, plane, slot, Pair<Real>{0, 0});
        const Pair<Real> sums = lanes[i].sums_of_plane();
        partial_at<Real>(problem.dissimilarity_sums, buffers, plane, index) += sums.first;
        partial_at<Real>(problem.l1_sums, buffers, plane, index) += sums.second;
      }
    }
  }
}

struct GroupTeam {
  int thread_id;

  HF_FUNCTION int count() const { return 1; }
  HF_FUNCTION int first() const { return thread_id; }
  HF_FUNCTION void barrier() const { group_barrier(); }
};

template <class ItsShape>
struct Kernel {
  using Shape = ItsShape;
  using Real = typename Shape::Real;
  using Parameters = Pass<Real>;
  using Shared = typename Shape::Shared;
  enum : int32_t { kGroupsPerCore = sizeof(Real) == 4 ? 2 : 1 };

  static HF_FUNCTION bool is_wanted(HF_CONSTANT Parameters& pass, HF_THREAD const Buffers& buffers,
                                    HF_SHARED Shared& shared, int64_t bundle, int thread_id) {
    // A shape with no room for the sum below is only ever run on every plane.
    if (Shape::kPending <= 2 * kGroupSize || pass.trigger == kAlways) return true;
    if (planes_in_bundle(pass) * pass.evidence.per_plane == 1)
      return is_triggered(pass, evidence_of(pass, buffers, bundle, 0, 1));
    const Real own = evidence_of(pass, buffers, bundle, thread_id, kGroupSize);
    const Pair<Real> sums = group_sum(&shared.pending[1], thread_id, Pair<Real>{own, 0});
    if (thread_id == 0) shared.pending[0] = sums.first;
    group_barrier();
    const bool wanted = is_triggered(pass, shared.pending[0]);
    if (wanted) group_barrier();
    return wanted;
  }

  static HF_FUNCTION void run(HF_CONSTANT Parameters& pass, HF_THREAD const Buffers& buffers,
                              HF_SHARED Shared& shared, Place place) {
    const uint32_t bundle = place.group / uint32_t(pass.groups);
    if (!is_wanted(pass, buffers, shared, bundle, place.thread_id)) return;
    Lane<Shape> lane;
    run_group(GroupTeam{place.thread_id}, &lane, pass, buffers, shared, bundle,
              int(place.group % uint32_t(pass.groups)));
  }
};

// The first takes only whole planes of a plain reduced call with a window of 11 and no gradient for
// y. It and the second need `can_share_anchors`, and the last takes any call.
template <class Facts>
using SmallPlanes =
    Shape<float, Serves<false, false, false, 1, Facts>, kSharedRun, 5, kGroupSize, 449>;
template <class Facts = NoFacts, bool Composites = true>
using SharedAnchors =
    Shape<float, Serves<false, true, true, 3, Facts, Composites>, kSharedRun, 0, kGroupSize>;
template <class Real, class Facts = NoFacts, bool Composites = true>
using OwnAnchors = Shape<Real, Serves<true, true, true, 3, Facts, Composites>, 1, 0, kGroupSize>;

}  // namespace exact
}  // namespace similarity
}  // namespace halofuse
