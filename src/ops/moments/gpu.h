// The GPU kernel.
#pragma once

#include "ops/moments/problem.h"

namespace halofuse {
namespace from_moments {

HF_CONSTEXPR int kEach = 4;  // elements a thread

template <class Real, class Known>
struct Kernel {
  using Parameters = Problem<Real>;
  using Shared = NothingShared;
  enum : int32_t { kGroupsPerCore = 4 };

  // Of a moment, and of its gradient.
  static HF_FUNCTION Element type_of(int moment) {
    const Element types[kMoments] = {Known::mu1(), Known::mu2(),    Known::xx(),
                                     Known::xy(),  Known::mu2_sq(), Known::sigma2_sq()};
    return types[moment];
  }

  static HF_FUNCTION void run(HF_CONSTANT Parameters& problem, HF_THREAD const Buffers& buffers,
                              HF_SHARED Shared& /*shared*/, Place place) {
    HF_CONSTANT Walk& walk = problem.walk;
    const Team team = team_of(walk, place);
    if (team.index >= walk.pieces) return;
    const Fragment<kEach> mine = fragment_of<kEach>(walk, Known::plain(), team.index, team.lane);
    Real values[kMoments][kEach];
    Real map[kEach];
    HF_UNROLL
    for (int m = 0; m < kMoments; ++m) {
      read_fragment(walk, problem.operands[m], type_of(m), buffers.at[m], mine, values[m]);
    }
    if (!Known::backward()) {
      HF_UNROLL
      for (int i = 0; i < kEach; ++i) map[i] = ssim_of(terms_of(values, i, problem.c1, problem.c2));
      return write_fragment(walk, problem.operands[kMap], Known::map(), buffers.at[kMap], mine,
                            map);
    }
    read_fragment(walk, problem.operands[kMap], Known::map(), buffers.at[kMap], mine, map);
    HF_UNROLL
    for (int i = 0; i < kEach; ++i) {
      gradients_of(terms_of(values, i, problem.c1, problem.c2), map[i], values, i);
    }
    HF_UNROLL
    for (int m = 0; m < kMoments; ++m) {
      const int slot = kFirstGradient + m;
      if (problem.operands[slot].type == kAbsent) continue;
      write_fragment(walk, problem.operands[slot], type_of(m), buffers.at[slot], mine, values[m]);
    }
  }
};

}  // namespace from_moments
}  // namespace halofuse
