// The exact routine: every output of a piece, for any option, at an accuracy that does not depend
// on brightness. The fast kernels send it what their guard doubts (see guard.h), and it is the
// quickest for batches of small images, which it lays side by side.
//
// A team of lanes walks down the piece, a batch of kRun rows of window centres at a time. Each lane
// takes in turn a column of the batch, and a run of one of its rows:
//
//   column   filter the moments down the rows, about a pixel of the column
//   run      filter them along the row, about one column's mean, and evaluate the windows
//   column   filter the slopes along the row; add them to the gradients of the pixels that the
//            first step read; and store the rows that this finishes
//
// A GPU gives each lane a thread, and a CPU takes them in turn. A Team says which:
//
//   int count();       how many lanes this thread has
//   int first();       the first of those
//   void barrier();
#pragma once

#include "ops/similarity/exact/lane.h"

namespace halofuse {
namespace similarity {
namespace exact {

#define HF_EACH_LANE(step) \
  for (int i = 0; i < team.count(); ++i) lanes[i].step

template <class Shape, class Team>
HF_FUNCTION void walk_down(Team team, HF_THREAD Lane<Shape>* lanes, bool records) {
  HF_THREAD const Seat<Shape>& seat = lanes[0].seat;
  HF_CONSTANT Extents& size = seat.problem->extents;
  const int halo = seat.has_gradients() ? seat.radius() : 0;
  const int margin = seat.problem->margin;
  const int first = max(seat.piece.rows.first - halo, 0);
  HF_EACH_LANE(start_walk(first - halo));
  HF_NO_UNROLL
  for (int top = first; top < seat.piece.rows.first + seat.piece.rows.count + halo;
       top += Shape::kRun) {
    const bool has_windows = top + Shape::kRun > margin && top < size.rows - margin;
    if (has_windows) {
      HF_EACH_LANE(filter_columns(top));
      team.barrier();
      HF_EACH_LANE(filter_run(top));
      team.barrier();
      HF_EACH_LANE(leave_windows());
      team.barrier();
    }
    if (records) HF_EACH_LANE(record(top));
    if (has_windows) {
      if (seat.has_gradients()) HF_EACH_LANE(spread_slopes(top));
      team.barrier();
    }
    if (seat.has_gradients()) HF_EACH_LANE(finish_rows(top));
  }
}

// Leaves each plane's sums with the lane whose `seat.index` is 0. The shared memory must be idle.
template <class Shape, class Team>
HF_FUNCTION void walk(Team team, HF_THREAD Lane<Shape>* lanes,
                      HF_CONSTANT Problem<typename Shape::Real>& problem,
                      HF_THREAD const Buffers& buffers, HF_SHARED typename Shape::Shared& shared,
                      Piece piece, bool sums_similarity = false) {
  for (int i = 0; i < team.count(); ++i) {
    lanes[i].seat.problem = lanes[i].reader.problem = &problem;
    lanes[i].seat.shared = &shared;
    lanes[i].reader.buffers = &buffers;
    lanes[i].sums_similarity = sums_similarity;
    lanes[i].take_up(piece, team.first() + i);
  }
  if (repeats_pixels(lanes[0].seat.border())) team.barrier();  // Other lanes write to that padding.

  // Each gradient takes a walk of its own, and the first writes all else too.
  const bool has_gradients = lanes[0].seat.has_gradients();
  bool records = true;
  HF_NO_UNROLL
  for (int image = kImageX; image < max(int(Shape::kImages), 1); ++image) {
    if (has_gradients ? !present(gradient_layout(problem, Image(image))) : !records) continue;
    HF_EACH_LANE(reader.image = Image(image));
    walk_down(team, lanes, records);
    records = false;
  }

  HF_NO_UNROLL
  for (int stride = 1; stride == 1 || stride < lanes[0].seat.width; stride *= 16) {
    HF_EACH_LANE(leave_sums());
    team.barrier();
    HF_EACH_LANE(collect_sums(stride));
    team.barrier();
  }
}

#undef HF_EACH_LANE

}  // namespace exact
}  // namespace similarity
}  // namespace halofuse
