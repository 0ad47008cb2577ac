// Checks a step's tensors, and runs it.
#include <algorithm>
#include <bit>
#include <cstdint>

#include "backends/cpu/team.h"
#include "backends/gpu.h"
#include "core/check.h"
#include "core/image_axes.h"
#include "halofuse/active_row.h"
#include "ops/active_row/adamw/cpu.h"
#include "ops/active_row/adamw/gpu.h"
#include "ops/active_row/call.h"

namespace halofuse {
namespace active_row::adamw {
namespace {

constexpr std::string_view kKernel = "active_row_adamw";

void check_step(const AdamWTensors& tensors, const AdamWOptions& options, const Context& context) {
  const Checker check("ActiveRowAdamW");
  check.runnable(context);
  const Dims& shape = tensors.parameter.shape;
  check.that(shape.rank() >= 1, "parameter must have at least one axis; got a scalar");
  const auto floating = [&](std::string_view name, DType dtype, const Dims& wanted) {
    check.that<TypeError>(is_floating(dtype), name, " must be floating point; got ", dtype);
    return TensorSpec{dtype, wanted};
  };
  for (const auto& [name, view] : {std::pair{"parameter", &tensors.parameter},
                                   {"exp_avg", &tensors.exp_avg},
                                   {"exp_avg_sq", &tensors.exp_avg_sq}}) {
    check.writable(name, *view, floating(name, view->dtype, shape), context);
  }
  check.matches("gradient", tensors.gradient, floating("gradient", tensors.gradient.dtype, shape),
                context);
  const OutputView& steps = tensors.row_steps;
  check.writable("row_steps", steps, {DType::uint8, {shape[0] * int64_t{sizeof(int64_t)}}},
                 context);
  check.that(
      shape[0] == 0 || (steps.strides[0] == 1 &&
                        (context.device == Device::metal ||
                         reinterpret_cast<std::uintptr_t>(steps.data) % sizeof(int64_t) == 0)),
      "row_steps must be contiguous, and aligned to 8 bytes");
  if (tensors.active)
    check.matches("active", *tensors.active, {DType::boolean, {shape[0]}}, context);
  if (tensors.lr) check.matches("lr", *tensors.lr, floating("lr", tensors.lr->dtype, {}), context);
  for (const double beta : {options.beta1, options.beta2}) {
    check.that(beta >= 0 && beta < 1, "each of betas must be from 0 to below 1; got ", beta);
  }
}

Matrix with_rows_as_columns(InputView view, Device device) {
  for (Dims* dims : {&view.shape, &view.strides})
    std::rotate(&(*dims)[0], &(*dims)[0] + 1, &(*dims)[0] + dims->rank());
  return matrix_of(view, device);
}

template <class Real>
Problem<Real> problem_of(const AdamWTensors& tensors, const AdamWOptions& options, Device device) {
  const Dims& shape = tensors.parameter.shape;
  const int64_t length = shape.product() / shape[0];
  const auto threads = std::clamp<int64_t>(ceil_div<int64_t>(length, kInFlight), 1, kGroupSize);
  return {.tensors = {with_rows_as_columns(tensors.parameter, device),
                      with_rows_as_columns(tensors.exp_avg, device),
                      with_rows_as_columns(tensors.exp_avg_sq, device),
                      with_rows_as_columns(tensors.gradient, device)},
          .rows = shape[0],
          .row_length = length,
          .active_stride = tensors.active ? tensors.active->strides[0] : 0,
          .has_mask = tensors.active.has_value(),
          .rate_type = tensors.lr ? element_of(tensors.lr->dtype) : kAbsent,
          .row_threads = static_cast<int32_t>(std::bit_ceil(static_cast<uint32_t>(threads))),
          .rate = Real(options.lr),
          .beta1 = Real(options.beta1),
          .beta2 = Real(options.beta2),
          .share1 = Real(1 - options.beta1),
          .share2 = Real(1 - options.beta2),
          .eps = Real(options.eps),
          .weight_decay = Real(options.weight_decay)};
}

template <class Real>
void run_on_cpu(const Problem<Real>& problem, const Buffers& buffers, const Context& context) {
  constexpr int64_t kTaskElements = 1 << 16;
  const auto kernel = HF_CHOOSE(context, adamw_rows<Real>);
  const int64_t each = ceil_div(kTaskElements, problem.row_length + 64);
  cpu::run_tasks(context, kKernel, ceil_div(problem.rows, each),
                 32.0 * static_cast<double>(problem.rows * problem.row_length), 0,
                 [&](int64_t task, void*) {
                   kernel(problem, buffers, task * each, std::min((task + 1) * each, problem.rows));
                 });
}

template <class Real>
void run(const AdamWTensors& tensors, const AdamWOptions& options, const Context& context) {
  const Problem<Real> problem = problem_of<Real>(tensors, options, context.device);
  const Buffers buffers = {{bytes_of(tensors.parameter), bytes_of(tensors.exp_avg),
                            bytes_of(tensors.exp_avg_sq), bytes_of(tensors.gradient),
                            bytes_of(tensors.row_steps), bytes_of(tensors.active),
                            bytes_of(tensors.lr)}};
  if (context.device == Device::cpu) return run_on_cpu(problem, buffers, context);
  const bool nested = std::ranges::any_of(
      problem.tensors, [](const Matrix& matrix) { return matrix.inner_axes > 0; });
  launch(context,
         KernelSpec(kKernel, "ops/active_row/adamw/gpu.h", "active_row::adamw::Step<Real, Known>")
             .with_real<Real>()
             .knowing("parameter", problem.tensors[kValues].type)
             .knowing("exp_avg", problem.tensors[kFirstMoments].type)
             .knowing("exp_avg_sq", problem.tensors[kSecondMoments].type)
             .knowing("gradient", problem.tensors[kGradient].type)
             .knowing("nested", nested),
         ceil_div<int64_t>(problem.rows, kGroupSize / problem.row_threads), problem, buffers);
}

}  // namespace
}  // namespace active_row::adamw

void active_row_adamw(const AdamWTensors& tensors, const AdamWOptions& options,
                      const Context& context) {
  using namespace active_row::adamw;
  check_step(tensors, options, context);
  if (tensors.parameter.shape[0] == 0) return;
  tensors.parameter.dtype == DType::float64 ? run<double>(tensors, options, context)
                                            : run<float>(tensors, options, context);
}

}  // namespace halofuse
