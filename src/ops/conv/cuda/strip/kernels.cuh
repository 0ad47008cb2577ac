// The filter and the correlation of a strip (see plan.h). A thread walks down its window, loading a
// row ahead. At step t it holds the window's row t, which tap row i joins with the centres' row
// t - i; so it keeps a run of centres for each tap row, and passes each run on at every step.
#pragma once

#include "backends/cuda/intrinsics.cuh"
#include "ops/conv/cuda/strip/plan.h"

namespace halofuse::conv::strip {

// Or the compiler keeps a tensor's start apart from the offset, and adds it again for each element.
__device__ __forceinline__ uint8_t* compiler_keep_whole(uint8_t* address) {
#if defined(__CUDA_ARCH__)
  asm("" : "+l"(address));
  __builtin_assume(__isGlobal(address));
#endif
  return address;
}

// `Count` columns of one channel of one image. What is outside the image reads as zero.
template <class Format, int Count>
class Columns {
  using Stored = typename Format::Stored;

 public:
  // Left as it was stored, so that nothing waits for the loads until the row is used.
  struct Row {
    Stored at[Count];

    __device__ __forceinline__ float operator[](int i) const {
      return Format::template decode<float>(at[i]);
    }
  };

  __device__ __forceinline__ Columns(const Field& field, uint8_t* buffer, Size image, Plane plane,
                                     int first)
      : top_(buffer + int64_t{sizeof(Stored)} * offset_in(field, plane, 0, first)),
        row_bytes_(int(sizeof(Stored)) * int(field.layout.row)),
        column_bytes_(int(sizeof(Stored)) * int(field.layout.column)),
        rows_(image.rows),
        inside_(bits_within(first, Count, image.columns)) {}

  __device__ __forceinline__ bool has(int row) const { return within(row, rows_); }

  __device__ __forceinline__ Row load(int row) const {
    const uint32_t inside = has(row) ? inside_ : 0;
    uint8_t* line = line_at(row);
    Row values;
    HF_UNROLL
    for (int i = 0; i < Count; ++i)
      values.at[i] = has_bit(inside, i) ? __ldg(element(line, i)) : Stored{};
    return values;
  }

  __device__ __forceinline__ void store(int row, const float (&values)[Count]) const {
    uint8_t* line = line_at(row);
    HF_UNROLL
    for (int i = 0; i < Count; ++i) {
      const Stored value = Format::encode(values[i]);
      if (has_bit(inside_, i)) *element(line, i) = value;
    }
  }

 private:
  __device__ __forceinline__ uint8_t* line_at(int row) const {
    return compiler_keep_whole(top_ + int64_t{row} * row_bytes_);
  }
  __device__ __forceinline__ Stored* element(uint8_t* line, int column) const {
    return reinterpret_cast<Stored*>(line + int64_t{column} * column_bytes_);
  }

  uint8_t* top_;
  int row_bytes_;
  int column_bytes_;
  int rows_;
  uint32_t inside_;
};

// What a block works on.
struct BlockShare {
  int part = blockIdx.x;
  int first_channel;
  int channels;  // The last group may be short.
  int warp = threadIdx.x / kWarpSize;
  int lane = threadIdx.x % kWarpSize;

  __device__ __forceinline__ explicit BlockShare(const Parameters& plan) {
    first_channel = plan.groups.split(part) * kWarpSize;
    channels = min(kWarpSize, int(plan.stencil.channels) - first_channel);
  }

  // Calls visit(plane, first column) for each of this thread's strips.
  template <class Visit>
  __device__ __forceinline__ void for_each_strip(const Parameters& plan, const Visit& visit) const {
    const int end = lane < channels ? plan.strips : 0;
    HF_NO_UNROLL
    for (int index = part * kWarps + warp; index < end; index += plan.parts * kWarps) {
      int image = index;
      const int column = plan.across.split(image) * kRun;
      visit(Plane{image, first_channel + lane}, column);
    }
  }
};

template <class Format, int Height, int Width>
struct Filter {
  using Parameters = strip::Parameters;
  static constexpr int kTaps = Height * Width;
  static constexpr int kMostThreads = kWarps * kWarpSize;
  static constexpr int kBlocksPerCore = blocks_per_core(kTaps);

  // By way of shared memory, since a lane's own taps are far from its neighbour's.
  static __device__ __forceinline__ void load_taps(const Stencil& stencil, const Buffers& buffers,
                                                   const BlockShare& share, float (&taps)[kTaps]) {
    auto& shared = cuda::dynamic_shared<float[kWarpSize][row_floats(kTaps)]>();
    HF_UNROLL
    for (int first = 0; first < kWarpSize * kTaps; first += kMostThreads) {
      const int channel = (first + int(threadIdx.x)) / kTaps;
      const int tap = (first + int(threadIdx.x)) % kTaps;
      if (channel >= share.channels) continue;
      const int64_t offset =
          offset_of(stencil.gains, {0, share.first_channel + channel}, 0, tap / Width, tap % Width);
      shared[channel][stencil.flipped != 0 ? kTaps - 1 - tap : tap] =
          Format::template decode<float>(
              __ldg(buffer_of<typename Format::Stored>(buffers, kGains) + offset));
    }
    __syncthreads();
    HF_UNROLL
    for (int tap = 0; tap < kTaps; ++tap) taps[tap] = shared[share.lane][tap];
  }

  static __device__ __forceinline__ void run(const Parameters& plan, const Buffers& buffers) {
    const Stencil& stencil = plan.stencil;
    const BlockShare share(plan);
    cuda::await_earlier_work();
    const float bias = load_bias<float>(stencil, buffers,
                                        share.first_channel + min(share.lane, share.channels - 1));
    float taps[kTaps];
    load_taps(stencil, buffers, share, taps);

    share.for_each_strip(plan, [&](Plane plane, int column) {
      const Columns<Format, kRun + Width - 1> window(stencil.windows[0], buffers.at[kWindow],
                                                     stencil.window_size, plane,
                                                     column - stencil.left);
      const Columns<Format, kRun> output(stencil.output, buffers.at[kSums], stencil.size, plane,
                                         column);
      float sums[Height][kRun];
      HF_UNROLL
      for (int i = 0; i < Height * kRun; ++i) sums[i / kRun][i % kRun] = bias;
      int step = min(max(stencil.top, 0), Height - 1);  // Those before it are all padding.
      // A sum moves on with its first multiply-add, which costs no copy.
      const auto advance = [&](const auto& row, int tap_columns) {
        HF_UNROLL
        for (int i = Height - 1; i >= 0; --i) {
          HF_UNROLL
          for (int c = 0; c < kRun; ++c) {
            sums[i][c] = i == 0 ? bias : sums[i - 1][c];
            HF_UNROLL
            for (int j = 0; j < tap_columns; ++j) sums[i][c] += taps[i * Width + j] * row[c + j];
          }
        }
        if (step >= Height - 1) output.store(step - (Height - 1), sums[Height - 1]);
      };
      const int end = stencil.size.rows + Height - 1;
      auto next = window.load(step - stencil.top);
      HF_NO_UNROLL
      for (; step < min(end, stencil.window_size.rows + stencil.top); ++step) {
        const auto row = next;
        next = window.load(step + 1 - stencil.top);
        advance(row, Width);
      }
      HF_NO_UNROLL
      for (; step < end; ++step) advance(next, 0);  // The rows below the image add nothing.
    });
  }
};

template <class Format, int Height, int Width>
struct Correlation {
  using Parameters = strip::Parameters;
  static constexpr int kTaps = Height * Width;
  static constexpr int kMostThreads = kWarps * kWarpSize;
  static constexpr int kBlocksPerCore = blocks_per_core(kTaps);

  using Sums = float[kTaps + 1];  // The upstream gradient's total follows the taps'.

  // The block's part is the sum of its warps', in order.
  static __device__ __forceinline__ void store_part(const Stencil& stencil, const Buffers& buffers,
                                                    const BlockShare& share, const Sums& sums) {
    auto& shared = cuda::dynamic_shared<float[kWarps][kWarpSize][row_floats(kTaps)]>();
    HF_UNROLL
    for (int tap = 0; tap <= kTaps; ++tap) shared[share.warp][share.lane][tap] = sums[tap];
    __syncthreads();
    float* part = buffer_of<float>(buffers, kSums) + share.part * part_size(stencil, 1);
    for (int index = threadIdx.x; index < share.channels * (kTaps + 1); index += kMostThreads) {
      const int lane = index / (kTaps + 1);
      const int tap = index % (kTaps + 1);
      float sum = 0;
      HF_UNROLL
      for (int warp = 0; warp < kWarps; ++warp) sum += shared[warp][lane][tap];
      const int channel = share.first_channel + lane;
      part[tap < kTaps ? index_of_sum(stencil, 0, channel, tap)
                       : index_of_total(stencil, 1, channel)] = sum;
    }
  }

  static __device__ __forceinline__ void run(const Parameters& plan, const Buffers& buffers) {
    const Stencil& stencil = plan.stencil;
    const BlockShare share(plan);
    cuda::await_earlier_work();
    Sums sums = {};
    share.for_each_strip(plan, [&](Plane plane, int column) {
      const Columns<Format, kRun + Width - 1> window(stencil.windows[0], buffers.at[kWindow],
                                                     stencil.window_size, plane,
                                                     column - stencil.left);
      const Columns<Format, kRun> upstream(stencil.centres[0], buffers.at[kCentre], stencil.size,
                                           plane, column);
      // The rows below the window would be all padding.
      const int end = min(max(stencil.window_size.rows + stencil.top, stencil.size.rows),
                          stencil.size.rows + Height - 1);
      float centres[Height][kRun] = {};
      auto next = window.load(-stencil.top);
      auto next_centres = upstream.load(0);
      HF_NO_UNROLL
      for (int step = 0; step < end; ++step) {
        HF_UNROLL
        for (int c = 0; c < kRun; ++c) {
          HF_UNROLL
          for (int i = Height - 1; i > 0; --i) centres[i][c] = centres[i - 1][c];
          centres[0][c] = next_centres[c];
          sums[kTaps] += centres[0][c];
        }
        const auto row = next;
        next = window.load(step + 1 - stencil.top);
        next_centres = upstream.load(step + 1);
        if (!window.has(step - stencil.top)) continue;
        HF_UNROLL
        for (int c = 0; c < kRun; ++c) {
          HF_UNROLL
          for (int tap = 0; tap < kTaps; ++tap)
            sums[tap] += centres[tap / Width][c] * row[c + tap % Width];
        }
      }
    });
    store_part(stencil, buffers, share, sums);
  }
};

}  // namespace halofuse::conv::strip
