// The GPU kernel.
#pragma once

#include "ops/moments/problem.h"

namespace halofuse {
namespace from_moments {

HF_CONSTEXPR int kEach = 4;  // elements a thread

template <class Real>
struct Kernel {
  using Parameters = Problem<Real>;
  using Shared = NothingShared;

  static HF_FUNCTION void run(HF_CONSTANT Parameters& problem, HF_THREAD const Buffers& buffers,
                              HF_SHARED Shared& /*shared*/, Place place) {
    HF_CONSTANT Walk& walk = problem.walk;
    const int64_t piece = int64_t(place.group) * kPiecesInGroup + place.thread_id / kPieceLanes;
    if (piece >= walk.pieces) return;
    const Fragment<kEach> mine = fragment_of<kEach>(walk, piece, place.thread_id);
    Real values[kMoments][kEach];
    Real map[kEach];
    HF_UNROLL
    for (int m = 0; m < kMoments; ++m) {
      read_fragment(walk, problem.operands[m], buffers.at[m], mine, values[m]);
    }
    if (problem.backward == 0) {
      HF_UNROLL
      for (int i = 0; i < kEach; ++i) map[i] = ssim_of(terms_of(values, i, problem.c1, problem.c2));
      return write_fragment(walk, problem.operands[kMap], buffers.at[kMap], mine, map);
    }
    read_fragment(walk, problem.operands[kMap], buffers.at[kMap], mine, map);
    HF_UNROLL
    for (int i = 0; i < kEach; ++i) {
      gradients_of(terms_of(values, i, problem.c1, problem.c2), map[i], values, i);
    }
    HF_UNROLL
    for (int m = 0; m < kMoments; ++m) {
      const int slot = kFirstGradient + m;
      write_fragment(walk, problem.operands[slot], buffers.at[slot], mine, values[m]);
    }
  }
};

}  // namespace from_moments
}  // namespace halofuse
