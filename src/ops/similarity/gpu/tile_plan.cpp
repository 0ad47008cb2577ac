// Cuts the chain of pass.h into passes, and chooses each one's tile.
#include <algorithm>
#include <array>
#include <limits>
#include <type_traits>
#include <utility>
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
  bool along_slices = false;
};

// A square tile is worth having while it owns this much of its width.
bool leaves_room(int cells, int halo) {
  constexpr int kLeastOwned = 12;
  return (halo + kLeastOwned) * (halo + kLeastOwned + 1) <= cells;
}

std::vector<Stretch> stretches_of(int cells, int radius, bool is_volume, bool has_adjoint) {
  const Halo none;
  const Halo forward = {radius, 0};
  const Halo adjoint = {0, radius};
  const Halo both = {radius, has_adjoint ? radius : 0};
  if (!is_volume && leaves_room(cells, both.total())) return {{kImages, kOutputs, both, both}};

  const Stretch middle = {kMoments, has_adjoint ? kSlopes : kOutputs, both, none, is_volume};
  std::vector<Stretch> stretches;
  if (!is_volume) {
    stretches = {{kImages, kMoments, none, forward}, middle, {kSlopes, kOutputs, none, adjoint}};
  } else if (leaves_room(cells, forward.total())) {
    stretches = {
        {kImages, kMoments, forward, forward}, middle, {kSlopes, kOutputs, adjoint, adjoint}};
  } else {
    stretches = {{kImages, kMoments, none, forward},
                 {kMoments, kMoments, forward, none},
                 middle,
                 {kSlopes, kSlopes, adjoint, none},
                 {kSlopes, kOutputs, none, adjoint}};
  }
  if (!has_adjoint) stretches.resize(stretches.size() / 2 + 1);
  return stretches;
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

// The tile that covers a slice in the fewest groups. A tile with no halo beside it is charged for a
// small one, which keeps it wide enough for its loads to coalesce.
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
void swap_slices_and_rows(Pass<Real>& pass) {
  Problem<Real>& problem = pass.problem;
  Compositing<Real>& steps = problem.compositing;
  std::swap(problem.extents.slices, problem.extents.rows);
  for (Layout* layout : {&problem.x,
                         &problem.y,
                         &problem.mask,
                         &problem.upstream,
                         &problem.result,
                         &problem.l1_term,
                         &problem.ssim_term,
                         &problem.grad_x,
                         &problem.grad_y,
                         &problem.multiplier,
                         &problem.pixel_weight,
                         &problem.adjusted,
                         &problem.error_map,
                         &problem.grad_weight,
                         &problem.grad_adjusted,
                         &steps.alpha,
                         &steps.target_alpha,
                         &steps.background,
                         &steps.mask,
                         &pass.fields}) {
    std::swap(layout->slice, layout->row);
  }
}

template <class Real>
int64_t groups_in_plane(const Pass<Real>& pass) {
  return int64_t{pass.stacks_down} * pass.stacks_across * pass.slices.count;
}

// Stacks tiles as long as that leaves a large GPU several waves of groups.
template <class Real>
void lay_tiles(Pass<Real>& pass, int64_t planes) {
  constexpr int64_t kEnoughGroups = 1200;
  constexpr int64_t kTallestStack = 8;
  pass.stacks_down = ceil_div(pass.rows.count, pass.shape.rows.owned);
  pass.stacks_across = ceil_div(pass.problem.extents.columns, pass.shape.columns.owned);
  pass.stack = static_cast<int>(
      std::clamp<int64_t>(planes * groups_in_plane(pass) / kEnoughGroups, 1, kTallestStack));
  pass.stacks_down = ceil_div(pass.stacks_down, pass.stack);
}

template <class Real>
Pass<Real> pass_over_everything(const Problem<Real>& problem) {
  Pass<Real> pass = {};
  pass.problem = problem;
  pass.slices = {0, problem.extents.slices};
  pass.rows = pass.held_rows = {0, problem.extents.rows};
  return pass;
}

template <class Real>
bool is_plain(const Problem<Real>& problem) {
  return !present(problem.mask) && !has_extras(problem);
}

template <class Real>
bool is_default_volume(const Problem<Real>& problem) {
  return std::is_same_v<Real, float> && problem.window.slices.radius == 5 &&
         has_gradient(problem) && is_plain(problem);
}

// The largest tiles that fit, for the three passes of such a volume. They suit any size.
TileShape default_volume_shape(Stage from) {
  if (from == kImages) return {{35, 5, 0}, {35, 5, 0}, kImages, kMoments};
  if (from == kMoments) return {{39, 5, 5}, {32, 0, 0}, kMoments, kSlopes};
  return {{35, 0, 5}, {35, 0, 5}, kSlopes, kOutputs};
}

template <class Real>
KernelSpec spec_of(const Pass<Real>& pass, TileFields fields) {
  const Problem<Real>& problem = pass.problem;
  const TileShape& shape = pass.shape;
  constexpr std::array kStages = {"images", "moments", "slopes", "outputs"};
  const bool knows_tile = is_default_volume(problem);
  return knowing_images(
             KernelSpec(
                 "ssim_tile", "ops/similarity/gpu/tile.h",
                 "similarity::TileKernel<Real, similarity::TileFields(fields), Known, composites>"),
             problem)
      .template with_real<Real>()
      .with("fields", +fields)
      .knowing("from", +shape.from, kStages[shape.from])
      .knowing("to", +shape.to, kStages[shape.to])
      .knowing("rows", knows_tile ? shape.rows.owned : 0)
      .knowing("columns", knows_tile ? shape.columns.owned : 0)
      .knowing("forward_down", shape.rows.forward)
      .knowing("adjoint_down", shape.rows.adjoint)
      .knowing("forward_along", shape.columns.forward)
      .knowing("adjoint_along", shape.columns.adjoint);
}

// About half of a deep volume at a time: the workspace then takes five volumes, not seven, for a
// tenth more work in the first pass.
template <class Real>
std::vector<Pass<Real>> plan_passes(const Problem<Real>& problem, int cells, int64_t planes) {
  const int depth = problem.extents.slices;
  const int tile = default_volume_shape(kMoments).rows.owned;
  const int slab = ceil_div(std::max(ceil_div(depth, 2), 7 * problem.radius), tile) * tile;
  const int halo = problem.window.slices.radius * (has_gradient(problem) ? 2 : 1);
  const int64_t slice = int64_t{problem.extents.rows} * problem.extents.columns;
  const int64_t plane = slice * std::min(slab + 2 * halo, depth);

  std::vector<Pass<Real>> passes;
  for (int first = 0; first < depth; first += slab) {
    const Span owned = clipped_span(first, slab, depth);
    const Span held = clipped_span(first - halo, slab + 2 * halo, depth);
    for (const Stretch& stretch : stretches_of(
             cells, problem.radius, problem.window.slices.radius > 0, has_gradient(problem))) {
      Pass<Real>& pass = passes.emplace_back(pass_over_everything(problem));
      pass.fields = {plane * problem.extents.channels, plane, slice,
                     problem.extents.columns,          1,     kAbsent};
      pass.first_field = -held.first * slice;
      pass.field_stride = plane * planes;
      if (stretch.along_slices) {
        swap_slices_and_rows(pass);
        pass.slices = pass.rows;
        pass.rows = owned;
        pass.held_rows = held;
      } else {
        pass.slices = stretch.to == kMoments ? held : owned;
      }
      pass.shape = is_default_volume(problem)
                       ? default_volume_shape(stretch.from)
                       : best_shape(stretch, cells, pass.rows.count, problem.extents.columns);
      lay_tiles(pass, planes / channels_in_turn(problem));
    }
  }
  return passes;
}

template <class Real, TileFields Fields>
void launch_passes(Call<Real>& call) {
  using Kernel = TileKernel<Real, Fields>;
  std::vector<Pass<Real>> passes = plan_passes(call.problem, Kernel::kCells, call.planes());
  int64_t partials = 0;
  for (Pass<Real>& pass : passes) {
    pass.first_partial = partials;
    if (evaluates(pass.shape)) partials += groups_in_plane(pass);
  }
  call.reserve_sums_and_doubts(partials);

  // Within a slab two workspaces take turns, and the first fields that each holds are its most.
  std::uint8_t* workspaces[2] = {};
  int turn = 0;
  for (Pass<Real>& pass : passes) {
    pass.problem.dissimilarity_sums = call.problem.dissimilarity_sums;
    pass.problem.l1_sums = call.problem.l1_sums;
    pass.problem.doubts = call.problem.doubts;
    turn = pass.shape.from == kImages ? 0 : 1 - turn;
    if (pass.shape.to != kOutputs && workspaces[turn] == nullptr) {
      workspaces[turn] = call.workspace.template take<Real>(
          field_count<Real, Kernel::kFields>(pass, pass.shape.to) * pass.field_stride);
    }
    call.buffers.at[kFieldsIn] = workspaces[1 - turn];
    call.buffers.at[kFieldsOut] = workspaces[turn];
    launch(call.context, spec_of(pass, Fields),
           call.planes() / channels_in_turn(call.problem) * groups_in_plane(pass), pass,
           call.buffers);
  }
  call.buffers.at[kFieldsOut] = workspaces[0];  // at least two volumes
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
