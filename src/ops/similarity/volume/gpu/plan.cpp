// The volume schedule's launches on a GPU: a walk for each image that has a gradient.
#include "ops/similarity/volume/plan.h"

#include <algorithm>

#include "ops/similarity/volume/gpu/launcher.h"

namespace halofuse::similarity::volume {
namespace {

// The slopes of more bundles than fit in this take turns in it.
constexpr int64_t kMostKeptBytes = int64_t{1} << 29;

// How many to take at a time: nearly as many as there is room for, and so that waves are full.
template <class Real>
int64_t best_round(const Launcher<Real>& launcher, int64_t bundles, int64_t kept_by_each) {
  const int64_t room =
      kept_by_each == 0 ? bundles : kMostKeptBytes / int64_t{sizeof(Real)} / kept_by_each;
  if (bundles <= room) return bundles;
  const auto cost = [&](int64_t count) {
    return static_cast<double>(launcher.cut(count).cost) / static_cast<double>(count);
  };
  int64_t best = std::max<int64_t>(room, 1);
  for (int64_t count = room - 1; count > std::max(room / 2, room - 16); --count) {
    if (cost(count) < cost(best)) best = count;
  }
  return best;
}

}  // namespace

template <class Real>
void run_on_gpu(Call<Real>& call, const Recount<Real>* recount) {
  const Problem<Real>& problem = call.problem;
  const Extents& size = problem.extents;
  if (call.planes() == 0) return call.reserve_sums(0);
  const bool is_image = size.slices == 1 && problem.window.slices.radius == 0;
  const bool keeps_slopes = !is_image && has_gradient(problem);
  const int64_t bundles = call.planes() / channels_in_turn(problem);
  const int64_t kept_in_row =
      keeps_slopes ? int64_t{kKeptInBlock} * ceil_div(size.columns, kKeptColumns) * size.slices : 0;
  const int64_t kept = channels_in_turn(problem) * size.rows * kept_in_row;

  const Launcher<Real> windows(call, is_image ? kWholeImage : kWindows, recount != nullptr);
  const Launcher<Real> gradients(call, kGradients, false);
  const int64_t in_round = best_round(windows, bundles, kept);
  Pass<Real> first = windows.cut(in_round).pass;
  Pass<Real> second = keeps_slopes ? gradients.cut(in_round).pass : first;
  first.kept_in_row = second.kept_in_row = kept_in_row;
  if (recount != nullptr) {
    const Span last = part_of(first.shares, first.shares.parts - 1);
    first.shares = split(last.first + last.count, static_cast<int>(problem.l1_sums.per_plane));
    first.first_mean = recount->first_mean;
    first.limit = recount->limit;
    call.buffers.at[kFieldsIn] = recount->means;
  } else {
    call.reserve_sums(first.shares.parts);
  }
  if (keeps_slopes)
    call.buffers.at[kFieldsOut] = call.workspace.template take<Real>(in_round * kept);

  for (int64_t done = 0; done < bundles; done += in_round) {
    const int64_t count = std::min(in_round, bundles - done);
    first.first_bundle = second.first_bundle = done;
    first.records = 1;
    if (!has_gradient(problem)) windows.launch(first, count, kImageX);
    for (const Image image : {kImageX, kImageY, kImageAdjusted}) {
      if (!present(gradient_layout(problem, image))) continue;
      windows.launch(first, count, image);
      if (keeps_slopes) gradients.launch(second, count, image);
      first.records = 0;
    }
  }
}

template void run_on_gpu(Call<float>&, const Recount<float>*);
template void run_on_gpu(Call<double>&, const Recount<double>*);

}  // namespace halofuse::similarity::volume
