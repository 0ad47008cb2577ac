// What the tile kernel does at the positions of one run: weighing windows, and writing their sums,
// maps and gradients. Pixels are read again here rather than kept.
#pragma once

#include "ops/ssim/gpu/tile_io.h"

namespace halofuse {
namespace ssim {

template <class Real, int Fields>
struct TileRun {
  HF_CONSTANT Problem<Real>* problem;
  HF_THREAD const Buffers* buffers;
  HF_THREAD const Tile<Real>* tile;
  ColumnRun run;

  // The nearest positions that a tensor has, if it lacks this margin of the image.
  HF_FUNCTION int clamped_column(int margin) const {
    return min(max(run.column - margin, 0), problem->extents.columns - 2 * margin - 1);
  }
  HF_FUNCTION void clamp_rows(int margin, HF_THREAD int (&rows)[kRun]) const {
    HF_UNROLL
    for (int i = 0; i < kRun; ++i)
      rows[i] = min(max(run.row + i - margin, 0), problem->extents.rows - 2 * margin - 1);
  }

  // Reads a tensor of the images' size, or ones if it is not wanted.
  HF_FUNCTION void read_if(bool is_wanted, Slot slot, HF_CONSTANT Layout& layout,
                           HF_THREAD Real (&values)[kRun]) const {
    HF_UNROLL
    for (int i = 0; i < kRun; ++i) values[i] = 1;
    if (!is_wanted) return;
    int rows[kRun];
    clamp_rows(0, rows);
    gather_rows(*buffers, slot, layout, tile->plane, tile->slice, rows, clamped_column(0), values);
  }

  HF_FUNCTION void read_mask(HF_THREAD Real (&mask)[kRun]) const {
    read_if(has_option<Fields>(problem->mask), kMask, problem->mask, mask);
  }

  HF_FUNCTION void read_pixel_weights(HF_THREAD Real (&weights)[kRun]) const {
    read_if(has_option<Fields>(problem->pixel_weight), kPixelWeight, problem->pixel_weight,
            weights);
  }

  HF_FUNCTION Pixels<Real, kRun> pixels(bool adjusted) const {
    int rows[kRun];
    clamp_rows(0, rows);
    return read_pixels<takes_options(Fields)>(*problem, *buffers, tile->range, tile->plane,
                                              tile->slice, rows, clamped_column(0), adjusted);
  }

  // How much each position counts in the gradient, before its pixel_weight.
  HF_FUNCTION void read_counts(HF_THREAD const Real (&mask)[kRun],
                               HF_THREAD Real (&counts)[kRun]) const {
    const bool is_map = problem->writes_map != 0;
    HF_UNROLL
    for (int i = 0; i < kRun; ++i) counts[i] = position_weight(mask[i], is_map);
    if (!is_map || !present(problem->upstream)) return;
    const int slices = problem->extents.slices - 2 * problem->slice_margin;
    int rows[kRun];
    Real upstream[kRun];
    clamp_rows(problem->margin, rows);
    gather_rows(*buffers, kUpstream, problem->upstream, tile->plane,
                min(max(tile->slice - problem->slice_margin, 0), slices - 1), rows,
                clamped_column(problem->margin), upstream);
    HF_UNROLL
    for (int i = 0; i < kRun; ++i) counts[i] = unless_hidden(counts[i], upstream[i]);
  }

  // Writes the values that have a bit in `chosen` to a map.
  HF_FUNCTION void store_map(HF_DEVICE Real* map, HF_CONSTANT Layout& layout, uint32_t chosen,
                             HF_THREAD const Real (&values)[kRun]) const {
    map += offset_of(layout, tile->plane, tile->slice - problem->slice_margin,
                     run.row - problem->margin, run.column - problem->margin);
    HF_UNROLL
    for (int i = 0; i < kRun; ++i, map += layout.row) {
      if (has_bit(chosen, i)) *map = values[i];
    }
  }

  // What the run's positions contribute. Hidden ones have no terms, and only centres a window's.
  struct Terms {
    Real mask[kRun];
    Real counts[kRun];
    Real pixel_weights[kRun];
    Real dissimilarities[kRun];
    Real distances[kRun];
  };

  HF_FUNCTION void read_weights(HF_THREAD Terms& terms) const {
    read_mask(terms.mask);
    read_counts(terms.mask, terms.counts);
    read_pixel_weights(terms.pixel_weights);
    HF_UNROLL
    for (int i = 0; i < kRun; ++i) {
      if (terms.mask[i] == 0) terms.pixel_weights[i] = 0;
    }
  }

  HF_FUNCTION void store_result_maps(HF_THREAD const Terms& terms, uint32_t centres) const {
    for (int slot = kResult; slot <= kSsimTerm; ++slot) {
      if (!present(result_layout(*problem, slot))) continue;
      Real values[kRun];
      HF_UNROLL
      for (int i = 0; i < kRun; ++i) {
        values[i] = combined(formula_of(*problem, slot),
                             terms.pixel_weights[i] * not_negative(terms.dissimilarities[i]),
                             terms.pixel_weights[i] * terms.distances[i] / tile->range);
      }
      store_map(result_buffer<Real>(*buffers, slot), result_layout(*problem, slot), centres,
                values);
    }
  }

  HF_FUNCTION void store_weight_gradients(HF_THREAD const Terms& terms, uint32_t owned) const {
    HF_CONSTANT Layout& layout = problem->grad_weight;
    HF_DEVICE Real* out = buffer_of<Real>(*buffers, kGradWeight) +
                          offset_of(layout, tile->plane, tile->slice, run.row, run.column);
    const bool adds = follows_a_channel(*problem, tile->plane);
    HF_UNROLL
    for (int i = 0; i < kRun; ++i, out += layout.row) {
      if (!has_bit(owned, i)) continue;
      const Real slope =
          combined(weight_slopes(tile->weights), terms.dissimilarities[i], terms.distances[i]);
      *out = (adds ? *out : 0) + unless_hidden(terms.counts[i], slope);
    }
  }

  // Writes all that needs no adjoint, for the positions with a bit in `owned`; `centres` has those
  // that have a window. Returns their weighted sums of 1 - ssim and of |x - y|.
  HF_FUNCTION Pair<Real> record(HF_THREAD Terms& terms, uint32_t owned, uint32_t centres) const {
    Pair<Real> sums = {0, 0};
    if (owned == 0) return sums;
    Pixels<Real, kRun> pair = {};
    if (needs_l1(*problem)) pair = pixels(true);
    HF_UNROLL
    for (int i = 0; i < kRun; ++i) {
      const bool is_visible = terms.mask[i] != 0;
      terms.distances[i] = is_visible ? magnitude(pair.x[i] - pair.y[i]) : 0;
      if (!is_visible || !has_bit(centres, i)) terms.dissimilarities[i] = 0;
      if (!has_bit(owned, i)) continue;
      const Real weight = terms.mask[i] * terms.pixel_weights[i];
      if (has_bit(centres, i)) sums.first += weight * terms.dissimilarities[i];
      sums.second += weight * terms.distances[i];
    }
    if (problem->writes_map != 0) store_result_maps(terms, owned & centres);
    if (has_option<Fields>(problem->grad_weight)) store_weight_gradients(terms, owned);
    if (has_option<Fields>(problem->error_map)) {
      Real errors[kRun];
      HF_UNROLL
      for (int i = 0; i < kRun; ++i) errors[i] = not_negative(terms.dissimilarities[i]);
      store_map(buffer_of<Real>(*buffers, kErrorMap), problem->error_map, owned & centres, errors);
    }
    return sums;
  }

  // Combines the filtered slopes with the pixels.
  HF_FUNCTION void store_gradients(HF_THREAD const Real (&slopes)[kRun][Fields]) const {
    Terms terms;
    read_weights(terms);
    Real multipliers[kRun];
    read_if(has_option<Fields>(problem->multiplier), kMask, problem->multiplier, multipliers);
    const Pixels<Real, kRun> pair = pixels(false);
    Pixels<Real, kRun> adjusted = pair;
    if (has_option<Fields>(problem->adjusted)) adjusted = pixels(true);

    const int for_y = kConstantForY + (Fields == kAdjustedFields ? 1 : 0);
    HF_NO_UNROLL
    for (int image = 0; image < (takes_options(Fields) ? 3 : 2); ++image) {
      const bool is_x = image == 0;
      const bool is_y = image == 1;
      HF_CONSTANT Layout& layout =
          is_x ? problem->grad_x : (is_y ? problem->grad_y : problem->grad_adjusted);
      if (!present(layout)) continue;
      const Real sign = is_y ? -1 : 1;
      const bool has_l1 =
          problem->l1_factor != 0 && !(is_x && has_option<Fields>(problem->adjusted));
      Real gradients[kRun];
      HF_UNROLL
      for (int i = 0; i < kRun; ++i) {
        Real gradient = Fields == kAdjustedFields ? slopes[i][kForAdjusted] : 0;
        if (is_x || is_y) {
          gradient =
              ssim_gradient(is_x ? slopes[i][kConstantForX] : slopes[i][for_y], slopes[i][kBySum],
                            slopes[i][kByDifference],
                            shifted_sum(pair.x[i], pair.y[i], problem->mixing, tile->shift.sum),
                            sign * (difference_of(pair.x[i], pair.y[i], problem->mixing) -
                                    tile->shift.difference));
        }
        const Real l1_weight = tile->weights.l1 * terms.counts[i] * terms.pixel_weights[i];
        gradient = terms.mask[i] * gradient +
                   (has_l1 ? l1_gradient(adjusted.x[i] - adjusted.y[i], sign * l1_weight) : 0);
        gradients[i] = terms.mask[i] == 0 ? 0 : unless_hidden(multipliers[i], gradient);
      }
      scatter(
          is_x ? buffers->at[kGradX] : (is_y ? buffers->at[kGradY] : buffers->at[kGradAdjusted]),
          layout.type, offset_of(layout, tile->plane, tile->slice, run.row, run.column), layout.row,
          run.count, gradients);
    }
  }
};

}  // namespace ssim
}  // namespace halofuse
