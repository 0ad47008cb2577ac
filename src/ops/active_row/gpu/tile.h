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
                                   HF_THREAD const Share& share, int64_t begin, int member) {
    Fetched runs = {};
    if (begin >= share.end) return runs;
    const int64_t depth = begin + member / kRunsAcross;
    const int across = member % kRunsAcross * kRun;
    if (depth < share.end) {
      load_runs(right_line<ForWeight>(problem, buffers, depth), share.column + across, 0,
                problem.inputs, runs.right);
    }
    const int64_t sample = ForWeight ? depth : share.row + member / kRunsDeep;
    const int position =
        ForWeight ? int(share.row) + across : int(begin) + member % kRunsDeep * kRun;
    if (sample < (ForWeight ? share.end : problem.samples)) {
      load_runs(packed_line(problem, buffers, share.width, sample), position, 0, share.width,
                runs.left);
    }
    return runs;
  }

  static HF_FUNCTION void run(HF_CONSTANT Problem& problem, HF_THREAD const Buffers& buffers,
                              HF_SHARED Shared& shared, Place place) {
    const Share share = share_of<ForWeight>(problem, buffers, place.group);
    if (share.rows == 0) return;
    const int member = place.member;
    const int down = member / kRunsAcross;
    const int across = member % kRunsAcross * kRun;

    Real sums[kRun][kRun] = {};
    Fetched runs = fetch(problem, buffers, share, share.begin, member);
    for (int64_t begin = share.begin; begin < share.end; begin += kDepth) {
      HF_UNROLL
      for (int i = 0; i < kRun; ++i) {
        shared.right[down][across + i] = runs.right[i];
        shared.left[ForWeight ? down : member % kRunsDeep * kRun + i]
                   [ForWeight ? across + i : member / kRunsDeep] = runs.left[i];
      }
      group_barrier();
      runs = fetch(problem, buffers, share, begin + kDepth, member);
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
      if (down * kRun + i >= share.rows) continue;
      store_runs(result_line<ForWeight>(problem, buffers, share, down * kRun + i),
                 share.column + across, 0, problem.inputs, sums[i]);
    }
  }
};

}  // namespace active_row
}  // namespace halofuse
