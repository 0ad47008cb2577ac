// The operands of the tuned product in shared memory, and two ways for a warp to multiply its
// 64 x 32 part of them. Either way a thread holds 8 x 8 sums.
#pragma once

#include <type_traits>

#include "backends/cuda/launch.cuh"
#include "ops/active_row/call.h"
#include "ops/active_row/gpu/vector_io.h"

namespace halofuse::active_row {

constexpr int kWarpRows = 64;
constexpr int kWarpColumns = 32;
constexpr int kThreadRows = 8;

// Copies 16 bytes into shared memory, in the background from sm_80 on. Unless `inside`, it writes
// zeros and reads nothing.
__device__ __forceinline__ void copy_vector(void* to, const void* from, bool inside) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(
                   static_cast<uint32_t>(__cvta_generic_to_shared(to))),
               "l"(from), "r"(inside ? 16 : 0)
               : "memory");
#else
  *static_cast<uint4*>(to) = inside ? *static_cast<const uint4*>(from) : uint4{};
#endif
}

__device__ __forceinline__ void end_batch_of_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

template <int Pending>
__device__ __forceinline__ void await_batches() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
#endif
}

// A block of a matrix, as it lies in global memory. One vector of padding puts the same column of
// any 8 successive rows in different banks.
template <class Stored, int Rows, int Columns>
struct Panel {
  static constexpr int kVector = 16 / sizeof(Stored);
  static constexpr int kAcross = Columns / kVector;

  alignas(16) Stored at[Rows][Columns + kVector];

  // A thread copies this vector, and those below it at intervals.
  static __device__ __forceinline__ int row() { return threadIdx.x / kAcross; }
  static __device__ __forceinline__ int column() { return threadIdx.x % kAcross * kVector; }

  static __device__ __forceinline__ const Stored* mine(const Stored* corner, int64_t pitch) {
    return corner + row() * pitch + column();
  }

  __device__ __forceinline__ void fetch(const Stored* mine, int64_t pitch, int rows, int columns) {
    HF_UNROLL
    for (int below = 0; below < Rows; below += kGroupSize / kAcross) {
      copy_vector(&at[row() + below][column()], mine + below * pitch,
                  row() + below < rows && column() < columns);
    }
  }
};

template <class Stored, bool ForWeight>
struct Stage {
  static constexpr int kDepth = 64 / sizeof(Stored);

  std::conditional_t<ForWeight, Panel<Stored, kDepth, kTunedTile>,
                     Panel<Stored, kTunedTile, kDepth>>
      left;
  Panel<Stored, kDepth, kTunedTile> right;
};

// The sums of the four warps that share their rows, on their way out.
struct HalfTile {
  alignas(16) float at[kWarpRows][kTunedTile + 8];
};

// Plain multiply-adds, with the lanes as 8 x 4. Every read of shared memory is a vector.
template <class Format, bool ForWeight>
struct ScalarProduct {
  static constexpr int kRunStep = kWarpColumns / 2;
  using Stored = typename Format::Stored;
  using Operands = Stage<Stored, ForWeight>;

  float sums[kThreadRows][2 * kRun] = {};

  static __device__ __forceinline__ int row(int lane, int i) {
    return ForWeight ? lane / 4 * kRun + i / kRun * 32 + i % kRun : lane / 4 + 8 * i;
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
    constexpr int kAhead = 2;  // Reading whole runs along the depth would spill registers.
    HF_UNROLL
    for (int first = 0; first < Operands::kDepth; first += kAhead) {
      float along_depth[kThreadRows][kAhead];
      if constexpr (!ForWeight) {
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
          read(stage.right.at[first + k][side + column(lane) + r * kRunStep], right + r * kRun);
          if constexpr (ForWeight) {
            read(stage.left.at[first + k][top + row(lane, r * kRun)], left + r * kRun);
          }
        }
        HF_UNROLL
        for (int i = 0; i < kThreadRows; ++i) {
          if constexpr (!ForWeight) left[i] = along_depth[i][k];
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
        const float* run = &sums[i][r * kRun];
        reinterpret_cast<float4&>(half.at[row(lane, i)][side + column(lane) + r * kRunStep]) = {
            run[0], run[1], run[2], run[3]};
      }
    }
  }
};

#if __CUDA_ARCH__ >= 800

// Tensor cores, as 4 x 4 products of 16 x 8 x 16. The layouts are those of mma.m16n8k16.
template <class Format, bool ForWeight>
struct TensorProduct {
  using Operands = Stage<uint16_t, ForWeight>;

  float sums[kThreadRows][2 * kRun] = {};

  // Four 8 x 8 blocks; lanes 8 * b to 8 * b + 7 point to the rows of block b.
  template <bool Turned>
  static __device__ __forceinline__ void read(const uint16_t& first, uint32_t (&blocks)[4]) {
    const auto address = static_cast<uint32_t>(__cvta_generic_to_shared(&first));
#define HF_LDMATRIX(turn)                                                              \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" turn ".shared.b16 {%0,%1,%2,%3}, [%4];" \
               : "=r"(blocks[0]), "=r"(blocks[1]), "=r"(blocks[2]), "=r"(blocks[3])    \
               : "r"(address)                                                          \
               : "memory")
    if constexpr (Turned) {
      HF_LDMATRIX(".trans");
    } else {
      HF_LDMATRIX("");
    }
#undef HF_LDMATRIX
  }

  static __device__ __forceinline__ void multiply(const uint32_t (&left)[4], const uint32_t* right,
                                                  float* upper, float* lower) {
#define HF_MMA(type)                                                   \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type           \
      ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"     \
      : "+f"(upper[0]), "+f"(upper[1]), "+f"(lower[0]), "+f"(lower[1]) \
      : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right[0]), "r"(right[1]))
    if constexpr (std::is_same_v<Format, BFloat16>) {
      HF_MMA("bf16");
    } else {
      HF_MMA("f16");
    }
#undef HF_MMA
  }

  __device__ __forceinline__ void add(const Operands& stage, int top, int side, int lane) {
    HF_NO_UNROLL  // or the compiler reads so far ahead that it spills
    for (int k = 0; k < Operands::kDepth; k += 16) {
      uint32_t right[2][4];
      HF_UNROLL
      for (int r = 0; r < 2; ++r) {
        read<true>(stage.right.at[k + lane % 16][side + 16 * r + lane / 16 * 8], right[r]);
      }
      HF_UNROLL
      for (int i = 0; i < kThreadRows; i += 2) {
        uint32_t left[4];
        if constexpr (ForWeight) {
          read<true>(stage.left.at[k + lane / 16 * 8 + lane % 8][top + 8 * i + (lane & 8)], left);
        } else {
          read<false>(stage.left.at[top + 8 * i + lane % 16][k + lane / 16 * 8], left);
        }
        HF_UNROLL
        for (int j = 0; j < 4; ++j) {
          multiply(left, &right[j / 2][j % 2 * 2], &sums[i][2 * j], &sums[i + 1][2 * j]);
        }
      }
    }
  }

  __device__ __forceinline__ void write(HalfTile& half, int side, int lane) const {
    HF_UNROLL
    for (int i = 0; i < kThreadRows; ++i) {
      HF_UNROLL
      for (int j = 0; j < 4; ++j) {
        reinterpret_cast<float2&>(half.at[8 * i + lane / 4][side + 8 * j + lane % 4 * 2]) = {
            sums[i][2 * j], sums[i][2 * j + 1]};
      }
    }
  }
};

template <class Format, bool ForWeight>
using WarpProduct =
    std::conditional_t<sizeof(typename Format::Stored) == 2, TensorProduct<Format, ForWeight>,
                       ScalarProduct<Format, ForWeight>>;

#else

template <class Format, bool ForWeight>
using WarpProduct = ScalarProduct<Format, ForWeight>;

#endif

}  // namespace halofuse::active_row
