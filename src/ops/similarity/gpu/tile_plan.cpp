// Cuts the chain of pass.h into passes, and chooses each one's tile.
#include <algorithm>
#include <array>
#include <limits>
#include <vector>

#include "backends/gpu.h"
#include "ops/similarity/exact/plan.h"
#include "ops/similarity/gpu/launch.h"
#include "ops/similarity/gpu/tile.h"

namespace halofuse::similarity {
namespace {

struct Halo {
  int forward = 0;
  int adjoint = 0;

  int total() const { return 2 * (forward + adjoint); }
};

struct Stretch {
  Stage from;
  Stage to;
  Halo rows;
  Halo columns;
};

// A square tile is worth having while it owns this much of its width.
bool leaves_room(int cells, int halo) {
  constexpr int kLeastOwned = 12;
  return (halo + kLeastOwned) * (halo + kLeastOwned + 1) <= cells;
}

std::vector<Stretch> stretches_of(int cells, int radius, bool has_adjoint) {
  const Halo none;
  const Halo forward = {radius, 0};
  const Halo adjoint = {0, radius};
  const Halo both = {radius, has_adjoint ? radius : 0};
  if (leaves_room(cells, both.total())) return {{kImages, kOutputs, both, both}};
  const Stretch first = {kImages, kMoments, none, forward};
  if (!has_adjoint) return {first, {kMoments, kOutputs, both, none}};
  return {first, {kMoments, kSlopes, both, none}, {kSlopes, kOutputs, none, adjoint}};
}

int whole_runs(int length) { return ceil_div(length, kRun) * kRun; }

// The tallest tile of this width for which every run has a thread and reads only within the cells.
int tallest_tile(const Stretch& stretch, int cells, int width) {
  const int centre_columns = width + 2 * stretch.columns.adjoint;
  const int pitch = (width + stretch.columns.total()) | 1;
  int input_rows = (cells - (kRun - 1)) / pitch;
  if (stretch.columns.total() > 0) {
    input_rows = std::min(input_rows, kGroupSize / ceil_div(centre_columns, kRun));
  }
  const int centre_rows =
      std::min((input_rows - 2 * stretch.rows.forward) / kRun, kGroupSize / centre_columns) * kRun;
  const int height = centre_rows - 2 * stretch.rows.adjoint;
  const bool overruns = whole_runs(height) + 2 * stretch.rows.adjoint > input_rows;
  return overruns ? height / kRun * kRun : height;
}

// The tile that covers an image in the fewest groups. A tile with no halo beside it is charged for
// a small one, which keeps it wide enough for its loads to coalesce.
TileShape best_shape(const Stretch& stretch, int cells, int rows, int columns) {
  TileShape best = {};
  double least_cost = std::numeric_limits<double>::infinity();
  for (int width = 1; width <= std::min(columns, kGroupSize); ++width) {
    const int height = std::min(tallest_tile(stretch, cells, width), rows);
    if (height < 1) continue;
    const double narrowness = stretch.columns.total() > 0 ? 1 : 1 + 8.0 / width;
    const double cost = narrowness * ceil_div(rows, height) * ceil_div(columns, width);
    if (cost >= least_cost) continue;
    least_cost = cost;
    best = {{height, stretch.rows.forward, stretch.rows.adjoint},
            {width, stretch.columns.forward, stretch.columns.adjoint},
            stretch.from,
            stretch.to};
  }
  return best;
}

template <class Real>
int64_t groups_in_plane(const Pass<Real>& pass) {
  return int64_t{pass.stacks_down} * pass.stacks_across;
}

// Stacks tiles as long as that leaves a large GPU several waves of groups.
template <class Real>
void lay_tiles(Pass<Real>& pass, int64_t planes) {
  constexpr int64_t kEnoughGroups = 1200;
  constexpr int64_t kTallestStack = 8;
  pass.stacks_down = ceil_div(pass.problem.extents.rows, pass.shape.rows.owned);
  pass.stacks_across = ceil_div(pass.problem.extents.columns, pass.shape.columns.owned);
  pass.stack = static_cast<int>(
      std::clamp<int64_t>(planes * groups_in_plane(pass) / kEnoughGroups, 1, kTallestStack));
  pass.stacks_down = ceil_div(pass.stacks_down, pass.stack);
}

template <class Real>
bool is_plain(const Problem<Real>& problem) {
  return !present(problem.mask) && !has_extras(problem);
}

template <class Real>
KernelSpec spec_of(const Pass<Real>& pass, TileFields fields) {
  const Problem<Real>& problem = pass.problem;
  const TileShape& shape = pass.shape;
  constexpr std::array kStages = {"images", "moments", "slopes", "outputs"};
  return knowing_images(
             KernelSpec(
                 "ssim_tile", "ops/similarity/gpu/tile.h",
                 "similarity::TileKernel<Real, similarity::TileFields(fields), Known, composites>"),
             problem)
      .template with_real<Real>()
      .with("fields", +fields)
      .knowing("from", +shape.from, kStages[shape.from])
      .knowing("to", +shape.to, kStages[shape.to])
      .knowing("forward_down", shape.rows.forward)
      .knowing("adjoint_down", shape.rows.adjoint)
      .knowing("forward_along", shape.columns.forward)
      .knowing("adjoint_along", shape.columns.adjoint);
}

template <class Real>
std::vector<Pass<Real>> plan_passes(const Problem<Real>& problem, int cells, int64_t planes) {
  const Extents& size = problem.extents;
  const int64_t plane = int64_t{size.rows} * size.columns;
  std::vector<Pass<Real>> passes;
  for (const Stretch& stretch : stretches_of(cells, problem.radius, has_gradient(problem))) {
    Pass<Real>& pass = passes.emplace_back();
    pass.problem = problem;
    pass.shape = best_shape(stretch, cells, size.rows, size.columns);
    pass.fields = {plane * size.channels, plane, 0, size.columns, 1, kAbsent};
    pass.field_stride = plane * planes;
    lay_tiles(pass, planes / channels_in_turn(problem));
  }
  return passes;
}

template <class Real, TileFields Fields>
void launch_passes(Call<Real>& call) {
  using Kernel = TileKernel<Real, Fields>;
  std::vector<Pass<Real>> passes = plan_passes(call.problem, Kernel::kCells, call.planes());
  const auto evaluating = std::ranges::find_if(passes, evaluates, &Pass<Real>::shape);
  call.reserve_sums_and_doubts(groups_in_plane(*evaluating));
  for (Pass<Real>& pass : passes) {
    pass.problem = call.problem;  // which now has its sums
    call.buffers.at[kFieldsIn] = call.buffers.at[kFieldsOut];
    if (pass.shape.to != kOutputs) {
      call.buffers.at[kFieldsOut] = call.workspace.template take<Real>(
          field_count<Real, Kernel::kFields>(pass, pass.shape.to) * pass.field_stride);
    }
    launch(call.context, spec_of(pass, Fields),
           call.planes() / channels_in_turn(call.problem) * groups_in_plane(pass), pass,
           call.buffers);
  }
  exact::settle_doubts(call);
}

}  // namespace

template <class Real>
void launch_tiles(Call<Real>& call) {
  if (call.problem.adjusts_luminance != 0) return launch_passes<Real, kAdjustedFields>(call);
  is_plain(call.problem) ? launch_passes<Real, kPlainFields>(call)
                         : launch_passes<Real, kMaskedFields>(call);
}

template void launch_tiles(Call<float>&);
template void launch_tiles(Call<double>&);

}  // namespace halofuse::similarity
