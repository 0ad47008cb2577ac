// The steps of a CPU tile that touch the caller's tensors: plain loops, which the compiler
// vectorises.
#pragma once

#include <initializer_list>

#include "backends/cpu/rows.h"
#include "ops/ssim/cpu/scratch.h"

namespace halofuse::HALOFUSE_INSTRUCTION_SET {

template <class Real>
class SsimIo {
  using Scratch = SsimScratch<Real>;
  using Input = typename Scratch::Input;
  using Span = ssim::Span;

 public:
  SsimIo(const ssim::Problem<Real>& problem, const Buffers& buffers, const ssim::CpuTile& tile,
         Scratch& scratch)
      : problem_(problem),
        buffers_(buffers),
        tile_(tile),
        scratch_(scratch),
        step_(tile.channels),
        range_(range_of(problem, buffers, tile.plane)),
        centres_(widened(tile.columns, present(problem.grad_x) ? problem.radius : 0)),
        inputs_(widened(centres_, problem.radius)),
        loaded_(overlap(inputs_, 0)),
        counted_(overlap(tile.columns, problem.margin)) {
    prepare_columns();
  }

  Real range() const { return range_; }
  int input_length() const { return inputs_.count * step_; }
  int centre_length() const { return centres_.count * step_; }
  int owned_length() const { return tile_.columns.count * step_; }

  // Fills a row of inputs from the padded image.
  template <bool Masked>
  void load(int slice, int row, Input& input) const {
    const int source_slice = source_of(slice, problem_.extents.slices, problem_.border);
    const int source = source_of(row, problem_.extents.rows, problem_.border);
    if (source < 0 || source_slice < 0) return fill_black(input, 0, input_length());
    const auto rows = [&](ssim::Slot slot, const Layout& layout) {
      return Rows<Real>(buffers_.at[slot], layout, tile_.plane, source_slice, loaded_.first,
                        loaded_.count, step_);
    };
    const Rows<Real> x = rows(ssim::kX, problem_.x);
    const Rows<Real> y = rows(ssim::kY, problem_.y);
    const int first = index(loaded_, inputs_);
    const int count = loaded_.count * step_;
    stage<Masked>(
        read_image(x, problem_.x, problem_.rescales_x, source, scratch_.spare[0]),
        read_image(y, problem_.y, problem_.rescales_y, source, scratch_.spare[1]),
        Masked ? rows(ssim::kMask, problem_.mask).read(source, scratch_.spare[2].at) : nullptr,
        count, input.sum.at + first, input.difference.at + first, input.mask.at + first);
    for (int i = 0; i < first; i += step_) pad(input, i);
    for (int i = first + count; i < input_length(); i += step_) pad(input, i);
  }

  // Any row will do; the nearest one in the image stands in for one outside it.
  Upcoming upcoming(ssim::Slot slot, const Layout& layout, int row) const {
    return rows_of(slot, layout, slot == ssim::kGradX ? tile_.columns : loaded_)
        .upcoming(min(max(row, 0), problem_.extents.rows - 1));
  }

  // The weights of the slopes of the windows in a row of centres, whose inputs are `centre`.
  template <bool Masked>
  const Real* slope_weights(int row, const Input& centre) const {
    const bool has_upstream = problem_.writes_map != 0 && present(problem_.upstream);
    if (!Masked && !has_upstream) return scratch_.ssim_weight.at;
    Real* weights = scratch_.spare[0].at;
    weigh<Masked>(scratch_.ssim_weight.at, centre.mask.at + index(centres_, inputs_),
                  centre_length(), weights);
    if (has_upstream) {
      const Span span = overlap(centres_, problem_.margin);
      apply_upstream(row, span, weights + index(span, centres_));
    }
    return weights;
  }

  // Takes in the row of windows at `row`, which the tile owns.
  template <bool Masked>
  void record_windows(int row, const Input& centre, const Line<Real>& dissimilarity) const {
    const Real* values = dissimilarity.at + index(counted_, centres_);
    const Real* mask = centre.mask.at + index(counted_, inputs_);
    const int count = counted_.count * step_;
    if (problem_.writes_map != 0) {
      const Real* difference = centre.difference.at + index(counted_, inputs_);
      return store_map<Masked>(row, values, difference, mask);
    }
    double* __restrict sums = scratch_.dissimilarity_sums.at;
    for (int i = 0; i < count; ++i) sums[i] += Masked ? mask[i] * values[i] : values[i];
  }

  template <bool Masked>
  void record_l1(const Input& input) const {
    if (problem_.writes_map != 0 || (problem_.l1_factor == 0 && !present(problem_.l1_term))) return;
    const Real* difference = input.difference.at + index(tile_.columns, inputs_);
    const Real* mask = input.mask.at + index(tile_.columns, inputs_);
    double* __restrict sums = scratch_.l1_sums.at;
    const int count = owned_length();
    for (int i = 0; i < count; ++i) sums[i] += magnitude(difference[i]) * (Masked ? mask[i] : 1);
  }

  template <bool Masked>
  void store_gradients(int row, const Input& input, const typename Scratch::Slopes& slopes) const {
    store_gradient<Masked>(ssim::kGradX, row, input, slopes);
    if (present(problem_.grad_y)) store_gradient<Masked>(ssim::kGradY, row, input, slopes);
  }

  void write_sums() const {
    if (problem_.writes_map != 0 || !has_results(problem_)) return;
    for (int channel = 0; channel < step_; ++channel) {
      const auto write = [&](const ssim::PartialSums& partials, const Line<double>& sums,
                             Real unit) {
        double sum = 0;
        for (int i = channel; i < owned_length(); i += step_) sum += sums.at[i];
        write_partial(partials, buffers_, index_of(problem_.extents, tile_.plane) + channel,
                      tile_.index, static_cast<Real>(sum / unit));
      };
      write(problem_.dissimilarity_sums, scratch_.dissimilarity_sums, 1);
      write(problem_.l1_sums, scratch_.l1_sums, range_);
    }
  }

 private:
  static Span widened(Span span, int halo) { return {span.first - halo, span.count + 2 * halo}; }

  // The part of a span that is at least `margin` from the image's edges.
  Span overlap(Span span, int margin) const {
    const int first = max(span.first, margin);
    const int last = min(span.first + span.count, problem_.extents.columns - margin);
    return last > first ? Span{first, last - first} : Span{span.first, 0};
  }

  // Where a span starts in a flat row of another.
  int index(Span span, Span row) const { return (span.first - row.first) * step_; }

  Rows<Real> rows_of(ssim::Slot slot, const Layout& layout, Span span, int margin = 0) const {
    const int slice = tile_.slice - (margin > 0 ? problem_.slice_margin : 0);
    return {buffers_.at[slot], layout, tile_.plane, slice, span.first - margin, span.count, step_};
  }

  // The slices of a volume share their slopes, so they must agree on the shift.
  void prepare_columns() const {
    const Extents& size = problem_.extents;
    const Span rows = problem_.slice_radius > 0 ? Span{0, size.rows} : tile_.rows;
    const Span columns = problem_.slice_radius > 0 ? Span{0, size.columns} : tile_.columns;
    for (int channel = 0; channel < step_; ++channel) {
      const Plane plane = {tile_.plane.image, tile_.plane.channel + channel};
      Real samples[2 * ssim::kShiftSamples];
      for (int i = 0; i < ssim::kShiftSamples; ++i) {
        store_sample(
            samples, i,
            sample_box(problem_, buffers_, range_, plane, {0, size.slices}, rows, columns, i));
      }
      const ssim::Shift<Real> shift = choose_shift(problem_, buffers_, range_, plane, samples);
      const ssim::Weights<Real> weights = weights_of(problem_, buffers_, plane, range_);
      for (int pixel = 0; pixel < inputs_.count; ++pixel) {
        const int i = pixel * step_ + channel;
        const bool counts =
            ssim::is_centre(centres_.first + pixel, problem_.extents.columns, problem_.margin);
        scratch_.sum_shift.at[i] = shift.sum;
        scratch_.difference_shift.at[i] = shift.difference;
        scratch_.ssim_weight.at[i] = counts ? weights.ssim : 0;
        scratch_.l1_weight.at[i] = weights.l1;
        scratch_.dissimilarity_sums.at[i] = scratch_.l1_sums.at[i] = 0;
      }
    }
  }

  const Real* read_image(const Rows<Real>& rows, const Layout& layout, int rescales, int row,
                         Line<Real>& spare) const {
    const Real* values = rows.read(row, spare.at);
    const int count = rescales != 0 ? loaded_.count * step_ : 0;
    const Element type = layout.type;
    const Real range = range_;
    for (int i = 0; i < count; ++i) spare.at[i] = fraction_of(spare.at[i], type) * range;
    return values;
  }

  template <bool Masked>
  void stage(const Real* xs, const Real* ys, const Real* mask, int count, Real* __restrict sums,
             Real* __restrict differences, Real* __restrict weights) const {
    const Real* shifts = scratch_.sum_shift.at;
    const Real mixing = problem_.mixing;
    for (int i = 0; i < count; ++i) {
      Real x = xs[i];
      Real y = ys[i];
      if constexpr (Masked) {
        weights[i] = mask_weight(mask[i]);
        x = mask[i] == 0 ? 0 : x;
        y = mask[i] == 0 ? 0 : y;
      }
      sums[i] = ssim::shifted_sum(x, y, mixing, shifts[i]);
      differences[i] = ssim::difference_of(x, y, mixing);
    }
  }

  void fill_black(Input& input, int first, int count) const {
    for (int i = first; i < first + count; ++i) {
      input.sum.at[i] = -scratch_.sum_shift.at[i];
      input.difference.at[i] = 0;
      input.mask.at[i] = 1;
    }
  }

  // Fills the pixel at element `i`, which is outside the image. Beyond the window's radius it
  // reaches only windows of weight 0, and its mirror image may not have been loaded.
  void pad(Input& input, int i) const {
    const int source =
        source_of(inputs_.first + i / step_, problem_.extents.columns, problem_.border);
    if (source < 0 || !within(source - loaded_.first, loaded_.count)) {
      return fill_black(input, i, step_);
    }
    for (int from = (source - inputs_.first) * step_, to = i; to < i + step_; ++from, ++to) {
      input.sum.at[to] = input.sum.at[from];
      input.difference.at[to] = input.difference.at[from];
      input.mask.at[to] = input.mask.at[from];
    }
  }

  template <bool Masked>
  void weigh(const Real* weights, const Real* mask, int count, Real* __restrict out) const {
    const bool is_map = problem_.writes_map != 0;
    for (int i = 0; i < count; ++i) {
      out[i] = Masked ? weights[i] * ssim::position_weight(mask[i], is_map) : weights[i];
    }
  }

  void apply_upstream(int row, Span span, Real* __restrict weights) const {
    if (problem_.writes_map == 0 || !present(problem_.upstream)) return;
    const Real* upstream = rows_of(ssim::kUpstream, problem_.upstream, span, problem_.margin)
                               .read(row - problem_.margin, scratch_.spare[2].at);
    const int count = span.count * step_;
    for (int i = 0; i < count; ++i) weights[i] = unless_hidden(weights[i], upstream[i]);
  }

  template <bool Masked>
  void store_gradient(ssim::Slot slot, int row, const Input& input,
                      const typename Scratch::Slopes& slopes) const {
    const bool for_x = slot == ssim::kGradX;
    const int first = index(tile_.columns, inputs_);
    const int count = owned_length();
    const Real* mask = input.mask.at + first;
    const Real* l1_weights = scratch_.l1_weight.at;
    if (problem_.l1_factor != 0 && (Masked || problem_.writes_map != 0)) {
      weigh<Masked>(l1_weights, mask, count, scratch_.spare[0].at);
      apply_upstream(row, tile_.columns, scratch_.spare[0].at);
      l1_weights = scratch_.spare[0].at;
    }
    const Rows<Real> rows = rows_of(slot, for_x ? problem_.grad_x : problem_.grad_y, tile_.columns);
    Real* out = rows.destination(row, scratch_.spare[1].at);
    combine<Masked>(slopes.field[for_x ? ssim::kConstantForX : ssim::kConstantForY].at, slopes,
                    input.sum.at + first, input.difference.at + first, mask, l1_weights,
                    for_x ? 1 : -1, count, out);
    rows.commit(row, out);
  }

  template <bool Masked>
  void combine(const Real* constants, const typename Scratch::Slopes& slopes, const Real* sums,
               const Real* differences, const Real* mask, const Real* l1_weights, Real sign,
               int count, Real* __restrict out) const {
    const Real* shifts = scratch_.difference_shift.at;
    for (int i = 0; i < count; ++i) {
      const Real from_ssim = ssim::ssim_gradient(constants[i], slopes.field[ssim::kBySum].at[i],
                                                 slopes.field[ssim::kByDifference].at[i], sums[i],
                                                 sign * (differences[i] - shifts[i]));
      const Real from_l1 = ssim::l1_gradient(differences[i], sign * l1_weights[i]);
      const Real gradient = (Masked ? mask[i] * from_ssim : from_ssim) + from_l1;
      out[i] = Masked && mask[i] == 0 ? 0 : gradient;
    }
  }

  template <bool Masked>
  void store_map(int row, const Real* dissimilarities, const Real* differences,
                 const Real* mask) const {
    const int count = counted_.count * step_;
    for (const ssim::Slot slot : {ssim::kResult, ssim::kL1Term, ssim::kSsimTerm}) {
      const Layout& layout = result_layout(problem_, slot);
      if (!present(layout) || count == 0) continue;
      const ssim::Formula<Real> formula = formula_of(problem_, slot);
      const Rows<Real> rows = rows_of(slot, layout, counted_, problem_.margin);
      Real* __restrict out = rows.destination(row - problem_.margin, scratch_.spare[0].at);
      const Real range = range_;
      for (int i = 0; i < count; ++i) {
        const Real dissimilarity = dissimilarities[i];
        out[i] = apply(formula, Masked && mask[i] == 0 ? 0 : dissimilarity,
                       magnitude(differences[i]) / range);
      }
      rows.commit(row - problem_.margin, out);
    }
  }

  const ssim::Problem<Real>& problem_;
  const Buffers& buffers_;
  const ssim::CpuTile& tile_;
  Scratch& scratch_;
  int step_;
  Real range_;
  // Columns: of the windows, of their inputs, of those inputs that are in the image, and of the
  // windows that count towards the value.
  Span centres_;
  Span inputs_;
  Span loaded_;
  Span counted_;
};

}  // namespace halofuse::HALOFUSE_INSTRUCTION_SET
