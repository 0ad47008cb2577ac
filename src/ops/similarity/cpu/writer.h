// How a CPU tile weighs its windows and pixels, and writes their sums, maps and gradients: plain
// loops, which the compiler vectorises.
#pragma once

#include <initializer_list>

#include "ops/similarity/cpu/columns.h"

namespace halofuse::HALOFUSE_INSTRUCTION_SET {

template <class Real, bool Masked>
class SsimWriter {
  using Scratch = SsimScratch<Real>;
  using Input = typename Scratch::Input;
  using Slopes = typename Scratch::Slopes;
  using Span = similarity::Span;

 public:
  explicit SsimWriter(const SsimColumns<Real>& columns)
      : columns_(columns), problem_(columns.problem), scratch_(columns.scratch) {}

  // The weights of the slopes of the windows in a row of centres, whose inputs are `centre`.
  const Real* slope_weights(int row, const Input& centre) const {
    return weighted(scratch_.ssim_weight.at, row, centre, columns_.centres, true);
  }

  // Takes in a row of pixels that the tile owns. It comes before that row of windows.
  void record_pixels(int row, const Input& input) const {
    const Span span = columns_.owned;
    const Real* differences = penalties(input, span);
    if (present(problem_.grad_weight)) {
      // Without a pixel term, an upstream map may lack this row.
      const Real* slopes = scratch_.l1_weight.at;
      if (problem_.l1_factor != 0) slopes = weighted(slopes, row, input, span, false);
      add_to_weight_gradients(row, span, true, [&](int i) {
        return unless_hidden(slopes[i], magnitude(differences[i]));
      });
    }
    if (problem_.writes_map != 0 || !needs_l1(problem_)) return;
    add_up(row, input, span, scratch_.l1_sums.at, [&](int i) { return magnitude(differences[i]); });
  }

  // Takes in the terms of a row of windows that the tile owns, from the first that counts.
  void record_windows(int row, const Input& centre, const Real* values) const {
    const Span span = columns_.counted;
    if (span.count == 0) return;
    const int first = columns_.index(span, columns_.centres);
    const Real* mask = mask_of(centre, span);
    const Bounds<Real> bounds = bounds_of_terms();
    const auto error = [&](int i) { return visible(mask, i, bounds.clamp(values[i])); };
    if (present(problem_.error_map))
      store_map(similarity::kErrorMap, problem_.error_map, row, error);
    if (present(problem_.grad_weight)) {
      const Real* slopes = weighted(scratch_.ssim_weight.at + first, row, centre, span, false);
      add_to_weight_gradients(row, span, false, [&](int i) {
        const Real slope = weight_slopes(similarity::Weights<Real>{slopes[i], 0}).dissimilarity;
        return unless_hidden(slope, bounds.clamp(values[i]));
      });
    }
    if (problem_.writes_map != 0) return store_result_maps(row, centre, values);
    add_up(row, centre, span, scratch_.dissimilarity_sums.at, [&](int i) { return values[i]; });
  }

  // For `store_gradient`, of any image.
  const Real* l1_weights(int row, const Input& input) const {
    if (problem_.l1_factor == 0) return scratch_.l1_weight.at;
    return steepened(weighted(scratch_.l1_weight.at, row, input, columns_.owned, true), input,
                     columns_.owned);
  }

  // If the image has one. Its windows give pixel i the gradient from_windows(i), before any mask.
  template <class FromWindows>
  HF_FUNCTION void store_gradient(similarity::Image image, int row, const Input& input,
                                  const Real* l1_weights, const FromWindows& from_windows) const {
    const Real* l1 = l1_differences(input, columns_.owned);
    const Real* mask = mask_of(input, columns_.owned);
    const Real sign = image == similarity::kImageY ? -1 : 1;
    const auto masked = [&](int i) {
      return visible(mask, i, Masked ? mask[i] * from_windows(i) : from_windows(i));
    };
    if (problem_.l1_factor == 0 || (image == similarity::kImageX && present(problem_.adjusted)))
      return store_row(image, row, input, masked);
    store_row(image, row, input, [&](int i) {
      return masked(i) + visible(mask, i, similarity::l1_gradient(l1[i], sign * l1_weights[i]));
    });
  }

  // Every image's, from the slopes of math.h.
  void store_gradients(int row, const Input& input, const Slopes& slopes) const {
    const Real* weights = l1_weights(row, input);
    const int first = columns_.index(columns_.owned, columns_.inputs);
    const Real* sums = input.sum.at + first;
    const Real* differences = input.difference.at + first;
    const Real* shifts = scratch_.difference_shift.at;
    const Real scale = columns_.taps.scale;
    const auto store_image = [&](similarity::Image image, int constant, Real sign) {
      store_gradient(image, row, input, weights, [&](int i) {
        return scale * similarity::ssim_gradient(slopes.field[constant].at[i],
                                                 slopes.field[similarity::kBySum].at[i],
                                                 slopes.field[similarity::kByDifference].at[i],
                                                 sums[i], sign * (differences[i] - shifts[i]));
      });
    };
    store_image(similarity::kImageX, similarity::kConstantForX, 1);
    store_image(similarity::kImageY, slope_count(problem_) - 1, -1);
    const bool has_luminance = problem_.adjusts_luminance != 0;
    store_gradient(similarity::kImageAdjusted, row, input, weights, [&](int i) {
      const Real slope = slopes.field[similarity::kForAdjusted].at[i];
      return scale * (has_luminance ? slope : 0);
    });
  }

  // Of one channel's terms, and of its |x - y| / data_range.
  Pair<double> sums(int channel) const {
    const auto total = [&](const Line<double>& line) {
      double sum = 0;
      for (int i = channel; i < columns_.length(columns_.owned); i += columns_.step)
        sum += line.at[i];
      return sum;
    };
    return {total(scratch_.dissimilarity_sums), total(scratch_.l1_sums) / columns_.range};
  }

  void write_sums() const {
    if (problem_.writes_map != 0 || !has_results(problem_)) return;
    const int64_t first_plane = index_of(problem_.extents, columns_.tile.plane);
    for (int channel = 0; channel < columns_.step; ++channel) {
      const auto [terms, distances] = sums(channel);
      write_partials(problem_, columns_.buffers, first_plane + channel, columns_.tile.index,
                     {static_cast<Real>(terms), static_cast<Real>(distances)});
    }
  }

 private:
  static HF_FUNCTION Real visible(const Real* mask, int i, Real value) {
    return Masked && mask[i] == 0 ? 0 : value;
  }

  // What `bounded` does, in a form that a loop can keep in registers.
  Bounds<Real> bounds_of_terms() const {
    return {bounded(problem_, Real(-INFINITY)), bounded(problem_, Real(INFINITY))};
  }

  const Real* mask_of(const Input& input, Span span) const {
    return input.mask.at + columns_.index(span, columns_.inputs);
  }

  const Real* l1_differences(const Input& input, Span span) const {
    const Line<Real>& line = present(problem_.adjusted) ? input.adjusted : input.difference;
    return line.at + columns_.index(span, columns_.inputs);
  }

  // Calls each(penalty, difference, multiplier, i) along a span, and returns what it gives. A
  // penalty of a known kind lets the loop be vectorised.
  template <class Each>
  const Real* with_penalty(const Input& input, Span span, const Each& each) const {
    const Real* differences = l1_differences(input, span);
    const Real* multipliers = problem_.selects != 0 ? mask_of(input, span) : scratch_.ones.at;
    Real* __restrict out = scratch_.spare[3].at;
    const auto as_kind = [&]<similarity::PenaltyKind Kind>() {
      const similarity::Penalty<Real> penalty = {Kind, true, columns_.range, problem_.pixel_eps};
      for (int i = 0, end = columns_.length(span); i < end; ++i)
        out[i] = each(penalty, differences[i], multipliers[i], i);
    };
    problem_.pixel_loss == similarity::kL2
        ? as_kind.template operator()<similarity::kL2>()
        : as_kind.template operator()<similarity::kCharbonnier>();
    return out;
  }

  // The pixel terms, but for their signs.
  const Real* penalties(const Input& input, Span span) const {
    if (problem_.pixel_loss == similarity::kL1) return l1_differences(input, span);
    return with_penalty(input, span, [](auto penalty, Real difference, Real multiplier, int) {
      return penalty.of(difference, multiplier);
    });
  }

  // Weights with which `l1_gradient` gives the gradient of any penalty.
  const Real* steepened(const Real* weights, const Input& input, Span span) const {
    if (problem_.pixel_loss == similarity::kL1) return weights;
    return with_penalty(input, span, [=](auto penalty, Real difference, Real multiplier, int i) {
      return weights[i] * penalty.steepness(difference, multiplier);
    });
  }

  const Real* pixel_weights(int row, Span span) const {
    return columns_
        .rows_of(similarity::kPixelWeight, problem_.pixel_weight, columns_.tile.slice, span)
        .read(row, scratch_.spare[2].at);
  }

  // These weights of a span, times the mask, any upstream map and, if asked, the pixel weights.
  const Real* weighted(const Real* weights, int row, const Input& input, Span span,
                       bool by_pixel_weights) const {
    const bool is_map = problem_.writes_map != 0;
    const bool has_upstream = is_map && present(problem_.upstream);
    by_pixel_weights = by_pixel_weights && present(problem_.pixel_weight);
    if (!Masked && !has_upstream && !by_pixel_weights) return weights;
    Real* __restrict out = scratch_.spare[0].at;
    const Real* mask = mask_of(input, span);
    for (int i = 0, end = columns_.length(span); i < end; ++i)
      out[i] = Masked ? weights[i] * similarity::position_weight(mask[i], is_map) : weights[i];
    const auto scale = [&](Span part, const Real* factors) {
      Real* __restrict scaled = out + columns_.index(part, span);
      for (int i = 0, end = columns_.length(part); i < end; ++i)
        scaled[i] = unless_hidden(scaled[i], factors[i]);
    };
    if (has_upstream) {
      const Span part = columns_.overlap(span, columns_.margin);
      scale(part, columns_.map_rows(similarity::kUpstream, problem_.upstream, part)
                      .read(row - problem_.window.rows.margin, scratch_.spare[2].at));
    }
    if (by_pixel_weights) {
      const Span part = columns_.overlap(span, 0);
      scale(part, pixel_weights(row, part));
    }
    return out;
  }

  template <class Term>
  HF_FUNCTION void add_up(int row, const Input& input, Span span, double* __restrict sums,
                          const Term& term) const {
    const Real* mask = mask_of(input, span);
    const int end = columns_.length(span);
    if (!present(problem_.pixel_weight)) {
      // Four terms of one channel share a conversion to double.
      const auto at = [&](int i) { return Masked ? mask[i] * term(i) : term(i); };
      const int quarter = columns_.length({0, span.count / 4});
      for (int i = 0; i < quarter; ++i)
        sums[i] += (at(i) + at(i + quarter)) + (at(i + 2 * quarter) + at(i + 3 * quarter));
      for (int i = 4 * quarter; i < end; ++i) sums[i] += at(i);
      return;
    }
    const Real* weights = pixel_weights(row, span);
    for (int i = 0; i < end; ++i)
      sums[i] += (Masked ? unless_hidden(mask[i], weights[i]) : weights[i]) * term(i);
  }

  // With `starts`, the first channel of those that share a gradient overwrites it.
  template <class Term>
  HF_FUNCTION void add_to_weight_gradients(int row, Span span, bool starts,
                                           const Term& term) const {
    Real* __restrict terms = scratch_.spare[1].at;
    for (int i = 0, end = columns_.length(span); i < end; ++i) terms[i] = term(i);
    const Layout& layout = problem_.grad_weight;
    const int64_t stride = layout.column;
    const int step = columns_.step;
    Plane plane = columns_.tile.plane;
    for (int channel = 0; channel < step; ++channel, ++plane.channel) {
      Real* __restrict out = buffer_of<Real>(columns_.buffers, similarity::kGradWeight) +
                             offset_of(layout, plane, columns_.tile.slice, row, span.first);
      const bool adds = !starts || follows_a_channel(problem_, plane);
      if (stride == 1 && step == 1) {
        for (int i = 0; i < span.count; ++i) out[i] = terms[i] + (adds ? out[i] : 0);
      } else {
        for (int i = 0; i < span.count; ++i)
          out[i * stride] = terms[i * step + channel] + (adds ? out[i * stride] : 0);
      }
    }
  }

  template <class Value>
  HF_FUNCTION void store_row(similarity::Image image, int row, const Input& input,
                             const Value& value) const {
    const similarity::Slot slot = gradient_slot(image);
    const Layout& layout = gradient_layout(problem_, image);
    if (!present(layout)) return;
    const Rows<Real> rows = columns_.rows_of(slot, layout, columns_.tile.slice, columns_.owned);
    Real* __restrict out = rows.destination(row, scratch_.spare[1].at);
    const int end = columns_.length(columns_.owned);
    for (int i = 0; i < end; ++i) out[i] = value(i);
    const auto scale = [&](const Line<Real>& line) {
      const Real* factors = line.at + columns_.index(columns_.owned, columns_.inputs);
      for (int i = 0; i < end; ++i) out[i] = unless_hidden(factors[i], out[i]);
    };
    if (present(problem_.multiplier)) scale(input.mask);
    if (problem_.composites != 0 && slot != similarity::kGradY)
      scale(input.slopes[slot == similarity::kGradX ? 0 : 1]);
    rows.commit(row, out);
  }

  template <class Value>
  HF_FUNCTION void store_map(similarity::Slot slot, const Layout& layout, int row,
                             const Value& value) const {
    const Rows<Real> rows = columns_.map_rows(slot, layout, columns_.counted);
    Real* __restrict out =
        rows.destination(row - problem_.window.rows.margin, scratch_.spare[0].at);
    for (int i = 0, end = columns_.length(columns_.counted); i < end; ++i) out[i] = value(i);
    rows.commit(row - problem_.window.rows.margin, out);
  }

  void store_result_maps(int row, const Input& centre, const Real* dissimilarities) const {
    const Span span = columns_.counted;
    const Real* mask = mask_of(centre, span);
    const Real* differences = penalties(centre, span);
    const Real* weights =
        present(problem_.pixel_weight) ? pixel_weights(row, span) : scratch_.ones.at;
    const Real range = columns_.range;
    const Bounds<Real> bounds = bounds_of_terms();
    for (const similarity::Slot slot :
         {similarity::kResult, similarity::kL1Term, similarity::kSsimTerm}) {
      if (!present(result_layout(problem_, slot))) continue;
      const similarity::Formula<Real> formula = formula_of(problem_, slot);
      store_map(slot, result_layout(problem_, slot), row, [&](int i) {
        return combined(formula, visible(mask, i, weights[i] * bounds.clamp(dissimilarities[i])),
                        visible(mask, i, weights[i] * magnitude(differences[i]) / range));
      });
    }
  }

  const SsimColumns<Real>& columns_;
  const similarity::Problem<Real>& problem_;
  Scratch& scratch_;
};

}  // namespace halofuse::HALOFUSE_INSTRUCTION_SET
