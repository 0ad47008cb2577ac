#include "ops/similarity/cpu/pull_back.h"

#include "ops/similarity/cpu/row_access.h"

namespace halofuse::HALOFUSE_INSTRUCTION_SET {

template <class Real>
void ssim_pull_back(const similarity::Adjoint<Real>& adjoint, const Buffers& buffers, int64_t image,
                    int chunk) {
  using Worker = similarity::PullBack<similarity::Serves<>, Real, kStretch, kStretch>;
  alignas(64) typename Worker::Channel held[similarity::kMostMixed] = {};
  const Extents& size = adjoint.problem.extents;
  const int64_t first = int64_t{chunk} * similarity::kCpuChunkRows;
  const int64_t end = min(first + similarity::kCpuChunkRows, int64_t{size.slices} * size.rows);
  for (int64_t channel = 0; channel < size.channels; channel += similarity::kMostMixed) {
    const auto channels =
        static_cast<int>(min<int64_t>(size.channels - channel, similarity::kMostMixed));
    Worker worker = {&adjoint, &buffers, adjoint.tasks, channels, {image, channel}, 0, {}, {}};
    worker.start();
    for (int64_t line = first; line < end; ++line) {
      const RowAccess<Real> row = {static_cast<int>(line / size.rows),
                                   static_cast<int>(line % size.rows), 0, size.columns};
      row.for_each_stretch([&](const RowAccess<Real>& stretch) { worker.take(stretch, held); });
    }
    for (int sum = 0; sum < similarity::kColorSums; ++sum) {
      if (!similarity::is_summed(adjoint.tasks, channels, sum)) continue;
      double total = 0;
      for (const Real lane : worker.sums[sum]) total += lane;
      partial_sums_of(adjoint, buffers, worker.first, sum)[chunk] = static_cast<Real>(total);
    }
  }
}

template void ssim_pull_back(const similarity::Adjoint<float>&, const Buffers&, int64_t, int);
template void ssim_pull_back(const similarity::Adjoint<double>&, const Buffers&, int64_t, int);

}  // namespace halofuse::HALOFUSE_INSTRUCTION_SET
