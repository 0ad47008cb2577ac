// The GPU kernel. Its grid is small and strides over the values, so that it is quick to leave when
// the factor is 1.
#pragma once

#include "ops/rescale/problem.h"

namespace halofuse {
namespace rescaling {

template <class Stored>
struct alignas(16) Pack {
  enum : int32_t { kSize = 16 / sizeof(Stored) };
  Stored at[kSize];
};

template <class Real>
struct Kernel {
  using Parameters = Problem<Real>;
  struct Shared {
    int32_t unused;
  };

  // The values were written from first to last, so their end is the likelier to be in cache.
  template <class Format>
  static HF_FUNCTION void scale(HF_CONSTANT Parameters& problem, HF_THREAD const Buffers& buffers,
                                Place place, Real common_factor) {
    using Stored = typename Format::Stored;
    const int size = Pack<Stored>::kSize;
    const int64_t first = int64_t(place.group) * kGroupSize + place.member;
    const int64_t step = int64_t(problem.groups) * kGroupSize;
    const int64_t packs = problem.packed != 0 ? problem.count / size : 0;
    for (int64_t index = packs - 1 - first; index >= 0; index -= step) {
      HF_DEVICE Pack<Stored>& pack = buffer_of<Pack<Stored>>(buffers, kValues)[index];
      Stored values[Pack<Stored>::kSize];
      HF_UNROLL
      for (int i = 0; i < size; ++i) values[i] = pack.at[i];
      const Real factor =
          problem.axis_count == 0 ? common_factor : factor_at(problem, buffers, index * size);
      HF_UNROLL
      for (int i = 0; i < size; ++i) pack.at[i] = scaled<Format>(values[i], factor);
    }
    for (int64_t index = packs * size + first; index < problem.count; index += step) {
      HF_DEVICE Stored& value = buffer_of<Stored>(buffers, kValues)[index];
      value = scaled<Format>(value, factor_at(problem, buffers, index));
    }
  }

  static HF_FUNCTION void run(HF_CONSTANT Parameters& problem, HF_THREAD const Buffers& buffers,
                              HF_SHARED Shared& /*shared*/, Place place) {
    const Real factor = factor_at(problem, buffers, 0);
    if (problem.axis_count == 0 && factor == 1) return;
    switch (problem.values_type) {
      case kFloat16: return scale<Float16>(problem, buffers, place, factor);
      case kBFloat16: return scale<BFloat16>(problem, buffers, place, factor);
      default: return scale<Plain<Real>>(problem, buffers, place, factor);
    }
  }
};

}  // namespace rescaling
}  // namespace halofuse
