// Chooses the exact routine's shape for a call, and cuts its planes into pieces.
#include "ops/similarity/exact/plan.h"

#include <algorithm>
#include <type_traits>
#include <vector>

#include "backends/cpu/team.h"
#include "backends/gpu.h"
#include "ops/similarity/gpu/launch.h"

namespace halofuse::similarity::exact {
namespace {

// On the CPU the pieces depend on the shape alone, so that the bits do not on the threads.
constexpr int kCpuPieces = 32;

// Enough for a plane to keep the processors busy, unless their halos would be most of the work.
template <class Shape, class Real>
void cut_planes(Pass<Real>& pass, int64_t pieces) {
  const Problem<Real>& problem = pass.problem;
  const Extents& size = problem.extents;
  const int widest = has_gradient(problem) ? std::min(Shape::kLanes - 2 * problem.radius,
                                                      Shape::most_owned(problem.radius))
                                           : Shape::kLanes;
  pass.columns = split(size.columns, ceil_div(size.columns, widest));
  const int most_bands = ceil_div(size.rows, 3 * problem.radius + 1);
  pass.rows = split(
      size.rows, static_cast<int>(std::clamp<int64_t>(pieces / pass.columns.parts, 1, most_bands)));
  pass.groups = pass.rows.parts * pass.columns.parts;
  if (problem.l1_sums.per_plane > 0)
    pass.groups = static_cast<int>(std::min<int64_t>(pass.groups, problem.l1_sums.per_plane));
}

template <class Shape>
KernelSpec spec_of(const Problem<typename Shape::Real>& problem) {
  constexpr std::string_view kHeader = "ops/similarity/exact/pass.h";
  if (std::is_same_v<Shape, SmallPlanes<NoFacts>>)
    return knowing_images(
        KernelSpec("ssim_small_planes", kHeader,
                   "similarity::exact::Kernel<similarity::exact::SmallPlanes<Known>>"),
        problem);
  if (std::is_same_v<Shape, SharedAnchors<>>)
    return knowing_steps(
        {"ssim_exact", kHeader,
         "similarity::exact::Kernel<similarity::exact::SharedAnchors<Facts, composites>>"},
        problem);
  return knowing_steps(
             {"ssim_exact_general", kHeader,
              "similarity::exact::Kernel<similarity::exact::OwnAnchors<Real, Facts, composites>>"},
             problem)
      .template with_real<typename Shape::Real>();
}

// On the CPU one thread takes all the lanes of a team in turn.
struct LoneTeam {
  int lanes;

  int count() const { return lanes; }
  static int first() { return 0; }
  static void barrier() {}
};

template <class Shape, class Real>
void run_on_cpu(const Call<Real>& call, Pass<Real> pass, const Buffers& buffers) {
  struct Scratch {
    typename Shape::Shared shared;
    Lane<Shape> lanes[Shape::kLanes];
  };
  std::vector<int64_t> bundles;
  for (int64_t bundle = 0; bundle < call.planes() / planes_in_bundle(pass); ++bundle) {
    if (is_triggered(pass, evidence_of(pass, buffers, bundle, 0, 1))) bundles.push_back(bundle);
  }
  if (bundles.empty()) return;
  const Extents& size = call.problem.extents;
  cut_planes<Shape>(pass, kCpuPieces / size.channels);
  const int widest = pass.columns.length + 1 + 2 * pass.problem.radius + Shape::kRun;
  const LoneTeam team = {std::min<int>(widest, Shape::kLanes)};
  const auto count = static_cast<int64_t>(bundles.size());
  const double work = 1e4 * static_cast<double>(count) * size.rows * size.columns;
  cpu::run_tasks(call.context, "ssim_exact", count * pass.groups, work, sizeof(Scratch),
                 [&](int64_t task, void* memory) {
                   Scratch& scratch = *static_cast<Scratch*>(memory);
                   run_group(team, scratch.lanes, pass, buffers, scratch.shared,
                             bundles[task / pass.groups], static_cast<int>(task % pass.groups));
                 });
}

template <class Shape, class Real>
void run_as(const Call<Real>& call, Pass<Real> pass, std::uint8_t* evidence) {
  Buffers buffers = call.buffers;
  buffers.at[kEvidence] = evidence;
  if (call.context.device == Device::cpu) return run_on_cpu<Shape>(call, pass, buffers);
  const int64_t bundles = call.planes() / planes_in_bundle(pass);
  cut_planes<Shape>(pass, core_count(call.context) * Kernel<Shape>::kGroupsPerCore / bundles);
  launch(call.context, spec_of<Shape>(call.problem), bundles * pass.groups, pass, buffers);
}

// A shared anchor magnifies the rounding a few times, which shows in a mean of very few windows.
template <class Real>
bool shares_anchors(const Problem<Real>& problem) {
  return can_share_anchors(problem) &&
         (problem.writes_map != 0 || problem.inverse_centres * kFewWindows < 1);
}

template <class Real>
void run(const Call<Real>& call, const Pass<Real>& pass, std::uint8_t* evidence) {
  if (call.planes() == 0) return;
  if constexpr (std::is_same_v<Real, float>) {
    if (shares_anchors(call.problem)) return run_as<SharedAnchors<>>(call, pass, evidence);
  }
  run_as<OwnAnchors<Real>>(call, pass, evidence);
}

// Instructions an element, which are roughly measured, say whether the pass is the quicker: a strip
// spends them on 256 columns and about 36 more rows, whatever the size of the plane.
template <class Shape>
bool launch_side_by_side(int instructions, Call<float>& call) {
  const Problem<float>& problem = call.problem;
  const Extents& size = problem.extents;
  const int width = ceil_div<int>(size.columns, Shape::kRun) * Shape::kRun;
  const int side_by_side =
      std::min({Shape::kLanes / width, Shape::kColumns / (width + 2 * problem.radius),
                Shape::most_owned(problem.radius) / size.columns});
  if (side_by_side < 2) return false;
  const int64_t groups = ceil_div<int64_t>(call.planes(), side_by_side);
  const int cores = core_count(call.context);
  const int64_t own = ceil_div<int64_t>(groups, cores) * (size.rows + Shape::kRun) * instructions;
  const int64_t strips = ceil_div<int64_t>(call.planes(), cores) * (size.rows + 36) * 100;
  if (own >= strips) return false;

  call.reserve_sums(1);
  const Pass<float> pass = {
      problem, kAlways, 0, {}, side_by_side, 1, split(size.rows, 1), split(size.columns, 1)};
  launch(call.context, spec_of<Shape>(call.problem), groups, pass, call.buffers);
  return true;
}

}  // namespace

template <class Real>
void settle_doubts(const Call<Real>& call) {
  run(call, {call.problem, kIfDoubted, 0, call.problem.doubts, 1, 0, {}, {}},
      call.buffers.at[kPartials]);
}

template <class Real>
void recount(const Call<Real>& call, const Recount<Real>& which) {
  run(call, {call.problem, kIfNearZero, which.limit, {which.first_mean, 1}, 1, 0, {}, {}},
      which.means);
}

bool launch_small_planes(Call<float>& call) {
  const Problem<float>& problem = call.problem;
  if (channels_in_turn(problem) > 1) return false;
  if (!shares_anchors(problem)) return launch_side_by_side<OwnAnchors<float>>(1800, call);
  if (problem.radius != SmallPlanes<NoFacts>::kRadius || has_extras(problem) ||
      problem.writes_map != 0 || present(problem.grad_y))
    return launch_side_by_side<SharedAnchors<>>(900, call);
  return launch_side_by_side<SmallPlanes<NoFacts>>(370, call);
}

template void settle_doubts(const Call<float>&);
template void settle_doubts(const Call<double>&);
template void recount(const Call<float>&, const Recount<float>&);
template void recount(const Call<double>&, const Recount<double>&);

}  // namespace halofuse::similarity::exact
