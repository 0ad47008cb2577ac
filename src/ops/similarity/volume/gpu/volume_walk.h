// A volume's two passes, which are one walk. A group streams a tile down its band, a batch of rows
// at a time, and each filter gives a thread a run along its own axis:
//
//   deep    read a line of slices from memory, and filter it           -> shared memory, barrier
//   along   filter a run of columns                                    -> shared memory, barrier
//   down    filter the batch's rows, beside the earlier ones in registers; finish them
//
// So only the columns have a halo that is filtered twice. The next batch may begin at once, since
// its first barrier comes before anything that the last step reads is written again.
//
// The first pass reads voxels, and finishes by leaving the windows' slopes in workspace. The one
// that `Collects` reads those, and finishes with gradients.
#pragma once

#include "ops/similarity/volume/gpu/kernel.h"

namespace halofuse {
namespace similarity {
namespace volume {

template <class ItsShape, bool Collects>
struct VolumeWalk {
  using Shape = ItsShape;
  using Real = typename Shape::Real;
  using Voxel = AnchoredMoments<Real>;
  using Element = Conditional<Collects, AnchoredSlopes<Real>, AnchoredMoments<Real>>;
  using Line = CellLine<Shape, Element>;
  using Kept = Packing<Shape, AnchoredSlopes<Real>>;
  enum : int32_t {
    kEvaluates = !Collects,
    kBatch = Shape::kBatch,
    kLines = Shape::kSlices * kBatch,
    kInputColumns = Shape::kColumns + 2 * Shape::Along::kRadius,
    kInputPitch = pitch_of(kInputColumns),
    kPitch = pitch_of(Shape::kColumns),
    kDeepInputs = Shape::kSlices + 2 * Shape::Deep::kRadius,
    kDeepTasks = kBatch * kInputColumns,
    kAlongTasks = kLines * Shape::kColumns / Shape::kLength,
  };

  // Both are (row of the batch, slice, column).
  struct Shared {
    Cells<Real, Line::Packed::kLater, kLines * kInputPitch> inputs;
    Cells<Real, Line::Packed::kLater, kLines * kPitch> filtered;
  };

  using Column = HeldColumn<Shape, Element, Shape::kSlices * kPitch>;
  using VoxelLine = exact::Located<kDeepInputs, true>;

  // A task of the first step: where its inputs start, and where its outputs go.
  struct DeepTask {
    int slice;
    int row;
    int column;
    int cell;
  };

  // A position in the workspace, and the slices behind it.
  struct KeptLine {
    HF_DEVICE Real* first;
    HF_DEVICE Real* later;

    HF_FUNCTION AnchoredSlopes<Real> operator[](int slice) const {
      const int at = slice * kKeptInBlock;
      Real head[4];
      const Real tail[1] = {later[at]};
      load_cell(*reinterpret_cast<HF_DEVICE const Cell<Real, 4>*>(first + at), head);
      return Kept::unpack(head, tail);
    }

    HF_FUNCTION void put(AnchoredSlopes<Real> slopes) const {
      Real head[4];
      Real tail[1];
      Kept::pack(slopes, head, tail);
      store_cell(*reinterpret_cast<HF_DEVICE Cell<Real, 4>*>(first), head);
      store_cell(*reinterpret_cast<HF_DEVICE Cell<Real, 1>*>(later), tail);
    }
  };

  HF_THREAD Steps<Shape>* steps;
  HF_SHARED Shared* shared;
  Piece piece = {};

  HF_FUNCTION void run(Span share, int thread_id) {
    Column column = {};
    while (take_piece(share)) {
      HF_NO_UNROLL
      for (int top = first_top(); top < piece.bottom(); top += kBatch) {
        piece.slice = compiler_no_hoist(piece.slice);
        HF_NO_UNROLL
        for (int index = compiler_no_hoist(thread_id); index < kDeepTasks; index += kGroupSize) {
          Element in[kDeepInputs];
          read(deep_task(top, index), in);
          filter_deep(deep_task(top, index), in);
        }
        group_barrier();
        // The last threads go first, since that step gave them least to do.
        filter_along(kGroupSize - 1 - compiler_no_hoist(thread_id), kGroupSize);
        group_barrier();
        filter_down(top, compiler_no_hoist(thread_id), column);
      }
    }
  }

  HF_FUNCTION HF_CONSTANT Extents& size() const { return steps->problem().extents; }

  HF_FUNCTION bool take_piece(HF_THREAD Span& share) {
    Piece next = {};
    const bool has_one =
        volume::take_piece<Shape::kSlices, Shape::kColumns, kBatch>(*steps->pass, share, next);
    piece = next;
    return has_one;
  }

  // A batch is known by the first row that it finishes. The first few only fill the registers.
  HF_FUNCTION int first_top() const { return piece.rows.first - Shape::kWarmUpRows; }

  HF_FUNCTION DeepTask deep_task(int top, int index) const {
    const int row = int(uint32_t(index) / kInputColumns);
    const int across = index - row * kInputColumns;
    return {piece.slice - Shape::Deep::kRadius, top + Shape::Down::kRadius + row,
            piece.column - Shape::Along::kRadius + across,
            row * Shape::kSlices * kInputPitch + across};
  }

  HF_FUNCTION VoxelLine voxels_of(DeepTask task) const {
    return steps->template locate<kDeepInputs, true>(task.slice, task.row, task.column);
  }

  // How many slices have slopes in the task's row and column.
  HF_FUNCTION int kept_slices(DeepTask task) const {
    return within(task.row, size().rows) && within(task.column, size().columns) ? size().slices : 0;
  }

  HF_FUNCTION KeptLine kept_at(int slice, int row, int column) const {
    const int lane = column & (kKeptColumns - 1);
    const int in_row = (column - lane) / kKeptColumns * size().slices + slice;
    HF_DEVICE Real* block =
        steps->kept + (row * steps->pass->kept_in_row + int64_t(in_row) * kKeptInBlock);
    return {block + 4 * lane, block + (4 * kKeptColumns + lane)};
  }

  HF_FUNCTION void filter_deep(DeepTask task, HF_THREAD const Element (&in)[kDeepInputs]) const {
    Element out[Shape::kSlices];
    steps->filter(typename Shape::Deep{&steps->problem().window.slices},
                  task.slice + Shape::Deep::kRadius, size().slices, in, out);
    Line::at(shared->inputs, task.cell).put(kInputPitch, out);
  }

  // For thread `first` of so many.
  HF_FUNCTION void filter_along(int first, int threads) const {
    HF_NO_UNROLL
    for (int task = first; task < kAlongTasks; task += threads) {
      const int line = int(uint32_t(task) % kLines);
      const int index = int(uint32_t(task) / kLines) * Shape::kLength;
      steps->filter_along(piece.column + index,
                          Line::at(shared->inputs, line * kInputPitch + index),
                          Line::at(shared->filtered, line * kPitch + index));
    }
  }

  HF_FUNCTION void filter_down(int top, int thread_id, HF_THREAD Column& rows) const {
    const int line = int(uint32_t(thread_id) / Shape::kColumns);
    const int index = int(uint32_t(thread_id) % Shape::kColumns);
    if (Shape::kSlices * Shape::kColumns < kGroupSize && line >= Shape::kSlices) return;
    rows.batch = Line::at(shared->filtered, line * kPitch + index);
    const int slice = piece.slice + line;
    const int column = piece.column + index;
    if (top >= piece.rows.first && slice < size().slices && column < size().columns) {
      // Rows beyond the image repeat its last, so that the filter need not wait for these loads.
      const typename Steps<Shape>::Outputs outputs = steps->outputs_at(slice, top, column);
      int clamped[kBatch];
      outputs.clamp_rows(0, clamped);
      const exact::Located<kBatch, false> own = {column_of(slice, clamped, column), {0, kBatch}};
      const exact::Fetched<Real, kBatch> fetched = steps->reader.fetch(own.access);
      Element out[kBatch];
      steps->filter_down(top, rows, out);
      Voxel voxels[kBatch];
      steps->decode(fetched, own, voxels);
      finish(outputs, voxels, out);
    }
    rows.advance();
  }

 private:
  // Each of these pairs has one for each pass.

  HF_FUNCTION void read(DeepTask task, HF_THREAD Voxel (&in)[kDeepInputs]) const {
    const VoxelLine line = voxels_of(task);
    steps->decode(steps->reader.fetch(line.access), line, in);
  }

  // Beyond the image there are no slopes. Their anchor of 0 is right for zero padding, and the
  // others use no anchor there.
  HF_FUNCTION void read(DeepTask task, HF_THREAD AnchoredSlopes<Real> (&in)[kDeepInputs]) const {
    const KeptLine line = kept_at(task.slice, task.row, task.column);
    HF_UNROLL
    for (int j = 0; j < kDeepInputs; ++j) {
      in[j] = AnchoredSlopes<Real>{};
      if (within(task.slice + j, kept_slices(task))) in[j] = line[j];
    }
  }

  HF_FUNCTION void finish(typename Steps<Shape>::Outputs outputs, HF_THREAD const Voxel* voxels,
                          HF_THREAD const AnchoredMoments<Real> (&windows)[kBatch]) const {
    const uint32_t owned = bits_within(outputs.row, kBatch, size().rows);
    AnchoredSlopes<Real> slopes[kBatch];
    steps->evaluate(outputs, owned, voxels, windows, slopes);
    if (!Shape::kHasGradient) return;
    KeptLine line = kept_at(outputs.slice, outputs.row, outputs.column);
    HF_UNROLL
    for (int i = 0; i < kBatch; ++i) {
      if (has_bit(owned, i)) line.put(slopes[i]);
      line.first += steps->pass->kept_in_row;
      line.later += steps->pass->kept_in_row;
    }
  }

  HF_FUNCTION void finish(typename Steps<Shape>::Outputs outputs, HF_THREAD const Voxel* voxels,
                          HF_THREAD const AnchoredSlopes<Real> (&collected)[kBatch]) const {
    steps->store_gradients(outputs, Span{0, size().rows}, voxels, collected);
  }
};

}  // namespace volume
}  // namespace similarity
}  // namespace halofuse
