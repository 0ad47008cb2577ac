// The sweep of adjoint.h on a GPU, and the kernel that adds up its sums in a fixed order.
#pragma once

#include "ops/similarity/compositing/adjoint.h"

namespace halofuse {
namespace similarity {

// One group a chunk: a band of columns of one slice, in which it takes every so many patches. A
// thread keeps to its column, so most of each address is worked out only once.
template <class Real, class Known>
struct AdjointKernel {
  using Parameters = Adjoint<Real>;
  struct Shared {
    SumScratch<Real> sides[2];  // which take turns, to save a barrier
  };
  enum : int32_t { kGroupsPerCore = sizeof(Real) == 4 ? 2 : 1 };
  enum : int32_t { kRows = 4, kPatchColumns = 64, kPatchRows = kGroupSize / kPatchColumns * kRows };
  using Worker = PullBack<Serves<false, false, false, 2, Known, true>, Real, kRows, 1>;

  static HF_FUNCTION int bands_in_slice(HF_CONSTANT Extents& size) {
    return ceil_div(size.columns, int(kPatchColumns));
  }

  static HF_FUNCTION void walk(HF_THREAD Worker& worker, uint32_t chunk, int thread_id) {
    HF_CONSTANT Extents& size = worker.adjoint->problem.extents;
    const uint32_t across = uint32_t(bands_in_slice(size));
    const uint32_t down = uint32_t(worker.adjoint->chunks) / across / uint32_t(size.slices);
    const int slice = int(chunk / across / down);
    const int column = int(chunk % across) * kPatchColumns + thread_id % kPatchColumns;
    if (column >= size.columns) return;
    HF_NO_UNROLL
    for (int top = int(chunk / across % down) * kPatchRows + thread_id / kPatchColumns * kRows;
         top < size.rows; top += int(down) * kPatchRows) {
      ColumnAccess<kRows> access = {slice, {}, column, size.rows - top};
      HF_UNROLL
      for (int i = 0; i < kRows; ++i) access.rows[i] = min(top + i, size.rows - 1);
      typename Worker::Channel held[kMostMixed] = {};
      worker.take(access, held);
    }
  }

  static HF_FUNCTION void leave_sums(HF_THREAD const Worker& worker, HF_SHARED Shared& shared,
                                     uint32_t chunk, int thread_id) {
    int side = 0;
    HF_UNROLL
    for (int sum = 0; sum < kColorSums; sum += 2) {
      if (!is_summed(worker.tasks, worker.channels, sum)) continue;
      const Pair<Real> totals = group_sum(shared.sides[side].terms, thread_id,
                                          Pair<Real>{worker.sums[sum][0], worker.sums[sum + 1][0]});
      side = 1 - side;
      if (thread_id != 0) continue;
      partial_sums_of(*worker.adjoint, *worker.buffers, worker.first, sum)[chunk] = totals.first;
      partial_sums_of(*worker.adjoint, *worker.buffers, worker.first, sum + 1)[chunk] =
          totals.second;
    }
  }

  static HF_FUNCTION void run(HF_CONSTANT Parameters& adjoint, HF_THREAD const Buffers& buffers,
                              HF_SHARED Shared& shared, Place place) {
    const uint32_t chunk = place.group % uint32_t(adjoint.chunks);
    const int64_t channels =
        Known::channels() > 0 ? Known::channels() : adjoint.problem.extents.channels;
    HF_NO_UNROLL
    for (int64_t channel = 0; channel < channels; channel += kMostMixed) {
      if (channel > 0) group_barrier();
      Worker worker = {&adjoint,
                       &buffers,
                       uint32_t(Known::tasks()),
                       int(min<int64_t>(channels - channel, kMostMixed)),
                       {place.group / uint32_t(adjoint.chunks), channel},
                       0,
                       {},
                       {}};
      worker.start();
      walk(worker, chunk, place.thread_id);
      leave_sums(worker, shared, chunk, place.thread_id);
    }
  }
};

// Each element of the gradients of the matrix, the offset and a background that is no image, in
// that order. One that images or channels share is the sum over them too.
template <class Real>
struct ColorTerms {
  using Parameters = Adjoint<Real>;

  static HF_FUNCTION HF_CONSTANT Layout& layout_of(HF_CONSTANT Parameters& adjoint, int task) {
    return task == kSumsMatrix
               ? adjoint.grad_matrix
               : (task == kSumsOffset ? adjoint.grad_offset : adjoint.grad_background);
  }

  // How many of each a gradient has. Its columns are the channels that are mixed.
  static HF_FUNCTION Extents shape_of(HF_CONSTANT Parameters& adjoint, int task) {
    HF_CONSTANT Extents& size = adjoint.problem.extents;
    HF_CONSTANT Layout& layout = layout_of(adjoint, task);
    return {layout.image == 0 ? 1 : size.images, layout.channel == 0 ? 1 : size.channels, 1, 1,
            task == kSumsMatrix ? int(size.channels) : 1};
  }

  static HF_FUNCTION int64_t count_of(HF_CONSTANT Parameters& adjoint, int task) {
    const Extents shape = shape_of(adjoint, task);
    return has_bit(adjoint.tasks, task) ? shape.images * shape.channels * shape.columns : 0;
  }

  struct Entry {
    int task;
    Plane plane;
    int column;
  };

  static HF_FUNCTION Entry entry_at(HF_CONSTANT Parameters& adjoint, int64_t index) {
    int task = kSumsMatrix;
    for (; index >= count_of(adjoint, task); --task) index -= count_of(adjoint, task);
    const Extents shape = shape_of(adjoint, task);
    const int64_t plane = index / shape.columns;
    return {task, {plane / shape.channels, plane % shape.channels}, int(index % shape.columns)};
  }

  static HF_FUNCTION Pair<Real> sum(HF_CONSTANT Parameters& adjoint,
                                    HF_THREAD const Buffers& buffers, int64_t index, int first,
                                    int step) {
    HF_CONSTANT Extents& size = adjoint.problem.extents;
    const Entry entry = entry_at(adjoint, index);
    HF_CONSTANT Layout& layout = layout_of(adjoint, entry.task);
    const int64_t channels = layout.channel == 0 ? size.channels : 1;
    const int64_t count = (layout.image == 0 ? size.images : 1) * channels * adjoint.chunks;
    Total<Real> total = {0, 0};
    for (int64_t term = first; term < count; term += step) {
      const int64_t other = term / adjoint.chunks;
      const Plane plane = {entry.plane.image + other / channels,
                           entry.plane.channel + other % channels};
      const int own = int(plane.channel % kMostMixed);
      const int which = entry.task == kSumsMatrix
                            ? kMatrixSums + own * kMostMixed + entry.column
                            : (entry.task == kSumsOffset ? kOffsetSums : kBackgroundSums) + own;
      accumulate(total, partial_sums_of(adjoint, buffers, plane, which)[term % adjoint.chunks]);
    }
    return {rounded(total), 0};
  }

  static HF_FUNCTION void write(HF_CONSTANT Parameters& adjoint, HF_THREAD const Buffers& buffers,
                                int64_t index, Pair<Real> sums) {
    const Entry entry = entry_at(adjoint, index);
    HF_CONSTANT Layout& layout = layout_of(adjoint, entry.task);
    store(entry.task == kSumsMatrix
              ? buffers.at[kGradMatrix]
              : (entry.task == kSumsOffset ? buffers.at[kGradOffset] : buffers.at[kGradBackground]),
          layout.type, offset_of(layout, entry.plane, 0, 0, entry.column), sums.first);
  }
};

// One group an element.
template <class Real>
using TotalColors = GroupSums<Real, ColorTerms<Real>>;

}  // namespace similarity
}  // namespace halofuse
