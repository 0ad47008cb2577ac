// Cuts the chain of pass.h into passes, and chooses each one's tile.
#include <algorithm>
#include <limits>
#include <utility>
#include <vector>

#include "backends/gpu.h"
#include "ops/ssim/call.h"
#include "ops/ssim/tile.h"

namespace halofuse::ssim {
namespace {

struct Halo {
  int forward = 0;
  int adjoint = 0;

  int total() const { return 2 * (forward + adjoint); }
};

struct Step {
  Stage from;
  Stage to;
  Halo rows;
  Halo columns;
  bool along_slices = false;
};

// A square tile is worth having while it owns this much of its width.
bool leaves_room(int cells, int halo) {
  constexpr int kLeastOwned = 12;
  return (halo + kLeastOwned) * (halo + kLeastOwned + 1) <= cells;
}

std::vector<Step> steps_of(int cells, int radius, bool is_volume, bool has_gradient) {
  const Halo none;
  const Halo forward = {radius, 0};
  const Halo adjoint = {0, radius};
  const Halo both = {radius, has_gradient ? radius : 0};
  if (!is_volume && leaves_room(cells, both.total())) return {{kImages, kOutputs, both, both}};

  const Step middle = {kMoments, has_gradient ? kSlopes : kOutputs, both, none, is_volume};
  std::vector<Step> steps;
  if (!is_volume) {
    steps = {{kImages, kMoments, none, forward}, middle, {kSlopes, kOutputs, none, adjoint}};
  } else if (leaves_room(cells, forward.total())) {
    steps = {{kImages, kMoments, forward, forward}, middle, {kSlopes, kOutputs, adjoint, adjoint}};
  } else {
    steps = {{kImages, kMoments, none, forward},
             {kMoments, kMoments, forward, none},
             middle,
             {kSlopes, kSlopes, adjoint, none},
             {kSlopes, kOutputs, none, adjoint}};
  }
  if (!has_gradient) steps.resize(steps.size() / 2 + 1);
  return steps;
}

int whole_runs(int length) { return ceil_div(length, kRun) * kRun; }

// The tallest tile of this width for which every run has a thread and reads only within the cells.
int tallest_tile(const Step& step, int cells, int width) {
  const int centre_columns = width + 2 * step.columns.adjoint;
  const int pitch = (width + step.columns.total()) | 1;
  int input_rows = (cells - (kRun - 1)) / pitch;
  if (step.columns.total() > 0) {
    input_rows = std::min(input_rows, kGroupSize / ceil_div(centre_columns, kRun));
  }
  const int centre_rows =
      std::min((input_rows - 2 * step.rows.forward) / kRun, kGroupSize / centre_columns) * kRun;
  const int height = centre_rows - 2 * step.rows.adjoint;
  const bool overruns = whole_runs(height) + 2 * step.rows.adjoint > input_rows;
  return overruns ? height / kRun * kRun : height;
}

// Chooses the tile that covers a slice in the fewest groups. A tile with no halo beside it is
// charged for a small one, which keeps it wide enough for its loads to coalesce.
template <class Real>
void choose_tile(const Step& step, int cells, Pass<Real>& pass) {
  const Extents& extents = pass.problem.extents;
  double least_cost = std::numeric_limits<double>::infinity();
  for (int width = 1; width <= std::min(extents.columns, kGroupSize); ++width) {
    const int height = std::min(tallest_tile(step, cells, width), extents.rows);
    if (height < 1) continue;
    const TileAxis rows = {height, ceil_div(extents.rows, height), step.rows.forward,
                           step.rows.adjoint};
    const TileAxis columns = {width, ceil_div(extents.columns, width), step.columns.forward,
                              step.columns.adjoint};
    const double narrowness = step.columns.total() > 0 ? 1 : 1 + 8.0 / width;
    const double cost = narrowness * rows.tiles * columns.tiles;
    if (cost >= least_cost) continue;
    least_cost = cost;
    pass.rows = rows;
    pass.columns = columns;
    pass.pitch = (width + step.columns.total()) | 1;
  }
}

template <class Real>
void swap_slices_and_rows(Pass<Real>& pass) {
  Problem<Real>& problem = pass.problem;
  std::swap(problem.extents.slices, problem.extents.rows);
  for (Layout* layout :
       {&problem.x, &problem.y, &problem.mask, &problem.upstream, &problem.result, &problem.l1_term,
        &problem.ssim_term, &problem.grad_x, &problem.grad_y, &pass.fields}) {
    std::swap(layout->slice, layout->row);
  }
}

template <class Real>
int64_t tiles_in_plane(const Pass<Real>& pass) {
  return int64_t{pass.rows.tiles} * pass.columns.tiles * pass.problem.extents.slices;
}

template <class Real, bool Masked>
void launch_passes(Call<Real>& call) {
  using Kernel = TileKernel<Real, Masked>;
  const Problem<Real>& problem = call.problem;
  const int64_t slice = int64_t{problem.extents.rows} * problem.extents.columns;
  const int64_t plane = slice * problem.extents.slices;
  const Layout fields = {plane * problem.extents.channels, plane, slice,
                         problem.extents.columns,          1,     kAbsent};

  std::vector<Pass<Real>> passes;
  for (const Step& step : steps_of(Kernel::kCells, problem.radius, problem.slice_radius > 0,
                                   present(problem.grad_x))) {
    Pass<Real>& pass = passes.emplace_back(
        Pass<Real>{problem, {}, {}, 0, step.from, step.to, fields, plane * call.planes()});
    if (step.along_slices) swap_slices_and_rows(pass);
    choose_tile(step, Kernel::kCells, pass);
  }
  const auto evaluating = std::find_if(passes.begin(), passes.end(), evaluates<Real>);
  call.reserve_partials(tiles_in_plane(*evaluating), tiles_in_plane(passes.front()));

  // Two workspaces take turns; the first that each holds is its largest.
  Buffers& buffers = call.buffers;
  for (Pass<Real>& pass : passes) {
    pass.problem.dissimilarity_sums = problem.dissimilarity_sums;
    pass.problem.l1_sums = problem.l1_sums;
    std::swap(buffers.at[kFieldsIn], buffers.at[kFieldsOut]);
    if (pass.to != kOutputs && buffers.at[kFieldsOut] == nullptr) {
      buffers.at[kFieldsOut] = call.workspace.template take<Real>(
          field_count<Real, Kernel::kFields>(pass, pass.to) * pass.field_stride);
    }
    launch<Kernel>(call.context, Masked ? "ssim_masked_tile" : "ssim_tile",
                   call.planes() * tiles_in_plane(pass), pass, buffers);
  }
}

}  // namespace

template <class Real>
void launch_tiles(Call<Real>& call) {
  present(call.problem.mask) ? launch_passes<Real, true>(call) : launch_passes<Real, false>(call);
}

template void launch_tiles(Call<float>&);
template void launch_tiles(Call<double>&);

}  // namespace halofuse::ssim
