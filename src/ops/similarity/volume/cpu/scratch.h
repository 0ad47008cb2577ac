// The rows that a piece of a volume streams through.
#pragma once

#include "ops/similarity/volume/cpu/loops.h"

namespace halofuse::HALOFUSE_INSTRUCTION_SET {

constexpr int whole(int count, int unit) { return ceil_div(count, unit) * unit; }

// Those that are in the order of their columns. The rest follow, as VolumeRows.
template <class Real>
struct VolumeScratch {
  SsimScratch<Real> writers;
  typename SsimScratch<Real>::Input pixels;
  Line<Real> voxels[kVoxelFields];
  Line<Real> weights;
  Line<Real> results;  // terms, or gradients
};

// The latest inputs of a filter, which are enough for a run.
struct Ring {
  using Offsets = std::ptrdiff_t[similarity::kMaxWindow - 1 + kCpuRun];

  int count;
  std::ptrdiff_t step;

  Ring(int radius, std::ptrdiff_t step) : count(2 * radius + kCpuRun), step(step) {}

  std::ptrdiff_t length() const { return count * step; }

  // An index is never further below 0 than three radii and a run.
  std::ptrdiff_t operator[](int index) const { return (index + 2 * count) % count * step; }

  void list(int first, Offsets& offsets) const {
    std::ptrdiff_t offset = (*this)[first];
    for (int k = 0; k < count; ++k) {
      offsets[k] = offset;
      offset = offset + step == length() ? 0 : offset + step;
    }
  }
};

// Those that are dealt. All lengths are in numbers.
template <class Real>
class VolumeRows {
  Real* memory_;
  std::ptrdiff_t length_ = 0;

  // Neighbours along the columns are loaded from a little way to either side of their row.
  Real* take(std::ptrdiff_t count) {
    length_ += count + 16;
    return memory_ == nullptr ? nullptr : memory_ + (length_ - count - 16);
  }

 public:
  // Without `memory`, only to find its length.
  VolumeRows(const similarity::Problem<Real>& problem, const VolumeLoops<Real>& loops, int rows,
             std::ptrdiff_t pitch, Real* memory)
      : memory_(memory),
        moment_row(loops.moment_fields * pitch),
        slope_row(has_gradient(problem) ? SlopeFields<Real>::kCount * pitch : 0),
        voxel_ring(problem.window.slices.radius, loops.voxel_fields * pitch),
        gradient_ring(problem.window.slices.radius, has_gradient(problem) ? pitch : 0),
        moment_ring(problem.window.rows.radius, moment_row),
        slope_ring(problem.window.rows.radius, slope_row) {
    const similarity::Window<Real>& window = problem.window;

    voxels = take((rows + 4 * window.rows.radius) * voxel_ring.length());
    gradients = take(rows * gradient_ring.length());
    discarded = take(pitch);
    moments = take(kCpuRun * moment_ring.length());
    filtered = take(kCpuRun * moment_row);
    windows = take(moment_row);
    terms = take(pitch);
    weights = take(pitch);
    window_slopes = take(slope_row);
    slopes = take(kCpuRun * slope_ring.length());
    collected = take(kCpuRun * kCpuRun * slope_row);
    column_taps = take((2 * window.columns.radius + 1) * pitch);
    row_taps = take(kCpuRun * (2 * window.rows.radius + 1) * Vec<Real>::kLanes);
  }

  std::ptrdiff_t length() const { return length_; }

  std::ptrdiff_t moment_row;
  std::ptrdiff_t slope_row;
  Ring voxel_ring;  // these two are of slices, and the next two of rows
  Ring gradient_ring;
  Ring moment_ring;
  Ring slope_ring;

  Real* voxels;     // (row, ring)
  Real* gradients;  // (owned row, ring)
  Real* discarded;  // the gradient of padding, and of other pieces' slices
  Real* moments;    // (slice of the slab, ring)
  Real* filtered;   // (row of the run)
  Real* windows;
  Real* terms;
  Real* weights;
  Real* window_slopes;
  Real* slopes;       // (slice of the slab, ring)
  Real* collected;    // (slice of the slab, row of the run)
  Real* column_taps;  // these two are AdjointTaps
  Real* row_taps;
};

}  // namespace halofuse::HALOFUSE_INSTRUCTION_SET
