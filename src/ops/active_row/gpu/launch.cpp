// The launches on CUDA and Metal.
#include "backends/gpu.h"

#include <algorithm>
#include <limits>

#include "ops/active_row/call.h"
#include "ops/active_row/gpu/packing.h"
#include "ops/active_row/gpu/tile.h"

namespace halofuse::active_row {
namespace {

void list(Call& call) {
  launch<List>(call.context, "active_row_list", 1, call.problem, call.buffers);
}

// With a bare mask most of the jobs that there is room for do not exist, so the grid is capped.
template <class Real>
void gather(Call& call) {
  constexpr int64_t kMostGroups = 4096;
  Problem& problem = call.problem;
  problem.groups =
      static_cast<int>(std::min(Gather<Real>::jobs(problem, problem.capacity), kMostGroups));
  launch<Gather<Real>>(call.context, "active_row_gather", problem.groups, problem, call.buffers);
}

// Both budgets are about two waves of a large GPU.
Tiling tiling(const Call& call, bool for_weight) {
  const Problem& problem = call.problem;
  const Matrix& right = for_weight ? problem.x : problem.packed_weight;
  const Candidate tuned = {call.context, "active_row_tuned_product"};
  const bool serves = tuned.may_run_on_cuda() &&
                      tuned.needs(right.type != kFloat64, "a dtype narrower than float64") &&
                      tuned.needs(right.aligned != 0 && right.inner_axes == 0,
                                  "evenly spaced rows, each contiguous and aligned to 16 bytes") &&
                      tuned.needs(problem.samples <= std::numeric_limits<int32_t>::max() / 2,
                                  "fewer than 2^30 samples");
  return serves ? Tiling{kTunedTile, 512} : Tiling{kGeneralTile, 1024};
}

template <class Real, bool ForWeight>
void launch_product(Call& call, int64_t chunks) {
  if constexpr (kWithCuda) {
    if (call.problem.tile == kTunedTile) return launch_tuned_product<ForWeight>(call, chunks);
  }
  launch<Product<Real, ForWeight>>(
      call.context, ForWeight ? "active_row_weight_product" : "active_row_input_product", chunks,
      call.problem, call.buffers);
}

template <class Real>
void product(Call& call, bool for_weight, int64_t chunks) {
  (for_weight ? launch_product<Real, true> : launch_product<Real, false>)(call, chunks);
}

template <class Real>
void scatter(Call& call) {
  launch<Scatter<Real>>(call.context, "active_row_scatter", Scatter<Real>::jobs(call.problem),
                        call.problem, call.buffers);
}

}  // namespace

template <class Real>
Stages gpu_stages() {
  return {list, gather<Real>, tiling, product<Real>, scatter<Real>};
}

template Stages gpu_stages<float>();
template Stages gpu_stages<double>();

}  // namespace halofuse::active_row
