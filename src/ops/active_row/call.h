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

// How a product is cut up; see the fields of Problem.
struct Tiling {
  int tile;
  int budget;
};

struct Stages {
  void (*list)(Call&);
  void (*gather)(Call&);
  Tiling (*tiling)(const Call&, bool for_weight);
  void (*product)(Call&, bool for_weight, int64_t chunks);
  void (*scatter)(Call&);
};

template <class Real>
Stages cpu_stages();
template <class Real>
Stages gpu_stages();

constexpr int kTunedTile = 128;

template <bool ForWeight>
void launch_tuned_product(const Call& call, int64_t groups);

}  // namespace halofuse::active_row
