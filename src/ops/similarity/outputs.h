// What the tile kernel and the exact routine do at a run of N rows of one column: weighing windows,
// and writing their sums, maps and gradients. Pixels are read again here rather than kept.
#pragma once

#include "ops/similarity/pixels.h"

namespace halofuse {
namespace similarity {

template <class Real, int N, class Calls, bool HasPixelTerm = true>
struct RunOutputs {
  HF_CONSTANT Problem<Real>* problem;
  HF_THREAD const Buffers* buffers;
  Plane plane;
  int slice;
  Real range;
  Weights<Real> weights;
  int row;
  int column;

  HF_FUNCTION bool is_map() const { return Calls::kMaps && problem->writes_map != 0; }

  HF_FUNCTION bool has_pixel_term() const { return HasPixelTerm && problem->l1_factor != 0; }

  // What a map lacks of the image on each side.
  struct Margins {
    int slices;
    int rows;
    int columns;
  };

  HF_FUNCTION Margins margins() const {
    HF_CONSTANT Window<Real>& window = problem->window;
    return {window.slices.margin, window.rows.margin, window.columns.margin};
  }

  // A bit for each row that is the centre of a window.
  HF_FUNCTION uint32_t centres() const {
    HF_CONSTANT Extents& size = problem->extents;
    const Margins lacks = margins();
    const bool has_any = is_centre(column, size.columns, lacks.columns) &&
                         is_centre(slice, size.slices, lacks.slices);
    return has_any ? bits_within(row - lacks.rows, N, size.rows - 2 * lacks.rows) : 0;
  }

  // The nearest positions that a tensor has, if it lacks this margin of the image.
  HF_FUNCTION int clamped_column(int margin) const {
    return min(max(column - margin, 0), problem->extents.columns - 2 * margin - 1);
  }
  HF_FUNCTION void clamp_rows(int margin, HF_THREAD int (&rows)[N]) const {
    HF_UNROLL
    for (int i = 0; i < N; ++i)
      rows[i] = min(max(row + i - margin, 0), problem->extents.rows - 2 * margin - 1);
  }

  // Reads a tensor of the images' size, or ones if it is absent.
  HF_FUNCTION void read(Slot slot, Element type, HF_CONSTANT Layout& layout,
                        HF_THREAD Real (&values)[N]) const {
    int rows[N];
    clamp_rows(0, rows);
    read_factors(*buffers, slot, type, layout, plane, column_of(slice, rows, clamped_column(0)),
                 values);
  }

  HF_FUNCTION void read_mask(HF_THREAD Real (&mask)[N]) const {
    read(kMask, Calls::mask_type(problem->mask), problem->mask, mask);
  }

  HF_FUNCTION void read_pixel_weights(HF_THREAD Real (&values)[N]) const {
    read(kPixelWeight, Calls::weight_type(problem->pixel_weight), problem->pixel_weight, values);
  }

  HF_FUNCTION void read_multipliers(HF_THREAD Real (&values)[N]) const {
    read(kMask, Calls::multiplier_type(problem->multiplier), problem->multiplier, values);
  }

  HF_FUNCTION Pixels<Real, N> pixels(bool adjusted) const {
    int rows[N];
    clamp_rows(0, rows);
    return read_pixels<Calls, true>(*problem, *buffers, range, plane,
                                    column_of(slice, rows, clamped_column(0)), adjusted);
  }

  // How much each position counts in the gradient, before its pixel_weight.
  HF_FUNCTION void read_counts(HF_THREAD const Real (&mask)[N], HF_THREAD Real (&counts)[N]) const {
    HF_UNROLL
    for (int i = 0; i < N; ++i) counts[i] = position_weight(mask[i], is_map());
    if (!is_map() || !present(problem->upstream)) return;
    const Margins lacks = margins();
    const int slices = problem->extents.slices - 2 * lacks.slices;
    int rows[N];
    Real upstream[N];
    clamp_rows(lacks.rows, rows);
    gather_as<Plain<Real>>(
        buffers->at[kUpstream],
        offset_of(problem->upstream, plane, min(max(slice - lacks.slices, 0), slices - 1), 0,
                  clamped_column(lacks.columns)),
        problem->upstream.row, rows, upstream);
    HF_UNROLL
    for (int i = 0; i < N; ++i) counts[i] = unless_hidden(counts[i], upstream[i]);
  }

  // Writes the values that have a bit in `chosen` to a map.
  HF_FUNCTION void store_map(HF_DEVICE Real* map, HF_CONSTANT Layout& layout, uint32_t chosen,
                             HF_THREAD const Real (&values)[N]) const {
    const Margins lacks = margins();
    map += offset_of(layout, plane, slice - lacks.slices, row - lacks.rows, column - lacks.columns);
    HF_UNROLL
    for (int i = 0; i < N; ++i, map += layout.row) {
      if (has_bit(chosen, i)) *map = values[i];
    }
  }

  // Of a run of one window.
  HF_FUNCTION void store_derivatives(MomentDerivatives<Real> by) const {
    const Real values[3][N] = {{by.mean}, {by.square}, {by.product}};
    HF_UNROLL
    for (int which = 0; which < 3; ++which) {
      store_map(buffer_of<Real>(*buffers, kGradX) + which * problem->derivative_stride,
                problem->derivatives, centres(), values[which]);
    }
  }

  // What the run's positions contribute. Hidden ones have no terms, and only centres a window's.
  struct Terms {
    Real mask[N];
    Real counts[N];
    Real pixel_weights[N];
    Real dissimilarities[N];
    Real distances[N];
  };

  HF_FUNCTION void read_weights(HF_THREAD Terms& terms) const {
    read_mask(terms.mask);
    read_counts(terms.mask, terms.counts);
    read_pixel_weights(terms.pixel_weights);
    HF_UNROLL
    for (int i = 0; i < N; ++i) {
      if (terms.mask[i] == 0) terms.pixel_weights[i] = 0;
    }
  }

  HF_FUNCTION void store_result_maps(HF_THREAD const Terms& terms, uint32_t centres) const {
    for (int slot = kResult; slot <= kSsimTerm; ++slot) {
      if (!present(result_layout(*problem, slot))) continue;
      Real values[N];
      HF_UNROLL
      for (int i = 0; i < N; ++i) {
        values[i] = combined(formula_of(*problem, slot),
                             terms.pixel_weights[i] * bounded(*problem, terms.dissimilarities[i]),
                             terms.pixel_weights[i] * terms.distances[i] / range);
      }
      store_map(result_buffer<Real>(*buffers, slot), result_layout(*problem, slot), centres,
                values);
    }
  }

  HF_FUNCTION void store_weight_gradients(HF_THREAD const Terms& terms, uint32_t owned) const {
    HF_CONSTANT Layout& layout = problem->grad_weight;
    HF_DEVICE Real* out =
        buffer_of<Real>(*buffers, kGradWeight) + offset_of(layout, plane, slice, row, column);
    const bool adds = follows_a_channel(*problem, plane);
    HF_UNROLL
    for (int i = 0; i < N; ++i, out += layout.row) {
      if (!has_bit(owned, i)) continue;
      const Real slope =
          combined(weight_slopes(weights), terms.dissimilarities[i], terms.distances[i]);
      *out = (adds ? *out : 0) + unless_hidden(terms.counts[i], slope);
    }
  }

  // Writes all that needs no adjoint, for the positions with a bit in `owned`; `centres` has those
  // that have a window. Returns their weighted sums of 1 - ssim and of |x - y|.
  HF_FUNCTION Pair<Real> record(HF_THREAD Terms& terms, uint32_t owned, uint32_t centres) const {
    Pair<Real> sums = {0, 0};
    if (owned == 0) return sums;
    Pixels<Real, N> pair = {};
    if (HasPixelTerm && needs_l1(*problem)) pair = pixels(true);
    const Penalty<Real> penalty = Calls::penalty(*problem, range);
    Real multipliers[N] = {};
    if (penalty.selects) read_multipliers(multipliers);
    HF_UNROLL
    for (int i = 0; i < N; ++i) {
      const bool is_visible = terms.mask[i] != 0;
      terms.distances[i] = is_visible ? penalty.of(pair.difference[i], multipliers[i]) : 0;
      if (!is_visible || !has_bit(centres, i)) terms.dissimilarities[i] = 0;
      if (!has_bit(owned, i)) continue;
      const Real weight = terms.mask[i] * terms.pixel_weights[i];
      if (has_bit(centres, i)) sums.first += weight * terms.dissimilarities[i];
      sums.second += weight * terms.distances[i];
    }
    if (is_map()) store_result_maps(terms, owned & centres);
    if (Calls::has(problem->grad_weight)) store_weight_gradients(terms, owned);
    if (Calls::has(problem->error_map)) {
      Real errors[N];
      HF_UNROLL
      for (int i = 0; i < N; ++i) errors[i] = not_negative(terms.dissimilarities[i]);
      store_map(buffer_of<Real>(*buffers, kErrorMap), problem->error_map, owned & centres, errors);
    }
    return sums;
  }

  // Applies the mask to SSIM's gradients, adds those of the pixel term, and stores the rows that
  // are in `owned`. `compared` is `pixels(image != kImageX)`.
  HF_FUNCTION void store_gradient(Image image, Span owned, HF_THREAD const Terms& terms,
                                  Pixels<Real, N> compared, HF_THREAD Real (&gradients)[N]) const {
    Real multipliers[N];
    read_multipliers(multipliers);
    const bool has_l1 = has_pixel_term() && !(image == kImageX && Calls::has(problem->adjusted));
    const Real l1_weight = image == kImageY ? -weights.l1 : weights.l1;
    HF_UNROLL
    for (int i = 0; i < N; ++i) {
      const Real from_l1 =
          gradient_of(Calls::penalty(*problem, range), compared.difference[i], multipliers[i],
                      l1_weight * terms.counts[i] * terms.pixel_weights[i]);
      const Real gradient = terms.mask[i] * gradients[i] + (has_l1 ? from_l1 : 0);
      gradients[i] = terms.mask[i] == 0 ? 0 : unless_hidden(multipliers[i], gradient);
      if (Calls::composites(*problem) && image != kImageY)
        gradients[i] = unless_hidden(compared.slope[i], gradients[i]);
    }
    HF_CONSTANT Layout& layout = gradient_layout(*problem, image);
    scatter(image == kImageX
                ? buffers->at[kGradX]
                : (image == kImageY ? buffers->at[kGradY] : buffers->at[kGradAdjusted]),
            Calls::gradient_type_of(image, layout), offset_of(layout, plane, slice, row, column),
            layout.row, owned.first + owned.count - row, gradients, owned.first - row);
  }

  // The same, for a caller that has read nothing.
  HF_FUNCTION void finish_gradient(Image image, Span owned, HF_THREAD Real (&gradients)[N]) const {
    Terms terms;
    read_weights(terms);
    Pixels<Real, N> compared = {};
    if (has_pixel_term() || Calls::composites(*problem)) compared = pixels(image != kImageX);
    store_gradient(image, owned, terms, compared, gradients);
  }
};

}  // namespace similarity
}  // namespace halofuse
