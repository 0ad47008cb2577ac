// The sequence of launches on CUDA and Metal.
#include "ops/similarity/gpu/launch.h"

#include <algorithm>
#include <string>

#include "backends/gpu.h"
#include "halofuse/error.h"
#include "ops/similarity/exact/plan.h"
#include "ops/similarity/gpu/survey.h"
#include "ops/similarity/volume/plan.h"

namespace halofuse::similarity {
namespace {

void launch_fastest(Call<float>& call) {
  // The tuned kernel fills its strips with planes that are any wider.
  const bool is_narrow = call.problem.extents.columns <= 32;
  if (is_narrow && exact::launch_small_planes(call)) return launch_finish(call);
  if (Candidate{call.context, kStripKernel}.may_run_on_cuda() && launch_strips(call)) return;
  if ((!is_narrow && exact::launch_small_planes(call)) || launch_stream(call))
    return launch_finish(call);
  if (present(call.problem.derivatives) && call.planes() > 0) {
    throw ValueError("ssim: derivatives need " + std::string(kByteStridesNeed));
  }
  launch_tiles(call);
  launch_finish(call);
}

void launch_fastest(Call<double>& call) {
  Candidate{call.context, kStripKernel}.needs(false, kNarrowNeed);
  if (!launch_stream(call)) launch_tiles(call);
  launch_finish(call);
}

}  // namespace

template <class Real>
void survey_on_gpu(Call<Real>& call) {
  if (!has_survey(call.problem)) return;
  using Survey = SurveyMask<Real>;
  // One wave: the survey is short, so its time is mostly latency. Its sums are added by one group,
  // which should not have many more.
  const int64_t wave = int64_t{Survey::kGroupsPerCore} * core_count(call.context);
  const int64_t sharing = std::max<int64_t>(Survey::sharing_channels(call.problem), 1);
  const int64_t masks = call.planes() / sharing;
  const int64_t chunks =
      std::clamp<int64_t>(wave / std::max<int64_t>(masks, 1) / ceil_div<int64_t>(sharing, 3), 1,
                          Survey::patches_in_plane(call.problem.extents));
  call.reserve_survey(static_cast<int>(chunks));
  launch(call.context,
         KernelSpec("ssim_survey_mask", "ops/similarity/gpu/survey.h",
                    "similarity::SurveyMask<Real, Known>")
             .with_real<Real>()
             .knowing("mask", surveyed_mask(call.problem).type),
         masks * chunks, call.problem, call.buffers);
  launch(call.context,
         KernelSpec("ssim_total_mask", "ops/similarity/reduce.h", "similarity::TotalMask<Real>")
             .with_real<Real>(),
         call.results, call.problem, call.buffers);
}

template <class Real>
void launch_finish(const Call<Real>& call) {
  if (!call.reduces()) return;
  launch(call.context,
         KernelSpec("ssim_finish", "ops/similarity/reduce.h", "similarity::Finish<Real>")
             .with_real<Real>(),
         call.results, call.problem, call.buffers);
}

template <class Real>
void run_on_gpu(Call<Real>& call) {
  const bool is_square = is_square_ssim(call.problem);
  if (!is_square) volume::orient(call.problem);
  survey_on_gpu(call);
  if (is_square) return launch_fastest(call);
  volume::run_on_gpu(call);
  launch_finish(call);
}

template void survey_on_gpu(Call<float>&);
template void survey_on_gpu(Call<double>&);
template void launch_finish(const Call<float>&);
template void run_on_gpu(Call<float>&);
template void run_on_gpu(Call<double>&);

}  // namespace halofuse::similarity
