// What the CPU kernel leaves to the scalar readers, which serve every option and are compiled once.
#pragma once

#include "ops/similarity/exact/ssim_score.h"

namespace halofuse::similarity::volume {

// Each function takes columns of a row that are in the image.
template <class Real>
struct CarefulReader {
  const Problem<Real>& problem;
  const Buffers& buffers;
  Plane plane;
  Real range;
  Image image;  // whose gradient the walk gives

  // The Inputs of exact/reader.h.
  struct Voxels {
    Real* other;
    Real* own;
    Real* low_other;
    Real* low_own;
    Real* coverage;
    Real* adjusted;
  };

  void read(int slice, int row, Span columns, const Voxels& out) const;

  // The differences and slopes of pixels.h, for x or the adjusted image.
  void compare(int slice, int row, Span columns, bool adjusted, Real* differences,
               Real* slopes) const;

  exact::Means<Real> means(int slice, int row, int column) const;
};

extern template struct CarefulReader<float>;
extern template struct CarefulReader<double>;

}  // namespace halofuse::similarity::volume
