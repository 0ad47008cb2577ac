// How the strip kernels share out a stencil.
//
// A strip is a run of columns, down the whole of one image. A block keeps a group of channels, one
// for each lane, and its warps take strip after strip.
#pragma once

#include "ops/conv/stencil.h"
#include "portable/divisor.h"

namespace halofuse::conv::strip {

constexpr int kRun = 8;
constexpr int kWarps = 4;
constexpr int kLongestKernelSide = 7;

// By the registers that the taps, and a run for each of their rows, take.
HF_FUNCTION constexpr int blocks_per_core(int taps) { return taps <= 9 ? 5 : taps <= 25 ? 4 : 3; }

// Shared memory has a row for each lane: its taps, or in a correlation each warp's sums and total.
// An odd length keeps the lanes in different banks.
HF_FUNCTION constexpr int row_floats(int taps) { return (taps + 1) | 1; }

struct Parameters {
  Stencil stencil;
  Divisor groups;  // of channels
  Divisor across;  // strips in an image
  int strips;
  int parts;  // the blocks of a group
};

}  // namespace halofuse::conv::strip
