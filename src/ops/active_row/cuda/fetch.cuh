// Copies an operand of the tuned product to shared memory, one stage after another.
#pragma once

#include "backends/cuda/ptx.cuh"
#include "ops/active_row/cuda/layout.h"

namespace halofuse::active_row {

// How an operand may be read.
enum class Access {
  vectors,          // aligned, along the rows of its panel
  elements_across,  // with any strides; neighbouring threads take neighbours across the tile
  elements_down,    // the same, but along the depth
};

// A thread keeps to one depth of each stage, or to one vector of depths, and strides across the
// tile. What lies beyond the operand becomes zero.
template <class Stored, int Depth, bool DepthDown>
class Fetcher {
  static constexpr int kVector = 16 / sizeof(Stored);

 public:
  // Element (depth, i) of the tile is at `corner + depth * depth_stride + i * stride`, if i < size.
  __device__ __forceinline__ Fetcher(Access access, const Stored* corner, int64_t depth_stride,
                                     int64_t stride, int size)
      : access_(access), stride_(stride), stage_stride_(Depth * depth_stride) {
    const int thread = threadIdx.x;
    if (DepthDown && access != Access::elements_down) {
      depth_ = thread / (kGroupSize / Depth);
      first_ = thread % (kGroupSize / Depth) * (access == Access::vectors ? kVector : 1);
    } else {
      const int each = DepthDown ? 1 : kVector;
      depth_ = thread % (Depth / each) * each;
      first_ = thread / (Depth / each);
    }
    next_ = corner + depth_ * depth_stride + first_ * stride;
    remaining_ = size - first_;
  }

  __device__ __forceinline__ int depth() const { return depth_; }

  // Of the next stage, `depths` exist. `offset` moves this thread's elements of it.
  template <class Panel>
  __device__ __forceinline__ void fetch(Panel& panel, int depths, int64_t offset = 0) {
    const Stored* from = next_ + offset;
    next_ += stage_stride_;
    const auto cell = [&](int i) {
      return DepthDown ? &panel.at[depth_][first_ + i] : &panel.at[first_ + i][depth_];
    };
    const auto exists = [&](int i) { return depth_ < depths && i < remaining_; };
    if (access_ == Access::vectors) {
      HF_UNROLL
      for (int i = 0; i < kTunedTile; i += kGroupSize * kVector / Depth) {
        cuda::copy_async<true>(cell(i), reinterpret_cast<const uint4*>(from + i * stride_),
                               exists(i));
      }
      return;
    }
    HF_UNROLL
    for (int i = 0; i < kTunedTile; i += kGroupSize / Depth) {
      if constexpr (sizeof(Stored) == 4) {
        cuda::copy_async(cell(i), from + i * stride_, exists(i));
      } else {  // too small for an asynchronous copy
        *cell(i) = exists(i) ? __ldg(from + i * stride_) : Stored{};
      }
    }
  }

 private:
  Access access_;
  int64_t stride_;
  int64_t stage_stride_;
  int depth_;
  int first_;
  int remaining_;
  const Stored* next_;
};

}  // namespace halofuse::active_row
