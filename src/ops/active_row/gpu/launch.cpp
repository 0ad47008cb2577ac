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
  launch(call.context,
         KernelSpec("active_row_list", "ops/active_row/gpu/packing.h", "active_row::List"), 1,
         call.problem, call.buffers);
}

// With a bare mask most of the jobs that there is room for do not exist, so the grid is capped.
template <class Real>
void gather(Call& call) {
  constexpr int64_t kMostGroups = 4096;
  Problem& problem = call.problem;
  problem.groups =
      static_cast<int>(std::min(Gather<Real>::jobs(problem, problem.capacity), kMostGroups));
  launch(call.context,
         KernelSpec("active_row_gather", "ops/active_row/gpu/packing.h", "active_row::Gather<Real>")
             .with_real<Real>(),
         problem.groups, problem, call.buffers);
}

// Both budgets are about two waves of a large GPU.
Tiling tiling(const Call& call, bool for_weight) {
  const Problem& problem = call.problem;
  const Matrix& right = for_weight ? problem.x : problem.packed_weight;
  const Candidate tuned = {call.context, "active_row_tuned_product"};
  const bool serves = kWithCuda && tuned.may_run_on_cuda() &&
                      tuned.needs(right.type != kFloat64, "a dtype narrower than float64") &&
                      tuned.needs(right.aligned != 0 && right.inner_axes == 0,
                                  "evenly spaced rows, each contiguous and aligned to 16 bytes") &&
                      tuned.needs(problem.samples <= std::numeric_limits<int32_t>::max() / 2,
                                  "fewer than 2^30 samples");
  return serves ? Tiling{kTunedTile, 512} : Tiling{kGeneralTile, 1024};
}

int64_t chunks_with(int tile, const Tiling& tiling) {
  return tiling.tile == tile ? tiling.chunks : 0;
}

template <class Real>
void products(Call& call, const Tiling& of_input, const Tiling& of_weight) {
  if constexpr (kWithCuda) {
    call.problem.tile = kTunedTile;
    launch_tuned_products(call, chunks_with(kTunedTile, of_input),
                          chunks_with(kTunedTile, of_weight));
  }
  call.problem.tile = kGeneralTile;
  launch(call.context,
         KernelSpec("active_row_input_product", "ops/active_row/gpu/tile.h",
                    "active_row::Product<Real, false>")
             .with_real<Real>(),
         chunks_with(kGeneralTile, of_input), call.problem, call.buffers);
  launch(call.context,
         KernelSpec("active_row_weight_product", "ops/active_row/gpu/tile.h",
                    "active_row::Product<Real, true>")
             .with_real<Real>(),
         chunks_with(kGeneralTile, of_weight), call.problem, call.buffers);
}

template <class Real>
void scatter(Call& call) {
  launch(
      call.context,
      KernelSpec("active_row_scatter", "ops/active_row/gpu/packing.h", "active_row::Scatter<Real>")
          .with_real<Real>(),
      Scatter<Real>::jobs(call.problem), call.problem, call.buffers);
}

}  // namespace

template <class Real>
Stages gpu_stages() {
  return {list, gather<Real>, tiling, products<Real>, scatter<Real>};
}

template Stages gpu_stages<float>();
template Stages gpu_stages<double>();

}  // namespace halofuse::active_row
