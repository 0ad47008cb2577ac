#include "ops/ssim/cpu/pull_back.h"

#include "ops/ssim/cpu/row_access.h"

namespace halofuse::HALOFUSE_INSTRUCTION_SET {

template <class Real>
void ssim_pull_back(const ssim::Adjoint<Real>& adjoint, const Buffers& buffers, int64_t image,
                    int chunk) {
  using Worker = ssim::PullBack<ssim::Serves<>, Real, kStretch, kStretch>;
  alignas(64) typename Worker::Channel held[ssim::kMostMixed] = {};
  const Extents& size = adjoint.problem.extents;
  const int64_t first = int64_t{chunk} * ssim::kCpuChunkRows;
  const int64_t end = min(first + ssim::kCpuChunkRows, int64_t{size.slices} * size.rows);
  for (int64_t channel = 0; channel < size.channels; channel += ssim::kMostMixed) {
    const auto channels = static_cast<int>(min<int64_t>(size.channels - channel, ssim::kMostMixed));
    Worker worker = {&adjoint, &buffers, adjoint.tasks, channels, {image, channel}, 0, {}, {}};
    worker.start();
    for (int64_t line = first; line < end; ++line) {
      const RowAccess<Real> row = {static_cast<int>(line / size.rows),
                                   static_cast<int>(line % size.rows), 0, size.columns};
      row.for_each_stretch([&](const RowAccess<Real>& stretch) { worker.take(stretch, held); });
    }
    for (int sum = 0; sum < ssim::kColorSums; ++sum) {
      if (!ssim::is_summed(adjoint.tasks, channels, sum)) continue;
      double total = 0;
      for (const Real lane : worker.sums[sum]) total += lane;
      partial_sums_of(adjoint, buffers, worker.first, sum)[chunk] = static_cast<Real>(total);
    }
  }
}

template void ssim_pull_back(const ssim::Adjoint<float>&, const Buffers&, int64_t, int);
template void ssim_pull_back(const ssim::Adjoint<double>&, const Buffers&, int64_t, int);

}  // namespace halofuse::HALOFUSE_INSTRUCTION_SET
