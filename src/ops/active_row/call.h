// A checked call, and the stages that each kind of device runs it in.
#pragma once

#include "halofuse/context.h"
#include "ops/active_row/problem.h"

namespace halofuse::active_row {

struct Call {
  const Context& context;
  Problem problem{};
  Buffers buffers{};
};

// How a product is cut up; see the fields of Problem. One that is not wanted has no chunks.
struct Tiling {
  int tile = 0;
  int budget = 0;
  int64_t chunks = 0;
};

struct Stages {
  void (*list)(Call&);
  void (*gather)(Call&);
  Tiling (*tiling)(const Call&, bool for_weight);
  void (*products)(Call&, const Tiling& of_input, const Tiling& of_weight);
  void (*scatter)(Call&);
};

template <class Real>
Stages cpu_stages();
template <class Real>
Stages gpu_stages();

constexpr int kTunedTile = 128;

void launch_tuned_products(const Call& call, int64_t input_chunks, int64_t weight_chunks);

}  // namespace halofuse::active_row
