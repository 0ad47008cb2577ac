// The stages on a GPU.
#include <algorithm>
#include <cstdlib>
#include <limits>

#include "backends/cuda/formats.h"
#include "backends/gpu.h"
#include "ops/active_row/call.h"
#include "ops/active_row/cuda/layout.h"
#include "ops/active_row/gpu/packing.h"
#include "ops/active_row/gpu/tile.h"

namespace halofuse::active_row {
namespace {

constexpr std::string_view kPacking = "ops/active_row/gpu/packing.h";
constexpr std::string_view kTuned = "active_row_tuned_product";

void list(Call& call) {
  launch(call.context, KernelSpec("active_row_list", kPacking, "active_row::List"), 1, call.problem,
         call.buffers);
}

// With a bare mask most of the tasks that there is room for do not exist, so the grid is capped.
template <class Real>
void gather(Call& call) {
  constexpr int64_t kMostGroups = 4096;
  Problem& problem = call.problem;
  problem.groups =
      static_cast<int>(std::min(Gather<Real>::tasks(problem, problem.capacity), kMostGroups));
  launch(call.context,
         KernelSpec("active_row_gather", kPacking, "active_row::Gather<Real>").with_real<Real>(),
         problem.groups, problem, call.buffers);
}

// Both budgets are about two waves of a large GPU.
Tiling tiling(const Call& call) {
  const Problem& problem = call.problem;
  const Candidate tuned = {call.context, kTuned};
  const bool serves =
      tuned.may_run_on_cuda() &&
      tuned.needs(problem.grad_y.type != kFloat64, "a dtype narrower than float64") &&
      tuned.needs(problem.samples <= std::numeric_limits<int32_t>::max() / 2,
                  "fewer than 2^30 samples");
  return serves ? Tiling{kTunedTile, 512} : Tiling{kGeneralTile, 1024};
}

bool is_column_major(const Matrix& matrix) {
  const int64_t down = std::abs(stride_to_next_row(matrix));
  return down != 0 && down < std::abs(matrix.column_stride);
}

// Whether each column of a 16-bit x is made of aligned 16-byte vectors.
bool has_aligned_columns(const Call& call) {
  const Matrix& x = call.problem.x;
  int64_t elements =
      x.column_stride | (x.inner_axes > 0 ? x.inner_sizes[0] | x.row_stride : call.problem.samples);
  for (int axis = 1; axis < x.inner_axes; ++axis) elements |= x.inner_strides[axis];
  const auto address = reinterpret_cast<std::uintptr_t>(call.buffers.at[kX]);
  return stride_to_next_row(x) == 1 && (address | 2 * elements) % 16 == 0;
}

void tuned_products(const Call& call, int64_t input_chunks, int64_t weight_chunks) {
  const Problem& problem = call.problem;
  const Element type = problem.grad_y.type;
  const bool tensor_cores = type != kFloat32 && limits_of(call.context).capability >= 80;
  launch_tuned(call.context,
               KernelSpec(kTuned, "ops/active_row/cuda/product.cuh",
                          "active_row::TunedProducts<Format, tensor_cores, x_in_columns, Known>")
                   .with_type("Format", format_name(type))
                   .with("tensor_cores", tensor_cores)
                   .with("x_in_columns", tensor_cores && has_aligned_columns(call))
                   .knowing("grad_x", present(problem.grad_x))
                   .knowing("grad_weight", present(problem.grad_weight))
                   .knowing("x_nested", problem.x.inner_axes > 0)
                   .knowing("x_aligned", problem.x.aligned != 0)
                   .knowing("x_column_major", is_column_major(problem.x))
                   .knowing("weight_aligned", problem.packed_weight.aligned != 0)
                   .knowing("grad_x_column_major", is_column_major(problem.grad_x)),
               {input_chunks + weight_chunks, kGroupSize, kTunedSharedBytes},
               TunedParameters{problem, static_cast<int>(input_chunks)}, call.buffers);
}

template <class Real>
void products(Call& call, int64_t input_chunks, int64_t weight_chunks) {
  if (call.problem.tile == kTunedTile) return tuned_products(call, input_chunks, weight_chunks);
  for (const bool for_weight : {false, true}) {
    launch(call.context,
           KernelSpec(for_weight ? "active_row_weight_product" : "active_row_input_product",
                      "ops/active_row/gpu/tile.h", "active_row::Product<Real, for_weight>")
               .with_real<Real>()
               .with("for_weight", for_weight),
           for_weight ? weight_chunks : input_chunks, call.problem, call.buffers);
  }
}

template <class Real>
void scatter(Call& call) {
  launch(call.context,
         KernelSpec("active_row_scatter", kPacking, "active_row::Scatter<Real>").with_real<Real>(),
         Scatter<Real>::tasks(call.problem), call.problem, call.buffers);
}

}  // namespace

template <class Real>
Stages gpu_stages() {
  return {list, gather<Real>, tiling, products<Real>, scatter<Real>};
}

template Stages gpu_stages<float>();
template Stages gpu_stages<double>();

}  // namespace halofuse::active_row
