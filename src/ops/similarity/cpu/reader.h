// How a CPU tile reads the images: plain loops, which the compiler vectorises.
#pragma once

#include "ops/similarity/cpu/columns.h"
#include "ops/similarity/cpu/row_access.h"

namespace halofuse::HALOFUSE_INSTRUCTION_SET {

template <class Real, bool Masked>
class SsimReader {
  using Input = typename SsimScratch<Real>::Input;

 public:
  explicit SsimReader(const SsimColumns<Real>& columns)
      : columns_(columns), problem_(columns.problem), scratch_(columns.scratch) {}

  // Fills a row of inputs from the padded image.
  void load(int row, Input& input) const {
    const int length = columns_.length(columns_.inputs);
    const int source = source_of(row, problem_.extents.rows, problem_.border);
    if (source < 0) return fill_black(input, 0, length);
    const int first = columns_.index(columns_.loaded, columns_.inputs);
    Real* mask = input.mask.at + first;
    if (Masked || present(problem_.multiplier)) read_mask(source, mask);
    read_pairs(similarity::kImageX, source, input.slopes[0].at + first, [&](Pairs pairs) {
      stage(pairs, mask, input.sum.at + first, input.difference.at + first);
    });
    if (present(problem_.adjusted)) {
      read_pairs(similarity::kImageAdjusted, source, input.slopes[1].at + first,
                 [&](Pairs pairs) { subtract(pairs, mask, input.adjusted.at + first); });
    }
    for (int i = 0; i < first; i += columns_.step) pad(input, i);
    for (int i = first + count(); i < length; i += columns_.step) pad(input, i);
  }

 private:
  // Of the loaded elements from `first` on.
  struct Pairs {
    const Real* x;
    const Real* y;
    int first;
    int count;
  };

  int count() const { return columns_.length(columns_.loaded); }

  const Real* read(similarity::Slot slot, const Layout& layout, int source, Real* spare) const {
    return columns_.rows_of(slot, layout, 0, columns_.loaded).read(source, spare);
  }

  void read_mask(int source, Real* __restrict weights) const {
    const Real* mask = read(similarity::kMask, Masked ? problem_.mask : problem_.multiplier, source,
                            scratch_.spare[0].at);
    for (int i = 0, end = count(); i < end; ++i) weights[i] = mask_weight(mask[i]);
  }

  // In the units of the range; in place, or in this spare row.
  const Real* read_image(similarity::Slot slot, const Layout& layout, int rescales, int source,
                         int spare) const {
    Real* out = scratch_.spare[spare].at;
    const Real* values = read(slot, layout, source, out);
    const Element type = layout.type;
    const Real range = columns_.range;
    for (int i = 0, end = rescales != 0 ? count() : 0; i < end; ++i)
      out[i] = in_range(problem_, type, range, out[i]);
    return values;
  }

  // Of y with x or the adjusted image, in one stretch or several.
  template <class Take>
  HF_FUNCTION void read_pairs(similarity::Image first, int source, Real* slopes,
                              const Take& take) const {
    const bool is_x = first == similarity::kImageX;
    if (problem_.composites == 0) {
      return take(
          {read_image(is_x ? similarity::kX : similarity::kAdjusted,
                      is_x ? problem_.x : problem_.adjusted, problem_.rescales_x, source, 0),
           read_image(similarity::kY, problem_.y, problem_.rescales_y, source, 1), 0, count()});
    }
    const similarity::Span loaded = columns_.loaded;
    for_each_composited<Real>(problem_, columns_.buffers, columns_.tile.plane,
                              {0, source, loaded.first, loaded.count, columns_.step}, !is_x,
                              [&](int at, int length, const auto& pixels) {
                                for (int i = 0; i < length; i += Vec<Real>::kLanes)
                                  Vec<Real>::load(pixels.slope + i).store(slopes + at + i);
                                take({pixels.x, pixels.y, at, length});
                              });
  }

  void stage(Pairs pairs, const Real* mask, Real* __restrict sums,
             Real* __restrict differences) const {
    const auto [xs, ys, first, end] = pairs;
    const Real* shifts = scratch_.sum_shift.at + first;
    const Real mixing = problem_.mixing;
    mask += first;
    sums += first;
    differences += first;
    if (!Masked && present(problem_.multiplier)) {  // as similarity::multiply does it
      for (int i = 0; i < end; ++i) {
        sums[i] = similarity::shifted_sum(mask[i] * xs[i], mask[i] * ys[i], mixing, shifts[i]);
        differences[i] = mask[i] * (xs[i] - ys[i]);
      }
      return;
    }
    for (int i = 0; i < end; ++i) {
      Real x = xs[i];
      Real y = ys[i];
      if constexpr (Masked) {
        x = mask[i] == 0 ? 0 : x;
        y = mask[i] == 0 ? 0 : y;
      }
      sums[i] = similarity::shifted_sum(x, y, mixing, shifts[i]);
      differences[i] = similarity::difference_of(x, y, mixing);
    }
  }

  void subtract(Pairs pairs, const Real* mask, Real* __restrict out) const {
    const auto [adjusted, ys, first, end] = pairs;
    mask += first;
    out += first;
    for (int i = 0; i < end; ++i) {
      const Real difference = adjusted[i] - ys[i];
      out[i] = Masked && mask[i] == 0 ? 0 : difference;
    }
    if (!present(problem_.multiplier)) return;
    for (int i = 0; i < end; ++i) out[i] *= mask[i];
  }

  void fill_black(Input& input, int first, int count) const {
    for (int i = first; i < first + count; ++i) {
      input.sum.at[i] = -scratch_.sum_shift.at[i];
      input.difference.at[i] = input.adjusted.at[i] = 0;
      input.mask.at[i] = 1;
    }
  }

  // Fills the pixel at element `i`, which is outside the image. Beyond the window's radius it
  // reaches only windows of weight 0, and its mirror image may not have been loaded.
  void pad(Input& input, int i) const {
    const int step = columns_.step;
    const int left = columns_.inputs.first;
    const int source = source_of(left + i / step, problem_.extents.columns, problem_.border);
    if (source < 0 || !within(source - columns_.loaded.first, columns_.loaded.count)) {
      return fill_black(input, i, step);
    }
    for (int from = (source - left) * step, to = i; to < i + step; ++from, ++to) {
      input.sum.at[to] = input.sum.at[from];
      input.difference.at[to] = input.difference.at[from];
      input.mask.at[to] = input.mask.at[from];
      input.adjusted.at[to] = input.adjusted.at[from];
    }
  }

  const SsimColumns<Real>& columns_;
  const similarity::Problem<Real>& problem_;
  SsimScratch<Real>& scratch_;
};

}  // namespace halofuse::HALOFUSE_INSTRUCTION_SET
