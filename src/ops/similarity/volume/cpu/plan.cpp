// Cuts a call into pieces for the CPU's threads. They depend on a plane's shape alone, so that the
// result has the same bits on any number of threads.
#include "ops/similarity/volume/plan.h"

#include <algorithm>
#include <cstdlib>

#include "backends/cpu/team.h"
#include "ops/similarity/cpu/cut.h"
#include "ops/similarity/volume/cpu/kernel.h"

namespace halofuse::similarity::volume {
namespace {

int rounded_up(int length, int unit) { return ceil_div(length, unit) * unit; }

struct Cuts {
  Cut slices;
  Cut rows;
  Cut columns;

  int64_t count() const { return int64_t{slices.count} * rows.count * columns.count; }

  CpuPiece piece(Plane plane, int64_t index) const {
    const int64_t line = index / columns.count;
    return {plane, slices[line / rows.count], rows[line % rows.count],
            columns[index % columns.count], false};
  }
};

// A piece repeats the windows within a radius of it, so it is as large as the caches allow; but a
// volume of the usual size still has work for eight threads.
template <class Real>
Cuts cuts_of(const Problem<Real>& problem) {
  constexpr int kWidth = 256;  // with its halos
  const Window<Real>& window = problem.window;
  const Extents& size = problem.extents;
  const int padding = rounded_up(window.columns.radius, kCpuRun);
  const int halo = has_gradient(problem) ? rounded_up(2 * window.columns.radius, kCpuRun) : padding;
  const bool fits = size.columns + 2 * padding <= kWidth;
  const Cut columns(size.columns, fits ? kWidth : kWidth - 2 * halo, kCpuRun);
  const bool is_flat = window.rows.radius == 0;
  const Cut rows =
      is_flat ? Cut(size.rows, 1) : Cut(size.rows, std::max(48, 4 * window.rows.radius), kCpuRun);
  const bool has_enough = is_flat || int64_t{rows.count} * columns.count >= 8;
  const int depth = std::max(has_enough ? 216 : 96, 20 * window.slices.radius);
  return {Cut(size.slices, depth, kCpuRun), rows, columns};
}

}  // namespace

template <class Real>
void run_on_cpu(Call<Real>& call, const Recount<Real>* recount) {
  Problem<Real>& problem = call.problem;
  if (problem.window.slices.radius == 0) exchange_slices_and_rows(problem);
  const Cuts cuts = cuts_of(problem);
  if (recount == nullptr) call.reserve_sums(cuts.count());
  const auto is_wanted = [&](int64_t plane) {
    return recount == nullptr ||
           std::abs(reinterpret_cast<const Real*>(recount->means)[recount->first_mean + plane]) <
               recount->limit;
  };
  bool wants_any = false;
  for (int64_t plane = 0; plane < call.planes() && !wants_any; ++plane)
    wants_any = is_wanted(plane);
  if (!wants_any) return;

  // Each partial sum has a task, which takes every `groups`th piece.
  const int64_t sums = problem.dissimilarity_sums.per_plane;
  const int64_t groups = sums > 0 ? sums : cuts.count();
  const int64_t turns = channels_in_turn(problem);
  const CpuKernel<Real> kernel = HF_CHOOSE(call.context, volume_kernel<Real>)();
  const auto run_group = [&](int64_t plane, int64_t group, void* scratch) {
    Pair<double> total = {0, 0};
    for (int64_t index = group; index < cuts.count(); index += groups) {
      CpuPiece piece = cuts.piece(plane_at(problem.extents, plane), index);
      piece.recounts = recount != nullptr;
      const Pair<double> part = kernel.run_piece(problem, call.buffers, piece, scratch);
      total = {total.first + part.first, total.second + part.second};
    }
    if (sums == 0) return;
    write_partials(problem, call.buffers, plane, group,
                   {static_cast<Real>(total.first), static_cast<Real>(total.second)});
  };
  cpu::run_tasks(call.context, problem.correlates != 0 ? "lncc_slices" : "ssim_slices",
                 call.planes() / turns * groups, 200 * elements_of(problem.extents),
                 kernel.scratch_bytes(problem, cuts.piece({}, 0)),
                 [&](int64_t task, void* scratch) {
                   const int64_t first = task / groups * turns;
                   for (int64_t plane = first; plane < first + turns; ++plane) {
                     if (is_wanted(plane)) run_group(plane, task % groups, scratch);
                   }
                 });
}

template void run_on_cpu(Call<float>&, const Recount<float>*);
template void run_on_cpu(Call<double>&, const Recount<double>*);

}  // namespace halofuse::similarity::volume
