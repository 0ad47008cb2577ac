// Two ways for a warp to multiply its 64 x 32 part of a stage. Either way a thread holds 64 sums.
#pragma once

#include "backends/cuda/ptx.cuh"
#include "ops/active_row/cuda/layout.h"

namespace halofuse::active_row {

// Plain multiply-adds, with the lanes as 8 x 4. Every read of shared memory is a vector.
template <class Format, class Operands>
struct ScalarProduct {
  static constexpr int kThreadRows = 8;
  static constexpr int kRunStep = kWarpColumns / 2;
  using Stored = typename Format::Stored;

  float sums[kThreadRows][2 * kRun] = {};

  static __device__ __forceinline__ int row(int lane, int i) {
    return Operands::kLeftDepthDown ? lane / 4 * kRun + i / kRun * 32 + i % kRun : lane / 4 + 8 * i;
  }
  static __device__ __forceinline__ int column(int lane) { return lane % 4 * kRun; }

  template <int N = kRun>
  static __device__ __forceinline__ void read(const Stored& first, float* values) {
    struct alignas(N * sizeof(Stored)) Vector {
      Stored at[N];
    };
    const Vector vector = reinterpret_cast<const Vector&>(first);
    HF_UNROLL
    for (int i = 0; i < N; ++i) values[i] = Format::template decode<float>(vector.at[i]);
  }

  __device__ __forceinline__ void add(const Operands& stage, int top, int side, int lane) {
    static_assert(Operands::kRightDepthDown);
    constexpr int kAhead = 2;  // Reading whole runs along the depth would spill registers.
    HF_UNROLL
    for (int first = 0; first < Operands::kDepth; first += kAhead) {
      float along_depth[kThreadRows][kAhead];
      if constexpr (!Operands::kLeftDepthDown) {
        HF_UNROLL
        for (int i = 0; i < kThreadRows; ++i) {
          read<kAhead>(stage.left.at[top + row(lane, i)][first], along_depth[i]);
        }
      }
      HF_UNROLL
      for (int k = 0; k < kAhead; ++k) {
        float left[kThreadRows];
        float right[2 * kRun];
        HF_UNROLL
        for (int r = 0; r < 2; ++r) {
          // NOLINTNEXTLINE(*-widening-of-*)
          read(stage.right.at[first + k][side + column(lane) + r * kRunStep], right + r * kRun);
          if constexpr (Operands::kLeftDepthDown) {
            // NOLINTNEXTLINE(*-widening-of-*)
            read(stage.left.at[first + k][top + row(lane, r * kRun)], left + r * kRun);
          }
        }
        HF_UNROLL
        for (int i = 0; i < kThreadRows; ++i) {
          if constexpr (!Operands::kLeftDepthDown) left[i] = along_depth[i][k];
          HF_UNROLL
          for (int j = 0; j < 2 * kRun; ++j) sums[i][j] += left[i] * right[j];
        }
      }
    }
  }

  __device__ __forceinline__ void write(HalfTile& half, int side, int lane) const {
    HF_UNROLL
    for (int i = 0; i < kThreadRows; ++i) {
      HF_UNROLL
      for (int r = 0; r < 2; ++r) {
        // NOLINTNEXTLINE(*-widening-of-*)
        const float* run = &sums[i][r * kRun];
        reinterpret_cast<float4&>(half.at[row(lane, i)][side + column(lane) + r * kRunStep]) = {
            run[0], run[1], run[2], run[3]};
      }
    }
  }
};

// Tensor cores, as 4 x 4 products of 16 x 8 x 16.
template <class Format, class Operands>
struct TensorProduct {
  cuda::Accumulator sums[4][4] = {};

  __device__ __forceinline__ void add(const Operands& stage, int top, int side, int lane) {
    // The row that a lane points to in a square of 16 x 16, whose fragments go down and then
    // across; or across and then down.
    const auto down_first = [&](const auto& panel, int row, int column) {
      return &panel.at[row + lane % 16][column + lane / 16 * 8];
    };
    const auto across_first = [&](const auto& panel, int row, int column) {
      return &panel.at[row + lane / 16 * 8 + lane % 8][column + (lane & 8)];
    };
    HF_NO_UNROLL  // or the compiler reads so far ahead that it spills
    for (int k = 0; k < Operands::kDepth; k += 16) {
      cuda::Fragment16x8 right[4];
      HF_UNROLL
      for (int j = 0; j < 4; j += 2) {
        cuda::load_two_matrices<Operands::kRightDepthDown>(
            Operands::kRightDepthDown ? down_first(stage.right, k, side + 8 * j)
                                      : across_first(stage.right, side + 8 * j, k),
            right + j);
      }
      HF_UNROLL
      for (int i = 0; i < 4; ++i) {
        cuda::Fragment16x8 left[2];
        cuda::load_two_matrices<Operands::kLeftDepthDown>(
            Operands::kLeftDepthDown ? across_first(stage.left, k, top + 16 * i)
                                     : down_first(stage.left, top + 16 * i, k),
            left);
        HF_UNROLL
        for (int j = 0; j < 4; ++j)
          cuda::mma<Format>(sums[i][j], left[0], right[j].upper, left[1], right[j].lower);
      }
    }
  }

  __device__ __forceinline__ void write(HalfTile& half, int side, int lane) const {
    HF_UNROLL
    for (int i = 0; i < 8; ++i) {
      HF_UNROLL
      for (int j = 0; j < 4; ++j) {
        // NOLINTNEXTLINE(*-widening-of-*)
        const float* pair = &sums[i / 2][j][i % 2 * 2];
        reinterpret_cast<float2&>(half.at[8 * i + lane / 4][side + 8 * j + lane % 4 * 2]) = {
            pair[0], pair[1]};
      }
    }
  }
};

}  // namespace halofuse::active_row
