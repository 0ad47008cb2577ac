// A volume's walk with a team of warps for each step, at work on three batches at once. Only the
// last team then holds rows in its registers, and the first has room to load ahead.
#pragma once

#include "backends/cuda/ptx.cuh"
#include "ops/similarity/volume/gpu/volume_walk.h"

namespace halofuse::similarity::volume {

// A thread of the first team asks for its next inputs before it filters the present ones. Voxels
// come to its registers.
template <class Walk>
struct VoxelsAhead {
  struct Shared {};

  exact::Fetched<typename Walk::Real, Walk::kDeepInputs> fetched;

  __device__ void request(const Walk& walk, typename Walk::DeepTask task, Shared& /*shared*/,
                          int /*index*/) {
    fetched = walk.steps->reader.fetch(walk.voxels_of(task).access);
  }

  __device__ void take(const Walk& walk, typename Walk::DeepTask task, Shared& /*shared*/,
                       int /*index*/, typename Walk::Element* in) const {
    walk.steps->decode(fetched, walk.voxels_of(task), in);
  }
};

// Slopes are too many for that, and come to cells that are the thread's alone.
template <class Walk>
struct SlopesAhead {
  using Shared = Cells<float, kLaterSlopes, Walk::kDeepInputs * Walk::kDeepTasks>;

  static __device__ void request(const Walk& walk, typename Walk::DeepTask task, Shared& shared,
                                 int index) {
    const typename Walk::KeptLine line = walk.kept_at(task.slice, task.row, task.column);
    const typename Walk::Line cells = Walk::Line::at(shared, compiler_no_hoist(index));
    HF_UNROLL
    for (int j = 0; j < Walk::kDeepInputs; ++j) {
      const int from = j * kKeptInBlock;
      const int to = j * Walk::kDeepTasks;
      const bool exists = within(task.slice + j, walk.kept_slices(task));
      cuda::copy_async<true>(cells.first + to, reinterpret_cast<const float4*>(line.first + from),
                             exists);
      cuda::copy_async(cells.later + to, line.later + from, exists);
    }
  }

  static __device__ void take(const Walk& /*walk*/, typename Walk::DeepTask /*task*/,
                              Shared& shared, int index, typename Walk::Element* in) {
    cuda::await_own_copies();
    HF_UNROLL
    for (int j = 0; j < Walk::kDeepInputs; ++j)
      in[j] = Walk::Line::at(shared, index)[j * Walk::kDeepTasks];
    cuda::commit_copies();  // Nothing is pending; but the next copies must not pass those loads.
  }
};

template <class Walk>
struct Relay {
  using Shape = typename Walk::Shape;
  using Ahead = Conditional<Walk::kEvaluates, VoxelsAhead<Walk>, SlopesAhead<Walk>>;
  static constexpr bool kEvaluates = Walk::kEvaluates;

  // The last team is a group. Of the rest, the first has a thread for each of its tasks.
  static constexpr int kDeepThreads = ceil_div<int>(Walk::kDeepTasks, kWarpSize) * kWarpSize;
  static constexpr int kAlongThreads = kGroupSize - kDeepThreads;
  static_assert(kDeepThreads <= kMostRelayedTasks);

  struct Shared {
    typename Walk::Shared turns[2];
    typename Ahead::Shared ahead;
  };

  Steps<Shape>* steps;
  Shared* shared;

  __device__ void run(Span share, int thread_id) const {
    Walk walk = {steps, nullptr};
    // A team that is `lag` batches behind the first.
    const auto each_batch = [&](int lag, const auto& step) {
      for (int i = 0; i < lag; ++i) cuda::wait_at(1, kRelayThreads);
      for (int turn = 0; walk.take_piece(share);) {
        HF_NO_UNROLL
        for (int top = walk.first_top(); top < walk.piece.bottom();
             top += Shape::kBatch, turn ^= 1) {
          walk.shared = &shared->turns[turn];
          step(top);
          cuda::wait_at(1, kRelayThreads);
        }
      }
      for (int i = lag; i < 2; ++i) cuda::wait_at(1, kRelayThreads);
    };
    if (thread_id < kGroupSize) {
      typename Walk::Column column = {};
      each_batch(2, [&](int top) { walk.filter_down(top, compiler_no_hoist(thread_id), column); });
    } else if (const int index = thread_id - kGroupSize; index < kDeepThreads) {
      Ahead ahead = {};
      each_batch(0, [&](int top) {
        if (index >= Walk::kDeepTasks) return;
        const typename Walk::DeepTask task = walk.deep_task(top, index);
        if (top == walk.first_top()) ahead.request(walk, task, shared->ahead, index);
        typename Walk::Element in[Walk::kDeepInputs];
        ahead.take(walk, task, shared->ahead, index, in);
        if (top + Shape::kBatch < walk.piece.bottom())
          ahead.request(walk, walk.deep_task(top + Shape::kBatch, index), shared->ahead, index);
        walk.filter_deep(task, in);
      });
    } else {
      each_batch(1, [&](int /*top*/) { walk.filter_along(index - kDeepThreads, kAlongThreads); });
    }
  }
};

}  // namespace halofuse::similarity::volume
