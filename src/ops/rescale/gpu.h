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

// On CUDA a pack moves in one instruction, which the compiler would not work out from its elements.
template <int Size, class To, class From>
HF_FUNCTION void copy_pack(From from, To to) {
#if defined(__CUDA_ARCH__)
  *reinterpret_cast<uint4*>(to) = *reinterpret_cast<const uint4*>(from);
#else
  for (int i = 0; i < Size; ++i) to->at[i] = from->at[i];
#endif
}

template <class Real, class Known>
struct Kernel {
  using Parameters = Problem<Real>;
  using Shared = NothingShared;
  enum : int32_t { kPacksInFlight = 4 };

  static HF_FUNCTION Real factor_of(HF_CONSTANT Parameters& problem,
                                    HF_THREAD const Buffers& buffers, int64_t index) {
    return factor_at(problem, buffers, index, Known::axes(), Known::factors());
  }

  // The values were written from first to last, so their end is the likelier to be in cache.
  template <class Format>
  static HF_FUNCTION void scale(HF_CONSTANT Parameters& problem, HF_THREAD const Buffers& buffers,
                                Place place, Real common_factor) {
    using Stored = typename Format::Stored;
    const int size = Pack<Stored>::kSize;
    const int64_t first = int64_t(place.group) * kGroupSize + place.thread_id;
    const int64_t step = int64_t(problem.groups) * kGroupSize;
    const int64_t packs = problem.packed != 0 ? problem.count / size : 0;
    HF_DEVICE Pack<Stored>* all = buffer_of<Pack<Stored>>(buffers, kValues);
    const int64_t mine = int64_t(place.group) * kGroupSize * kPacksInFlight + place.thread_id;
    HF_NO_UNROLL
    for (int64_t last = packs - 1 - mine; last >= 0; last -= kPacksInFlight * step) {
      Pack<Stored> held[kPacksInFlight];
      HF_UNROLL
      for (int p = 0; p < kPacksInFlight; ++p) {
        const int64_t index = last - int64_t(p) * kGroupSize;
        if (index >= 0) copy_pack<size>(all + index, held + p);
      }
      HF_UNROLL
      for (int p = 0; p < kPacksInFlight; ++p) {
        const int64_t index = last - int64_t(p) * kGroupSize;
        if (index < 0) break;
        const Real factor =
            Known::axes() == 0 ? common_factor : factor_of(problem, buffers, index * size);
        HF_UNROLL
        for (int i = 0; i < size; ++i) held[p].at[i] = scaled<Format>(held[p].at[i], factor);
        copy_pack<size>(held + p, all + index);
      }
    }
    HF_NO_UNROLL
    for (int64_t index = packs * size + first; index < problem.count; index += step) {
      HF_DEVICE Stored& value = buffer_of<Stored>(buffers, kValues)[index];
      value = scaled<Format>(value, factor_of(problem, buffers, index));
    }
  }

  static HF_FUNCTION void run(HF_CONSTANT Parameters& problem, HF_THREAD const Buffers& buffers,
                              HF_SHARED Shared& /*shared*/, Place place) {
    const Real factor = factor_of(problem, buffers, 0);
    if (Known::axes() == 0 && factor == 1) return;
    switch (Known::values()) {
      case kFloat16: return scale<Float16>(problem, buffers, place, factor);
      case kBFloat16: return scale<BFloat16>(problem, buffers, place, factor);
      default: return scale<Plain<Real>>(problem, buffers, place, factor);
    }
  }
};

}  // namespace rescaling
}  // namespace halofuse
