// How the exact routine reads pixels: each as a sum of two numbers, so that neither the difference
// of the images nor a multiplying mask rounds them.
#pragma once

#include "ops/similarity/exact/moments.h"
#include "ops/similarity/pixels.h"

namespace halofuse {
namespace similarity {
namespace exact {

// Some pixels of one column. Padding and hidden pixels are black.
template <class Real, int N>
struct Inputs {
  Level<Real> anchors[N];
  Moments<Real> moments[N];  // the offset is what the anchor rounds away
};

template <class Real, class Calls, bool Volumes>
struct Reader {
  HF_CONSTANT Problem<Real>* problem;
  HF_THREAD const Buffers* buffers;
  Plane plane;
  Real range;
  Image image;  // whose gradient the walk gives

  // From this position of the padded image down. The column is in the image, or -1 for padding.
  template <int N>
  HF_FUNCTION Inputs<Real, N> read(int slice, int top, int column) const {
    HF_CONSTANT Extents& size = problem->extents;
    if (Volumes) slice = source_of(slice, size.slices, border());
    int rows[N];
    uint32_t live = (1U << N) - 1;
    HF_UNROLL
    for (int i = 0; i < N; ++i) rows[i] = top + i;
    if (top < 0 || top + N > size.rows) {
      if (!repeats_pixels(border())) live = bits_within(top, N, size.rows);
      clamp_all(rows);
      if (border() == kReflect) {
        HF_UNROLL
        for (int i = 0; i < N; ++i) rows[i] = 2 * rows[i] - (top + i);
        clamp_all(rows);
      }
    }
    return read_rows(Volumes ? max(slice, 0) : 0, rows, max(column, 0),
                     slice >= 0 && column >= 0 ? live : 0);
  }

  // Of the image; but those without a bit in `live` are padding.
  template <int N>
  HF_FUNCTION Inputs<Real, N> read_rows(int slice, HF_THREAD const int (&rows)[N], int column,
                                        uint32_t live) const {
    const bool composites = Calls::composites(*problem);
    Pixels<Real, N> lows = {};
    Pixels<Real, N> pixels =
        Calls::kComposites && composites
            ? read_composited(slice, rows, column, lows)
            : read_stored_pixels<Calls>(*problem, *buffers, range, plane, slice, rows, column);
    Real coverages[N];
    uint32_t visible = live;
    const Element mask_type = Calls::mask_type(problem->mask);
    gather_rows(*buffers, kMask, mask_type, problem->mask, plane, slice, rows, column, coverages);
    if (mask_type != kAbsent) {
      HF_UNROLL
      for (int i = 0; i < N; ++i) {
        if (coverages[i] == 0) visible &= ~(1U << i);
        if (!has_bit(live, i)) coverages[i] = 1;
      }
    }
    if (visible != (1U << N) - 1) {
      HF_UNROLL
      for (int i = 0; i < N; ++i) {
        if (!has_bit(visible, i)) pixels.x[i] = pixels.y[i] = lows.x[i] = lows.y[i] = 0;
      }
    }

    Inputs<Real, N> inputs;
    const bool is_y = Calls::kImages > 1 && image == kImageY;
    HF_UNROLL
    for (int i = 0; i < N; ++i) {
      const Real other = is_y ? pixels.x[i] : pixels.y[i];
      const Total<Real> difference = exact_sum(is_y ? pixels.y[i] : pixels.x[i], -other);
      inputs.anchors[i] = Level<Real>{other, difference.high};
      inputs.moments[i] = no_moments<Real>();
      inputs.moments[i].offset.difference = difference.low;
      inputs.moments[i].coverage = coverages[i];
      if (!composites) continue;
      inputs.moments[i].offset.other = is_y ? lows.x[i] : lows.y[i];
      inputs.moments[i].offset.difference += is_y ? lows.y[i] - lows.x[i] : lows.x[i] - lows.y[i];
    }
    if (Calls::may_be_pooled() && problem->mixing == 0)
      unmix(slice, rows, column, pixels, is_y, inputs);
    if (Calls::kMasked && Calls::kExtras && problem->adjusts_luminance != 0) {
      const Pixels<Real, N> pair =
          read_pixels<Calls, true>(*problem, *buffers, range, plane, slice, rows, column, true);
      HF_UNROLL
      for (int i = 0; i < N; ++i)
        inputs.moments[i].adjusted = has_bit(visible, i) ? pair.difference[i] : 0;
    }
    const Element type = Calls::multiplier_type(problem->multiplier);
    if (type == kAbsent) return inputs;
    Real multipliers[N];
    gather_rows(*buffers, kMask, type, problem->multiplier, plane, slice, rows, column,
                multipliers);
    HF_UNROLL
    for (int i = 0; i < N; ++i) {
      multiply(multipliers[i], inputs.anchors[i].other, inputs.moments[i].offset.other);
      multiply(multipliers[i], inputs.anchors[i].difference, inputs.moments[i].offset.difference);
    }
    return inputs;
  }

  // The means of one window, with twice the usual digits in every tap, product and sum.
  HF_FUNCTION Means<Real> careful_means(int slice, int row, int column) const {
    const int radius = problem->radius;
    const int slice_radius = Volumes ? problem->window.slices.radius : 0;
    Total<Real> other = {0, 0};
    Total<Real> difference = {0, 0};
    Real coverage = 0;
    HF_NO_UNROLL
    for (int line = 0; line < (2 * slice_radius + 1) * (2 * radius + 1); ++line) {
      const int deep = line / (2 * radius + 1);
      const int across = line % (2 * radius + 1);
      const int source = source_of(column - radius + across, problem->extents.columns, border());
      const Total<Real> line_tap = slice_radius > 0 ? times(tap(deep), tap(across)) : tap(across);
      HF_NO_UNROLL
      for (int down = 0; down <= 2 * radius; ++down) {
        const Inputs<Real, 1> pixel =
            read<1>(slice - slice_radius + deep, row - radius + down, source);
        const Level<Real> high = pixel.anchors[0];
        const Level<Real> low = pixel.moments[0].offset;
        Total<Real> weight = times(line_tap, tap(down));
        if (Calls::kMasked) weight = times(weight, Total<Real>{pixel.moments[0].coverage, 0});
        accumulate(other, times(weight, Total<Real>{high.other, low.other}));
        accumulate(difference, times(weight, Total<Real>{high.difference, low.difference}));
        coverage += weight.high;
      }
    }
    const Real scale = Calls::kMasked ? inverse_coverage(coverage) : 1;
    const Level<Real> means = {scale * rounded(other), scale * rounded(difference)};
    return means_of(means, Level<Real>{0, 0});
  }

 private:
  HF_FUNCTION Border border() const { return Calls::border(problem->border); }
  HF_FUNCTION Total<Real> tap(int k) const {
    return {problem->window.rows.taps[k], sizeof(Real) == 4 ? problem->window.rows.residues[k] : 0};
  }

  template <int N>
  HF_FUNCTION void clamp_all(HF_THREAD int (&rows)[N]) const {
    HF_UNROLL
    for (int i = 0; i < N; ++i) rows[i] = max(min(rows[i], problem->extents.rows - 1), 0);
  }

  // Only x and y; and in `lows`, what they lack.
  template <int N>
  HF_FUNCTION Pixels<Real, N> read_composited(int slice, HF_THREAD const int (&rows)[N], int column,
                                              HF_THREAD Pixels<Real, N>& lows) const {
    Composited<Twofold<Real>, Real, N> composited;
    composite<Calls>(*problem, *buffers, range, plane, column_of(slice, rows, column), false,
                     composited);
    Pixels<Real, N> highs = {};
    HF_UNROLL
    for (int i = 0; i < N; ++i) {
      highs.x[i] = composited.x[i].parts.high;
      highs.y[i] = composited.y[i].parts.high;
      lows.x[i] = composited.x[i].parts.low;
      lows.y[i] = composited.y[i].parts.low;
    }
    return highs;
  }

  static HF_FUNCTION void multiply(Real factor, HF_THREAD Real& high, HF_THREAD Real& low) {
    const Total<Real> product = times(Total<Real>{factor, 0}, Total<Real>{high, low});
    high = product.high;
    low = product.low;
  }

  // MS-SSIM's coarser scales hold d and s, and their residues.
  template <int N>
  HF_FUNCTION void unmix(int slice, HF_THREAD const int (&rows)[N], int column,
                         Pixels<Real, N> stored, bool is_y,
                         HF_THREAD Inputs<Real, N>& inputs) const {
    const Pixels<Real, N> residues =
        read_residues(*problem, *buffers, plane, slice, rows, column, stored);
    const Real sign = is_y ? -1 : 1;
    HF_UNROLL
    for (int i = 0; i < N; ++i) {
      const Total<Real> twice_other = exact_sum(stored.y[i], -sign * stored.x[i]);
      inputs.anchors[i] = Level<Real>{twice_other.high / 2, sign * stored.x[i]};
      inputs.moments[i].offset = Level<Real>{
          (twice_other.low + (residues.y[i] - sign * residues.x[i])) / 2, sign * residues.x[i]};
    }
  }
};

}  // namespace exact
}  // namespace similarity
}  // namespace halofuse
