// The GPU kernels of a channelwise pass.
//
// A thread takes a band of positions of one phase, one above the other, which share their taps and
// most of their addressing. It reads straight from memory, and leaves reuse to the cache: with a
// stride there is little, and traffic sets the pace. Neighbouring threads take neighbouring columns
// of a planar image, or neighbouring channels of an interleaved one.
#pragma once

#include "ops/conv/channelwise.h"

namespace halofuse {
namespace conv {

HF_CONSTEXPR int kGpuBand = 8;

// Of one channel.
HF_FUNCTION int64_t band_count(HF_CONSTANT Channelwise& pass) {
  const int down = ceil_div(pass.rows.size, kGpuBand * pass.rows.spread) * pass.rows.spread;
  return pass.images * down * pass.columns.size;
}

// Takes the lowest digit off `index`.
HF_FUNCTION int64_t take_digit(HF_THREAD int64_t& index, int64_t base) {
  const int64_t digit = index % base;
  index /= base;
  return digit;
}

// The top row of the band that is the lowest digit of `index`.
HF_FUNCTION int take_band(HF_THREAD int64_t& index, HF_CONSTANT Axis& rows) {
  const int span = kGpuBand * rows.spread;
  const int band = int(take_digit(index, int64_t(ceil_div(rows.size, span)) * rows.spread));
  return band / rows.spread * span + band % rows.spread;
}

// A bit for each row of a band that is inside the image.
HF_FUNCTION uint32_t rows_inside(int top, int step, int size) {
  uint32_t inside = 0;
  HF_UNROLL
  for (int k = 0; k < kGpuBand; ++k) inside |= within(top + k * step, size) ? 1U << k : 0U;
  return inside;
}

// values[k] = buffer[first + k * step] if bit k is set, and otherwise 0.
template <class Format, class Real>
HF_FUNCTION void load_band(HF_DEVICE const uint8_t* buffer, int64_t first, int64_t step,
                           uint32_t inside, HF_THREAD Real (&values)[kGpuBand]) {
  using Stored = typename Format::Stored;
  HF_DEVICE const Stored* element = reinterpret_cast<HF_DEVICE const Stored*>(buffer) + first;
  HF_UNROLL
  for (int k = 0; k < kGpuBand; ++k, element += step) {
    values[k] = Format::template decode<Real>(has_bit(inside, k) ? *element : Stored(0));
  }
}

// The kernel that runs `Body::run<Format>` for the pass's dtype.
template <class Real, class Known, class Body>
struct InKnownFormat {
  using Parameters = Channelwise;
  using Shared = typename Body::Shared;

  static HF_FUNCTION void run(HF_CONSTANT Channelwise& pass, HF_THREAD const Buffers& buffers,
                              HF_SHARED Shared& shared, Place place) {
    if (sizeof(Real) == 8 || Known::images() == kFloat32) {
      Body::template run<Plain<Real>>(pass, buffers, shared, place);
    } else if (Known::images() == kFloat16) {
      Body::template run<Float16>(pass, buffers, shared, place);
    } else {
      Body::template run<BFloat16>(pass, buffers, shared, place);
    }
  }
};

// A thread for each band of each channel.
template <class Real>
struct BandFilter {
  using Shared = NothingShared;

  template <class Format>
  static HF_FUNCTION void run(HF_CONSTANT Channelwise& pass, HF_THREAD const Buffers& buffers,
                              HF_SHARED Shared& /*shared*/, Place place) {
    using Stored = typename Format::Stored;
    const bool interleaved = has_packed_channels(pass.target);
    int64_t index = int64_t(place.group) * kGroupSize + place.thread_id;
    Plane plane = {0, interleaved ? take_digit(index, pass.channels) : 0};
    const Phase across = phase_at(pass.columns, int(take_digit(index, pass.columns.size)));
    const Phase down = phase_at(pass.rows, take_band(index, pass.rows));
    if (!interleaved) plane.channel = take_digit(index, pass.channels);
    plane.image = index;
    if (plane.image >= pass.images || down.position >= pass.rows.size) return;

    const Stored bias =
        present(pass.biases)
            ? buffer_of<Stored>(buffers, kTargetBiases)[plane.channel * pass.biases.channel]
            : Stored(0);
    Real sums[kGpuBand];
    HF_UNROLL
    for (int k = 0; k < kGpuBand; ++k) sums[k] = Format::template decode<Real>(bias);

    for (int i = 0; i < down.taps; ++i) {
      const int row = down.source + i * pass.rows.source_step;
      const uint32_t inside = rows_inside(row, pass.rows.stride, pass.rows.source_size);
      for (int j = 0; j < across.taps; ++j) {
        const int column = across.source + j * pass.columns.source_step;
        const Real factor = Format::template decode<Real>(buffer_of<Stored>(
            buffers,
            kFactors)[offset_of(pass.factors, plane, 0, down.first_tap + i * pass.rows.tap_step,
                                across.first_tap + j * pass.columns.tap_step)]);
        Real values[kGpuBand];
        load_band<Format>(buffers.at[kSource], offset_of(pass.source, plane, 0, row, column),
                          pass.rows.stride * pass.source.row,
                          within(column, pass.columns.source_size) ? inside : 0U, values);
        HF_UNROLL
        for (int k = 0; k < kGpuBand; ++k) sums[k] += factor * values[k];
      }
    }
    scatter_as<Format>(buffers.at[kTarget],
                       offset_of(pass.target, plane, 0, down.position, across.position),
                       pass.rows.spread * pass.target.row,
                       ceil_div(pass.rows.size - down.position, pass.rows.spread), sums);
  }
};

// A group for each square of taps, of each set of channels, in each part. Its threads form slices,
// with a thread for each channel of the set, and the slices take turns at the bands.
template <class Real>
struct BandCorrelation {
  enum : int32_t { kSide = 3, kTotal = kSide * kSide };  // The total follows the taps' sums.

  struct Shared {
    Real sums[kTotal + 1][kGroupSize];
  };

  // A power of two.
  static HF_FUNCTION int channels_in_set(HF_CONSTANT Channelwise& pass) {
    int count = 1;
    while (has_packed_channels(pass.source) && count < min<int64_t>(pass.channels, 32)) count *= 2;
    return count;
  }

  static HF_FUNCTION int squares_along(HF_CONSTANT Axis& axis) {
    return max(ceil_div<int>(axis.taps, kSide), 1);
  }

  static HF_FUNCTION int64_t groups_in_part(HF_CONSTANT Channelwise& pass) {
    return ceil_div<int64_t>(pass.channels, channels_in_set(pass)) * squares_along(pass.rows) *
           squares_along(pass.columns);
  }

  // Adds the terms of the channel's band `index`, for the square whose first tap is `corner`.
  template <class Format>
  static HF_FUNCTION void add_band(HF_CONSTANT Channelwise& pass, HF_THREAD const Buffers& buffers,
                                   int64_t channel, int64_t index, Size corner,
                                   HF_THREAD Real (&sums)[kTotal + 1]) {
    const int across = int(take_digit(index, pass.columns.size));
    const int down = kGpuBand * int(take_digit(index, ceil_div(pass.rows.size, kGpuBand)));
    const Plane plane = {index, channel};
    const uint32_t positions = bits_within(down, kGpuBand, pass.rows.size);
    Real upstream[kGpuBand];
    load_band<Format>(buffers.at[kTarget], offset_of(pass.target, plane, 0, down, across),
                      pass.target.row, positions, upstream);

    const int top = down * pass.rows.stride + pass.rows.start;
    const int left = across * pass.columns.stride + pass.columns.start;
    HF_UNROLL
    for (int i = 0; i < kSide; ++i) {
      if (corner.rows + i >= pass.rows.taps) break;
      const int row = top + (corner.rows + i) * pass.rows.dilation;
      const uint32_t inside = positions & rows_inside(row, pass.rows.stride, pass.rows.source_size);
      HF_UNROLL
      for (int j = 0; j < kSide; ++j) {
        const int tap = corner.columns + j;
        const int column = left + min(tap, pass.columns.taps - 1) * pass.columns.dilation;
        const bool is_read = tap < pass.columns.taps && within(column, pass.columns.source_size);
        Real values[kGpuBand];
        load_band<Format>(buffers.at[kSource], offset_of(pass.source, plane, 0, row, column),
                          pass.rows.stride * pass.source.row, is_read ? inside : 0U, values);
        HF_UNROLL
        for (int k = 0; k < kGpuBand; ++k) sums[i * kSide + j] += upstream[k] * values[k];
      }
    }
    HF_UNROLL
    for (int k = 0; k < kGpuBand; ++k) sums[kTotal] += upstream[k];
  }

  template <class Format>
  static HF_FUNCTION void run(HF_CONSTANT Channelwise& pass, HF_THREAD const Buffers& buffers,
                              HF_SHARED Shared& shared, Place place) {
    const int id = place.thread_id;
    const int set = channels_in_set(pass);
    const int slices = kGroupSize / set;
    int64_t part = place.group;
    Size corner;
    corner.columns = kSide * int(take_digit(part, squares_along(pass.columns)));
    corner.rows = kSide * int(take_digit(part, squares_along(pass.rows)));
    const int64_t channel =
        take_digit(part, ceil_div<int64_t>(pass.channels, set)) * set + id % set;

    Real sums[kTotal + 1] = {};
    const int64_t bands = channel < pass.channels ? band_count(pass) : 0;
    for (int64_t index = part * slices + id / set; index < bands; index += pass.parts * slices) {
      add_band<Format>(pass, buffers, channel, index, corner, sums);
    }

    // The upper half of the slices hands its sums to the lower half, until one slice is left.
    for (int kept = kGroupSize / 2; kept >= set; kept /= 2) {
      HF_UNROLL
      for (int s = 0; s <= kTotal; ++s) {
        if (within(id - kept, kept)) shared.sums[s][id] = sums[s];
      }
      group_barrier();
      HF_UNROLL
      for (int s = 0; s <= kTotal; ++s) {
        if (id < kept) sums[s] += shared.sums[s][id + kept];
      }
    }
    if (id >= set || channel >= pass.channels) return;

    HF_DEVICE Real* out = buffer_of<Real>(buffers, kPartSums) + part * part_size(pass);
    if (corner.rows + corner.columns == 0) out[start_of_totals(pass) + channel] = sums[kTotal];
    HF_UNROLL
    for (int s = 0; s < kTotal; ++s) {
      const int i = corner.rows + s / kSide;
      const int j = corner.columns + s % kSide;
      if (i < pass.rows.taps && j < pass.columns.taps) {
        out[(channel * pass.rows.taps + i) * pass.columns.taps + j] = sums[s];
      }
    }
  }
};

template <class Real, class Known>
using ChannelwiseFilter = InKnownFormat<Real, Known, BandFilter<Real>>;
template <class Real, class Known>
using ChannelwiseCorrelation = InKnownFormat<Real, Known, BandCorrelation<Real>>;

}  // namespace conv
}  // namespace halofuse
