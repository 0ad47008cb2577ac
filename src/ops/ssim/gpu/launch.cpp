// The sequence of launches on CUDA and Metal.
#include "backends/gpu.h"

#include <algorithm>
#include <type_traits>

#include "ops/ssim/call.h"
#include "ops/ssim/reduce.h"

namespace halofuse::ssim {
namespace {

template <class Real>
void survey_mask(Call<Real>& call) {
  // About one wave of a large GPU: the survey is short, so its time is mostly latency.
  constexpr int64_t kGroups = 384;
  call.reserve_survey(static_cast<int>(
      std::clamp<int64_t>(kGroups / std::max<int64_t>(call.planes(), 1), 1,
                          SurveyMask<Real>::patches_in_plane(call.problem.extents))));
  launch<SurveyMask<Real>>(call.context, "ssim_survey_mask",
                           call.planes() * call.problem.survey_chunks, call.problem, call.buffers);
  if (call.problem.writes_map != 0) return;
  launch<TotalMask<Real>>(call.context, "ssim_total_mask", call.results, call.problem,
                          call.buffers);
}

template <class Real>
bool launch_tuned(Call<Real>& call) {
  const Candidate tuned = {call.context, kStripKernel};
  if (!tuned.may_run_on_cuda()) return false;
  if constexpr (kWithCuda && std::is_same_v<Real, float>) return launch_strips(call);
  return tuned.needs(false, "a dtype narrower than float64");
}

}  // namespace

template <class Real>
void run_on_gpu(Call<Real>& call) {
  if (present(call.problem.mask)) survey_mask(call);
  if (!launch_tuned(call)) launch_tiles(call);
  if (!call.reduces()) return;
  launch<Finish<Real>>(call.context, "ssim_finish", call.results, call.problem, call.buffers);
}

template void run_on_gpu(Call<float>&);
template void run_on_gpu(Call<double>&);

}  // namespace halofuse::ssim
