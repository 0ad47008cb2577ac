// The general matrix product, for any dtype and strides: a 64 x 64 tile a group, 4 x 4 a thread.
#pragma once

#include "ops/active_row/gpu/vector_io.h"
#include "ops/active_row/split_k.h"

namespace halofuse {
namespace active_row {

HF_CONSTEXPR int kGeneralTile = 64;

template <class Real, bool ForWeight>
struct Product {
  enum : int32_t { kDepth = 16, kRunsAcross = kGeneralTile / kRun, kRunsDeep = kDepth / kRun };

  using Parameters = Problem;
  struct alignas(16) Shared {
    Real left[kDepth][kGeneralTile + kRun];  // padded, because grad_x's product stores it turned
    Real right[kDepth][kGeneralTile];
  };

  // A thread's run of each operand. Packed grad_y runs along the tile's rows for the weight's
  // gradient, and along the depth for that of x.
  struct Fetched {
    Real left[kRun];
    Real right[kRun];
  };

  static HF_FUNCTION Fetched fetch(HF_CONSTANT Problem& problem, HF_THREAD const Buffers& buffers,
                                   HF_THREAD const Chunk& chunk, int64_t begin, int thread_id) {
    Fetched runs = {};
    if (begin >= chunk.end) return runs;
    const int64_t depth = begin + thread_id / kRunsAcross;
    const int across = thread_id % kRunsAcross * kRun;
    if (depth < chunk.end) {
      load_runs(right_line<ForWeight>(problem, buffers, depth), chunk.column + across, 0,
                problem.inputs, runs.right);
    }
    const int64_t sample = ForWeight ? depth : chunk.row + thread_id / kRunsDeep;
    const int position =
        ForWeight ? int(chunk.row) + across : int(begin) + thread_id % kRunsDeep * kRun;
    if (sample < (ForWeight ? chunk.end : problem.samples)) {
      load_runs(packed_line(problem, buffers, chunk.width, sample), position, 0, chunk.width,
                runs.left);
    }
    return runs;
  }

  static HF_FUNCTION void run(HF_CONSTANT Problem& problem, HF_THREAD const Buffers& buffers,
                              HF_SHARED Shared& shared, Place place) {
    const Chunk chunk = chunk_of<ForWeight>(problem, buffers, place.group);
    if (chunk.rows == 0) return;
    const int thread_id = place.thread_id;
    const int down = thread_id / kRunsAcross;
    const int across = thread_id % kRunsAcross * kRun;

    Real sums[kRun][kRun] = {};
    Fetched runs = fetch(problem, buffers, chunk, chunk.begin, thread_id);
    for (int64_t begin = chunk.begin; begin < chunk.end; begin += kDepth) {
      HF_UNROLL
      for (int i = 0; i < kRun; ++i) {
        shared.right[down][across + i] = runs.right[i];
        shared.left[ForWeight ? down : thread_id % kRunsDeep * kRun + i]
                   [ForWeight ? across + i : thread_id / kRunsDeep] = runs.left[i];
      }
      group_barrier();
      runs = fetch(problem, buffers, chunk, begin + kDepth, thread_id);
      HF_UNROLL
      for (int k = 0; k < kDepth; ++k) {
        HF_UNROLL
        for (int i = 0; i < kRun; ++i) {
          HF_UNROLL
          for (int j = 0; j < kRun; ++j) {
            sums[i][j] += shared.left[k][down * kRun + i] * shared.right[k][across + j];
          }
        }
      }
      group_barrier();
    }

    HF_UNROLL
    for (int i = 0; i < kRun; ++i) {
      if (down * kRun + i >= chunk.rows) continue;
      store_runs(result_line<ForWeight>(problem, buffers, chunk, down * kRun + i),
                 chunk.column + across, 0, problem.inputs, sums[i]);
    }
  }
};

}  // namespace active_row
}  // namespace halofuse
