// Pooling is plain loops along a row, which the compiler vectorises. Sums in double do what a GPU
// needs pairs of floats for.
#include "ops/similarity/cpu/pyramid.h"

#include "ops/similarity/cpu/row_access.h"

namespace halofuse::HALOFUSE_INSTRUCTION_SET {
namespace {

constexpr int kMostPools = 256;

// The sums, down a row of pools, of each of their columns.
template <class Real>
class PoolColumns {
 public:
  PoolColumns(const similarity::Problem<Real>& fine, const Buffers& buffers, Plane plane,
              const similarity::PooledAxis& axis, similarity::Span pools)
      : fine_(fine), buffers_(buffers), plane_(plane), pools_(pools) {
    black_ = axis.pixel(pools.first, 0) < 0 ? 1 : 0;
    columns_.first = axis.pixel(pools.first, black_);
    columns_.count = axis.pixel(pools.first + pools.count - 1, 1) + 1 - columns_.first;
  }

  // Either may be -1, for a black line.
  void add_line(int slice, int row) {
    const bool is_black = slice < 0 || row < 0;
    for (int i = 0; i < (is_black ? black_ + columns_.count : black_); ++i) coverages_[i] += 1;
    if (is_black) return;

    double differences[2 * kMostPools];
    double sums[2 * kMostPools];
    read_pixels(slice, row, differences, sums);
    const bool hides = present(fine_.mask);
    if (hides || present(fine_.multiplier)) {
      Real spare[2 * kMostPools];
      const Real* mask =
          read(similarity::kMask, hides ? fine_.mask : fine_.multiplier, slice, row, spare);
      for (int i = 0; i < columns_.count; ++i) {
        const double weight = mask_weight(mask[i]);
        const bool is_hidden = hides && weight == 0;
        differences[i] = is_hidden ? 0 : weight * differences[i];
        sums[i] = is_hidden ? 0 : weight * sums[i];
        coverages_[black_ + i] += weight;
      }
    }
    for (int i = 0; i < columns_.count; ++i) {
      differences_[black_ + i] += differences[i];
      sums_[black_ + i] += sums[i];
    }
  }

  // From this element of the coarse tensors on. A pool has 1 / `fraction` pixels, in `Width`
  // columns.
  template <int Width>
  void store(int64_t first, double fraction) {
    if (const int end = black_ + columns_.count; end < Width * pools_.count) {
      for (double* line : {differences_, sums_, coverages_}) line[end] = line[end - 1];
    }
    const auto of_pool = [](const double* line, std::ptrdiff_t i) {
      return Width == 1 ? line[i] : line[2 * i] + line[2 * i + 1];
    };
    double scales[kMostPools];
    for (int i = 0; i < pools_.count; ++i) scales[i] = fraction;
    if (present(fine_.mask)) {
      Real* __restrict mask = buffer_of<Real>(buffers_, similarity::kCoarseMask) + first;
      for (int i = 0; i < pools_.count; ++i) {
        mask[i] = static_cast<Real>(fraction * of_pool(coverages_, i));
        scales[i] = similarity::inverse_coverage(of_pool(coverages_, i));
      }
    }
    Real* __restrict differences = buffer_of<Real>(buffers_, similarity::kCoarseDifference) + first;
    Real* __restrict sums = buffer_of<Real>(buffers_, similarity::kCoarseSum) + first;
    uint16_t* __restrict residues =
        buffer_of<uint16_t>(buffers_, similarity::kCoarseResidues) + first;
    for (int i = 0, end = pools_.count; i < end; ++i) {
      const Total<Real> difference = in_parts(scales[i] * of_pool(differences_, i));
      const Total<Real> sum = in_parts(scales[i] * of_pool(sums_, i));
      differences[i] = difference.high;
      sums[i] = sum.high;
      residues[i] = similarity::residues_of(difference, sum);
    }
  }

 private:
  static HF_FUNCTION Total<Real> in_parts(double value) {
    const auto high = static_cast<Real>(value);
    return {high, static_cast<Real>(value - high)};
  }

  const Real* read(similarity::Slot slot, const Layout& layout, int slice, int row,
                   Real* spare) const {
    return Rows<Real>(buffers_.at[slot], layout, plane_, slice, columns_.first, columns_.count, 1)
        .read(row, spare);
  }

  void read_pixels(int slice, int row, double* __restrict differences,
                   double* __restrict sums) const {
    if (fine_.composites != 0) {
      return for_each_composited<double>(fine_, buffers_, plane_,
                                         {slice, row, columns_.first, columns_.count}, false,
                                         [&](int first, int count, const auto& pixels) {
                                           for (int i = 0; i < count; ++i) {
                                             differences[first + i] = pixels.x[i] - pixels.y[i];
                                             sums[first + i] = pixels.x[i] + pixels.y[i];
                                           }
                                         });
    }
    Real spares[2][2 * kMostPools];
    const Real* x = read(similarity::kX, fine_.x, slice, row, spares[0]);
    const Real* y = read(similarity::kY, fine_.y, slice, row, spares[1]);
    const int count = columns_.count;
    if (fine_.mixing == 0) {
      const uint16_t* residues = buffer_of<uint16_t>(buffers_, similarity::kResidues) +
                                 offset_of(fine_.x, plane_, slice, row, columns_.first);
      for (int i = 0; i < count; ++i) {
        const Pair<Real> lacking = similarity::residues_from(residues[i], x[i], y[i]);
        differences[i] = double{x[i]} + lacking.first;
        sums[i] = double{y[i]} + lacking.second;
      }
      return;
    }
    const Real range = range_of(fine_, buffers_, plane_);
    const auto rescale = [&](Real* values, Element type) {
      for (int i = 0; i < count; ++i) values[i] = in_range(type, range, values[i]);
    };
    if (fine_.rescales_x != 0) rescale(spares[0], fine_.x.type);
    if (fine_.rescales_y != 0) rescale(spares[1], fine_.y.type);
    for (int i = 0; i < count; ++i) {
      differences[i] = double{x[i]} - y[i];
      sums[i] = double{x[i]} + y[i];
    }
  }

  const similarity::Problem<Real>& fine_;
  const Buffers& buffers_;
  Plane plane_;
  similarity::Span pools_;
  similarity::Span columns_ = {};  // those that are in the image
  int black_;                      // how many come before them
  double differences_[2 * kMostPools] = {};
  double sums_[2 * kMostPools] = {};
  double coverages_[2 * kMostPools] = {};
};

template <class Real>
void pool_row(const similarity::Step<Real>& step, const Buffers& buffers, Plane plane, int slice,
              int row) {
  const similarity::Pooling pooling = pooling_of(step);
  for (int left = 0; left < step.coarse_extents.columns; left += kMostPools) {
    PoolColumns<Real> columns(step.fine, buffers, plane, pooling.columns,
                              {left, min(kMostPools, step.coarse_extents.columns - left)});
    for (int deep = 0; deep < pooling.slices.width(); ++deep) {
      for (int down = 0; down < pooling.rows.width(); ++down)
        columns.add_line(pooling.slices.pixel(slice, deep), pooling.rows.pixel(row, down));
    }
    const int64_t first = offset_of(step.coarse, plane, slice, row, left);
    pooling.columns.halves ? columns.template store<2>(first, pooling.fraction())
                           : columns.template store<1>(first, pooling.fraction());
  }
}

// The Pools of a stretch, which starts at an even column.
template <class Real>
struct RowPools {
  RowAccess<Real> access;
  similarity::PooledAxis columns;
  Real of_row;
  int twice;  // the position that its pool has twice as often, if any

  HF_FUNCTION Real share(int i) const { return i == twice ? 2 * of_row : of_row; }

  void read(uint8_t* buffer, const Layout& layout, Plane plane, Real (&values)[kStretch]) const {
    if (!columns.halves) return access.read(buffer, layout.type, layout, plane, values);
    const int black = columns.black_pixels();
    Real pools[kStretch];
    access.read(buffer, layout.type, layout, plane, pools);
    for (int i = 0, pool = 0; i < kStretch; i += 2, ++pool) {
      values[i] = pools[pool];
      values[i + 1] = pools[pool + black];
    }
  }
};

}  // namespace

template <class Real>
void ssim_pool(const similarity::Step<Real>& step, const Buffers& buffers, Plane plane, int slice,
               int top) {
  const int end = min<int>(top + similarity::Pool<Real>::kRows, step.coarse_extents.rows);
  for (int row = top; row < end; ++row) pool_row(step, buffers, plane, slice, row);
}

template <class Real>
void ssim_unpool(const similarity::Step<Real>& step, const Buffers& buffers, Plane plane, int slice,
                 int top) {
  const Extents& size = step.fine.extents;
  const similarity::Pooling pooling = pooling_of(step);
  const similarity::PooledAxis& columns = pooling.columns;
  const Real of_slice = pooling.fraction() * Real(pooling.slices.times_pooled(slice));
  for (int row = top; row < min<int>(top + similarity::Unpool<Real>::kRows, size.rows); ++row) {
    RowAccess<Real>{slice, row, 0, size.columns}.for_each_stretch([&](RowAccess<Real> stretch) {
      const int first = columns.pool_of(stretch.column);
      const int last = columns.pool_of(stretch.column + stretch.count - 1);
      const RowPools<Real> pools = {
          {pooling.slices.pool_of(slice), pooling.rows.pool_of(row), first, last + 1 - first},
          columns,
          of_slice * Real(pooling.rows.times_pooled(row)),
          columns.times_pooled(size.columns - 1) == 2 ? size.columns - 1 - stretch.column : -1};
      similarity::CarryUp<similarity::Serves<>, Real, Real, kStretch, RowAccess<Real>>{
          &step, &buffers, plane, stretch}
          .run(pools, reads_images(step));
    });
  }
}

template void ssim_pool(const similarity::Step<float>&, const Buffers&, Plane, int, int);
template void ssim_pool(const similarity::Step<double>&, const Buffers&, Plane, int, int);
template void ssim_unpool(const similarity::Step<float>&, const Buffers&, Plane, int, int);
template void ssim_unpool(const similarity::Step<double>&, const Buffers&, Plane, int, int);

}  // namespace halofuse::HALOFUSE_INSTRUCTION_SET
