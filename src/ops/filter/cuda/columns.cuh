// The tuned CUDA kernel, for small square windows. It is bound by memory, so it is built to keep
// many loads in flight.
//
// Each thread takes one column of a tile: it issues the loads of the whole column at once, filters
// it in registers, and leaves it in shared memory. Then each warp takes whole rows, and each lane
// filters four neighbouring outputs from 16-byte reads.
//
// A row is flat: with `Step` interleaved channels, a pixel's neighbour is `Step` elements away.
#pragma once

#include "backends/cuda/intrinsics.cuh"
#include "ops/filter/cuda/columns_layout.h"

namespace halofuse::filter {

template <int Radius, int Step, class Known>
class ColumnsTile {
 public:
  static constexpr int kThreads = kColumnsThreads;
  static constexpr int kRows = kColumnsRows;
  static constexpr int kOwned = owned_columns(Radius, Step);
  static constexpr int kTaps = 2 * Radius + 1;
  static constexpr int kInputRows = kRows + 2 * Radius;
  static constexpr int kWarps = kThreads / kWarpSize;

  using Shared = ColumnsShared;

  __device__ __forceinline__ ColumnsTile(const ColumnsLaunch& launch, const Buffers& buffers)
      : launch_(launch),
        buffers_(buffers),
        problem_(launch.problem),
        shared_(cuda::dynamic_shared<Shared>()) {
    const uint32_t band = blockIdx.x / launch.strips;
    const uint32_t plane = band / launch.bands;
    first_ = static_cast<int>(blockIdx.x % launch.strips) * kOwned;
    first_row_ = static_cast<int>(band % launch.bands) * kRows;
    plane_ = {plane / launch.channel_groups, plane % launch.channel_groups};
  }

  __device__ __forceinline__ void run() const {
    const int thread_id = static_cast<int>(threadIdx.x);
    if (thread_id < kInputRows) {
      const int row = input_of(problem_.down, first_row_ + thread_id);
      shared_.row_offsets[thread_id] = static_cast<uint32_t>(max(row, 0)) * launch_.row_bytes;
    }
    __syncthreads();
    filter_column(thread_id);
    __syncthreads();
    filter_rows(thread_id / kWarpSize, thread_id % kWarpSize);
  }

 private:
  template <class Stored>
  __device__ __forceinline__ void fetch_column(const uint8_t* column,
                                               uint32_t (&bits)[kInputRows]) const {
    HF_UNROLL
    for (int i = 0; i < kInputRows; ++i) {
      bits[i] = __ldg(reinterpret_cast<const Stored*>(column + shared_.row_offsets[i]));
    }
  }

  template <class Format>
  static __device__ __forceinline__ void widen(uint32_t (&bits)[kInputRows]) {
    HF_UNROLL
    for (uint32_t& word : bits) word = bits_as<uint32_t>(Format::template decode<float>(word));
  }

  // No load is predicated or waits for a conversion: a row of zeros reads row 0, and is cleared.
  __device__ __forceinline__ void load_column(const uint8_t* column,
                                              float (&values)[kInputRows]) const {
    const Element type = Known::input();
    uint32_t bits[kInputRows];
    if (type == kFloat32) {
      fetch_column<uint32_t>(column, bits);
    } else {
      type == kUint8 ? fetch_column<uint8_t>(column, bits) : fetch_column<uint16_t>(column, bits);
      if (type == kFloat16) widen<Float16>(bits);
      if (type == kBFloat16) widen<BFloat16>(bits);
      if (type == kUint8 || type == kUint16) widen<Plain<uint32_t>>(bits);
    }
    HF_UNROLL
    for (int i = 0; i < kInputRows; ++i) values[i] = bits_as<float>(bits[i]);

    const Axis& down = problem_.down;
    const int top = first_row_ - down.before;
    if (repeats_pixels(down.reads) || (top >= 0 && top + kInputRows <= down.inputs)) return;
    HF_UNROLL
    for (int i = 0; i < kInputRows; ++i) values[i] = within(top + i, down.inputs) ? values[i] : 0;
  }

  __device__ __forceinline__ void filter_column(int thread_id) const {
    const Layout& input = problem_.input;
    const int column = input_of(problem_.along, (first_ + thread_id) / Step);
    if (column < 0) {
      HF_UNROLL
      for (int row = 0; row < kRows; ++row) shared_.rows[row][thread_id] = 0;
      return;
    }
    const int64_t first =
        offset_of(input, plane_, 0, 0, column) + (first_ + thread_id) % Step * input.channel;
    const uint8_t* top = buffers_.at[kInput] + first * launch_.element_bytes;
    float values[kInputRows];
    load_column(top, values);
    HF_UNROLL
    for (int row = 0; row < kRows; ++row) {
      float sum = 0;
      HF_UNROLL
      for (int k = 0; k < kTaps; ++k) sum += launch_.down_taps[k] * values[row + k];
      shared_.rows[row][thread_id] = sum;
    }

    if (!repeats_pixels(problem_.down.folds)) return;
    const auto read = [&](int row) { return load<float>(top, Known::input(), row * input.row); };
    for (int side = 0; side < 2; ++side) {
      const Span span = folded_span(problem_.down, side, first_row_, kRows);
      for (int row = span.first; row < span.end; ++row) {
        shared_.rows[row - first_row_][thread_id] +=
            folded<float>(problem_.down, side, row, launch_.down_taps, read);
      }
    }
  }

  // Four outputs, from the cells at `window` on.
  __device__ __forceinline__ float4 filter_pack(const float* window) const {
    constexpr int kPacks = 1 + ceil_div(2 * Radius * Step, 4);
    float sums[4] = {};
    HF_UNROLL
    for (int p = 0; p < kPacks; ++p) {
      const float4 pack = reinterpret_cast<const float4*>(window)[p];
      const float cells[4] = {pack.x, pack.y, pack.z, pack.w};
      HF_UNROLL
      for (int pair = 0; pair < 16; ++pair) {
        const int distance = 4 * p + pair / 4 - pair % 4;
        if (distance >= 0 && distance % Step == 0 && distance / Step < kTaps) {
          sums[pair % 4] += launch_.along_taps[distance / Step] * cells[pair / 4];
        }
      }
    }
    return {sums[0], sums[1], sums[2], sums[3]};
  }

  // The pixels that own any of this tile's `count` elements and that a side folds onto.
  __device__ __forceinline__ Span folded_pixels(int side, int count) const {
    const int first = first_ / Step;
    return folded_span(problem_.along, side, first, ceil_div(first_ + count, Step) - first);
  }

  __device__ __forceinline__ void fold_row(const float* cells, float* staged, int count,
                                           int lane) const {
    static_assert(Radius * Step <= kWarpSize, "a lane for each element of a span");
    for (int side = 0; side < 2; ++side) {
      const Span span = folded_pixels(side, count);
      const int pixel = span.first + lane / Step;
      const int element = span.first * Step + lane - first_;
      if (pixel < span.end && within(element, count)) {
        const auto read = [&](int i) { return cells[element + (i - pixel + Radius) * Step]; };
        staged[element] += folded<float>(problem_.along, side, pixel, launch_.along_taps, read);
      }
      __syncwarp();
    }
  }

  __device__ __forceinline__ void filter_rows(int warp, int lane) const {
    const Layout& output = problem_.output;
    const int count = min(kOwned, problem_.along.outputs * Step - first_);
    const int rows = min(kRows, problem_.down.outputs - first_row_);
    const int64_t stride = Step == 1 ? output.column : output.channel;
    const Span left = folded_pixels(0, count);
    const Span right = folded_pixels(1, count);
    const bool folds = left.first < left.end || right.first < right.end;
    int64_t first = offset_of(output, plane_, 0, first_row_ + warp, 0) + first_ * stride;

    if (launch_.packed && !folds) {
      for (int row = warp; row < rows; row += kWarps, first += kWarps * output.row) {
        float* out = reinterpret_cast<float*>(buffers_.at[kOutput]) + first;
        HF_UNROLL
        for (int half = 0; half < 2; ++half) {
          const int e = 4 * (lane + half * kWarpSize);
          if (e >= count) break;
          __stcg(reinterpret_cast<float4*>(out + e), filter_pack(shared_.rows[row] + e));
        }
      }
      return;
    }
    // Otherwise a row goes through shared memory again, to be stored an element a lane.
    float* staged = shared_.staged[warp];
    for (int row = warp; row < rows; row += kWarps, first += kWarps * output.row) {
      for (int e = 4 * lane; e < count; e += 4 * kWarpSize) {
        *reinterpret_cast<float4*>(staged + e) = filter_pack(shared_.rows[row] + e);
      }
      __syncwarp();
      if (folds) fold_row(shared_.rows[row], staged, count, lane);
      float values[kWarps];
      HF_UNROLL
      for (int i = 0; i < kWarps; ++i) values[i] = staged[lane + i * kWarpSize];
      scatter(buffers_.at[kOutput], Known::output(), first + lane * stride, stride * kWarpSize,
              ceil_div(count - lane, kWarpSize), values);
      __syncwarp();
    }
  }

  const ColumnsLaunch& launch_;
  const Buffers& buffers_;
  const Problem& problem_;
  Shared& shared_;
  Plane plane_;
  int first_;  // the first element of a flat output row that the tile owns
  int first_row_;
};

template <int Radius, int Step, class Known>
struct ColumnsKernel {
  using Parameters = ColumnsLaunch;
  static constexpr int kMostThreads = kColumnsThreads, kBlocksPerCore = 4;

  static __device__ void run(const Parameters& launch, const Buffers& buffers) {
    cuda::await_earlier_work();
    ColumnsTile<Radius, Step, Known>(launch, buffers).run();
  }
};

}  // namespace halofuse::filter
