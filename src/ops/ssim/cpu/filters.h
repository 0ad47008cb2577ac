// The arithmetic of a CPU tile: loops over whole vectors, which know nothing of images.
//
// `Radius` is a constant for the common windows, which unrolls the taps, and 0 for any other.
#pragma once

#include "backends/cpu/rows.h"
#include "ops/ssim/cpu/scratch.h"

namespace halofuse::HALOFUSE_INSTRUCTION_SET {

template <class Real, int Radius, bool Masked>
class SsimFilters {
  using V = Vec<Real>;
  using Scratch = SsimScratch<Real>;
  using Input = typename Scratch::Input;
  using Moments = typename Scratch::Moments;
  using Slopes = typename Scratch::Slopes;
  static constexpr int kMoments = Masked ? 5 : 4;

 public:
  // Neighbouring pixels of a channel are `step` elements apart.
  SsimFilters(const ssim::Problem<Real>& problem, Scratch& scratch, int step)
      : problem_(problem), scratch_(scratch), step_(step) {}

  // From the rows of a batch and the 2 * radius above them, into scratch.moments.
  void filter_moments_down(const Input* const* rows, int length) const {
    const Taps taps(problem_.taps, size());
    for (int e = 0; e < length; e += V::kLanes) {
      const V shift = V::load(scratch_.difference_shift.at + e);
      const auto mask = [&](int k) { return V::load(rows[k]->mask.at + e); };
      const auto moments_of = [&](int moment, int squared, const auto& read) {
        V sums[kBatch][2];
        down(taps, sums, [&](int k, V(&fields)[2]) {
          const V value = read(k);
          fields[0] = Masked ? mask(k) * value : value;
          fields[1] = fields[0] * value;
        });
        HF_UNROLL
        for (int j = 0; j < kBatch; ++j) {
          sums[j][0].store(scratch_.moments[j].field[moment].at + e);
          sums[j][1].store(scratch_.moments[j].field[squared].at + e);
        }
      };
      moments_of(ssim::kSum, ssim::kSumSquared,
                 [&](int k) { return V::load(rows[k]->sum.at + e); });
      moments_of(ssim::kDifference, ssim::kDifferenceSquared,
                 [&](int k) { return V::load(rows[k]->difference.at + e) - shift; });
      if constexpr (Masked) {
        V sums[kBatch][1];
        down(taps, sums, [&](int k, V(&fields)[1]) { fields[0] = mask(k); });
        HF_UNROLL
        for (int j = 0; j < kBatch; ++j)
          sums[j][0].store(scratch_.moments[j].field[ssim::kCoverage].at + e);
      }
    }
  }

  // Filters row j of scratch.moments along itself and evaluates its windows, into
  // scratch.dissimilarity and, for windows of these weights, scratch.slopes.
  template <int SlopeCount>
  void evaluate(int j, const Real* weights, ssim::Stabilisers<Real> constants, int length,
                Upcoming x, Upcoming y) const {
    const Taps taps(problem_.taps, size());
    const ssim::Stabilisers<V> stabilisers = {constants.luminance, constants.contrast};
    Scratch& scratch = scratch_;
    for (int e = 0; e < length; e += V::kLanes) {
      x.prefetch(e);
      y.prefetch(e);
      V m[kMoments];
      along(taps, scratch.moments[j].field, e, m);
      V scale = 1;
      if constexpr (Masked) {
        scale = ssim::inverse_coverage(m[ssim::kCoverage]);
        HF_UNROLL
        for (int f = 0; f < 4; ++f) m[f] = m[f] * scale;
      }
      const ssim::Shift<V> shift = {V::load(scratch.sum_shift.at + e),
                                    V::load(scratch.difference_shift.at + e)};
      const auto at = ssim::similarity(m[ssim::kSum], m[ssim::kDifference], m[ssim::kSumSquared],
                                       m[ssim::kDifferenceSquared], shift, stabilisers);
      (at.half_dissimilarity + at.half_dissimilarity).store(scratch.dissimilarity[j].at + e);
      if constexpr (SlopeCount > 0) {
        V slopes[4];
        ssim::slopes_of(at, V::load(weights + e) * scale, slopes);
        HF_UNROLL
        for (int f = 0; f < SlopeCount; ++f) slopes[f].store(scratch.slopes.field[f].at + e);
      }
    }
  }

  // From scratch.slopes.
  template <int SlopeCount>
  void filter_slopes_along(Slopes& out, int length, Upcoming gradient) const {
    const Taps taps(problem_.flipped_taps, size());
    const Slopes& in = scratch_.slopes;
    for (int e = 0; e < length; e += V::kLanes) {
      gradient.prefetch(e);
      V sums[SlopeCount];
      along(taps, in.field, e, sums);
      HF_UNROLL
      for (int f = 0; f < SlopeCount; ++f) sums[f].store(out.field[f].at + e);
    }
  }

  // Into scratch.filtered.
  template <int SlopeCount>
  void filter_slopes_down(const Slopes* const* rows, int length) const {
    fields_down(problem_.flipped_taps, rows, SlopeCount, scratch_.filtered, length);
  }

  // For a volume, whose moments are formed as it is loaded; into scratch.moments.
  void filter_moments_down(const Moments* const* rows, int length) const {
    fields_down(problem_.taps, rows, kMoments, scratch_.moments, length);
  }

 private:
  // A local copy, which the compiler can keep in registers because no store can reach it.
  struct Taps {
    V at[Radius > 0 ? 2 * Radius + 1 : ssim::kMaxWindow];

    HF_FUNCTION Taps(const Real* taps, int size) {
      for (int k = 0; k < size; ++k) at[k] = taps[k];
    }
  };

  HF_FUNCTION int size() const { return 2 * (Radius > 0 ? Radius : problem_.radius) + 1; }

  // sums[j] = the sum over k of tap k * row (j + k).
  template <int Fields, class Read>
  HF_FUNCTION void down(const Taps& taps, V (&sums)[kBatch][Fields], const Read& read) const {
    const auto add_row = [&](int k, auto reaches) {
      V fields[Fields];
      read(k, fields);
      HF_UNROLL
      for (int j = 0; j < kBatch; ++j) {
        if (!reaches(j)) continue;
        HF_UNROLL
        for (int f = 0; f < Fields; ++f) sums[j][f] += taps.at[k - j] * fields[f];
      }
    };
    const int taps_count = size();
    HF_UNROLL
    for (int i = 0; i < kBatch * Fields; ++i) sums[i / Fields][i % Fields] = V(Real(-0.0));
    if constexpr (Radius > 0) {
      HF_UNROLL
      for (int k = 0; k < 2 * Radius + kBatch; ++k) {
        add_row(k, [&](int j) { return within(k - j, 2 * Radius + 1); });
      }
    } else {
      for (int k = 0; k < taps_count + kBatch - 1; ++k) {
        add_row(k, [&](int j) { return within(k - j, taps_count); });
      }
    }
  }

  template <class Row>
  HF_FUNCTION void fields_down(const Real* weights, const Row* const* rows, int count, Row* out,
                               int length) const {
    const Taps taps(weights, size());
    for (int f = 0; f < count; ++f) {
      for (int e = 0; e < length; e += V::kLanes) {
        V sums[kBatch][1];
        down(taps, sums,
             [&](int k, V(&fields)[1]) { fields[0] = V::load(rows[k]->field[f].at + e); });
        HF_UNROLL
        for (int j = 0; j < kBatch; ++j) sums[j][0].store(out[j].field[f].at + e);
      }
    }
  }

  // The fields' sums are independent chains, which hides the latency of the multiply-adds.
  template <int Fields>
  HF_FUNCTION void along(const Taps& taps, const Line<Real>* rows, int e, V (&sums)[Fields]) const {
    const auto add_tap = [&](int k) {
      HF_UNROLL
      for (int f = 0; f < Fields; ++f) sums[f] += taps.at[k] * V::load(rows[f].at + e + k * step_);
    };
    HF_UNROLL
    for (int f = 0; f < Fields; ++f) sums[f] = taps.at[0] * V::load(rows[f].at + e);
    if constexpr (Radius > 0) {
      if (kVectorBytes == 64 && step_ == 1) return add_planar_taps<1>(taps, rows, e, sums);
      HF_UNROLL
      for (int k = 1; k <= 2 * Radius; ++k) add_tap(k);
    } else {
      for (int k = 1; k < size(); ++k) add_tap(k);
    }
  }

  template <int First, int Fields>
  static HF_FUNCTION void add_planar_taps(const Taps& taps, const Line<Real>* rows, int e,
                                          V (&sums)[Fields]) {
    HF_UNROLL
    for (int f = 0; f < Fields; ++f) {
      sums[f] += taps.at[First] * V::template load_past<First>(rows[f].at + e);
    }
    if constexpr (First < 2 * Radius) add_planar_taps<First + 1>(taps, rows, e, sums);
  }

  const ssim::Problem<Real>& problem_;
  Scratch& scratch_;
  std::ptrdiff_t step_;
};

}  // namespace halofuse::HALOFUSE_INSTRUCTION_SET
