// One call, as every back end receives it, and the formula. A unit is what has one ratio: an image,
// or one channel of it. With d = x - y, the mask m, and E = the unit's sum of m d^2:
//
//     psnr = 10 log10(range^2 * (the sum of m) / E)        d psnr / dx = -(20 / ln 10) m d / E
//
// A clamp acts on x first. Where it holds x back, only y has a gradient.
#pragma once

#include "portable/clamp.h"
#include "portable/mask.h"
#include "portable/sums.h"
#include "portable/walk.h"

namespace halofuse {
namespace peak_ratio {

// The first kOperands are walked. A backward pass reads its upstream as the result.
enum Slot : int32_t {
  kX,
  kY,
  kMask,
  kGradX,
  kGradY,
  kOperands,
  kRange = kOperands,
  kResult,
  kErrors,
  kPartials,  // two sums for each chunk of each unit
  kRatios,    // those of the units, when the result is their mean
};

HF_CONSTEXPR int kEach = 8;  // elements of a piece for each thread of a GPU

template <class Real>
struct Problem {
  Walk walk;
  Operand operands[kOperands];
  int64_t units;
  int64_t units_per_image;
  int64_t pieces_per_unit;
  int64_t pieces_per_chunk;
  int64_t chunks;  // of a unit; a team of lanes, or a CPU's task, takes one
  int64_t result_strides[2];
  int64_t errors_stride;
  int64_t range_stride;  // from one image to the next
  int32_t averages;
  int32_t rescales_x;  // whether it is an integer image beside one of another dtype
  int32_t rescales_y;
  Element range_type;
  Real range;
  Clamping<Real> clamping;
  Real decibels;  // 10 / ln 10
};

template <class Real>
HF_FUNCTION Real range_of(HF_CONSTANT Problem<Real>& problem, HF_THREAD const Buffers& buffers,
                          int64_t unit) {
  if (problem.range_type == kAbsent) return problem.range;
  return load<Real>(buffers.at[kRange], problem.range_type,
                    unit / problem.units_per_image * problem.range_stride);
}

// What differences are multiplied by before they are squared. For an extreme range it is half way
// to 1 / range, so that the squares fit float32 whether the pixels are of the range's size or of
// 1's.
template <class Real>
HF_FUNCTION Real prescale_of(Real range) {
  return range > Real(1e-9F) && range < Real(1e9F) ? Real(1) : 1 / square_root(range);
}

// A chunk's pieces, [first, end).
struct Chunk {
  int64_t unit;
  int64_t first;
  int64_t end;
};

template <class Real>
HF_FUNCTION Chunk chunk_at(HF_CONSTANT Problem<Real>& problem, int64_t index) {
  const int64_t unit = index / problem.chunks;
  const int64_t start = unit * problem.pieces_per_unit;
  const int64_t first = start + (index - unit * problem.chunks) * problem.pieces_per_chunk;
  return {unit, first, min(first + problem.pieces_per_chunk, start + problem.pieces_per_unit)};
}

template <class Real>
HF_FUNCTION int64_t result_offset(HF_CONSTANT Problem<Real>& problem, int64_t unit) {
  return unit / problem.units_per_image * problem.result_strides[0] +
         unit % problem.units_per_image * problem.result_strides[1];
}

// The difference, or 0 at a hidden pixel, even a NaN one.
template <class Real>
HF_FUNCTION Real visible(Real difference, Real weight) {
  return weight == 0 ? Real(0) : difference;
}

// A unit's sums of m d^2 and of m, which give its ratio.
template <class Real>
struct UnitTerms {
  using Parameters = Problem<Real>;

  static HF_FUNCTION Pair<Real> sum(HF_CONSTANT Problem<Real>& problem,
                                    HF_THREAD const Buffers& buffers, int64_t unit, int first,
                                    int step) {
    HF_DEVICE const Real* partials =
        buffer_of<Real>(buffers, kPartials) + 2 * unit * problem.chunks;
    Total<Real> errors = {0, 0};
    Total<Real> weights = {0, 0};
    for (int64_t chunk = first; chunk < problem.chunks; chunk += step) {
      accumulate(errors, partials[2 * chunk]);
      accumulate(weights, partials[2 * chunk + 1]);
    }
    return {rounded(errors), rounded(weights)};
  }

  static HF_FUNCTION void write(HF_CONSTANT Problem<Real>& problem,
                                HF_THREAD const Buffers& buffers, int64_t unit, Pair<Real> sums) {
    const Real range = range_of(problem, buffers, unit);
    const Real mean = sums.second == 0 ? Real(0) : sums.first / sums.second;
    const Real ratio =
        -2 * problem.decibels * logarithm(square_root(mean) / (range * prescale_of(range)));
    buffer_of<Real>(buffers, kErrors)[unit * problem.errors_stride] = sums.first;
    if (problem.averages != 0) {
      buffer_of<Real>(buffers, kRatios)[unit] = ratio;
    } else {
      buffer_of<Real>(buffers, kResult)[result_offset(problem, unit)] = ratio;
    }
  }
};

// The ratios [first, end), of which a group adds up a stretch. If there are several stretches,
// their sums follow at `end`, for another round; the last round writes the mean.
struct Ratios {
  int64_t first;
  int64_t end;
  int64_t stretch;
  int64_t units;
};

template <class Real>
struct RatioTerms {
  using Parameters = Ratios;

  static HF_FUNCTION Pair<Real> sum(HF_CONSTANT Ratios& ratios, HF_THREAD const Buffers& buffers,
                                    int64_t group, int first, int step) {
    const int64_t start = ratios.first + group * ratios.stretch;
    const int64_t end = min(start + ratios.stretch, ratios.end);
    Total<Real> total = {0, 0};
    for (int64_t index = start + first; index < end; index += step) {
      accumulate(total, buffer_of<Real>(buffers, kRatios)[index]);
    }
    return {rounded(total), 0};
  }

  static HF_FUNCTION void write(HF_CONSTANT Ratios& ratios, HF_THREAD const Buffers& buffers,
                                int64_t group, Pair<Real> sums) {
    if (ratios.end - ratios.first > ratios.stretch) {
      buffer_of<Real>(buffers, kRatios)[ratios.end + group] = sums.first;
    } else {
      *buffer_of<Real>(buffers, kResult) = sums.first / Real(ratios.units);
    }
  }
};

// The gradient of x is the prescaled d, times m and `first`, times `second`. That is the prescale
// once more, and a power of two for errors so small that their reciprocal would leave float32.
template <class Real>
HF_FUNCTION Pair<Real> slope_of(HF_CONSTANT Problem<Real>& problem,
                                HF_THREAD const Buffers& buffers, int64_t unit, Real prescale) {
  const Real errors = buffer_of<Real>(buffers, kErrors)[unit * problem.errors_stride];
  const Real upstream = buffer_of<Real>(buffers, kResult)[result_offset(problem, unit)] /
                        Real(problem.averages != 0 ? problem.units : 1);
  const Real boost = errors < Real(1e-25F) ? Real(int64_t(1) << 62) : Real(1);
  return {errors == 0 ? Real(0) : -2 * problem.decibels * upstream / (errors * boost),
          prescale * boost};
}

}  // namespace peak_ratio
}  // namespace halofuse
