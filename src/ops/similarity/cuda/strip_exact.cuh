// What a block of the tuned kernel does with a segment that its guard has doubted. It splits into
// teams, which take the segment through the exact routine, a band of rows each. A launch of that
// routine's own would cost every call more than the guard does.
#pragma once

#include "ops/similarity/cuda/strip_sums.cuh"
#include "ops/similarity/exact/walk.h"

namespace halofuse::similarity {

template <class Shape>
class ExactTeams {
  static constexpr int kLanes = ceil_div(Shape::kCentres, kWarpSize) * kWarpSize;
  static constexpr int kRun = Shape::kMasked || Shape::kRadius < 2 ? 1 : exact::kSharedRun;
  using Exact = exact::Shape<float, typename Shape::Calls, kRun, Shape::kRadius, kLanes>;
  static_assert(sizeof(typename Exact::Shared) <= 2 * kBatchRows * sizeof(typename Shape::Row));

  struct Team {
    int index;
    int lane;

    static __device__ int count() { return 1; }
    __device__ int first() const { return lane; }
    __device__ void barrier() const { cuda::wait_at(kFirstTeamBarrier + index, kLanes); }
  };

 public:
  // Every thread of the block calls this, when its rows are idle. Each team leaves its sums in
  // `team_sums`.
  static __device__ void run(const Problem<float>& problem, const Buffers& buffers,
                             typename Shape::Shared& shared, const Segment& segment, Span rows,
                             int warp) {
    const int room = 2 * Shape::Known::row_groups() * kBatchRows * sizeof(typename Shape::Row) /
                     sizeof(typename Exact::Shared);
    const int teams = min<int>(blockDim.x / kLanes, room);
    const int thread = static_cast<int>(threadIdx.x);
    const int index = warp / (kLanes / kWarpSize);
    // A team's first warp has the side halos too. Two of those should not share a scheduler.
    const int turn = kLanes % (4 * kWarpSize) == 0 ? index * kWarpSize : 0;
    const Team team = {index, static_cast<int>(static_cast<unsigned>(thread + turn) % kLanes)};
    const Span band = part_of(split(rows.count, teams), index);
    Pair<float> sums = {0, 0};
    if (index < teams && band.count > 0) {
      const exact::Piece piece = {index_of(problem.extents, segment.plane),
                                  1,
                                  {rows.first + band.first, band.count},
                                  segment.owned};
      exact::Lane<Exact> lane;
      exact::walk(team, &lane, problem, buffers,
                  reinterpret_cast<typename Exact::Shared*>(shared.rows)[index], piece);
      sums = lane.sums_of_plane();
    }
    if (thread % kWarpSize == 0) shared.team_sums[warp] = team.lane == 0 ? sums : Pair<float>{0, 0};
  }
};

}  // namespace halofuse::similarity
