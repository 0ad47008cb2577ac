#include "ops/rescale/cpu.h"

namespace halofuse::HALOFUSE_INSTRUCTION_SET {
namespace {

template <class Format, class Real>
void rescale_as(const rescaling::Problem<Real>& problem, const Buffers& buffers, int64_t first,
                int64_t end) {
  auto* values = buffer_of<typename Format::Stored>(buffers, rescaling::kValues);
  while (first < end) {
    const Real factor =
        factor_at(problem, buffers, first, problem.axis_count, problem.factors_type);
    const int64_t stop = min((first / problem.stretch + 1) * problem.stretch, end);
    for (; first < stop; ++first) values[first] = rescaling::scaled<Format>(values[first], factor);
  }
}

}  // namespace

template <class Real>
void rescale_range(const rescaling::Problem<Real>& problem, const Buffers& buffers, int64_t first,
                   int64_t end) {
  switch (problem.values_type) {
    case kFloat16: return rescale_as<Float16>(problem, buffers, first, end);
    case kBFloat16: return rescale_as<BFloat16>(problem, buffers, first, end);
    default: return rescale_as<Plain<Real>>(problem, buffers, first, end);
  }
}

template void rescale_range(const rescaling::Problem<float>&, const Buffers&, int64_t, int64_t);
template void rescale_range(const rescaling::Problem<double>&, const Buffers&, int64_t, int64_t);

}  // namespace halofuse::HALOFUSE_INSTRUCTION_SET
