// The stages on the CPU, as tasks for its threads.
#include <algorithm>

#include "backends/cpu/team.h"
#include "ops/active_row/call.h"
#include "ops/active_row/cpu/kernels.h"

namespace halofuse::active_row {
namespace {

// Moving an element takes about as long as so much arithmetic.
constexpr double kWorkToMove = 16;

template <class Real>
CpuKernels<Real> kernels_for([[maybe_unused]] const Call& call) {
  return HF_CHOOSE(call.context, active_row_kernels<Real>)();
}

// Tasks that write rows take about a megabyte each, so that threads seldom fault in the same page.
int rows_in_task(const Problem& problem) {
  return std::max((1 << 18) / std::max(problem.inputs, 1), 1);
}

void list(Call& call) {
  *buffer_of<int32_t>(call.buffers, kTable) =
      enter_rows(call.problem, call.buffers, 0, call.problem.outputs, 0);
}

template <class Real>
void gather(Call& call) {
  const Problem& problem = call.problem;
  const auto kernels = kernels_for<Real>(call);
  const int each = rows_in_task(problem);
  const int rows = present(problem.weight) ? problem.capacity : 0;
  const double elements = static_cast<double>(problem.samples) * problem.capacity +
                          static_cast<double>(rows) * problem.inputs;
  cpu::run_tasks(call.context, "active_row_gather", problem.parts + ceil_div(rows, each),
                 kWorkToMove * elements, 0, [&](int64_t task, void*) {
                   const int index = static_cast<int>(task);
                   if (index < problem.parts)
                     return kernels.pack_columns(problem, call.buffers, index);
                   const int first = (index - problem.parts) * each;
                   kernels.pack_rows(problem, call.buffers, first, first + each);
                 });
}

// The budget does not follow the number of threads, so that the result does not either.
Tiling tiling(const Call& /*call*/) { return {kCpuTile, 32}; }

template <class Real>
void product(Call& call, bool for_weight, int64_t chunks) {
  if (chunks == 0) return;
  const Problem& problem = call.problem;
  const auto kernels = kernels_for<Real>(call);
  const auto kernel = for_weight ? kernels.weight_product : kernels.input_product;
  const double work =
      static_cast<double>(problem.samples) * problem.inputs * (problem.capacity + kWorkToMove);
  cpu::run_tasks(call.context, "active_row_product", chunks, work, sizeof(CpuPanels<Real>),
                 [&](int64_t chunk, void* scratch) {
                   kernel(problem, call.buffers, chunk, *static_cast<CpuPanels<Real>*>(scratch));
                 });
}

template <class Real>
void products(Call& call, int64_t input_chunks, int64_t weight_chunks) {
  product<Real>(call, false, input_chunks);
  product<Real>(call, true, weight_chunks);
}

template <class Real>
void scatter(Call& call) {
  const Problem& problem = call.problem;
  const auto kernels = kernels_for<Real>(call);
  const int each = rows_in_task(problem);
  const double columns = present(problem.grad_weight) ? problem.inputs : 1;
  cpu::run_tasks(call.context, "active_row_scatter", ceil_div(problem.outputs, each),
                 kWorkToMove * problem.outputs * columns, 0, [&](int64_t task, void*) {
                   const int first = static_cast<int>(task) * each;
                   kernels.unpack_rows(problem, call.buffers, first,
                                       std::min(first + each, problem.outputs));
                 });
}

}  // namespace

template <class Real>
Stages cpu_stages() {
  return {list, gather<Real>, tiling, products<Real>, scatter<Real>};
}

template Stages cpu_stages<float>();
template Stages cpu_stages<double>();

}  // namespace halofuse::active_row
