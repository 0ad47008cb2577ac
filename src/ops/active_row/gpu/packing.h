// The GPU kernels around the products. Each does several small tasks in one launch, because for a
// small layer the launches are most of the time. A group is 8 bands of 32 lanes.
#pragma once

#include "ops/active_row/gpu/vector_io.h"
#include "ops/active_row/split_k.h"

namespace halofuse {
namespace active_row {

HF_CONSTEXPR int kLanes = 32;
HF_CONSTEXPR int kBands = kGroupSize / kLanes;
HF_CONSTEXPR int kInFlight = 8;

// A piece of a matrix is a row for each band, and kPieceValues of its columns for each lane.
HF_CONSTEXPR int kPieceValues = 16;
HF_CONSTEXPR int kPieceStep = kLanes * kRun;
HF_CONSTEXPR int kPieceColumns = kLanes * kPieceValues;

struct Spot {
  int row;
  int column;
};

HF_FUNCTION int64_t pieces_of(HF_CONSTANT Problem& problem, int rows) {
  return int64_t(ceil_div<int>(rows, kBands)) * ceil_div<int>(problem.inputs, kPieceColumns);
}

HF_FUNCTION Spot spot_in(HF_CONSTANT Problem& problem, int64_t piece, int thread_id) {
  const int across = ceil_div<int>(problem.inputs, kPieceColumns);
  const int down = int(piece / across);
  return {down * kBands + thread_id / kLanes,
          int(piece - int64_t(down) * across) * kPieceColumns + thread_id % kLanes * kRun};
}

template <class Real>
struct BandSums {
  Real at[kBands][kLanes];
};

// The first band receives each lane's sum over the bands.
template <class Real>
HF_FUNCTION Real sum_bands(HF_SHARED BandSums<Real>& shared, int thread_id, Real sum) {
  shared.at[thread_id / kLanes][thread_id % kLanes] = sum;
  group_barrier();
  if (thread_id < kLanes) {
    for (int band = 1; band < kBands; ++band) sum += shared.at[band][thread_id];
  }
  group_barrier();
  return sum;
}

// One group: each thread counts a stretch of the mask, and enters it after those before.
struct List {
  using Parameters = Problem;
  struct Shared {
    int32_t counts[kGroupSize];
  };

  static HF_FUNCTION void run(HF_CONSTANT Problem& problem, HF_THREAD const Buffers& buffers,
                              HF_SHARED Shared& shared, Place place) {
    const int stretch = ceil_div<int>(problem.outputs, kGroupSize);
    const int first = place.thread_id * stretch;
    const int end = min<int>(first + stretch, problem.outputs);
    shared.counts[place.thread_id] = count_rows(problem, buffers, first, end);
    group_barrier();
    int before = 0;
    for (int thread_id = 0; thread_id < place.thread_id; ++thread_id)
      before += shared.counts[thread_id];
    const int count = enter_rows(problem, buffers, first, end, before);
    if (place.thread_id == kGroupSize - 1) buffer_of<int32_t>(buffers, kTable)[0] = count;
  }
};

template <class Real>
struct Gather {
  using Parameters = Problem;
  using Shared = BandSums<Real>;

  static HF_FUNCTION int64_t column_tasks(HF_CONSTANT Problem& problem, int width) {
    return int64_t(problem.parts) * ceil_div<int>(width, kLanes);
  }

  static HF_FUNCTION int64_t tasks(HF_CONSTANT Problem& problem, int width) {
    return column_tasks(problem, width) + (present(problem.weight) ? pieces_of(problem, width) : 0);
  }

  // Copies one column over every kBands-th sample of [sample, end), and returns their sum.
  template <class Format>
  static HF_FUNCTION Real pack_column(HF_CONSTANT Problem& problem,
                                      HF_THREAD const Buffers& buffers, int count, int position,
                                      int64_t sample, int64_t end) {
    using Stored = typename Format::Stored;
    const int64_t width = width_of(problem, count);
    const bool active = position < count;
    const int column = active ? table_of(problem, buffers).rows[position] : 0;
    HF_DEVICE const Stored* from =
        buffer_of<Stored>(buffers, kGradY) + column * problem.grad_y.column_stride;
    HF_DEVICE Stored* to = buffer_of<Stored>(buffers, kPackedGradY) + position;
    Real sum = 0;
    const int64_t whole_end = problem.grad_y.inner_axes == 0 ? end - (kInFlight - 1) * kBands : 0;
    for (; sample < whole_end; sample += kInFlight * kBands) {
      Stored values[kInFlight];
      HF_UNROLL
      for (int i = 0; i < kInFlight; ++i) {
        values[i] =
            active ? from[(sample + int64_t(i) * kBands) * problem.grad_y.row_stride] : Stored(0);
      }
      HF_UNROLL
      for (int i = 0; i < kInFlight; ++i) {
        to[(sample + int64_t(i) * kBands) * width] = values[i];
        sum += Format::template decode<Real>(values[i]);
      }
    }
    for (; sample < end; sample += kBands) {
      const Stored value = active ? from[row_offset(problem.grad_y, sample)] : Stored(0);
      to[sample * width] = value;
      sum += Format::template decode<Real>(value);
    }
    return sum;
  }

  static HF_FUNCTION void pack_columns(HF_CONSTANT Problem& problem,
                                       HF_THREAD const Buffers& buffers, HF_SHARED Shared& shared,
                                       int count, int64_t task, int thread_id) {
    const int width = width_of(problem, count);
    const int across = ceil_div<int>(width, kLanes);
    const int64_t part = task / across;
    const int position = int(task - part * across) * kLanes + thread_id % kLanes;
    const int64_t first = part * problem.part_rows + thread_id / kLanes;
    const int64_t end =
        position < width ? min<int64_t>((part + 1) * problem.part_rows, problem.samples) : 0;
    Real sum = 0;
    if (sizeof(Real) == 8 || problem.grad_y.type == kFloat32) {
      sum = pack_column<Plain<Real>>(problem, buffers, count, position, first, end);
    } else if (problem.grad_y.type == kFloat16) {
      sum = pack_column<Float16>(problem, buffers, count, position, first, end);
    } else {
      sum = pack_column<BFloat16>(problem, buffers, count, position, first, end);
    }
    if (problem.sums_bias == 0) return;
    sum = sum_bands(shared, thread_id, sum);
    if (thread_id < kLanes && position < width) {
      buffer_of<Real>(buffers, kBiasSums)[part * width + position] = sum;
    }
  }

  static HF_FUNCTION void pack_rows(HF_CONSTANT Problem& problem, HF_THREAD const Buffers& buffers,
                                    int count, Spot spot) {
    if (spot.row >= width_of(problem, count)) return;
    Real values[kPieceValues] = {};
    if (spot.row < count) {
      const int row = table_of(problem, buffers).rows[spot.row];
      load_runs(line_of(problem.weight, buffers.at[kWeight], row), spot.column, kPieceStep,
                problem.inputs, values);
    }
    store_runs(right_line<false>(problem, buffers, spot.row), spot.column, kPieceStep,
               problem.inputs, values);
  }

  static HF_FUNCTION void run(HF_CONSTANT Problem& problem, HF_THREAD const Buffers& buffers,
                              HF_SHARED Shared& shared, Place place) {
    const int count = count_of(problem, buffers);
    const int64_t columns = column_tasks(problem, width_of(problem, count));
    const int64_t all = tasks(problem, width_of(problem, count));
    int64_t task = place.group;
    for (; task < columns; task += problem.groups) {
      pack_columns(problem, buffers, shared, count, task, place.thread_id);
    }
    for (; task < all; task += problem.groups) {
      pack_rows(problem, buffers, count, spot_in(problem, task - columns, place.thread_id));
    }
  }
};

template <class Real>
struct Scatter {
  using Parameters = Problem;
  using Shared = BandSums<Real>;
  enum : int32_t { kMostSplitTasks = 256 };

  static HF_FUNCTION int bias_tasks(HF_CONSTANT Problem& problem) {
    return present(problem.grad_bias) ? ceil_div<int>(problem.outputs, kLanes) : 0;
  }

  // These stride over the active rows, so there need not be one for all that there is room for.
  static HF_FUNCTION int split_tasks(HF_CONSTANT Problem& problem) {
    if (problem.tile == 0 || most_splits(problem) == 1) return 0;
    const int64_t runs = int64_t(problem.capacity) * ceil_div<int>(problem.inputs, kRun);
    return int(min<int64_t>(ceil_div<int64_t>(runs, kGroupSize), kMostSplitTasks));
  }

  static HF_FUNCTION int64_t tasks(HF_CONSTANT Problem& problem) {
    return split_tasks(problem) + bias_tasks(problem) +
           (present(problem.grad_weight) ? pieces_of(problem, problem.outputs) : 0);
  }

  // A thread adds up one run of our product at a time, with many of its splits in flight.
  static HF_FUNCTION void add_splits(HF_CONSTANT Problem& problem, HF_THREAD const Buffers& buffers,
                                     int count, int task, int thread_id) {
    const int width = width_of(problem, count);
    const int splits = splits_of(problem, width);
    if (skips_scatter(problem, splits)) return;
    // A product that is split keeps to the budget, so these fit an int.
    const int across = ceil_div<int>(problem.inputs, kRun);
    const int step = split_tasks(problem) * kGroupSize;
    HF_DEVICE const Real* partials = buffer_of<Real>(buffers, kPackedGradWeight);
    for (int run = task * kGroupSize + thread_id; run < count * across; run += step) {
      const int row = table_of(problem, buffers).rows[run / across];
      Real sums[kRun] = {};
      for (int first = 0; first < splits; first += kInFlight) {
        Vector<Real> terms[kInFlight] = {};
        HF_UNROLL
        for (int i = 0; i < kInFlight; ++i) {
          if (first + i >= splits) continue;
          load_vector(partials + ((first + i) * width * across + run) * kRun, terms[i]);
        }
        HF_UNROLL
        for (int i = 0; i < kInFlight * kRun; ++i) sums[i % kRun] += terms[i / kRun].at[i % kRun];
      }
      store_runs(line_of(problem.grad_weight, buffers.at[kGradWeight], row), run % across * kRun, 0,
                 problem.inputs, sums);
    }
  }

  static HF_FUNCTION void finish_bias(HF_CONSTANT Problem& problem,
                                      HF_THREAD const Buffers& buffers, HF_SHARED Shared& shared,
                                      int count, int task, int thread_id) {
    const int row = task * kLanes + thread_id % kLanes;
    const int position = row < problem.outputs ? table_of(problem, buffers).positions[row] : -1;
    const int parts = within(position, count) ? problem.parts : 0;
    const int64_t width = width_of(problem, count);
    HF_DEVICE const Real* sums = buffer_of<Real>(buffers, kBiasSums);
    Real sum = 0;
    for (int first = thread_id / kLanes; first < parts; first += kInFlight * kBands) {
      HF_UNROLL
      for (int i = 0; i < kInFlight; ++i) {
        const int part = first + i * kBands;
        sum += part < parts ? sums[part * width + position] : Real(0);
      }
    }
    sum = sum_bands(shared, thread_id, sum);
    if (thread_id < kLanes && row < problem.outputs) {
      store(buffers.at[kGradBias], problem.grad_bias.type, row * problem.grad_bias.column_stride,
            sum);
    }
  }

  static HF_FUNCTION void unpack_rows(HF_CONSTANT Problem& problem,
                                      HF_THREAD const Buffers& buffers, int count, Spot spot) {
    if (spot.row >= problem.outputs) return;
    const int position = table_of(problem, buffers).positions[spot.row];
    Real values[kPieceValues] = {};
    if (within(position, count)) {
      if (problem.tile != 0) return;  // Our own product's rows are written by it, or by add_splits.
      load_runs(line_of(problem.packed_grad_weight, buffers.at[kPackedGradWeight], position),
                spot.column, kPieceStep, problem.inputs, values);
    }
    store_runs(line_of(problem.grad_weight, buffers.at[kGradWeight], spot.row), spot.column,
               kPieceStep, problem.inputs, values);
  }

  static HF_FUNCTION void run(HF_CONSTANT Problem& problem, HF_THREAD const Buffers& buffers,
                              HF_SHARED Shared& shared, Place place) {
    const int count = count_of(problem, buffers);
    const int task = int(place.group) - split_tasks(problem);
    const int piece = task - bias_tasks(problem);
    if (task < 0) return add_splits(problem, buffers, count, int(place.group), place.thread_id);
    if (piece < 0) return finish_bias(problem, buffers, shared, count, task, place.thread_id);
    unpack_rows(problem, buffers, count, spot_in(problem, piece, place.thread_id));
  }
};

}  // namespace active_row
}  // namespace halofuse
