// How a CPU tile reads the images: plain loops, which the compiler vectorises.
#pragma once

#include "ops/ssim/cpu/columns.h"
#include "ops/ssim/cpu/row_access.h"

namespace halofuse::HALOFUSE_INSTRUCTION_SET {

template <class Real, bool Masked>
class SsimReader {
  using Input = typename SsimScratch<Real>::Input;

 public:
  explicit SsimReader(const SsimColumns<Real>& columns)
      : columns_(columns), problem_(columns.problem), scratch_(columns.scratch) {}

  // Fills a row of inputs from the padded image.
  void load(int slice, int row, Input& input) const {
    const int length = columns_.length(columns_.inputs);
    const Source source = {source_of(slice, problem_.extents.slices, problem_.border),
                           source_of(row, problem_.extents.rows, problem_.border)};
    if (source.row < 0 || source.slice < 0) return fill_black(input, 0, length);
    const int first = columns_.index(columns_.loaded, columns_.inputs);
    Real* mask = input.mask.at + first;
    if (Masked || present(problem_.multiplier)) read_mask(source, mask);
    const Images images = read_images(ssim::kImageX, source, input.slopes[0].at + first);
    stage(images.x, images.y, mask, input.sum.at + first, input.difference.at + first);
    if (present(problem_.adjusted)) {
      const Images pair = read_images(ssim::kImageAdjusted, source, input.slopes[1].at + first);
      subtract(pair.x, pair.y, mask, input.adjusted.at + first);
    }
    for (int i = 0; i < first; i += columns_.step) pad(input, i);
    for (int i = first + count(); i < length; i += columns_.step) pad(input, i);
  }

 private:
  struct Source {
    int slice;
    int row;
  };

  struct Images {
    const Real* x;
    const Real* y;
  };

  int count() const { return columns_.length(columns_.loaded); }

  const Real* read(ssim::Slot slot, const Layout& layout, Source source, Real* spare) const {
    return columns_.rows_of(slot, layout, source.slice, columns_.loaded).read(source.row, spare);
  }

  void read_mask(Source source, Real* __restrict weights) const {
    const Real* mask = read(ssim::kMask, Masked ? problem_.mask : problem_.multiplier, source,
                            scratch_.spare[0].at);
    for (int i = 0, end = count(); i < end; ++i) weights[i] = mask_weight(mask[i]);
  }

  // In the units of the range; in place, or in this spare row.
  const Real* read_image(ssim::Slot slot, const Layout& layout, int rescales, Source source,
                         int spare) const {
    Real* out = scratch_.spare[spare].at;
    const Real* values = read(slot, layout, source, out);
    const Element type = layout.type;
    const Real range = columns_.range;
    for (int i = 0, end = rescales != 0 ? count() : 0; i < end; ++i)
      out[i] = in_range(problem_, type, range, out[i]);
    return values;
  }

  // y, and x or the adjusted image. A tile that composites them has one channel.
  Images read_images(ssim::Image first, Source source, Real* slopes) const {
    const bool is_x = first == ssim::kImageX;
    if (problem_.composites == 0) {
      return {read_image(is_x ? ssim::kX : ssim::kAdjusted, is_x ? problem_.x : problem_.adjusted,
                         problem_.rescales_x, source, 0),
              read_image(ssim::kY, problem_.y, problem_.rescales_y, source, 1)};
    }
    Real* x = scratch_.spare[0].at;
    Real* y = scratch_.spare[1].at;
    for_each_composited<Real>(problem_, columns_.buffers, columns_.tile.plane,
                              {source.slice, source.row, columns_.loaded.first, count()}, !is_x,
                              [&](int at, int length, const auto& pixels) {
                                std::memcpy(x + at, pixels.x, length * sizeof(Real));
                                std::memcpy(y + at, pixels.y, length * sizeof(Real));
                                std::memcpy(slopes + at, pixels.slope, length * sizeof(Real));
                              });
    return {x, y};
  }

  void stage(const Real* xs, const Real* ys, const Real* mask, Real* __restrict sums,
             Real* __restrict differences) const {
    const Real* shifts = scratch_.sum_shift.at;
    const Real mixing = problem_.mixing;
    if (!Masked && present(problem_.multiplier)) {  // as ssim::multiply does it
      for (int i = 0, end = count(); i < end; ++i) {
        sums[i] = ssim::shifted_sum(mask[i] * xs[i], mask[i] * ys[i], mixing, shifts[i]);
        differences[i] = mask[i] * (xs[i] - ys[i]);
      }
      return;
    }
    for (int i = 0, end = count(); i < end; ++i) {
      Real x = xs[i];
      Real y = ys[i];
      if constexpr (Masked) {
        x = mask[i] == 0 ? 0 : x;
        y = mask[i] == 0 ? 0 : y;
      }
      sums[i] = ssim::shifted_sum(x, y, mixing, shifts[i]);
      differences[i] = ssim::difference_of(x, y, mixing);
    }
  }

  void subtract(const Real* adjusted, const Real* ys, const Real* mask,
                Real* __restrict out) const {
    for (int i = 0, end = count(); i < end; ++i) {
      const Real difference = adjusted[i] - ys[i];
      out[i] = Masked && mask[i] == 0 ? 0 : difference;
    }
    if (!present(problem_.multiplier)) return;
    for (int i = 0, end = count(); i < end; ++i) out[i] *= mask[i];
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
  const ssim::Problem<Real>& problem_;
  SsimScratch<Real>& scratch_;
};

}  // namespace halofuse::HALOFUSE_INSTRUCTION_SET
