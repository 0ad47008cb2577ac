// A checked call, and the stages that each kind of device runs it in.
#pragma once

#include "halofuse/context.h"
#include "halofuse/tensor.h"
#include "ops/active_row/problem.h"

namespace halofuse::active_row {

// The view's last axis has the columns.
Matrix matrix_of(const InputView& view, Device device);

struct Call {
  const Context& context;
  Problem problem{};
  Buffers buffers{};
};

// How the products are cut up; see the fields of Problem.
struct Tiling {
  int tile;
  int budget;
};

struct Stages {
  void (*list)(Call&);
  void (*gather)(Call&);
  Tiling (*tiling)(const Call&);
  // A product that is not wanted has no chunks.
  void (*products)(Call&, int64_t input_chunks, int64_t weight_chunks);
  void (*scatter)(Call&);
};

template <class Real>
Stages cpu_stages();
template <class Real>
Stages gpu_stages();

}  // namespace halofuse::active_row
