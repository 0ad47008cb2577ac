// How the exact routine reads pixels: each as a sum of two numbers, so that neither the difference
// of the images nor a multiplying mask rounds them.
#pragma once

#include "ops/similarity/exact/ssim_score.h"
#include "ops/similarity/pixels.h"

namespace halofuse {
namespace similarity {
namespace exact {

template <int N>
HF_FUNCTION void clamp_all(HF_THREAD int (&line)[N], int length) {
  HF_UNROLL
  for (int i = 0; i < N; ++i) line[i] = max(min(line[i], length - 1), 0);
}

// Some pixels of one column. Padding and hidden pixels are black.
template <class Real, int N>
struct Inputs {
  Level<Real> anchors[N];
  Moments<Real> moments[N];  // the offset is what the anchor rounds away
};

// Where a line of the padded image comes from. The positions beyond `live` are padding. (A bit for
// each would not do: see `bit_of_step` in cuda/strip_shape.cuh.)
template <int N, bool Deep>
struct Located {
  ColumnAccess<N, Deep> access;
  Span live;
};

// Its pixels as they are loaded. Nothing has waited for those of float32 yet.
template <class Real, int N>
struct Fetched {
  Pixels<Real, N> highs;
  Pixels<Real, N> lows;
};

template <class Real, class Calls, bool Volumes, bool Subtracts = true>
struct Reader {
  HF_CONSTANT Problem<Real>* problem;
  HF_THREAD const Buffers* buffers;
  Plane plane;
  Real range;
  Image image;  // whose gradient the walk gives

  // From this position of the padded image down the rows, or if `Deep` across the slices. The
  // column is in the image, or -1 for padding.
  template <int N, bool Deep = false>
  HF_FUNCTION Located<N, Deep> locate(int slice, int row, int column) const {
    HF_CONSTANT Extents& size = problem->extents;
    const int first = Deep ? slice : row;
    const int length = Deep ? size.slices : size.rows;
    const int fixed = Deep ? source_of(row, size.rows, border())
                           : (Volumes ? source_of(slice, size.slices, border()) : 0);
    int line[N];
    Span live = {0, N};
    HF_UNROLL
    for (int i = 0; i < N; ++i) line[i] = first + i;
    if (first < 0 || first + N > length) {
      if (!repeats_pixels(border())) live = Span{-first, length};
      clamp_all(line, length);
      if (border() == kReflect) {
        HF_UNROLL
        for (int i = 0; i < N; ++i) line[i] = 2 * line[i] - (first + i);
        clamp_all(line, length);
      }
    }
    if (fixed < 0 || column < 0) live.count = 0;
    return {column_of<Deep>(max(fixed, 0), line, max(column, 0)), live};
  }

  template <int N>
  HF_FUNCTION Inputs<Real, N> read(int slice, int row, int column) const {
    const Located<N, false> line = locate<N>(slice, row, column);
    return read_at(line.access, line.live);
  }

  template <class Access, int N = Access::kPositions>
  HF_FUNCTION Inputs<Real, N> read_at(Access access, Span live) const {
    return inputs_of(fetch(access), access, live);
  }

  template <class Access, int N = Access::kPositions>
  HF_FUNCTION Fetched<Real, N> fetch(Access access) const {
    Fetched<Real, N> fetched = {};
    fetched.highs = Calls::kComposites && Calls::composites(*problem)
                        ? read_composited(access, fetched.lows)
                        : read_stored_pixels<Calls>(*problem, *buffers, range, plane, access);
    return fetched;
  }

  template <class Access, int N>
  HF_FUNCTION Inputs<Real, N> inputs_of(Fetched<Real, N> fetched, Access access, Span live) const {
    const bool composites = Calls::composites(*problem);
    HF_THREAD Pixels<Real, N>& pixels = fetched.highs;
    HF_THREAD Pixels<Real, N>& lows = fetched.lows;
    Real coverages[N];
    const Element mask_type = Calls::mask_type(problem->mask);
    read_factors(*buffers, kMask, mask_type, problem->mask, plane, access, coverages);
    if (live.first > 0 || live.first + live.count < N) {
      HF_UNROLL
      for (int i = 0; i < N; ++i) {
        if (within(i - live.first, live.count)) continue;
        pixels.x[i] = pixels.y[i] = lows.x[i] = lows.y[i] = 0;
        coverages[i] = 1;
      }
    }
    HF_UNROLL
    for (int i = 0; i < N; ++i) {
      if (coverages[i] == 0) pixels.x[i] = pixels.y[i] = lows.x[i] = lows.y[i] = 0;
    }

    Inputs<Real, N> inputs;
    const bool is_y = Calls::kImages > 1 && image == kImageY;
    HF_UNROLL
    for (int i = 0; i < N; ++i) {
      const Real other = is_y ? pixels.x[i] : pixels.y[i];
      const Real pixel = is_y ? pixels.y[i] : pixels.x[i];
      Total<Real> own = {pixel, -0.0F};
      if (Subtracts) own = exact_sum(pixel, -other);
      inputs.anchors[i] = Level<Real>{other, own.high};
      inputs.moments[i] = no_moments<Real>();
      inputs.moments[i].offset.own = own.low;
      inputs.moments[i].coverage = coverages[i];
      if (!composites) continue;
      inputs.moments[i].offset.other = is_y ? lows.x[i] : lows.y[i];
      inputs.moments[i].offset.own +=
          (is_y ? lows.y[i] : lows.x[i]) - (Subtracts ? inputs.moments[i].offset.other : 0);
    }
    if (Calls::may_be_pooled() && problem->mixing == 0) unmix(access, pixels, is_y, inputs);
    if (Calls::kMasked && Calls::kExtras && problem->adjusts_luminance != 0) {
      const Pixels<Real, N> pair =
          read_pixels<Calls, true>(*problem, *buffers, range, plane, access, true);
      HF_UNROLL
      for (int i = 0; i < N; ++i)
        inputs.moments[i].adjusted =
            coverages[i] != 0 && within(i - live.first, live.count) ? pair.difference[i] : 0;
    }
    const Element type = Calls::multiplier_type(problem->multiplier);
    if (type == kAbsent) return inputs;
    Real multipliers[N];
    read_factors(*buffers, kMask, type, problem->multiplier, plane, access, multipliers);
    HF_UNROLL
    for (int i = 0; i < N; ++i) {
      multiply(multipliers[i], inputs.anchors[i].other, inputs.moments[i].offset.other);
      multiply(multipliers[i], inputs.anchors[i].own, inputs.moments[i].offset.own);
    }
    return inputs;
  }

  // The means of one window, with twice the usual digits in every tap, product and sum.
  HF_FUNCTION Means<Real> careful_means(int slice, int row, int column) const {
    HF_CONSTANT Window<Real>& window = problem->window;
    const int width = 2 * window.columns.radius + 1;
    const int depth = Volumes ? 2 * window.slices.radius + 1 : 1;
    Total<Real> other = {0, 0};
    Total<Real> difference = {0, 0};
    Real coverage = 0;
    HF_NO_UNROLL
    for (int line = 0; line < depth * width; ++line) {
      const int deep = Volumes ? line / width : 0;
      const int across = line - deep * width;
      const int source = source_of(column - width / 2 + across, problem->extents.columns, border());
      Total<Real> line_tap = tap(window.columns, across);
      if (Volumes) line_tap = times(tap(window.slices, deep), line_tap);
      HF_NO_UNROLL
      for (int down = 0; down <= 2 * window.rows.radius; ++down) {
        const Inputs<Real, 1> pixel =
            read<1>(slice - depth / 2 + deep, row - window.rows.radius + down, source);
        const Level<Real> high = pixel.anchors[0];
        const Level<Real> low = pixel.moments[0].offset;
        Total<Real> weight = times(line_tap, tap(window.rows, down));
        if (Calls::kMasked) weight = times(weight, Total<Real>{pixel.moments[0].coverage, 0});
        accumulate(other, times(weight, Total<Real>{high.other, low.other}));
        accumulate(difference, times(weight, Total<Real>{high.own, low.own}));
        coverage += weight.high;
      }
    }
    const Real scale = Calls::kMasked ? inverse_coverage(coverage) : 1;
    const Level<Real> means = {scale * rounded(other), scale * rounded(difference)};
    return means_of(means, Level<Real>{0, 0});
  }

  // Gives those to the windows that have a bit in `chosen`, of a run that goes down or else along.
  template <int N>
  HF_FUNCTION void mend_means(uint32_t chosen, int slice, int row, int column, bool goes_down,
                              HF_THREAD Means<Real> (&means)[N]) const {
    HF_NO_UNROLL
    for (int which = 0; chosen >> which != 0; ++which) {
      if (!has_bit(chosen, which)) continue;
      const Means<Real> careful =
          careful_means(slice, row + (goes_down ? which : 0), column + (goes_down ? 0 : which));
      HF_UNROLL
      for (int i = 0; i < N; ++i) {
        if (i == which) means[i] = careful;
      }
    }
  }

 private:
  HF_FUNCTION Border border() const { return Calls::border(problem->border); }

  static HF_FUNCTION Total<Real> tap(HF_CONSTANT AxisWindow<Real>& axis, int k) {
    return {axis.taps[k], sizeof(Real) == 4 ? axis.residues[k] : 0};
  }

  // Only x and y; and in `lows`, what they lack.
  template <class Access, int N>
  HF_FUNCTION Pixels<Real, N> read_composited(Access access,
                                              HF_THREAD Pixels<Real, N>& lows) const {
    Composited<Twofold<Real>, Real, N> composited;
    composite<Calls>(*problem, *buffers, range, plane, access, false, composited);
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
  template <class Access, int N>
  HF_FUNCTION void unmix(Access access, Pixels<Real, N> stored, bool is_y,
                         HF_THREAD Inputs<Real, N>& inputs) const {
    const Pixels<Real, N> residues = read_residues(*problem, *buffers, plane, access, stored);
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
