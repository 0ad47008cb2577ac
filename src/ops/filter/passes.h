// From a filtering of an image or a volume to the passes that kernels make.
//
// The axes take their parts by their order in memory, not by their names, so Fortran order is as
// quick as any. One pass filters the inner two. If the outermost needs filtering as well, a second
// pass does that, from workspace in the precision of the sums: the result is rounded once.
#pragma once

#include <array>

#include "ops/filter/call.h"

namespace halofuse::filter {

// An axis's size, and its stride in the input and in the output.
struct Extent {
  int64_t size;
  int64_t from;
  int64_t to;
};

// A spatial axis, with its strides in the input and in the output.
template <class Real>
struct Side {
  Axis axis;
  int64_t from;
  int64_t to;
  Taps<Real> taps;
  uint8_t* stored_taps;
};

struct Elements {
  uint8_t* bytes;
  Element type;
};

// An image is a volume of one slice, whose only tap along the depth is 1.
template <class Real>
struct Filtering {
  Elements input;
  Elements output;
  Extent images;
  Extent channels;
  std::array<Side<Real>, 3> sides;
};

template <class Real>
void run_passes(Filtering<Real> filtering, const Context& context);

}  // namespace halofuse::filter
