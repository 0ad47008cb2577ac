#include "ops/active_row/adamw/cpu.h"

#include "ops/active_row/cpu/lines.h"

namespace halofuse::HALOFUSE_INSTRUCTION_SET {
namespace {

using namespace active_row::adamw;

// Short enough for the loads of one stretch to overlap the arithmetic of the last.
constexpr int kStretch = 256;

// How many elements from this one on are evenly spaced in every tensor.
template <class Real>
int stretch_from(const Problem<Real>& problem, int64_t element) {
  int64_t count = min<int64_t>(problem.row_length - element, kStretch);
  for (const active_row::Matrix& matrix : problem.tensors) {
    if (matrix.inner_axes > 0)
      count = min(count, matrix.inner_sizes[0] - element % matrix.inner_sizes[0]);
  }
  return static_cast<int>(count);
}

template <class Real>
void step_row(const Problem<Real>& problem, const Buffers& buffers, int64_t row,
              const Update<Real> update) {
  for (int64_t element = 0; element < problem.row_length;) {
    const int count = stretch_from(problem, element);
    const auto line = [&](int t) {
      const active_row::Matrix& matrix = problem.tensors[t];
      return active_row::Line{buffers.at[t],
                              row * matrix.column_stride + row_offset(matrix, element),
                              stride_to_next_row(matrix), matrix.type, false};
    };
    Real at[kTensors][kStretch];
    for (int t = 0; t < kTensors; ++t) read(line(t), 0, count, at[t]);
    for (int i = 0; i < count; ++i)
      update.apply(at[kGradient][i], at[kValues][i], at[kFirstMoments][i], at[kSecondMoments][i]);
    for (int t = 0; t < kGradient; ++t) write(line(t), 0, count, at[t]);
    element += count;
  }
}

}  // namespace

template <class Real>
void adamw_rows(const Problem<Real>& problem, const Buffers& buffers, int64_t first, int64_t end) {
  for (int64_t row = first; row < end; ++row) {
    if (const int64_t steps = count_step(problem, buffers, row); steps != 0)
      step_row(problem, buffers, row, update_of(problem, buffers, steps));
  }
}

template void adamw_rows(const Problem<float>&, const Buffers&, int64_t, int64_t);
template void adamw_rows(const Problem<double>&, const Buffers&, int64_t, int64_t);

}  // namespace halofuse::HALOFUSE_INSTRUCTION_SET
