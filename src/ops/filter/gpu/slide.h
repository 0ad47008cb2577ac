// What the two portable kernels share.
#pragma once

#include "ops/filter/taps.h"

namespace halofuse {
namespace filter {

// Where a group's outputs start.
struct Tile {
  Plane plane;
  int row;
  int column;
};

// sums[i] = the sum over k of taps[k] * cells[(i + k) * stride]. The window slides through
// registers: each tap costs one new cell, and feeds the whole run.
template <class Real, int N>
HF_FUNCTION void slide(HF_SHARED const Real* cells, int stride, HF_SHARED const Real* taps,
                       int size, HF_THREAD Real (&sums)[N]) {
  Real window[N];
  HF_UNROLL
  for (int i = 0; i < N; ++i) {
    sums[i] = 0;
    window[i] = i < N - 1 ? cells[i * stride] : 0;
  }
  cells += (N - 1) * stride;
  for (int first = 0; first < size; first += N) {
    HF_UNROLL
    for (int k = 0; k < N; ++k, cells += stride) {
      if (first + k >= size) break;
      window[(k + N - 1) % N] = *cells;
      const Real tap = taps[first + k];
      HF_UNROLL
      for (int i = 0; i < N; ++i) sums[i] += tap * window[(k + i) % N];
    }
  }
}

}  // namespace filter
}  // namespace halofuse
