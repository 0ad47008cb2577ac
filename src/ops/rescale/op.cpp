#include <algorithm>

#include "backends/cpu/team.h"
#include "backends/gpu.h"
#include "core/check.h"
#include "core/image_axes.h"
#include "halofuse/rescale.h"
#include "ops/rescale/cpu.h"
#include "ops/rescale/gpu.h"

namespace halofuse {
namespace {

bool has_no_gaps(const OutputView& view) {
  const int64_t count = view.shape.product();
  for (int64_t filled = 1; filled < count;) {
    int axis = view.shape.rank() - 1;
    while (axis >= 0 && (view.shape[axis] == 1 || view.strides[axis] != filled)) --axis;
    if (axis < 0) return false;
    filled *= view.shape[axis];
  }
  return true;
}

template <class Real>
rescaling::Problem<Real> problem_of(const Checker& check, const OutputView& values,
                                    const InputView& factors, double gain) {
  rescaling::Problem<Real> problem{};
  problem.count = problem.stretch = values.shape.product();
  problem.values_type = element_of(values.dtype);
  problem.factors_type = element_of(factors.dtype);
  problem.gain = static_cast<Real>(gain);
  for (int axis = 0; axis < factors.shape.rank(); ++axis) {
    const int64_t size = factors.shape[axis];
    if (size == 1) continue;
    check.that(size == values.shape[axis] && problem.axis_count < 2, "factors must broadcast to ",
               values.shape, " and vary along at most two axes; got ", factors.shape);
    if (factors.strides[axis] == 0) continue;
    problem.axes[problem.axis_count++] = {values.strides[axis], size, factors.strides[axis]};
    problem.stretch = std::min(problem.stretch, values.strides[axis]);
  }
  return problem;
}

template <class Real>
void run_on_cpu(const rescaling::Problem<Real>& problem, const Buffers& buffers,
                const Context& context) {
  if (problem.axis_count == 0 && factor_at(problem, buffers, 0, 0, problem.factors_type) == 1)
    return;
  constexpr int64_t kChunk = 1 << 16;
  const auto kernel = HF_CHOOSE(context, rescale_range<Real>);
  cpu::run_tasks(context, "rescale", ceil_div(problem.count, kChunk),
                 8 * static_cast<double>(problem.count), 0, [&](int64_t task, void*) {
                   kernel(problem, buffers, task * kChunk,
                          std::min((task + 1) * kChunk, problem.count));
                 });
}

template <class Real>
void run_as(const Checker& check, const OutputView& values, const InputView& factors, double gain,
            const Context& context) {
  rescaling::Problem<Real> problem = problem_of<Real>(check, values, factors, gain);
  const Buffers buffers = {{bytes_of(values), bytes_of(factors)}};
  if (problem.count == 0) return;
  if (context.device == Device::cpu) return run_on_cpu(problem, buffers, context);

  // A Metal handle says nothing of its alignment.
  const auto pack = static_cast<int64_t>(16 / size_of(values.dtype));
  problem.packed = context.device == Device::cuda &&
                   reinterpret_cast<std::uintptr_t>(values.data) % 16 == 0 &&
                   (problem.axis_count == 0 || problem.stretch % pack == 0);
  // One wave of groups: most calls have a factor of 1, and then each wave only adds latency.
  const int64_t most_groups = 3 * int64_t{core_count(context)};
  problem.groups =
      static_cast<int>(std::min(ceil_div(problem.count, pack * kGroupSize), most_groups));
  launch(context,
         KernelSpec("rescale", "ops/rescale/gpu.h", "rescaling::Kernel<Real, Known>")
             .with_real<Real>()
             .knowing("values", problem.values_type)
             .knowing("factors", problem.factors_type)
             .knowing("axes", problem.axis_count),
         problem.groups, problem, buffers);
}

}  // namespace

void rescale(const OutputView& values, const InputView& factors, double gain,
             const Context& context) {
  const Checker check("rescale");
  check.runnable(context);
  check.readable("values", values, context);
  check.readable("factors", factors, context);
  check.that<TypeError>(is_floating(values.dtype), "values must be floating point; got ",
                        values.dtype);
  check.that(has_no_gaps(values), "values must have no gaps or overlaps; got the shape ",
             values.shape, " with the strides ", values.strides);
  check.that(factors.shape.rank() == 0 || factors.shape.rank() == values.shape.rank(),
             "factors must be a scalar or have the rank of ", values.shape, "; got ",
             factors.shape);
  if (values.dtype == DType::float64) return run_as<double>(check, values, factors, gain, context);
  run_as<float>(check, values, factors, gain, context);
}

}  // namespace halofuse
