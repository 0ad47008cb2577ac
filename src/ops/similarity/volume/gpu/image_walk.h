// An image's walk, which has room for the halos of both filters and so is one pass with no
// workspace. A group streams a strip down its band, a batch of rows at a time. A thread keeps one
// column, and between its steps takes a run of one row:
//
//   column   filter the pixels down; they wait in registers, beside the next batch as it loads
//   run      filter the moments along
//   column   evaluate the windows
//   run      collect their slopes along
//   column   collect those down, beside the earlier ones in registers; store the gradients
//
// Each step reads one array of cells and writes the other, with a barrier between.
#pragma once

#include "ops/similarity/volume/gpu/kernel.h"

namespace halofuse {
namespace similarity {
namespace volume {

template <class ItsShape>
struct ImageWalk {
  using Shape = ItsShape;
  using Real = typename Shape::Real;
  using Voxel = AnchoredMoments<Real>;
  using MomentLine = CellLine<Shape, AnchoredMoments<Real>>;
  using SlopeLine = CellLine<Shape, AnchoredSlopes<Real>>;
  enum : int32_t {
    kEvaluates = 1,
    kBatch = Shape::kBatch,
    kRows = Shape::kHeldRows + kBatch,
    kDown = Shape::Down::kRadius,
    kAlong = Shape::Along::kRadius,
    kWindowColumns = outputs_of(Shape::kColumns, kAlong, Shape::kLength),
    kOwnedColumns =
        Shape::kHasGradient ? outputs_of(kWindowColumns, kAlong, Shape::kLength) : kWindowColumns,
    kHalo = Shape::kHasGradient ? 2 * kAlong : kAlong,  // threads before the first owned column
    kPitch = pitch_of(Shape::kColumns),
  };

  // Both are (row of the batch, thread).
  struct Shared {
    Cells<Real, Shape::kLaterMoments, kBatch * kPitch> of_columns;
    Cells<Real, Shape::kLaterMoments, kBatch * kPitch> of_runs;
  };

  HF_THREAD Steps<Shape>* steps;
  HF_SHARED Shared* shared;
  Piece piece = {};

  HF_FUNCTION void run(Span share, int thread_id) {
    Piece next;
    while (take_piece<1, kOwnedColumns, kBatch>(*steps->pass, share, next)) {
      piece = next;
      walk_down(thread_id);
    }
  }

 private:
  // A batch is known by its first row of windows, whose gradients' rows are a radius above.
  HF_FUNCTION void walk_down(int thread_id) const {
    const int lag = Shape::kHasGradient ? kDown : 0;
    const int first = piece.rows.first + (Shape::kHasGradient ? kDown - Shape::kWarmUpRows : 0);
    const bool has_column = Shape::kColumns == kGroupSize || thread_id < Shape::kColumns;
    const int column = piece.column - kHalo + thread_id;
    Voxel pixels[kRows];
    exact::Fetched<Real, kBatch> next = {};
    HeldColumn<Shape, AnchoredSlopes<Real>, kPitch> slopes = {};
    HF_UNROLL
    for (int j = 0; j < kRows; ++j) pixels[j] = Voxel{{0, 0}, exact::no_moments<Real>()};

    HF_NO_UNROLL
    for (int top = first - Shape::kWarmUpRows - kBatch; top - lag < piece.bottom(); top += kBatch) {
      HF_UNROLL
      for (int j = 0; j < Shape::kHeldRows; ++j) pixels[j] = pixels[j + kBatch];
      steps->decode(next, steps->template locate<kBatch, false>(0, top + kDown, column),
                    &pixels[Shape::kHeldRows]);
      next = steps->reader.fetch(
          steps->template locate<kBatch, false>(0, top + kDown + kBatch, column).access);
      if (top < first) continue;

      AnchoredMoments<Real> moments[kBatch];
      steps->filter_down(top, pixels, moments);
      if (has_column) MomentLine::at(shared->of_columns, thread_id).put(kPitch, moments);
      filter_runs<MomentLine>(kAlong, kWindowColumns, thread_id);
      if (within(thread_id - kAlong, kWindowColumns)) evaluate(top, thread_id, pixels);
      if (!Shape::kHasGradient) continue;

      filter_runs<SlopeLine>(kHalo, kOwnedColumns, thread_id);
      slopes.batch = SlopeLine::at(shared->of_runs, has_column ? thread_id : 0);
      if (top - lag >= piece.rows.first && owns(thread_id)) {
        AnchoredSlopes<Real> collected[kBatch];
        steps->filter_down(top - lag, slopes, collected);
        steps->store_gradients(steps->outputs_at(0, top - lag, column), piece.rows, pixels,
                               collected);
      }
      slopes.advance();
    }
  }

  HF_FUNCTION bool owns(int thread_id) const {
    return within(thread_id - kHalo,
                  min<int>(kOwnedColumns, steps->problem().extents.columns - piece.column));
  }

  // For `count` threads' columns from thread `first` on.
  template <class Line>
  HF_FUNCTION void filter_runs(int first, int count, int thread_id) const {
    group_barrier();
    HF_NO_UNROLL
    for (int task = thread_id; task < kBatch * count / Shape::kLength; task += kGroupSize) {
      const int index = first + int(uint32_t(task) / kBatch) * Shape::kLength;
      const int cell = int(uint32_t(task) % kBatch) * kPitch + index;
      steps->filter_along(piece.column - kHalo + index, Line::at(shared->of_columns, cell - kAlong),
                          Line::at(shared->of_runs, cell));
    }
    group_barrier();
  }

  HF_FUNCTION void evaluate(int top, int thread_id, HF_THREAD const Voxel (&pixels)[kRows]) const {
    const MomentLine cells = MomentLine::at(shared->of_runs, thread_id);
    AnchoredMoments<Real> windows[kBatch];
    AnchoredSlopes<Real> slopes[kBatch];
    HF_UNROLL
    for (int i = 0; i < kBatch; ++i) windows[i] = cells[i * kPitch];
    const uint32_t owned =
        owns(thread_id) ? bits_within(top - piece.rows.first, kBatch, piece.rows.count) : 0;
    steps->evaluate(steps->outputs_at(0, top, piece.column - kHalo + thread_id), owned,
                    &pixels[kDown], windows, slopes);
    if (Shape::kHasGradient) SlopeLine::at(shared->of_columns, thread_id).put(kPitch, slopes);
  }
};

}  // namespace volume
}  // namespace similarity
}  // namespace halofuse
