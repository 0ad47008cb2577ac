// Cuts a call into tiles for the CPU's threads. The tiles depend on the shape alone, so that the
// result has the same bits on any number of threads.
#include "ops/similarity/exact/plan.h"

#include <algorithm>
#include <type_traits>
#include <vector>

#include "backends/cpu/team.h"
#include "ops/similarity/call.h"
#include "ops/similarity/cpu/cut.h"
#include "ops/similarity/cpu/kernels.h"
#include "ops/similarity/reduce.h"
#include "ops/similarity/volume/plan.h"

namespace halofuse::similarity {
namespace {

template <class Real>
int channels_in_tile(const Problem<Real>& problem, int halo, int most) {
  const int64_t channels = problem.extents.channels;
  const bool fits = channels <= most && channels * 8 * halo <= kCpuRowLength &&
                    problem.compositing.recipe.mixed <= 1;
  return is_interleaved(problem) && fits ? static_cast<int>(channels) : 1;
}

// For the planes that `is_wanted` says so of, in tiles of up to so many channels.
template <class Real, class IsWanted>
void run_tiles(Call<Real>& call, int most_channels, const IsWanted& is_wanted) {
  const Problem<Real>& problem = call.problem;
  const Extents& extents = problem.extents;
  const CpuKernels<Real> kernels = HF_CHOOSE(call.context, ssim_kernels<Real>)();
  survey_on_cpu(call);

  // Tiles are tall enough to make their halos cheap, and still many enough to share out evenly.
  const int halo = has_gradient(problem) ? 2 * problem.radius : problem.radius;
  const int channels = channels_in_tile(problem, halo, most_channels);
  const Cut columns(extents.columns, kCpuRowLength / channels - 2 * halo);
  const Cut rows(extents.rows, max(28 * problem.radius, 216));
  const int64_t tiles = int64_t{rows.count} * columns.count;
  const int64_t turns = channels > 1 ? 1 : channels_in_turn(problem);
  const int64_t groups = extents.channels / channels / turns;
  call.reserve_sums_and_doubts(tiles);

  cpu::run_tasks(
      call.context, std::is_same_v<Real, float> ? "ssim_rows" : "ssim_rows_float64",
      extents.images * tiles * groups, elements_of(extents) * 16 * halo,
      kernels.scratch_bytes(problem), [&](int64_t task, void* scratch) {
        const int64_t index = task / groups % tiles;
        CpuTile tile = {
            {task / groups / tiles, task % groups}, channels, 0, rows[index / columns.count],
            columns[index % columns.count],         index};
        if (!is_wanted(index_of(extents, tile.plane))) return;
        for (int64_t turn = 0; turn < turns; ++turn, ++tile.plane.channel)
          kernels.run_tile(problem, call.buffers, tile, scratch);
      });
}

template <class Real>
double total_of(const Call<Real>& call, PartialSums Problem<Real>::*which, int64_t plane) {
  const PartialSums& sums = call.problem.*which;
  double total = 0;
  for (int64_t i = 0; i < sums.per_plane; ++i)
    total += partial_at<Real>(sums, call.buffers, plane, i);
  return total;
}

// The exact routine has no vectors, and takes five times as long as the tiles do in float64. So
// they go first, and leave it only the planes that their own guard doubts.
void repeat_in_float64(const Call<float>& call, const WideProblem& wide_problem) {
  std::vector<int64_t> planes;
  for (int64_t plane = 0; plane < call.planes(); ++plane) {
    if (is_doubtful(total_of(call, &Problem<float>::doubts, plane))) planes.push_back(plane);
  }
  if (planes.empty() || present(call.problem.grad_weight)) return;  // which they would widen
  Call<double> wide = {wide_problem(), call.buffers, call.results, call.context,
                       Workspace(call.context)};
  run_tiles(wide, 1,
            [&](int64_t plane) { return std::binary_search(planes.begin(), planes.end(), plane); });
  for (const int64_t plane : planes) {
    const auto replace = [&](const PartialSums& sums, double total) {
      for (int64_t i = 0; i < sums.per_plane; ++i)
        partial_at<float>(sums, call.buffers, plane, i) = i == 0 ? static_cast<float>(total) : 0;
    };
    replace(call.problem.dissimilarity_sums,
            total_of(wide, &Problem<double>::dissimilarity_sums, plane));
    replace(call.problem.l1_sums, total_of(wide, &Problem<double>::l1_sums, plane));
    replace(call.problem.doubts, total_of(wide, &Problem<double>::doubts, plane));
  }
}

}  // namespace

template <class Real>
void survey_on_cpu(Call<Real>& call) {
  const Problem<Real>& problem = call.problem;
  if (!has_survey(problem)) return;
  const auto survey_chunk = HF_CHOOSE(call.context, ssim_kernels<Real>)().survey_chunk;
  const int chunks = min(ceil_div(problem.extents.rows, 64), 16);
  call.reserve_survey(chunks);
  cpu::run_tasks(call.context, "ssim_survey_mask", call.planes() * chunks,
                 8 * elements_of(problem.extents), 0, [&](int64_t task, void*) {
                   survey_chunk(problem, call.buffers, task / chunks,
                                static_cast<int>(task % chunks));
                 });
  for (int64_t result = 0; result < call.results; ++result)
    sum_alone<MaskTerms<Real>>(problem, call.buffers, result);
}

template <class Real>
void run_on_cpu(Call<Real>& call, const WideProblem& wide_problem) {
  if (is_square_ssim(call.problem)) {
    run_tiles(call, kCpuMostChannels, [](int64_t /*plane*/) { return true; });
    if constexpr (std::is_same_v<Real, float>) repeat_in_float64(call, wide_problem);
    exact::settle_doubts(call);
  } else {
    volume::orient(call.problem);
    survey_on_cpu(call);
    volume::run_on_cpu(call);
  }
  for (int64_t result = 0; call.reduces() && result < call.results; ++result) {
    sum_alone<ResultTerms<Real>>(call.problem, call.buffers, result);
  }
}

template void survey_on_cpu(Call<float>&);
template void survey_on_cpu(Call<double>&);
template void run_on_cpu(Call<float>&, const WideProblem&);
template void run_on_cpu(Call<double>&, const WideProblem&);

}  // namespace halofuse::similarity
